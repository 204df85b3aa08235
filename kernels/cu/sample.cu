// Choosing a token from each row of logits, a block for each row, with no sort.
//
// Weights are summed as integers, so the token does not depend on the order in which threads add them up.

#include "together.cuh"

constexpr int THREADS = 1024;
// The largest top-k for which a quick bound leaves few tokens to rank.
constexpr int BOUNDED_TOP_K = 256;
// Temperatures below this are greedy: dividing by them would overflow.
constexpr float COLDEST = 1e-5f;
// The mass of the likeliest token: 2^40.
constexpr float WHOLE = 1099511627776.0f;

// Opens a row of settings, as in src/sampling.rs. Its mask follows, then its adjustments.
struct SamplingParams {
    unsigned active, probe;
    float repetition_penalty;
    unsigned adjustments, masked;
    float temperature;
    unsigned top_k;
    float top_p, uniform;
};

struct Adjustment {
    unsigned token;
    float add;
};

struct Sampled {
    unsigned token;
    float log_probability, probe_probability;
};

struct Masses {
    float peak, per_logit;

    DEVICE u64 operator()(float logit) const { return u64(exp2f((logit - peak) * per_logit) * WHOLE); }
};

template <typename T> struct Logits {
    const T *values;
    int vocabulary;

    // Calls `f(token, logit)` for this thread's share. Tokens past the end have no weight.
    template <typename F> DEVICE void each(F f) const {
        for (int first = threadIdx.x * CHUNK; first < vocabulary; first += THREADS * CHUNK) {
            const Chunk chunk = load(values + first, vocabulary - first, minus_infinity());
#pragma unroll
            for (int i = 0; i < CHUNK; i++) {
                f(first + i, chunk.at[i]);
            }
        }
    }

    // The rank of this thread's likeliest token.
    DEVICE u64 own_best() const {
        float peak = minus_infinity();
        int best = 0;
        each([&](int token, float logit) {
            best = logit > peak ? token : best;
            peak = fmaxf(peak, logit);
        });
        return rank_of(peak, best);
    }

    DEVICE float total_weight(float peak, float per_logit) const {
        float total = 0;
        each([&](int, float logit) { total += exp2f((logit - peak) * per_logit); });
        return across_block(total, Sum{}, 0.0f);
    }
};

// Draws from the whole vocabulary in its own order: each round narrows the range to one warp's share of it.
template <typename T> DEVICE int draw_from_all(const Logits<T> &logits, Masses mass, float uniform) {
    __shared__ u64 of_warps[WARP];
    int first = 0, end = logits.vocabulary;
    u64 target = 0;
    for (bool is_whole = true; end - first > 1; is_whole = false) {
        const int share = divide_up(end - first, WARP), own = first + warp() * share;
        u64 sum = 0;
        for (int token = own + lane(); token < min(end, own + share); token += WARP) {
            sum += mass(widen(logits.values[token]));
        }
        sum = across_lanes(sum, Sum{});
        if (lane() == 0) {
            of_warps[warp()] = sum;
        }
        __syncthreads();
        sum = of_warps[lane()];
        __syncthreads();
        if (is_whole) {
            target = u64(double(across_lanes(sum, Sum{})) * uniform);
        }
        first += max(lane_holding(sum, target), 0) * share;
        end = min(end, first + share);
    }
    return first;
}

// The tokens that may survive top-k and top-p, as ranks in no order.
struct Shortlist {
    const u64 *ranks;
    int count;

    // The sum of `measure` over the tokens that rank no lower than `last`.
    template <typename Measure> DEVICE u64 through(u64 last, Measure measure) const {
        u64 sum = 0;
        for (int index = threadIdx.x; index < count; index += THREADS) {
            sum += ranks[index] <= last ? measure(score_of(ranks[index])) : 0;
        }
        return across_block(sum, Sum{}, u64(0));
    }

