// Routed experts, with no word from the host: routing lists each expert's visits, and one launch multiplies
// all the lists by their experts' weights. A visit is one row's use of one expert, numbered row * per_row +
// turn.

#include "layers.cuh"
#include "product.cuh"

struct Routing {
    // Per expert: its visits, in no order, and how many. The counts are zero between operations.
    unsigned *visits, *counts;
    // Per visit.
    float *weights;
    // Per row: its positions and cache slot.
    const uint4 *positions;
    int capacity, routed, chosen, shared, rescaled;

    DEVICE int per_row() const { return chosen + shared; }
    // A bucket's padding writes to the spare page. It visits nobody, and so reads no weights.
    DEVICE bool is_real(int row) const { return positions[row].w >= 16; }
};

// A warp for each row, and a lane for each of its turns.
extern "C" __global__ void route(Matrix scores, Routing routing) {
    const int row = blockIdx.x * (blockDim.x / WARP) + warp();
    if (row >= scores.rows || !routing.is_real(row)) {
        return;
    }
    const auto score = [&](int expert) { return widen(*scores.at(row, expert)); };
    u64 own = 0, least_left = 0;
    for (int turn = 0; turn < routing.chosen; turn++) {
        u64 best = ~u64(0);
        for (int expert = lane(); expert < routing.routed; expert += WARP) {
            const u64 rank = rank_of(score(expert), expert);
            best = rank >= least_left ? Least{}(best, rank) : best;
        }
        best = across_lanes(best, Least{});
        own = lane() == turn ? best : own;
        least_left = best + 1;
    }
    const bool is_chosen = lane() < routing.chosen;
    const float peak = __shfl_sync(ALL_LANES, score_of(own), 0),
                weight = is_chosen ? expf(score_of(own) - peak) : 0;
    float total = routing.rescaled ? weight : 0;
    for (int expert = lane(); !routing.rescaled && expert < routing.routed; expert += WARP) {
        total += expf(score(expert) - peak);
    }
    total = across_lanes(total, Sum{});
    if (lane() < routing.per_row()) {
        const unsigned expert =
            is_chosen ? static_cast<unsigned>(own) : routing.routed + lane() - routing.chosen;
        const unsigned visit = row * routing.per_row() + lane();
        routing.weights[visit] = is_chosen ? weight / total : sigmoid(score(routing.routed));
        routing.visits[expert * routing.capacity + atomicAdd(routing.counts + expert, 1u)] = visit;
    }
}

// The left matrix for some visits of one expert. `x` has a row for every `sharing` visits.
struct Visitors {
    const Matrix &x;
    const unsigned *visits;
    int count, sharing;

    DEVICE const Real *find(int row, int k) const {
        return row < count && k < x.width ? x.at(visits[row] / sharing, k) : nullptr;
    }

    DEVICE void settle(Real *) const {}
};

// The grid is tiles of visits by column tiles. Slices are long, since the time goes into streaming weights.
template <int ROWS, int STAGES>
DEVICE void multiply(const Matrix &x, int sharing, const Matrix &weights, const Routing &routing,
                     const Matrix &out) {
    using Tile = Product<ROWS, 64, ROWS, 8 * VECTOR, STAGES>;
    __shared__ typename Tile::Shared shared;
    const int experts = routing.routed + routing.shared;
    int tile = blockIdx.x;
    const int expert =
        locate(experts, [&](int index) { return divide_up(routing.counts[index], ROWS); }, tile);
    if (expert < 0) {
        return;
    }
    const Visitors visitors{x, routing.visits + expert * routing.capacity + tile * ROWS,
                            int(routing.counts[expert]) - tile * ROWS, sharing};
    const Matrix weight{weights.at(weights.rows / experts * expert, 0), out.width, weights.width,
                        weights.stride};
    Tile::run(shared, visitors, weight, blockIdx.y * 64, [&](int row, int column, const Chunk &sums) {
        if (row < visitors.count) {
            store(out.at(visitors.visits[row], column), out.width - column, sums);
        }
    });
}

extern "C" __global__ void __launch_bounds__(PRODUCT_THREADS)
    multiply_few(Matrix x, int sharing, Matrix weights, Routing routing, Matrix out) {
    multiply<16, 4>(x, sharing, weights, routing, out);
}

extern "C" __global__ void __launch_bounds__(PRODUCT_THREADS)
    multiply_many(Matrix x, int sharing, Matrix weights, Routing routing, Matrix out) {
    multiply<32, 3>(x, sharing, weights, routing, out);
}

// Adds each row's weighted results to it, in the order of its turns, and clears the counts.
extern "C" __global__ void combine(Matrix results, Routing routing, Matrix out) {
    for (int expert = threadIdx.x; blockIdx.x == 0 && expert < routing.routed + routing.shared;
         expert += blockDim.x) {
        routing.counts[expert] = 0;
    }
    const auto [row, column, count] = Place(out);
    if (count == 0 || !routing.is_real(row)) {
        return;
    }
    Chunk sums = load(out.at(row, column), count);
#pragma unroll 4
    for (int visit = row * routing.per_row(); visit < (row + 1) * routing.per_row(); visit++) {
        sums = sums + load(results.at(visit, column), count) * routing.weights[visit];
    }
    store(out.at(row, column), count, sums);
}
