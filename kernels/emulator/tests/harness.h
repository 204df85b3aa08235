// Each case runs in a process of its own, because a fault lasts as long as the process.
#pragma once

#include "api.h"

#include <functional>
#include <string>
#include <vector>

// Without the bug, `body` must pass in silence. With it, it must fail and say all of `symptoms`, between the
// emulator's message and the test's own.
void catches(const char *bug, std::vector<std::string> symptoms, std::function<void(bool planted)> body);
void holds(const char *rule, std::function<void()> body);

void kernel_cases(), stream_cases(), library_cases();

// These end the case, as a failure, unless all is well.
void expect(bool condition, const std::string &otherwise = "wrong numbers");
void ok(int driver_status);
void library_ok(int status);

std::string compile(const std::string &source,
                    std::vector<const char *> options = {"--gpu-architecture=sm_90"});

// The compiled tests/kernels.cu.
const std::string &test_image();

struct Shape {
    unsigned blocks = 1, threads = 32, shared = 0, grid_height = 1;
};

// A current context, a stream, and the test kernels.
struct Gpu {
    void *context, *stream, *module;

    explicit Gpu(int card = 0);
    void *function(const char *name);
    void sync() { ok(cuStreamSynchronize(stream)); }
    void *capture(const std::function<void()> &work, int mode = CAPTURE_THREAD_LOCAL);

    template <typename T = float> T *allocate(size_t count) {
        T *address;
        ok(cuMemAlloc_v2(&address, count * sizeof(T)));
        return address;
    }

    float *pinned(float value) {
        float *address;
        ok(cuMemHostAlloc(&address, sizeof value, 0));
        *address = value;
        return address;
    }

    template <typename T> T *upload(const std::vector<T> &values) {
        T *address = allocate<T>(values.size());
        ok(cuMemcpyHtoDAsync_v2(address, values.data(), values.size() * sizeof(T), stream));
        return address;
    }

    template <typename T> std::vector<T> download(const T *address, size_t count) {
        std::vector<T> values(count);
        ok(cuMemcpyDtoHAsync_v2(values.data(), address, count * sizeof(T), stream));
        sync();
        return values;
    }

    template <typename... Arguments> void launch(const char *name, Shape shape, Arguments... arguments) {
        void *values[] = {&arguments..., nullptr};
        ok(cuLaunchKernel(function(name), shape.blocks, shape.grid_height, 1, shape.threads, 1, 1,
                          shape.shared, stream, values, nullptr));
    }
};

// Small whole numbers, which bf16 holds exactly and whose sums are exact in any order.
std::vector<float> whole_numbers(size_t count, unsigned seed = 1);
std::vector<unsigned short> as_bf16(const std::vector<float> &values);