    // Going from the likeliest down, the token at which the sum of `measure` passes `target`; else the last.
    template <typename Measure> DEVICE u64 passing(u64 target, Measure measure) const {
        if (count <= BOUNDED_TOP_K) {
            // Few enough for each to add up those before it.
            const u64 own = static_cast<int>(threadIdx.x) < count ? ranks[threadIdx.x] : 0;
            u64 before = 0;
            for (int index = 0; own != 0 && index < count; index++) {
                before += ranks[index] < own ? measure(score_of(ranks[index])) : 0;
            }
            return across_block(before <= target ? own : 0, Greatest{}, u64(0));
        }
        // Bisects the ranks, pulling both ends in to real tokens each time.
        u64 low = 0, high = ~u64(0);
        while (low < high) {
            const u64 middle = low + (high - low) / 2;
            u64 below = 0, above = ~u64(0);
            for (int index = threadIdx.x; index < count; index += THREADS) {
                const u64 rank = ranks[index];
                below = rank <= middle ? Greatest{}(below, rank) : below;
                above = rank > middle ? Least{}(above, rank) : above;
            }
            above = across_block(above, Least{}, ~u64(0));
            if (above == ~u64(0) || through(middle, measure) > target) {
                high = across_block(below, Greatest{}, u64(0));
            } else {
                low = above;
            }
        }
        return high;
    }
};

// A logit that at least k tokens reach: the k-th highest of the threads' own peaks, taken in fours.
DEVICE float bound_top_k(float own_peak, int k) {
    __shared__ float peaks[THREADS];
    peaks[threadIdx.x] = own_peak;
    __syncthreads();
    const bool takes_part = threadIdx.x < BOUNDED_TOP_K;
    for (int other = threadIdx.x + BOUNDED_TOP_K; takes_part && other < THREADS; other += BOUNDED_TOP_K) {
        peaks[threadIdx.x] = own_peak = fmaxf(own_peak, peaks[other]);
    }
    __syncthreads();
    int reaching = 0;
    for (int other = 0; takes_part && other < BOUNDED_TOP_K; other++) {
        reaching += peaks[other] >= own_peak;
    }
    return across_block(reaching >= k ? own_peak : minus_infinity(), Greatest{}, minus_infinity());
}

template <typename T>
DEVICE int draw_from_best(const Logits<T> &logits, const SamplingParams &params, int top_k, Masses mass,
                          float own_peak, u64 *ranks) {
    __shared__ int count;
    if (threadIdx.x == 0) {
        count = 0;
    }
    float bound = minus_infinity();
    double total = 0;
    if (top_k == 0) {
        // Tokens this light weigh under `1 - top_p` all together.
        const float weight = logits.total_weight(mass.peak, mass.per_logit);
        bound =
            mass.peak + logf((1 - params.top_p) * weight / (2.0f * logits.vocabulary)) * params.temperature;
        total = double(weight) * WHOLE;
    } else if (top_k <= BOUNDED_TOP_K) {
        bound = bound_top_k(own_peak, top_k);
    }
    __syncthreads();
    logits.each([&](int token, float logit) {
        if (logit >= fminf(bound, mass.peak) && mass(logit) > 0) {
            ranks[atomicAdd(&count, 1)] = rank_of(logit, token);
        }
    });
    __syncthreads();

    const Shortlist list{ranks, count};
    u64 last = ~u64(0);
    if (top_k > 0) {
        last = list.passing(top_k - 1, [](float) { return u64(1); });
        total = double(list.through(last, mass));
    }
    if (params.top_p < 1) {
        const u64 wanted = u64(total * params.top_p);
        last = Least{}(last, list.passing(wanted > 0 ? wanted - 1 : 0, mass));
        total = double(list.through(last, mass));
    }
    return static_cast<unsigned>(list.passing(u64(total * params.uniform), mass));
}

