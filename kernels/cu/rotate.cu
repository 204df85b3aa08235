// Head norms, rotary positions and the write to the cache, in one pass over [queries | keys | values].

#include "layers.cuh"
#include "pages.cuh"
#include "together.cuh"

// Each holds a chunk of the head's first half, and the chunk of the second half that turns with it.
constexpr int HEAD_LANES = 8;
static_assert(CHANNELS <= 2 * HEAD_LANES * CHUNK);

struct Rotary {
    // For each axis of a position, one for each pair of channels. With no axes there is no rotation.
    const float *frequencies;
    // Without gains for no norms.
    Norm query_norm, key_norm;
    int axes;
};

DEVICE void rotate(Chunk &first, Chunk &second, const Chunk &angles) {
#pragma unroll
    for (int i = 0; i < CHUNK; i++) {
        const float angle = within_a_turn(angles.at[i]);
        const float sine = __sinf(angle), cosine = __cosf(angle), a = first.at[i], b = second.at[i];
        first.at[i] = a * cosine - b * sine;
        second.at[i] = b * cosine + a * sine;
    }
}

// One head of one row, by HEAD_LANES neighbouring lanes. Those that are not `present` stay for the norm's
// shuffles, with nothing to load or store. `place` holds the row's three positions and its cache slot.
DEVICE void rotate_head(const Matrix &qkv, const Rotary &rotary, const uint4 &place, const Cache &cache,
                        int row, int head, bool present) {
    const int column = threadIdx.x % HEAD_LANES * CHUNK, half = cache.head_size / 2;
    const int count = present ? half - column : 0;
    const int cached_head = head - (qkv.width / cache.head_size - 2 * cache.heads);
    const bool is_query = cached_head < 0, is_value = cached_head >= cache.heads;

    Real *const source = qkv.at(row, head * cache.head_size);
    const auto part = [&](int start) { return Part{load(source + start, count), start, count}; };
    Part halves[2] = {part(column), part(half + column)};
    const auto along = [&](int axis) {
        return load(rotary.frequencies + axis * half + column, axis < rotary.axes ? count : 0);
    };
    const Chunk frequencies[3] = {along(0), along(1), along(2)};
    Part turned[2] = {halves[0], halves[1]};
    if (rotary.key_norm.gain) {
        const Norm norm = is_query ? rotary.query_norm : rotary.key_norm;
        normalize(turned, cache.head_size, norm, [](float x) { return across_lanes<HEAD_LANES>(x, Sum{}); });
    }
    if (rotary.axes > 0 && !is_value) {
        rotate(turned[0].values, turned[1].values,
               frequencies[0] * float(place.x) + frequencies[1] * float(place.y) +
                   frequencies[2] * float(place.z));
#pragma unroll
        for (int i = 0; i < 2; i++) {
            halves[i] = turned[i];
            store(source + halves[i].column, count, halves[i].values);
        }
    }
    if (!is_query) {
        Real *const key = cache.key(place.w / PAGE_TOKENS, cached_head % cache.heads, place.w % PAGE_TOKENS);
#pragma unroll
        for (const Part &each : halves) {
            store(key + (is_value ? TO_VALUE : 0) + each.column, count, each.values);
        }
    }
}

extern "C" __global__ void __launch_bounds__(128, 1)
    rotate_and_store(Matrix qkv, Rotary rotary, const uint4 *places, Cache cache) {
    const int index = (blockIdx.x * blockDim.x + threadIdx.x) / HEAD_LANES,
              heads = qkv.width / cache.head_size;
    const int row = min(index / heads, qkv.rows - 1);
    rotate_head(qkv, rotary, places[row], cache, row, index % heads, index / heads < qkv.rows);
}

// Each holds a chunk of one query, and of every key and value.
constexpr int QUERY_LANES = 2 * HEAD_LANES;

// One query over the keys of one page, of which it sees those from `oldest` up to `visible`.
DEVICE void attend_page(const Real *query, const Real *keys, int oldest, int visible, int head_size,
                        Real *out) {
    const int channel = threadIdx.x % QUERY_LANES * CHUNK, count = visible > 0 ? head_size - channel : 0;
    const Chunk own = load(query + channel, count) * (LOG2_E * rsqrtf(head_size));
    const auto sees = [&](int key) { return key >= oldest && key < visible; };
    const auto cached = [&](int offset, int key) {
        return load(keys + offset + key * CHANNELS + channel, sees(key) ? count : 0);
    };
    float scores[PAGE_TOKENS], peak = minus_infinity(), total = 0;
#pragma unroll
    for (int key = 0; key < PAGE_TOKENS; key++) {
        scores[key] = sum_of(own * cached(0, key));
    }
#pragma unroll
    for (int key = 0; key < PAGE_TOKENS; key++) {
        scores[key] = across_lanes<QUERY_LANES>(scores[key], Sum{});
        peak = sees(key) ? fmaxf(peak, scores[key]) : peak;
    }
    Chunk sums{};
#pragma unroll
    for (int key = 0; key < PAGE_TOKENS; key++) {
        const float weight = sees(key) ? exp2f(scores[key] - peak) : 0;
        total += weight;
        sums = sums + cached(TO_VALUE, key) * weight;
    }
    store(out + channel, count, sums * (1 / total));
}

// Rotation and attention in one launch, for spans whose keys lie in one page, as a code predictor's do. The
// grid is spans by cached heads. A block stores all the keys that it reads, so a barrier is enough between
// them.
extern "C" __global__ void __launch_bounds__(128, 1)
    rotate_and_attend(Matrix qkv, Rotary rotary, const uint4 *places, Layout layout, Cache cache,
                      Matrix out) {
    int tile = blockIdx.x;
    const int found =
        locate(layout.span_count, [&](int index) { return int(layout.spans[index].y > 0); }, tile);
    if (found < 0) {
        return;
    }
    const uint4 span = layout.spans[found];
    const int rows = min(int(span.y), qkv.rows - int(span.x)), cached_head = blockIdx.y;
    const int query_heads = out.width / cache.head_size, group = query_heads / cache.heads;
    const Real *const keys = cache.key(layout.pages[span.w], cached_head, 0);
    // Of each row, the group's queries, then the key and the value.
    for (int first = 0; first < rows * (group + 2); first += blockDim.x / HEAD_LANES) {
        const int index = first + threadIdx.x / HEAD_LANES, own = index % (group + 2);
        const int row = span.x + min(index / (group + 2), rows - 1);
        const int head =
            own < group ? cached_head * group + own : query_heads + (own - group) * cache.heads + cached_head;
        rotate_head(qkv, rotary, places[row], cache, row, head, index < rows * (group + 2));
    }
    __syncthreads();
    for (int first = warp() * WARP / QUERY_LANES; first < rows * group; first += blockDim.x / QUERY_LANES) {
        const int index = first + lane() / QUERY_LANES, row = index / group;
        const int visible = row < rows ? layout.visible(span, row) : 0;
        const int column = (cached_head * group + index % group) * cache.head_size;
        attend_page(qkv.at(span.x + row, column), keys, visible - layout.window, visible, cache.head_size,
                    out.at(span.x + row, column));
    }
}
