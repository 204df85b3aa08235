// Routed experts, with no word from the host: routing lists each expert's visits, and one launch multiplies
// all the lists by their experts' weights. Quantised weights are multiplied in quantized.cu.

#include "product.cuh"
#include "routing.cuh"

// A warp for each row, and a lane for each of its turns.
extern "C" __global__ void route(const float *scores, int rows, int stride, Routing routing) {
    const int row = blockIdx.x * (blockDim.x / WARP) + warp();
    if (row >= rows || !routing.is_real(row)) {
        return;
    }
    const auto score = [&](int expert) { return scores[row * stride + expert]; };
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

// The left matrix for a tile of visits.
struct Visitors {
    const Matrix &x;
    const Visits &visits;
    int sharing;

    // Null past the last visit.
    using Row = const Real *;
    using Column = int;

    DEVICE Row row(int index) const {
        return index < visits.count ? x.at(visits.list[index] / sharing, 0) : nullptr;
    }
    DEVICE int rows() const { return visits.count; }
    DEVICE Column column(int k) const { return k; }
    DEVICE Column after(Column a, Column b) const { return a + b; }
    DEVICE const Real *find(Row row, Column k) const { return row && k < x.width ? row + k : nullptr; }
    DEVICE void settle(Real *) const {}
};

// The grid is tiles of visits by tiles of outputs. Slices are long, since the time goes into streaming
// weights.
template <int ROWS, int STAGES>
DEVICE void multiply(const ExpertProduct &product, const Matrix &weights, const Routing &routing) {
    using Tile = Product<ROWS, 64, ROWS, 8 * VECTOR, STAGES>;
    __shared__ typename Tile::Shared shared;
    const Visits visits = routing.tile<ROWS>(blockIdx.x);
    if (visits.count == 0) {
        return;
    }
    const Matrix weight{weights.at(weights.rows / routing.experts() * visits.expert, 0), product.out.width,
                        weights.width, weights.stride};
    Tile::run(shared, Visitors{product.x, visits, product.sharing}, weight, blockIdx.y, product.gated,
              [&](int row, int column, const Chunk &sums) { product.finish(visits, row, column, sums); });
}

extern "C" __global__ void __launch_bounds__(PRODUCT_THREADS, 4)
    multiply_few(ExpertProduct product, Matrix weights, Routing routing) {
    multiply<16, 4>(product, weights, routing);
}

extern "C" __global__ void __launch_bounds__(PRODUCT_THREADS, 4)
    multiply_many(ExpertProduct product, Matrix weights, Routing routing) {
    multiply<32, 3>(product, weights, routing);
}

// Adds each row's weighted results to it, in the order of its turns, and clears the counts.
extern "C" __global__ void __launch_bounds__(128, 1) combine(Matrix results, Routing routing, Matrix out) {
    for (int expert = threadIdx.x; blockIdx.x == 0 && expert < routing.experts(); expert += blockDim.x) {
        routing.counts[expert] = 0;
    }
    const auto [row, column, count] = Place(out);
    if (count == 0 || !routing.is_real(row)) {
        return;
    }
    Chunk sums = load(out.at(row, column), count);
    // Real models have this many turns, whose loads then leave together.
    constexpr int TURNS = 8;
#pragma unroll 1
    for (int first = 0; first < routing.per_row(); first += TURNS) {
#pragma unroll
        for (int i = 0; i < TURNS; i++) {
            const bool present = first + i < routing.per_row();
            const int visit = row * routing.per_row() + (present ? first + i : 0);
            sums = sums + load(results.at(visit, column), present ? count : 0) * routing.weights[visit];
        }
    }
    store(out.at(row, column), count, sums);
}
