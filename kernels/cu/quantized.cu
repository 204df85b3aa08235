// What only quantised weights need: the experts' products, and a way back to bf16 for cuBLAS.

#include "routing.cuh"
#include "skinny.cuh"

// The grid is tiles of visits by tiles of outputs. The experts together have enough outputs to give each warp
// its own, and too few inputs to split.
template <int M, int N, int AHEAD>
DEVICE void multiply(const ExpertProduct &product, const Weight &weights, const Routing &routing) {
    using Tile = Skinny<4, 1, M, N, AHEAD>;
    __shared__ typename Tile::Shared shared;
    const Visits visits = routing.tile<Tile::ROWS>(blockIdx.x);
    if (visits.count == 0) {
        return;
    }
    const SkinnyWeight rows{weights, weights.rows / routing.experts() * visits.expert, product.out.width,
                            product.gated != 0};
    Tile::template run<false>(
        shared,
        [&](int row) { return product.x.at(visits.list[min(row, visits.count - 1)] / product.sharing, 0); },
        Norm{}, rows, blockIdx.y,
        [&](int row, int column, const Chunk &sums) { product.finish(visits, row, column, sums); });
}

extern "C" __global__ void __launch_bounds__(128, 1)
    experts_few(ExpertProduct product, Weight weights, Routing routing) {
    multiply<1, 1, 4>(product, weights, routing);
}

extern "C" __global__ void __launch_bounds__(128, 1)
    experts_many(ExpertProduct product, Weight weights, Routing routing) {
    multiply<2, 4, 2>(product, weights, routing);
}

// A thread for every 16 bytes of codes.
extern "C" __global__ void dequantize(Weight weight, Matrix out) {
    constexpr int VALUES = Codes<BITS>::VALUES;
    const unsigned index = blockIdx.x * blockDim.x + threadIdx.x, in_row = weight.width / VALUES;
    const int row = index / in_row, k = index % in_row * VALUES;
    if (row < weight.rows) {
        const auto codes = Codes<BITS>::load(weight, row, k);
#pragma unroll
        for (int chunk = 0; chunk < VALUES / CHUNK; chunk++) {
            *reinterpret_cast<uint4 *>(out.at(row, k + chunk * CHUNK)) = codes.chunk(chunk);
        }
    }
}
