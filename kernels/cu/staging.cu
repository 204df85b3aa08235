// Scatters a step's inputs, which arrive in one copy, to their tables and buffers.

#include "values.cuh"

struct Transfer {
    void *target;
    // Where it lies in the journal, in words.
    unsigned first, count;
    // 1 if the words are f32 values for a bf16 target.
    unsigned narrow, unused;
};

// A block for each transfer.
extern "C" __global__ void scatter(const float *journal, const Transfer *transfers) {
    const Transfer transfer = transfers[blockIdx.x];
    for (unsigned index = threadIdx.x * CHUNK; index < transfer.count; index += blockDim.x * CHUNK) {
        // Loads and stores keep every bit, so a table's words may travel as floats.
        const int count = transfer.count - index;
        const Chunk words = load(journal + transfer.first + index, count);
        if (transfer.narrow) {
            store(static_cast<Bf16 *>(transfer.target) + index, count, words);
        } else {
            store(static_cast<float *>(transfer.target) + index, count, words);
        }
    }
}
