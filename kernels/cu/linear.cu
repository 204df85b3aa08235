// A linear layer for the few rows of a decoding step, with the norm before it and the SwiGLU after it.

#include "skinny.cuh"

// The grid is tiles of outputs by tiles of rows. A layer may have as few as a thousand outputs, so a block
// has few of them, and its warps split the inputs.
template <int M, int N, int AHEAD>
DEVICE void multiply(const Matrix &x, const Norm &norm, const Weight &weight, bool gated,
                     const Epilogue &epilogue) {
    using Tile = Skinny<8, 8, M, N, AHEAD>;
    __shared__ typename Tile::Shared shared;
    const int first = blockIdx.y * Tile::ROWS;
    const SkinnyWeight rows{weight, 0, epilogue.out.width, gated};
    const auto x_row = [&](int row) { return x.at(min(first + row, x.rows - 1), 0); };
    const auto finish = [&](int row, int column, const Chunk &sums) {
        if (first + row < x.rows) {
            epilogue.finish(first + row, column, sums);
        }
    };
    if (norm.gain) {
        Tile::template run<true>(shared, x_row, norm, rows, blockIdx.x, finish);
    } else {
        Tile::template run<false>(shared, x_row, norm, rows, blockIdx.x, finish);
    }
}

// Without gains for no norm.
extern "C" __global__ void __launch_bounds__(256, BITS == 4 ? 1 : 2)
    linear_few(Matrix x, Norm norm, Weight weight, int gated, Epilogue epilogue) {
    multiply<1, 1, BITS == 4 ? 2 : 4>(x, norm, weight, gated, epilogue);
}

extern "C" __global__ void __launch_bounds__(256, 1)
    linear_many(Matrix x, Norm norm, Weight weight, int gated, Epilogue epilogue) {
    multiply<2, 4, BITS == 4 ? 1 : 2>(x, norm, weight, gated, epilogue);
}
