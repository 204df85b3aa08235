// A weight matrix in the card's memory. src/weights/quantization.rs defines the two quantised formats.
#pragma once

#include "values.cuh"

// The inputs that share a scale.
constexpr int GROUP = 32;

// Row-major. Each word of codes has its even values in the low half and its odd ones in the high half, so
// that a shift and a mask give the pair that the tensor cores take.
struct Weight {
    unsigned char *data;
    // For each row and group. Null unless it is quantised.
    Bf16 *scales;
    int rows, width, row_bytes;

    DEVICE unsigned char *row(int index) const { return data + static_cast<long long>(index) * row_bytes; }
    DEVICE Bf16 *row_scales(int index) const {
        return scales + static_cast<long long>(index) * (width / GROUP);
    }
};

// Where value `i` of a word lies in it.
template <int CODE_BITS> DEVICE int code_shift(int i) { return i % 2 * 16 + i / 2 * CODE_BITS; }

// Two bf16 values alike, in a word.
DEVICE unsigned twice(unsigned bits) { return bits * 0x10001u; }

// Adding -0 changes no product.
DEVICE unsigned multiply_pairs(unsigned a, unsigned b) { return multiply_add_pairs(a, b, twice(0x8000)); }

// The 16 bytes that a lane loads at a time, which lie in one group.
template <int WEIGHT_BITS> struct Codes {
    static constexpr int VALUES = 128 / WEIGHT_BITS;

    uint4 bits;
    Bf16 scale;

    // Those from input `k` on, or zeros past the end of the row. They are read once, so no cache need keep
    // them.
    DEVICE static Codes load(const Weight &weight, int row, int k) {
        Codes codes{};
        if (k < weight.width) {
            codes.bits = __ldcs(reinterpret_cast<const uint4 *>(weight.row(row)) + unsigned(k) / VALUES);
            if (WEIGHT_BITS < 16) {
                codes.scale = weight.row_scales(row)[unsigned(k) / GROUP];
            }
        }
        return codes;
    }

    // Values 2 `index` and the next in bf16, each rounded once from its level times the scale.
    DEVICE unsigned pair(int index) const {
        constexpr int PAIRS = 16 / WEIGHT_BITS;
        const unsigned words[] = {bits.x, bits.y, bits.z, bits.w};
        const unsigned word = words[index / PAIRS] >> index % PAIRS * WEIGHT_BITS;
        if (WEIGHT_BITS == 4) {
            // The mantissa of 128 counts in ones, so this is 128 + code. Less 136, it is the level.
            const unsigned raised = (word & twice(0xf)) | twice(0x4300);
            return multiply_pairs(multiply_add_pairs(raised, twice(0x3f80), twice(0xc308)),
                                  twice(scale.bits));
        }
        if (WEIGHT_BITS == 8) {
            // With E4M3's fields in the places of bf16's, the biases of their exponents are 120 apart.
            const unsigned lowered = (word & twice(0x80)) << 8 | (word & twice(0x7f)) << 4;
            return multiply_pairs(lowered, multiply_pairs(twice(scale.bits), twice(0x7b80)));
        }
        return word;
    }

    DEVICE uint4 chunk(int index) const {
        return make_uint4(pair(4 * index), pair(4 * index + 1), pair(4 * index + 2), pair(4 * index + 3));
    }
};
