// The lists of each expert's visits. A visit is one row's use of one expert, numbered row * per_row + turn.
#pragma once

#include "together.cuh"

// A tile of one expert's list.
struct Visits {
    int expert, count;
    const unsigned *list;
};

struct Routing {
    // Per expert: its visits, in no order, and how many. The counts are zero between operations.
    unsigned *visits, *counts;
    // Per visit.
    float *weights;
    // Per row: its positions and cache slot.
    const uint4 *positions;
    int capacity, routed, chosen, shared, rescaled;

    DEVICE int experts() const { return routed + shared; }
    DEVICE int per_row() const { return chosen + shared; }
    // A bucket's padding writes to the spare page. It visits nobody, and so reads no weights.
    DEVICE bool is_real(int row) const { return positions[row].w >= 16; }

    // Every list is cut into tiles of up to ROWS visits. Past the last of them, a tile has none.
    template <int ROWS> DEVICE Visits tile(int number) const {
        const int expert =
            locate(experts(), [&](int index) { return divide_up(counts[index], ROWS); }, number);
        if (expert < 0) {
            return {};
        }
        return {expert, min(int(counts[expert]) - number * ROWS, ROWS),
                visits + expert * capacity + number * ROWS};
    }
};

// One of an expert's two products. `out` has a row for each visit, and `x` one for every `sharing` visits.
struct ExpertProduct {
    Matrix x, out;
    int sharing;
    // 1 if an expert has two rows of weights for each output, which a SwiGLU joins.
    int gated;

    DEVICE void finish(const Visits &visits, int row, int column, const Chunk &sums) const {
        if (row < visits.count) {
            store(out.at(visits.list[row], column), out.width - column, sums);
        }
    }
};
