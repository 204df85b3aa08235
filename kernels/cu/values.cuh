// The working type, matrices of it, and the chunk of eight values that a thread moves at a time.
//
// With BF16=1 `Real` is bf16, and with BF16=0 it is f32. Arithmetic is f32 in both. With ALIGNED=1 every
// chunk is whole and starts on 16 bytes, which the host checks before it launches from that module. Structs
// that kernels take by value have twins in src/cuda/.
#pragma once

#include "ptx.cuh"

#define DEVICE __device__ __forceinline__

using u64 = unsigned long long;

struct Bf16 {
    unsigned short bits;
};

#if BF16
using Real = Bf16;
#else
using Real = float;
#endif

constexpr int CHUNK = 8;
// The values in 16 bytes, the most that one instruction moves.
constexpr int VECTOR = 16 / sizeof(Real);
constexpr float LOG2_E = 1.44269504f;

struct Matrix {
    Real *data;
    int rows, width, stride;

    DEVICE Real *at(int row, int column) const {
        return data + static_cast<long long>(row) * stride + column;
    }
};

struct Chunk {
    float at[CHUNK];
};

DEVICE int divide_up(int value, int divisor) { return (value + divisor - 1) / divisor; }
DEVICE float minus_infinity() { return __uint_as_float(0xff800000u); }
DEVICE bool is_aligned(const void *pointer) { return reinterpret_cast<u64>(pointer) % 16 == 0; }

DEVICE float widen(float value) { return value; }
DEVICE float widen(Bf16 value) { return __uint_as_float(static_cast<unsigned>(value.bits) << 16); }
DEVICE void assign(float &target, float value) { target = value; }
DEVICE void assign(Bf16 &target, float value) {
    target.bits = static_cast<unsigned short>(pack_bf16(value, 0));
}

// The 16 bytes at an aligned address, or zeros. The test becomes a predicate and not a branch, so a thread's
// loads all leave before it waits for the first. A kernel with many must also name its least blocks in
// `__launch_bounds__`, or the compiler saves registers by moving each load down to its use.
DEVICE uint4 load_vector(const void *address, bool present = true) {
    uint4 bits = make_uint4(0, 0, 0, 0);
    if (present) {
        bits = *static_cast<const uint4 *>(address);
    }
    return bits;
}

DEVICE Chunk unpack(const uint4 &bits) {
    const unsigned pairs[] = {bits.x, bits.y, bits.z, bits.w};
    Chunk chunk;
#pragma unroll
    for (int i = 0; i < CHUNK; i++) {
        chunk.at[i] = __uint_as_float(i % 2 ? pairs[i / 2] & 0xffff0000u : pairs[i / 2] << 16);
    }
    return chunk;
}

DEVICE uint4 pack(const Chunk &c) {
    return make_uint4(pack_bf16(c.at[0], c.at[1]), pack_bf16(c.at[2], c.at[3]), pack_bf16(c.at[4], c.at[5]),
                      pack_bf16(c.at[6], c.at[7]));
}

DEVICE Chunk load_whole(const float *values, bool present = true) {
    const uint4 a = load_vector(values, present), b = load_vector(values + 4, present);
    const auto f = [](unsigned bits) { return __uint_as_float(bits); };
    return {{f(a.x), f(a.y), f(a.z), f(a.w), f(b.x), f(b.y), f(b.z), f(b.w)}};
}

DEVICE Chunk load_whole(const Bf16 *values, bool present = true) {
    return unpack(load_vector(values, present));
}

DEVICE void store_whole(float *values, const Chunk &c) {
    reinterpret_cast<float4 *>(values)[0] = make_float4(c.at[0], c.at[1], c.at[2], c.at[3]);
    reinterpret_cast<float4 *>(values)[1] = make_float4(c.at[4], c.at[5], c.at[6], c.at[7]);
}

DEVICE void store_whole(Bf16 *values, const Chunk &c) { *reinterpret_cast<uint4 *>(values) = pack(c); }

#if ALIGNED

template <typename T> DEVICE Chunk load(const T *values, int count) { return load_whole(values, count > 0); }

template <typename T> DEVICE void store(T *values, int count, const Chunk &chunk) {
    if (count > 0) {
        store_whole(values, chunk);
    }
}

#else

// The first `count` values, then `fill`. It takes any shape, but its branch makes each load wait for the
// last.
template <typename T> DEVICE Chunk load(const T *values, int count, float fill = 0) {
    if (count >= CHUNK && is_aligned(values)) {
        return load_whole(values);
    }
    Chunk chunk;
#pragma unroll
    for (int i = 0; i < CHUNK; i++) {
        chunk.at[i] = i < count ? widen(values[i]) : fill;
    }
    return chunk;
}

template <typename T> DEVICE void store(T *values, int count, const Chunk &chunk) {
    if (count >= CHUNK && is_aligned(values)) {
        return store_whole(values, chunk);
    }
#pragma unroll
    for (int i = 0; i < CHUNK; i++) {
        if (i < count) {
            assign(values[i], chunk.at[i]);
        }
    }
}

#endif

template <typename F> DEVICE Chunk map(Chunk a, F f) {
#pragma unroll
    for (int i = 0; i < CHUNK; i++) {
        a.at[i] = f(a.at[i]);
    }
    return a;
}

template <typename F> DEVICE Chunk zip(Chunk a, const Chunk &b, F f) {
#pragma unroll
    for (int i = 0; i < CHUNK; i++) {
        a.at[i] = f(a.at[i], b.at[i]);
    }
    return a;
}

DEVICE Chunk operator+(const Chunk &a, const Chunk &b) {
    return zip(a, b, [](float x, float y) { return x + y; });
}

DEVICE Chunk operator*(const Chunk &a, const Chunk &b) {
    return zip(a, b, [](float x, float y) { return x * y; });
}

DEVICE Chunk operator*(const Chunk &a, float factor) {
    return map(a, [=](float x) { return x * factor; });
}

DEVICE float sum_of(const Chunk &c) {
    return ((c.at[0] + c.at[1]) + (c.at[2] + c.at[3])) + ((c.at[4] + c.at[5]) + (c.at[6] + c.at[7]));
}
