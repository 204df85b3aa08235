// The driver's rules for the host: contexts, memory, streams and capture.
#include "harness.h"

#include <cmath>
#include <cstdlib>
#include <thread>

namespace {

void contexts() {
    catches("a call before cuInit", {"NOT_INITIALIZED"}, [](bool planted) {
        void *context;
        if (!planted)
            ok(cuInit(0));
        ok(cuDevicePrimaryCtxRetain(&context, 0));
    });
    catches("a thread without a context", {"INVALID_CONTEXT"}, [](bool planted) {
        Gpu gpu;
        std::jthread([&] {
            if (!planted)
                ok(cuCtxSetCurrent(gpu.context));
            gpu.allocate(1);
        });
    });
    catches("a released context", {"CONTEXT_IS_DESTROYED"}, [](bool planted) {
        Gpu gpu;
        if (!planted)
            ok(cuDevicePrimaryCtxRetain(&gpu.context, 0));
        ok(cuDevicePrimaryCtxRelease_v2(0));
        gpu.allocate(1);
    });
    catches("a machine without a card", {"NO_DEVICE"}, [](bool planted) {
        setenv("EMULATED_GPU_COUNT", planted ? "0" : "1", true);
        ok(cuInit(0));
    });
    catches("a stream of another card", {"INVALID_HANDLE"}, [](bool planted) {
        setenv("EMULATED_GPU_COUNT", "2", true);
        Gpu first, second(1);
        (planted ? first : second).sync();
    });
    catches("a kernel given another card's memory", {"ILLEGAL_ADDRESS", "another card"}, [](bool planted) {
        setenv("EMULATED_GPU_COUNT", "2", true);
        float *elsewhere = Gpu().allocate(1);
        Gpu gpu(1);
        gpu.launch("fill", {}, planted ? elsewhere : gpu.allocate(1), 1, 1.f);
        gpu.sync();
    });
    holds("each card has its own memory", [] {
        setenv("EMULATED_GPU_COUNT", "2", true);
        Gpu().allocate(1 << 20);
        Gpu second(1);
        size_t available, total;
        ok(cuMemGetInfo_v2(&available, &total));
        expect(available == total);
    });
    holds("an idle card reads back zeros", [] {
        setenv("EMULATED_GPU_IDLE", "1", true);
        Gpu gpu;
        float *out = gpu.allocate(1);
        gpu.launch("fill", {}, out, 1, 1.f);
        expect(gpu.download(out, 1)[0] == 0);
    });
    holds("the last release frees the context's memory", [] {
        Gpu().allocate(1 << 20);
        ok(cuDevicePrimaryCtxRelease_v2(0));
        Gpu again;
        size_t available, total;
        ok(cuMemGetInfo_v2(&available, &total));
        expect(available == total);
    });
    holds("threads use their own streams at once", [] {
        std::vector<std::jthread> threads;
        for (float value : {1, 2, 3, 4})
            threads.emplace_back([=] {
                Gpu gpu;
                for (int round = 0; round < 20; round++) {
                    float *out = gpu.allocate(256);
                    void *graph = gpu.capture([&] { gpu.launch("fill", {2, 128}, out, 256, value); });
                    ok(cuGraphLaunch(graph, gpu.stream));
                    ok(cuGraphExecDestroy(graph));
                    expect(gpu.download(out, 256) == std::vector(256, value));
                }
            });
    });
}

void memory() {
    holds("new memory is NaN as f32 and as bf16, to the end of a large pool", [] {
        Gpu gpu;
        float *last = gpu.allocate(3u << 28) + (3u << 28) - 1;
        expect(std::isnan(gpu.download(last, 1)[0]));
        for (unsigned short half : gpu.download(reinterpret_cast<unsigned short *>(last), 2))
            expect((half & 0x7fff) > 0x7f80);
    });
    catches("an empty allocation", {"INVALID_VALUE"}, [](bool planted) { Gpu().allocate(!planted); });
    catches("more memory than the card has", {"OUT_OF_MEMORY"}, [](bool planted) {
        setenv("EMULATED_GPU_MEMORY", "4096", true);
        Gpu gpu;
        ok(cuMemFree_v2(gpu.allocate(1024)));
        gpu.allocate(512);
        gpu.allocate(512 + planted);
    });
    catches("a second free", {"INVALID_VALUE"}, [](bool planted) {
        float *buffer = Gpu().allocate(1);
        for (int time = 0; time <= planted; time++)
            ok(cuMemFree_v2(buffer));
    });
    catches("a fill past a buffer", {"INVALID_VALUE", "ends after 4"}, [](bool planted) {
        Gpu gpu;
        ok(cuMemsetD8Async(gpu.allocate(1), 0, 4 + planted, gpu.stream));
    });
    catches("a copy onto itself", {"INVALID_VALUE", "overlap"}, [](bool planted) {
        Gpu gpu;
        float *buffer = gpu.upload<float>({1, 2, 3, 4});
        ok(cuMemcpyDtoDAsync_v2(buffer + 2 - planted, buffer, 8, gpu.stream));
        expect(gpu.download(buffer, 4) == std::vector<float>{1, 2, 1, 2});
    });
}

void waiting() {
    catches("a result read without waiting", {"wrong numbers"}, [](bool planted) {
        Gpu gpu;
        float *host = gpu.pinned(0);
        ok(cuMemcpyDtoHAsync_v2(host, gpu.upload<float>({7}), 4, gpu.stream));
        if (!planted)
            gpu.sync();
        expect(*host == 7);
        ok(cuMemFreeHost(host));
    });
    catches("pinned memory reused too early", {"wrong numbers"}, [](bool planted) {
        Gpu gpu;
        float *host = gpu.pinned(7), *device = gpu.allocate(1);
        ok(cuMemcpyHtoDAsync_v2(device, host, 4, gpu.stream));
        if (!planted)
            gpu.sync();
        *host = 8;
        expect(gpu.download(device, 1)[0] == 7);
    });
    catches("a result read on another stream", {"wrong numbers"}, [](bool planted) {
        Gpu writer, reader;
        float *value = writer.upload<float>({7});
        if (!planted)
            writer.sync();
        expect(reader.download(value, 1)[0] == 7);
    });
    catches("a destroyed stream", {"INVALID_HANDLE"}, [](bool planted) {
        Gpu gpu, other;
        ok(cuStreamDestroy_v2(planted ? gpu.stream : other.stream));
        gpu.sync();
    });
    catches("an event timed without waiting", {"NOT_READY"}, [](bool planted) {
        Gpu gpu;
        void *events[2];
        for (void *&event : events) {
            ok(cuEventCreate(&event, 0));
            ok(cuEventRecord(event, gpu.stream));
        }
        ok(cuEventSynchronize(events[planted ? 0 : 1]));
        float milliseconds = -1;
        ok(cuEventElapsedTime_v2(&milliseconds, events[0], events[1]));
        expect(milliseconds >= 0);
        ok(cuEventDestroy_v2(events[0]));
    });
}

// The call must fail inside a capture and take the capture with it, but pass just before one.
void catches_during_capture(const char *bug, std::function<int(Gpu &, float *)> call) {
    catches(bug, {"forbidden during a capture", "CAPTURE_INVALIDATED"}, [=](bool planted) {
        Gpu gpu;
        float *buffer = gpu.allocate(1);
        if (!planted)
            ok(call(gpu, buffer));
        gpu.capture([&] { expect(!planted || call(gpu, buffer) == 900, "not refused"); });
    });
}

void captures() {
    catches("a host value frozen at capture", {"wrong numbers"}, [](bool planted) {
        Gpu gpu;
        float *step = gpu.pinned(0), *out = gpu.allocate(1);
        void *graph = gpu.capture([&] {
            if (planted)
                gpu.launch("fill", {}, out, 1, *step);
            else
                ok(cuMemcpyHtoDAsync_v2(out, step, 4, gpu.stream));
        });
        for (; *step < 3; ++*step) {
            ok(cuGraphLaunch(graph, gpu.stream));
            expect(gpu.download(out, 1)[0] == *step);
        }
    });
    holds("a capture runs nothing", [] {
        Gpu gpu;
        float *out = gpu.upload<float>({1});
        gpu.capture([&] { gpu.launch("fill", {}, out, 1, 2.f); });
        expect(gpu.download(out, 1)[0] == 1);
    });
    catches_during_capture("a synchronisation during capture",
                           [](Gpu &gpu, float *) { return cuStreamSynchronize(gpu.stream); });
    catches_during_capture("an allocation during capture",
                           [](Gpu &, float *buffer) { return cuMemAlloc_v2(&buffer, 4); });
    catches_during_capture("a free during capture",
                           [](Gpu &, float *buffer) { return cuMemFree_v2(buffer); });
    catches_during_capture("a module loaded during capture", [](Gpu &gpu, float *) {
        return cuModuleLoadData(&gpu.module, test_image().data());
    });
    catches_during_capture("a pageable copy during capture", [](Gpu &gpu, float *buffer) {
        return cuMemcpyHtoDAsync_v2(buffer, "abc", 4, gpu.stream);
    });
    catches("a global capture beside a thread that allocates", {"CAPTURE_UNSUPPORTED"}, [](bool planted) {
        Gpu().capture([] { std::jthread([] { Gpu().allocate(1); }); },
                      planted ? CAPTURE_GLOBAL : CAPTURE_THREAD_LOCAL);
    });
    catches("a graph that uses a freed buffer", {"fill", "ILLEGAL_ADDRESS", "freed"}, [](bool planted) {
        Gpu gpu;
        float *used = gpu.allocate(1), *unused = gpu.allocate(1);
        void *graph = gpu.capture([&] { gpu.launch("fill", {}, used, 1, 1.f); });
        ok(cuMemFree_v2(planted ? used : unused));
        gpu.allocate(1);
        ok(cuGraphLaunch(graph, gpu.stream));
        gpu.sync();
    });
    catches("a graph that uses an unloaded module", {"LAUNCH_FAILED", "unloaded"}, [](bool planted) {
        Gpu gpu, other;
        void *graph = gpu.capture([&] { gpu.launch("fill", {}, nullptr, 0, 1.f); });
        ok(cuModuleUnload(planted ? gpu.module : other.module));
        ok(cuGraphLaunch(graph, gpu.stream));
        gpu.sync();
    });
    catches("a fault that was asked for", {"ILLEGAL_ADDRESS"}, [](bool planted) {
        setenv("EMULATED_GPU_FAULT_AFTER", "2", true);
        Gpu gpu;
        void *graph = gpu.capture([] {});
        for (int launch = 0; launch < 2 + planted; launch++)
            ok(cuGraphLaunch(graph, gpu.stream));
        gpu.sync();
    });
}

} // namespace

void stream_cases() {
    contexts();
    memory();
    waiting();
    captures();
}
