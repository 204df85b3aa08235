// Stands in for the kernels' header of the same name, which holds all their inline PTX.
#pragma once

#include "bf16.h"
#include "prelude.h"

inline unsigned char *dynamic_shared() { return emulator::machine.dynamic_shared; }

inline unsigned pack_bf16(float low, float high) {
    return emulator::to_bf16(low) | emulator::to_bf16(high) << 16;
}

inline unsigned multiply_add_pairs(unsigned a, unsigned b, unsigned c) {
    using emulator::from_bf16;
    return pack_bf16(fmaf(from_bf16(a), from_bf16(b), from_bf16(c)),
                     fmaf(from_bf16(a >> 16), from_bf16(b >> 16), from_bf16(c >> 16)));
}

namespace emulator {

__forceinline__ void load_in_warp(Collective collective, unsigned (&r)[4], const void *row, Site site) {
    Thread *self = machine.thread;
    self->row = row;
    meet_in_warp(collective, ALL_LANES, site);
    __builtin_memcpy(r, self->matrices, sizeof r);
}

} // namespace emulator

__forceinline__ void load_matrices(unsigned (&r)[4], const void *row, EMULATOR_SITE) {
    emulator::load_in_warp(emulator::Collective::LoadMatrices, r, row, site);
}

__forceinline__ void load_matrices_transposed(unsigned (&r)[4], const void *row, EMULATOR_SITE) {
    emulator::load_in_warp(emulator::Collective::LoadTransposed, r, row, site);
}

__forceinline__ void multiply_add(float (&d)[4], const unsigned (&a)[4], unsigned b0, unsigned b1,
                                  EMULATOR_SITE) {
    emulator::Thread *self = emulator::machine.thread;
    __builtin_memcpy(self->matrices, a, sizeof a);
    __builtin_memcpy(self->sums, d, sizeof d);
    self->b[0] = b0;
    self->b[1] = b1;
    emulator::meet_in_warp(emulator::Collective::MultiplyAdd, emulator::ALL_LANES, site);
    __builtin_memcpy(d, self->sums, sizeof d);
}

inline void copy_async(void *shared, const void *global, bool present, EMULATOR_SITE) {
    emulator::start_copy(shared, global, present, site);
}

inline void commit_copies() { emulator::commit_copy_group(); }

template <int PENDING> inline void wait_for_copies() { emulator::land_copy_groups(PENDING); }
