// Steps that several kernels fuse in: a norm over values in registers, activations, and the end of a product.
#pragma once

#include "values.cuh"

// This thread's chunk of `out`, in a launch with a thread for each.
struct Place {
    int row, column, count;

    DEVICE explicit Place(const Matrix &out) {
        const unsigned index = blockIdx.x * blockDim.x + threadIdx.x, chunks = divide_up(out.width, CHUNK);
        row = index / chunks;
        column = index % chunks * CHUNK;
        count = row < out.rows ? out.width - column : 0;
    }
};

struct Norm {
    const float *gain;
    // May be null.
    const float *bias;
    float epsilon;
    // 1 subtracts the mean first.
    int centred;
};

// A thread's part of a row: `count` values from `column` on, then zeros.
struct Part {
    Chunk values;
    int column, count;
};

// `total` adds one value from each thread that holds parts of this row.
template <typename Total> DEVICE void normalize(Part (&parts)[2], int width, const Norm &norm, Total total) {
    // They are on their way while the row is added up.
    const Chunk gains[2] = {load(norm.gain + parts[0].column, parts[0].count),
                            load(norm.gain + parts[1].column, parts[1].count)};
    if (norm.centred) {
        const float mean = total(sum_of(parts[0].values + parts[1].values)) / width;
#pragma unroll
        for (int index = 0; index < 2; index++) {
            Part &part = parts[index];
#pragma unroll
            for (int i = 0; i < CHUNK; i++) {
                part.values.at[i] -= i < part.count ? mean : 0;
            }
        }
    }
    const float squares =
        total(sum_of(parts[0].values * parts[0].values + parts[1].values * parts[1].values));
    const float scale = rsqrtf(squares / width + norm.epsilon);
#pragma unroll
    for (int index = 0; index < 2; index++) {
        Part &part = parts[index];
        part.values =
            part.values * scale * gains[index] + load(norm.bias + part.column, norm.bias ? part.count : 0);
    }
}

enum class Activation : int { None, Gelu, Tanh, GeluTanh, Silu };

DEVICE float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

DEVICE Chunk swiglu(const Chunk &gate, const Chunk &up) {
    return zip(gate, up, [](float a, float b) { return a * sigmoid(a) * b; });
}

// The fast sine is accurate from -pi to pi. Taking whole turns off in two terms keeps that so for any angle.
DEVICE float within_a_turn(float angle) {
    const float turns = rintf(angle * 0.159154943f);
    return fmaf(turns, 1.74845553e-7f, fmaf(turns, -6.28318548f, angle));
}

DEVICE Chunk snake(const Chunk &x, const Chunk &frequency, const Chunk &gain) {
    const Chunk wave = map(x * frequency, [](float angle) { return __sinf(within_a_turn(angle)); });
    return x + wave * wave * gain;
}

DEVICE Chunk activate(const Chunk &values, Activation activation) {
    switch (activation) {
    case Activation::Gelu:
        return map(values, [](float x) { return 0.5f * x * (1 + erff(x * 0.70710678f)); });
    case Activation::Tanh:
        return map(values, [](float x) { return tanhf(x); });
    case Activation::GeluTanh:
        return map(values, [](float x) { return x * sigmoid(x * (1.59576912f + 0.0713548163f * x * x)); });
    case Activation::Silu:
        return map(values, [](float x) { return x * sigmoid(x); });
    default:
        return values;
    }
}

// out = activation(sums + bias) + residual, or that added to out. The bias and the residual may be null.
struct Epilogue {
    const float *bias;
    Matrix residual, out;
    Activation activation;
    int add;

    DEVICE void finish(int row, int column, Chunk sums) const {
        const int count = out.width - column;
        if (bias) {
            sums = sums + load(bias + column, count);
        }
        sums = activate(sums, activation);
        if (residual.data) {
            sums = sums + load(residual.at(row, column), count);
        }
        if (add) {
            sums = sums + load(out.at(row, column), count);
        }
        store(out.at(row, column), count, sums);
    }
};
