// Convolution as a product. An output row's taps, side by side, are a row of the left matrix; they are
// gathered straight into shared memory, so that matrix is never written out.

#include "product.cuh"

struct Convolution {
    Matrix x, weight;
    // Per segment: first input row, input rows, first output row, output rows. Null makes all rows one
    // segment.
    const uint4 *segments;
    int segment_count;
    int taps, dilation, stride, padding;
    float leak;
};

// The left matrix for some output rows of one segment.
struct Windows {
    const Matrix &x;
    const Convolution &conv;
    int first_input, inputs, first_row, outputs;

    // The input that a row's first tap reads.
    using Row = int;
    struct Column {
        int tap, channel;
    };

    DEVICE int rows() const { return outputs; }
    DEVICE Row row(int index) const { return (first_row + index) * conv.stride - conv.padding; }
    DEVICE Column column(int k) const { return {k / x.width, k % x.width}; }

    DEVICE Column after(Column a, Column b) const {
        const int wraps = a.channel + b.channel >= x.width;
        return {a.tap + b.tap + wraps, a.channel + b.channel - wraps * x.width};
    }

    // Null beyond the segment's ends.
    DEVICE const Real *find(Row row, Column column) const {
        const int input = row + column.tap * conv.dilation;
        const bool present = column.tap < conv.taps && input >= 0 && input < inputs;
        return present ? x.at(first_input + input, column.channel) : nullptr;
    }

    DEVICE void settle(Real *target) const {
        if (conv.leak != 1) {
            const auto leaky = [&](float x) { return x < 0 ? x * conv.leak : x; };
            store(target, VECTOR, map(load(target, VECTOR), leaky));
        }
    }
};

// The grid is row tiles by column tiles.
template <int ROWS, int COLUMNS> DEVICE void convolve(const Convolution &conv, const Epilogue &epilogue) {
    using Tile = Product<ROWS, COLUMNS, 32, 4 * VECTOR, 3>;
    __shared__ typename Tile::Shared shared;
    int tile = blockIdx.x;
    uint4 segment = make_uint4(0, conv.x.rows, 0, epilogue.out.rows);
    if (conv.segments) {
        const auto tiles_of = [&](int index) { return divide_up(conv.segments[index].w, ROWS); };
        const int found = locate(conv.segment_count, tiles_of, tile);
        if (found < 0) {
            return;
        }
        segment = conv.segments[found];
    }
    const int first_input = segment.x, inputs = min(int(segment.x + segment.y), conv.x.rows) - first_input;
    const int first_output = segment.z + tile * ROWS,
              end = min(int(segment.z + segment.w), epilogue.out.rows);
    const Windows windows{conv.x, conv, first_input, inputs, tile * ROWS, end - first_output};
    Tile::run(shared, windows, conv.weight, blockIdx.y, false, [&](int row, int column, const Chunk &sums) {
        if (first_output + row < end) {
            epilogue.finish(first_output + row, column, sums);
        }
    });
}

extern "C" __global__ void __launch_bounds__(PRODUCT_THREADS)
    convolve_wide(Convolution conv, Epilogue epilogue) {
    convolve<64, 64>(conv, epilogue);
}

// For a vocoder's last stages, which have many time steps and few channels.
extern "C" __global__ void __launch_bounds__(PRODUCT_THREADS)
    convolve_long(Convolution conv, Epilogue epilogue) {
    convolve<128, 32>(conv, epilogue);
}
