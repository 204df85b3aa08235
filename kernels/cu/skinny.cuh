// A product of a few rows of activations, whose time goes into reading weights of BITS each.
//
// The weights are the tensor cores' left operand, of 16 rows, and the activations the right one, of 8. A sum
// does not mind the order of its terms, so each lane takes 16 bytes of a row just as they lie in memory, with
// the activations that go with them, and nothing passes through shared memory until the end.
#pragma once

#include "layers.cuh"
#include "tile.cuh"
#include "weights.cuh"

// The rows of `weight` from `first_row` on: one for each output, or if `gated` as many again for a SwiGLU.
struct SkinnyWeight {
    const Weight &weight;
    int first_row, outputs;
    bool gated;

    // A tile has 16 rows: for 16 outputs, or both rows for 8. Past the last output they repeat it.
    DEVICE int first_output(int tile, int half) const { return gated ? 8 * tile : 16 * tile + 8 * half; }
    DEVICE int row(int tile, int half, int index) const {
        return first_row + (gated ? half * outputs : 0) + min(first_output(tile, half) + index, outputs - 1);
    }
};

// Each of WARPS multiplies M tiles of weights by 8 N rows. SPLIT of them share the same tiles and take turns
// at the inputs. A lane has AHEAD loads of each of its rows on their way at a time.
template <int WARPS, int SPLIT, int M, int N, int AHEAD> struct Skinny {
    using Lane = Codes<BITS>;
    static constexpr int THREADS = WARPS * WARP, ROWS = 8 * N, TILES = WARPS / SPLIT * M;
    // The inputs that the four lanes of a row take at a time.
    static constexpr int STEP = 4 * Lane::VALUES;

    struct __align__(16) Shared {
        float sums[WARPS][ROWS][16 * M + 4];
        float squares[WARPS][ROWS];
    };

    // Multiplies the block's tiles, from number `block` * TILES on, by `x_row(0)` to `x_row(ROWS - 1)`, and
    // hands each chunk of sums to `finish`. If NORMED, the rows go through an RMS norm first: its gains on
    // the way in, and its scale, which is not known until then, on the way out.
    template <bool NORMED, typename Row, typename Finish>
    DEVICE static void run(Shared &shared, Row x_row, const Norm &norm, const SkinnyWeight &w, int block,
                           Finish finish) {
        const int own = lane() / 4, inputs = w.weight.width, first_tile = block * TILES + warp() / SPLIT * M;
        const Real *x[N];
#pragma unroll
        for (int n = 0; n < N; n++) {
            x[n] = x_row(8 * n + own);
        }
        float sums[M][N][4] = {}, squares[N] = {};
#pragma unroll 1
        for (int first = warp() % SPLIT * STEP; first < inputs; first += AHEAD * SPLIT * STEP) {
            const auto input = [&](int turn) {
                return first + turn * SPLIT * STEP + lane() % 4 * Lane::VALUES;
            };
            Lane codes[AHEAD][M][2];
#pragma unroll
            for (int index = 0; index < AHEAD * M * 2; index++) {
                const int turn = index / (2 * M), m = index / 2 % M, half = index % 2;
                codes[turn][m][half] = Lane::load(w.weight, w.row(first_tile + m, half, own), input(turn));
            }
            // No load is moved past this, so all of them are on their way before the first is waited for.
            __syncwarp();
#pragma unroll
            for (int index = 0; index < AHEAD * Lane::VALUES / CHUNK; index++) {
                const int turn = index / (Lane::VALUES / CHUNK), chunk = index % (Lane::VALUES / CHUNK);
                const int k = input(turn) + chunk * CHUNK;
                const bool present = input(turn) < inputs;
                uint4 right[N];
#pragma unroll
                for (int n = 0; n < N; n++) {
                    right[n] = load_vector(x[n] + k, present);
                    if (NORMED) {
                        const Chunk values = unpack(right[n]);
                        squares[n] += sum_of(values * values);
                        right[n] = pack(values * load_whole(norm.gain + k, present));
                    }
                }
#pragma unroll
                for (int m = 0; m < M; m++) {
                    multiply(sums[m], codes[turn][m][0].chunk(chunk), codes[turn][m][1].chunk(chunk), right);
                }
            }
        }
        share<NORMED>(shared, sums, squares);
        __syncthreads();
        for (int index = threadIdx.x; index < ROWS * TILES * 2; index += THREADS) {
            const int row = index / (2 * TILES), tile = index / 2 % TILES, half = index % 2;
            const int output = w.first_output(block * TILES + tile, half);
            if (output < w.outputs && !(w.gated && half)) {
                const float scale = NORMED ? rsqrtf(squares_of(shared, row) / inputs + norm.epsilon) : 1;
                const Chunk values = total(shared, row, tile, half) * scale;
                finish(row, output, w.gated ? swiglu(values, total(shared, row, tile, 1) * scale) : values);
            }
        }
    }

private:
    DEVICE static void multiply(float (&sums)[N][4], const uint4 &low, const uint4 &high,
                                const uint4 (&right)[N]) {
        const unsigned near[4] = {low.x, high.x, low.y, high.y}, far[4] = {low.z, high.z, low.w, high.w};
#pragma unroll
        for (int n = 0; n < N; n++) {
            multiply_add(sums[n], near, right[n].x, right[n].y);
            multiply_add(sums[n], far, right[n].z, right[n].w);
        }
    }

    template <bool NORMED>
    DEVICE static void share(Shared &shared, const float (&sums)[M][N][4], const float (&squares)[N]) {
#pragma unroll
        for (int n = 0; n < N; n++) {
#pragma unroll
            for (int index = 0; index < M * 4; index++) {
                const int m = index / 4, i = index % 4;
                shared.sums[warp()][8 * n + sum_column(i)][16 * m + sum_row(i)] = sums[m][n][i];
            }
            if (NORMED) {
                const float of_row = across_lanes<4>(squares[n], Sum{});
                if (lane() % 4 == 0) {
                    shared.squares[warp()][8 * n + lane() / 4] = of_row;
                }
            }
        }
    }

    DEVICE static float squares_of(const Shared &shared, int row) {
        float sum = 0;
#pragma unroll
        for (int part = 0; part < SPLIT; part++) {
            sum += shared.squares[part][row];
        }
        return sum;
    }

    DEVICE static Chunk total(const Shared &shared, int row, int tile, int half) {
        Chunk sum{};
#pragma unroll
        for (int part = 0; part < SPLIT; part++) {
            sum = sum + load_whole(&shared.sums[tile / M * SPLIT + part][row][tile % M * 16 + half * 8]);
        }
        return sum;
    }
};