template <typename T>
DEVICE Sampled choose(const Logits<T> &logits, const SamplingParams &params, u64 *ranks) {
    const u64 own_best = logits.own_best(), best = across_block(own_best, Least{}, ~u64(0));
    const float peak = score_of(best), total = logits.total_weight(peak, LOG2_E);
    int token = static_cast<unsigned>(best);
    // Logits that are not numbers make the total NaN, and the host sees that in the log-probability.
    if (params.temperature >= COLDEST && total >= 1) {
        const Masses mass{peak, LOG2_E / params.temperature};
        const int top_k = params.top_k < static_cast<unsigned>(logits.vocabulary) ? params.top_k : 0;
        token = top_k == 0 && params.top_p >= 1
                    ? draw_from_all(logits, mass, params.uniform)
                    : draw_from_best(logits, params, top_k, mass, score_of(own_best), ranks);
    }
    return {static_cast<unsigned>(token), widen(logits.values[token]) - peak - logf(total), 0};
}

// Copies the logits to f32 with the row's mask and adjustments applied.
DEVICE void adjust(const Logits<Real> &raw, const SamplingParams &params, const unsigned *mask,
                   int mask_words, float *adjusted) {
    for (int first = threadIdx.x * CHUNK; first < raw.vocabulary; first += THREADS * CHUNK) {
        Chunk chunk = load(raw.values + first, raw.vocabulary - first);
        const unsigned allowed = params.masked ? mask[first / 32] >> first % 32 : ~0u;
#pragma unroll
        for (int i = 0; i < CHUNK; i++) {
            chunk.at[i] = allowed >> i & 1 ? chunk.at[i] : minus_infinity();
        }
        store_whole(adjusted + first, chunk);
    }
    __syncthreads();
    const Adjustment *adjustments = reinterpret_cast<const Adjustment *>(mask + mask_words);
    for (unsigned index = threadIdx.x; index < params.adjustments; index += THREADS) {
        const auto [token, add] = adjustments[index];
        if (token < static_cast<unsigned>(raw.vocabulary)) {
            const float logit = adjusted[token], penalty = params.repetition_penalty;
            adjusted[token] = (logit > 0 ? logit / penalty : logit * penalty) + add;
        }
    }
    __syncthreads();
}

// One pass's part of the tables. From row to row they are `passes` entries apart.
struct Sampler {
    const unsigned *settings;
    Sampled *results;
    // Each row's token again, for the embedding that follows.
    unsigned *chosen;
    int passes, entry_words, mask_words;
};

// Each block has 12 bytes of `scratch` for each token of the vocabulary, rounded up to whole chunks.
extern "C" __global__ void __launch_bounds__(THREADS) sample(Matrix logits, Sampler sampler, float *scratch) {
    const u64 entry = blockIdx.x * sampler.passes;
    const unsigned *const settings = sampler.settings + entry * sampler.entry_words;
    const SamplingParams &params = *reinterpret_cast<const SamplingParams *>(settings);
    if (!params.active) {
        sampler.chosen[blockIdx.x] = ~0u;
        return;
    }
    const u64 stride = divide_up(logits.width, CHUNK) * CHUNK;
    float *const adjusted = scratch + blockIdx.x * 3 * stride;
    u64 *const ranks = reinterpret_cast<u64 *>(adjusted + stride);
    const Logits<Real> raw{logits.at(blockIdx.x, 0), logits.width};

    Sampled sampled;
    if (params.masked || params.adjustments > 0) {
        adjust(raw, params, settings + sizeof(SamplingParams) / 4, sampler.mask_words, adjusted);
        sampled = choose(Logits<float>{adjusted, raw.vocabulary}, params, ranks);
    } else {
        sampled = choose(raw, params, ranks);
    }
    if (params.probe < static_cast<unsigned>(raw.vocabulary)) {
        const float peak = score_of(across_block(raw.own_best(), Least{}, ~u64(0)));
        sampled.probe_probability =
            expf(widen(raw.values[params.probe]) - peak) / raw.total_weight(peak, LOG2_E);
    }
    if (threadIdx.x == 0) {
        sampler.results[entry] = sampled;
        sampler.chosen[blockIdx.x] = sampled.token;
    }
}
