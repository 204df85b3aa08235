#include "stream.h"

namespace emulator {
namespace {

auto &streams = Handles<Stream>::of("stream");

const std::shared_ptr<Stream> &default_stream() {
    static auto *const by_card = [] {
        auto *made = new std::shared_ptr<Stream>[MAX_CARDS];
        for (int card = 0; card < MAX_CARDS; card++)
            made[card] = std::make_shared<Stream>();
        on_context_destroyed([made](int card) { made[card]->queue.clear(); });
        return made;
    }();
    return by_card[current_card()];
}

// The default stream waits for every blocking stream, and they for it.
void order_with_default_stream(Stream &stream) {
    if (stream.blocking)
        default_stream()->finish();
    if (&stream != default_stream().get())
        return;
    for (auto &[_, other] : streams) {
        if (!other->blocking)
            continue;
        if (other->capture) {
            other->capture->invalidated = true;
            refuse(STREAM_CAPTURE_IMPLICIT,
                   "the default stream is used while a blocking stream is capturing");
        }
        other->finish();
    }
}

[[noreturn]] void invalidate(Capture &capture, const char *action) {
    capture.invalidated = true;
    refuse(STREAM_CAPTURE_UNSUPPORTED, text("%s is forbidden during a capture", action));
}

} // namespace

void Stream::submit(Work work) {
    if (capture) {
        require(!capture->invalidated, STREAM_CAPTURE_INVALIDATED,
                "an earlier error invalidated the capture");
        capture->recorded.push_back(std::move(work));
    } else {
        order_with_default_stream(*this);
        queue.push_back(std::move(work));
    }
}

void Stream::run_next() {
    Work work = std::move(queue.front());
    queue.pop_front();
    work();
}

void Stream::finish() {
    while (!queue.empty())
        run_next();
}

void Stream::forbid_if_capturing(const char *action) {
    if (capture)
        invalidate(*capture, action);
}

bool is_default_stream(Handle handle) { return handle <= 1; } // null, or CU_STREAM_LEGACY

const std::shared_ptr<Stream> &stream_at(Handle handle) {
    return is_default_stream(handle) ? default_stream() : streams.at(handle);
}

void finish_all_streams() {
    default_stream()->finish();
    for (auto &[_, stream] : streams)
        stream->finish();
}

void forbid_during_capture(const char *action) {
    for (auto &[_, stream] : streams) {
        auto &capture = stream->capture;
        if (!capture || capture->mode == CaptureMode::Relaxed)
            continue;
        if (capture->mode == CaptureMode::Global || pthread_equal(capture->thread, pthread_self()))
            invalidate(*capture, action);
    }
}

Status call_on_stream(const char *name, Handle handle, const std::function<void(Stream &)> &body) {
    return call(name, [&] {
        Stream &stream = *stream_at(handle);
        try {
            body(stream);
        } catch (...) {
            if (stream.capture)
                stream.capture->invalidated = true;
            throw;
        }
    });
}

extern "C" {

Status cuStreamCreate(Handle *handle, unsigned flags) {
    return call(__func__, [&] {
        require(flags <= 1, INVALID_VALUE, "unknown flags");
        out(handle) = streams.add({.blocking = flags == 0});
    });
}

Status cuStreamDestroy_v2(Handle handle) {
    return call(__func__, [&] {
        streams.at(handle)->finish();
        streams.remove(handle);
    });
}

Status cuStreamSynchronize(Handle handle) {
    return call_on_stream(__func__, handle, [&](Stream &stream) {
        stream.forbid_if_capturing("synchronising");
        forbid_during_capture("synchronising");
        order_with_default_stream(stream);
        stream.finish();
    });
}

} // extern "C"
} // namespace emulator
