// Copies and fills.
#include "memory.h"
#include "stream.h"

#include <cstring>

namespace emulator {
namespace {

// A larger copy from pageable memory waits for the stream, as a driver's does once its staging is full.
constexpr size_t STAGING_SIZE = 1 << 20;

// Checks the host's side of a copy, and says whether it is pinned.
bool check_host_span(const void *start, size_t size, Stream &stream) {
    require(start, INVALID_VALUE, "the host pointer is null");
    if (is_driver_address(start)) {
        check_span(Memory::Pinned, start, size, "the host's side of the copy");
        return true;
    }
    stream.forbid_if_capturing("copying pageable memory");
    return false;
}

Work deferred_copy(void *to, const void *from, size_t size) {
    return [=] {
        for (const void *side : {static_cast<const void *>(to), from})
            if (is_driver_address(side))
                check_not_freed(side, "the memory of a copy");
        if (!card().idle)
            std::memcpy(to, from, size);
    };
}

} // namespace

extern "C" {

Status cuMemsetD8Async(void *to, unsigned char value, size_t size, Handle handle) {
    return call_on_stream(__func__, handle, [&](Stream &stream) {
        if (size == 0)
            return;
        check_span(Memory::Device, to, size, "the destination");
        stream.submit([=] {
            check_not_freed(to, "the memory of a fill");
            if (!card().idle)
                std::memset(to, value, size);
        });
    });
}

Status cuMemcpyHtoDAsync_v2(void *to, const char *from, size_t size, Handle handle) {
    return call_on_stream(__func__, handle, [&](Stream &stream) {
        if (size == 0)
            return;
        check_span(Memory::Device, to, size, "the destination");
        if (check_host_span(from, size, stream)) {
            stream.submit(deferred_copy(to, from, size));
        } else if (size <= STAGING_SIZE) {
            stream.submit([=, staged = std::string(from, size)] { std::memcpy(to, staged.data(), size); });
        } else {
            stream.submit(deferred_copy(to, from, size));
            stream.finish();
        }
    });
}

Status cuMemcpyDtoHAsync_v2(void *to, const void *from, size_t size, Handle handle) {
    return call_on_stream(__func__, handle, [&](Stream &stream) {
        if (size == 0)
            return;
        check_span(Memory::Device, from, size, "the source");
        check_host_span(to, size, stream);
        stream.submit(card().idle ? [=] { std::memset(to, 0, size); } : deferred_copy(to, from, size));
    });
}

Status cuMemcpyDtoDAsync_v2(char *to, const char *from, size_t size, Handle handle) {
    return call_on_stream(__func__, handle, [&](Stream &stream) {
        if (size == 0)
            return;
        check_span(Memory::Device, to, size, "the destination");
        check_span(Memory::Device, from, size, "the source");
        require(to + size <= from || from + size <= to, INVALID_VALUE, "the source and destination overlap");
        stream.submit(deferred_copy(to, from, size));
    });
}

} // extern "C"
} // namespace emulator
