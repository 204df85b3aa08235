// Operations that treat each row alone. Each reads its input once and writes its output once.

#include "layers.cuh"
#include "together.cuh"

// out[r] = source[index[r]], or zeros where that is no row, as in a bucket's padding.
extern "C" __global__ void select_rows(Matrix source, const unsigned *index, int add, Matrix out) {
    const auto [row, column, count] = Place(out);
    if (count == 0) {
        return;
    }
    const bool is_real = index[row] < static_cast<unsigned>(source.rows);
    Chunk values = is_real ? load(source.at(index[row], column), count) : Chunk{};
    if (add) {
        values = values + load(out.at(row, column), count);
    }
    store(out.at(row, column), count, values);
}

constexpr int MOST_TABLES = 16;

// Those that are not used have no rows, and the first one's index.
struct Lookups {
    struct {
        Matrix table;
        const unsigned *index;
    } each[MOST_TABLES];
};

// out[r] = the sum of table[index[r]] over the lookups, rounded once.
extern "C" __global__ void __launch_bounds__(128, 1) sum_rows(Lookups lookups, int add, Matrix out) {
    const auto [row, column, count] = Place(out);
    if (count == 0) {
        return;
    }
    Chunk sums = load(out.at(row, column), add ? count : 0);
#pragma unroll
    for (int i = 0; i < MOST_TABLES; i++) {
        const Matrix &table = lookups.each[i].table;
        const unsigned index = lookups.each[i].index[row];
        sums = sums + load(table.at(index, column), index < static_cast<unsigned>(table.rows) ? count : 0);
    }
    store(out.at(row, column), count, sums);
}

enum class Gate : int { SwiGlu, TanhSigmoid };

extern "C" __global__ void gate(Matrix x, Gate kind, Matrix out) {
    const auto [row, column, count] = Place(out);
    if (count == 0) {
        return;
    }
    const Chunk first = load(x.at(row, column), count), second = load(x.at(row, out.width + column), count);
    store(out.at(row, column), count,
          kind == Gate::SwiGlu ? swiglu(first, second)
                               : zip(first, second, [](float a, float b) { return tanhf(a) * sigmoid(b); }));
}

// Applies a bias and an activation to the product that cuBLAS left in the output.
extern "C" __global__ void finish_product(Epilogue epilogue) {
    const auto [row, column, count] = Place(epilogue.out);
    if (count > 0) {
        epilogue.finish(row, column, load(epilogue.out.at(row, column), count));
    }
}

// A block for each row, with a thread for every two chunks, so that the row never leaves the registers.
extern "C" __global__ void __launch_bounds__(1024) norm_rows(Matrix x, Norm weights, Matrix out) {
    Part parts[2];
#pragma unroll
    for (int i = 0; i < 2; i++) {
        const int column = (i * blockDim.x + threadIdx.x) * CHUNK, count = x.width - column;
        parts[i] = {load(x.at(blockIdx.x, column), count), column, count};
    }
    normalize(parts, x.width, weights, [](float value) { return across_block(value, Sum{}, 0.0f); });
#pragma unroll
    for (int index = 0; index < 2; index++) {
        const Part &part = parts[index];
        store(out.at(blockIdx.x, part.column), part.count, part.values);
    }
}

// Puts each stream's past in front of its chunk, and keeps the last `reach` rows of the two as its next past.
// Per stream: first row, rows, the place of its past to read (none for zeros), and the one to write. Snake,
// if there are frequencies, is applied to the chunk.
extern "C" __global__ void carry(Matrix x, const float *frequency, const float *gain, const uint4 *streams,
                                 int stream_count, Matrix past, int reach, Matrix out) {
    const auto [row, column, count] = Place(out);
    int index = 0;
    for (int step = 1 << (31 - __clz(stream_count)); step > 0; step /= 2) {
        const int next = index + step;
        if (next < stream_count && streams[next].y > 0 && int(streams[next].x) + next * reach <= row) {
            index = next;
        }
    }
    const uint4 stream = streams[index];
    const int first = stream.x, rows = stream.y, step = row - first - index * reach;
    const auto has_place = [&](unsigned place) { return static_cast<u64>(place) * reach < u64(past.rows); };
    if (count == 0 || rows == 0 || step < 0 || step >= reach + rows || first + rows > x.rows) {
        return;
    }
    Chunk values{};
    if (step >= reach) {
        values = load(x.at(first + step - reach, column), count);
        if (frequency) {
            values = snake(values, load(frequency + column, count), load(gain + column, count));
        }
    } else if (has_place(stream.z)) {
        values = load(past.at(stream.z * reach + step, column), count);
    }
    store(out.at(row, column), count, values);
    if (step >= rows && has_place(stream.w)) {
        store(past.at(stream.w * reach + step - rows, column), count, values);
    }
}
