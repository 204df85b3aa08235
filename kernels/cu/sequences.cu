// Operations over whole sequences of packed rows. A segment is its first row and its rows, twice.

#include "layers.cuh"
#include "together.cuh"

// A segment's rows, as far as they lie within the matrix.
DEVICE int rows_within(const uint4 &segment, const Matrix &x) {
    return min(int(segment.x + segment.y), x.rows) - int(segment.x);
}

// The mean of `term(row)` over the rows, in every thread of the block.
template <typename Term> DEVICE Chunk mean_over(int rows, Term term) {
    Chunk sums{};
    for (int row = threadIdx.x; row < rows; row += blockDim.x) {
        sums = sums + term(row);
    }
    return map(sums, [=](float sum) { return across_block(sum, Sum{}, 0.0f) / rows; });
}

// The grid is chunks of channels by segments.
extern "C" __global__ void fold_instance_norm(Matrix x, const uint4 *segments, float epsilon, Matrix affine) {
    const uint4 segment = segments[blockIdx.y];
    const int column = blockIdx.x * CHUNK, count = x.width - column, rows = rows_within(segment, x);
    const auto values = [&](int row) { return load(x.at(segment.x + row, column), count); };
    const Chunk minus_mean = mean_over(rows, values) * -1.0f;
    const Chunk variance = mean_over(rows, [&](int row) {
        const Chunk deviation = values(row) + minus_mean;
        return deviation * deviation;
    });
    if (threadIdx.x == 0) {
        Real *const gain = affine.at(blockIdx.y, column), *const bias = gain + x.width;
        const Chunk scale = load(gain, count) * map(variance, [=](float v) { return rsqrtf(v + epsilon); });
        store(gain, count, scale);
        store(bias, count, load(bias, count) + scale * minus_mean);
    }
}

// There is a segment for each row of `affine`. Snake follows, if there are frequencies.
extern "C" __global__ void modulate(Matrix x, const uint4 *segments, Matrix affine, const float *frequency,
                                    const float *gain, Matrix out) {
    const auto [row, column, count] = Place(out);
    int index = 0;
    for (int step = 1 << (31 - __clz(affine.rows)); step > 0; step /= 2) {
        if (index + step < affine.rows && int(segments[index + step].x) <= row) {
            index += step;
        }
    }
    if (count == 0 || unsigned(row) - segments[index].x >= segments[index].y) {
        return;
    }
    const Chunk values = load(x.at(row, column), count) * load(affine.at(index, column), count) +
                         load(affine.at(index, x.width + column), count);
    store(out.at(row, column), count,
          frequency ? snake(values, load(frequency + column, count), load(gain + column, count)) : values);
}

constexpr int WIDEST_LSTM = 1024;

struct alignas(16) LstmMemory {
    float state[WIDEST_LSTM], cell[WIDEST_LSTM], gates[4 * WIDEST_LSTM];
};

// The grid is directions by segments. A block keeps its state in shared memory from the first row to the
// last.
extern "C" __global__ void __launch_bounds__(1024)
    lstm(Matrix x, Matrix forward, Matrix backward, const uint4 *segments, Matrix out) {
    __shared__ LstmMemory memory;
    auto &[state, cell, gates] = memory;
    const uint4 segment = segments[blockIdx.y];
    const Matrix weight = blockIdx.x ? backward : forward;
    const int hidden = weight.width, rows = rows_within(segment, x);
    for (int unit = threadIdx.x; unit < hidden; unit += blockDim.x) {
        state[unit] = cell[unit] = 0;
    }
    for (int step = 0; step < rows; step++) {
        const int row = segment.x + (blockIdx.x ? rows - 1 - step : step);
        __syncthreads();
        for (int gate = threadIdx.x; gate < 4 * hidden; gate += blockDim.x) {
            Chunk sums{};
            for (int at = 0; at < hidden; at += CHUNK) {
                sums = sums + load(weight.at(gate, at), hidden - at) * load(state + at, hidden - at);
            }
            gates[gate] = sum_of(sums) + widen(*x.at(row, blockIdx.x * 4 * hidden + gate));
        }
        __syncthreads();
        for (int unit = threadIdx.x; unit < hidden; unit += blockDim.x) {
            const float *const own = gates + unit;
            cell[unit] = sigmoid(own[2 * hidden]) * cell[unit] + sigmoid(own[0]) * tanhf(own[3 * hidden]);
            state[unit] = sigmoid(own[hidden]) * tanhf(cell[unit]);
            assign(*out.at(row, blockIdx.x * hidden + unit), state[unit]);
        }
    }
}
