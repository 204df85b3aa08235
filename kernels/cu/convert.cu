// Turns weights as a checkpoint stores them into those that the kernels read, and makes random ones.
//
// src/weights/ does the same on the host. The two give the same bits, so no product here is fused into a sum.

#include "weights.cuh"

enum class Dtype : int { F32, F16, Bf16, Int4, Fp8, Periodic };

struct Group {
    float at[GROUP];
};

DEVICE float f16_value(unsigned bits) {
    const unsigned fields = (bits & 0x7fff) << 13;
    const bool is_finite = (bits & 0x7c00) != 0x7c00;
    return copysignf(is_finite ? __uint_as_float(fields) * 0x1p112f : __uint_as_float(fields | 0x7f800000),
                     __uint_as_float(bits << 16));
}

DEVICE float fp8_level(unsigned code) {
    return __uint_as_float((code & 0x80) << 24 | (code & 0x7f) << 20) * 0x1p120f;
}

// To the nearest, ties to even, and no further than the largest finite value.
DEVICE unsigned fp8_code(float level) {
    const unsigned bits = __float_as_uint(fminf(fabsf(level), 448) * 0x1p-120f);
    return (__float_as_uint(level) >> 24 & 0x80) | (bits + 0x7ffff + (bits >> 20 & 1)) >> 20;
}

DEVICE float int4_level(float value) { return fminf(fmaxf(rintf(value), -8), 7); }

// Some rows of a stored matrix. Their columns count from `first_column`.
struct Stored {
    // For random weights, the table of `period` values that they run through from `start` on.
    const unsigned char *data;
    // One for each block. Null unless it is quantised.
    const float *scales;
    Dtype dtype;
    int width, row_bytes, first_column;
    int first_row_in_block, block_rows, block_columns, blocks_across;
    unsigned start, period;
    float centre, spread;
    // 1 if its levels and scales are the target's as they are.
    int is_kept;

    DEVICE float scale(int row, int column) const {
        return scales[(first_row_in_block + row) / block_rows * blocks_across +
                      (first_column + column) / block_columns];
    }

    // Before any scale.
    DEVICE float level(int row, int column) const {
        const unsigned char *const bytes = data + static_cast<long long>(row) * row_bytes;
        const int at = first_column + column;
        switch (dtype) {
        case Dtype::F32:
            return reinterpret_cast<const float *>(bytes)[at];
        case Dtype::F16:
            return f16_value(reinterpret_cast<const unsigned short *>(bytes)[at]);
        case Dtype::Bf16:
            return widen(reinterpret_cast<const Bf16 *>(bytes)[at]);
        case Dtype::Int4:
            return (bytes[at / 2] >> at % 2 * 4 & 0xf) - 8;
        case Dtype::Fp8:
            return fp8_level(bytes[at]);
        default:
            const float entry = reinterpret_cast<const float *>(data)[(start + row * width + at) % period];
            return __uint_as_float((__float_as_uint(__fadd_rn(__fmul_rn(entry, spread), centre)) + 0x8000) &
                                   0xffff0000);
        }
    }

    DEVICE float value(int row, int column) const {
        return scales && !is_kept ? __fmul_rn(level(row, column), scale(row, column)) : level(row, column);
    }
};

// Values times `inverse` round to their levels, which `scale` then multiplies.
struct Scaling {
    float scale, inverse;
};

DEVICE Scaling int4_scaling(const Group &values) {
    float peak = 0, best_fit = 0;
#pragma unroll
    for (float value : values.at) {
        peak = fabsf(value) > fabsf(peak) ? value : peak;
    }
    Scaling best{};
#pragma unroll 1
    for (float reach = 7; reach < 9; reach += 0.5f) {
        const float inverse = peak == 0 ? 0 : -reach / peak;
        float dot = 0, energy = 0;
#pragma unroll
        for (float value : values.at) {
            const float level = int4_level(__fmul_rn(value, inverse));
            dot = __fadd_rn(dot, __fmul_rn(value, level));
            energy += level * level;
        }
        const float scale = dot / fmaxf(energy, 1), fit = __fmul_rn(scale, dot);
        if (reach == 7 || fit > best_fit) {
            best = {scale, inverse};
            best_fit = fit;
        }
    }
    return best;
}

DEVICE Scaling fp8_scaling(const Group &values) {
    float peak = 0;
#pragma unroll
    for (float value : values.at) {
        peak = fmaxf(peak, fabsf(value));
    }
    const float scale = __uint_as_float((__float_as_uint(peak / 448) + 0xffff) & 0xffff0000);
    return {scale, scale < 0x1p-126f ? 0 : 1 / scale};
}

template <int BITS, typename Encode>
DEVICE void store_codes(void *target, const Group &values, Encode encode) {
    constexpr int IN_WORD = 32 / BITS;
#pragma unroll
    for (int word = 0; word < GROUP / IN_WORD; word++) {
        unsigned codes = 0;
#pragma unroll
        for (int i = 0; i < IN_WORD; i++) {
            codes |= encode(values.at[word * IN_WORD + i]) << code_shift<BITS>(i);
        }
        static_cast<unsigned *>(target)[word] = codes;
    }
}

// A thread for each group of a target that is not quantised.
extern "C" __global__ void convert(Stored stored, Dtype dtype, Weight target) {
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x, in_row = divide_up(target.width, GROUP);
    const int row = index / in_row, first = index % in_row * GROUP;
#pragma unroll 1
    for (int column = first; row < target.rows && column < min(first + GROUP, target.width); column++) {
        const float value = stored.value(row, column);
        if (dtype == Dtype::F32) {
            reinterpret_cast<float *>(target.row(row))[column] = value;
        } else {
            assign(reinterpret_cast<Bf16 *>(target.row(row))[column], value);
        }
    }
}

// The same for a quantised one.
extern "C" __global__ void quantize(Stored stored, Dtype dtype, Weight target) {
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x, in_row = target.width / GROUP;
    const int row = index / in_row, group = index % in_row;
    if (row >= target.rows) {
        return;
    }
    Group values;
#pragma unroll
    for (int i = 0; i < GROUP; i++) {
        values.at[i] = stored.value(row, group * GROUP + i);
    }
    const Scaling scaling = stored.is_kept         ? Scaling{stored.scale(row, group * GROUP), 1}
                            : dtype == Dtype::Int4 ? int4_scaling(values)
                                                   : fp8_scaling(values);
    assign(target.row_scales(row)[group], scaling.scale);
    if (dtype == Dtype::Int4) {
        store_codes<4>(target.row(row) + group * GROUP / 2, values, [&](float value) {
            return unsigned(int4_level(__fmul_rn(value, scaling.inverse)) + 8);
        });
    } else {
        store_codes<8>(target.row(row) + group * GROUP, values,
                       [&](float value) { return fp8_code(__fmul_rn(value, scaling.inverse)); });
    }
}
