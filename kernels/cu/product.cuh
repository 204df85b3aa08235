// A block's tile of a product whose left rows lie nowhere as a matrix, which is why cuBLAS cannot do it.
#pragma once

#include "layers.cuh"
#include "tile.cuh"

constexpr int PRODUCT_THREADS = 128;

// A vector of a left matrix whose rows do not start on 16 bytes.
template <typename Left, typename Row, typename Column>
DEVICE void fetch_values(const Left &left, Real *target, Row row, Column column, Column one) {
#pragma unroll 1
    for (int i = 0; i < VECTOR; i++, column = left.after(column, one)) {
        const Real *source = left.find(row, column);
        target[i] = source ? *source : Real{};
    }
}

// A tile of ROWS x COLUMNS, shared by four warps. Slices of DEPTH flow through a ring in shared memory, so
// the next ones are on their way while one is multiplied.
template <int ROWS, int COLUMNS, int WARP_ROWS, int DEPTH, int STAGES> struct Product {
    static constexpr int WARPS_ACROSS = 4 / (ROWS / WARP_ROWS), WARP_COLUMNS = COLUMNS / WARPS_ACROSS;
    static constexpr int STRIDE = DEPTH + VECTOR, SUM_STRIDE = COLUMNS + 8;
    // Each thread copies one vector from every PASS-th row of a slice.
    static constexpr int VECTORS = DEPTH / VECTOR, PASS = PRODUCT_THREADS / VECTORS;
    static_assert(ROWS % PASS == 0 && COLUMNS % PASS == 0);

    union __align__(16) Shared {
        Real slices[STAGES][ROWS + COLUMNS][STRIDE];
        float sums[ROWS][SUM_STRIDE];
    };

    // Multiplies `left` by the rows of `weight` for tile number `tile` of the outputs, and hands each chunk
    // of sums to `finish`. If `gated`, as many rows again follow `weight`'s, and a tile has half as many
    // outputs, each the SwiGLU of two sums.
    //
    // `left.find(row, column)` points into `left.x`, or is null for a zero. A `Row` and a `Column` hold what
    // is slow to work out, so the loop neither divides nor reads a table. `left.settle(vector)` may change
    // the values once they have arrived.
    template <typename Left, typename Finish>
    DEVICE static void run(Shared &shared, const Left &left, const Matrix &weight, int tile, bool gated,
                           Finish finish) {
        const int own_row = threadIdx.x / VECTORS, own_k = threadIdx.x % VECTORS * VECTOR;
        const int slices = divide_up(weight.width, DEPTH);
        const int columns = gated ? COLUMNS / 2 : COLUMNS, first_column = tile * columns;
        typename Left::Row left_rows[ROWS / PASS];
#pragma unroll
        for (int i = 0; i < ROWS / PASS; i++) {
            left_rows[i] = left.row(own_row + i * PASS);
        }
        // Past the last output they repeat it, and the sums are dropped.
        const Real *weight_rows[COLUMNS / PASS];
#pragma unroll
        for (int i = 0; i < COLUMNS / PASS; i++) {
            const int column = own_row + i * PASS, is_up = column >= columns;
            const int output = min(first_column + column - is_up * columns, weight.rows - 1);
            weight_rows[i] = weight.at(is_up * weight.rows + output, 0);
        }
        const bool has_vectors =
            ALIGNED || (is_aligned(left.x.data) && left.x.width % VECTOR == 0 && left.x.stride % VECTOR == 0);
        const typename Left::Column one = left.column(1), step = left.column(DEPTH);
        typename Left::Column column = left.column(own_k);
        // Slices are fetched in order.
        const auto fetch = [&](int slice) {
            if (slice < slices) {
                const int k = slice * DEPTH + own_k;
                Real(*rows)[STRIDE] = shared.slices[slice % STAGES] + own_row;
#pragma unroll
                for (int i = 0; i < ROWS / PASS; i++) {
                    if (has_vectors) {
                        const Real *source = left.find(left_rows[i], column);
                        copy_async(rows[i * PASS] + own_k, source ? source : left.x.data, source != nullptr);
                    } else {
                        fetch_values(left, rows[i * PASS] + own_k, left_rows[i], column, one);
                    }
                }
                column = left.after(column, step);
                // A weight's rows are filled with zeros to whole vectors.
#pragma unroll
                for (int i = 0; i < COLUMNS / PASS; i++) {
                    const bool present = k < weight.width;
                    copy_async(rows[ROWS + i * PASS] + own_k, weight_rows[i] + (present ? k : 0), present);
                }
            }
            commit_copies();
        };
        for (int slice = 0; slice < STAGES - 1; slice++) {
            fetch(slice);
        }

        const int warp_row = warp() / WARPS_ACROSS * WARP_ROWS,
                  warp_column = warp() % WARPS_ACROSS * WARP_COLUMNS;
        float sums[WARP_ROWS / 16][WARP_COLUMNS / 8][4] = {};
        for (int slice = 0; slice < slices; slice++) {
            Real(*rows)[STRIDE] = shared.slices[slice % STAGES];
            wait_for_copies<STAGES - 2>();
#pragma unroll
            for (int row = 0; row < ROWS; row += PASS) {
                left.settle(rows[own_row + row] + own_k);
            }
            // This slice is whole, and nobody still reads the one before, whose place the next fetch takes.
            __syncthreads();
            fetch(slice + STAGES - 1);
            // A vocoder's first layers have only a few rows for each stream.
            if (warp_row < left.rows()) {
                multiply_rows<DEPTH, STRIDE>(sums, rows[warp_row], rows[ROWS + warp_column]);
            }
        }

        __syncthreads();
#pragma unroll
        for (int m = 0; m < WARP_ROWS / 16; m++) {
            spread(sums[m], &shared.sums[warp_row + 16 * m][warp_column], SUM_STRIDE);
        }
        __syncthreads();
        for (int index = threadIdx.x * CHUNK; index < ROWS * COLUMNS; index += PRODUCT_THREADS * CHUNK) {
            const int row = index / COLUMNS, own = index % COLUMNS;
            if (own < columns && first_column + own < weight.rows) {
                const float *sums = &shared.sums[row][own];
                finish(row, first_column + own,
                       gated ? swiglu(load_whole(sums), load_whole(sums + columns)) : load_whole(sums));
            }
        }
    }
};
