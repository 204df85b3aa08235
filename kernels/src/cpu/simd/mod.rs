//! Vectors of 16 lanes on every instruction set, so that each kernel is written once.
//!
//! A [`Kernel`] is compiled for each [`Isa`] by being inlined into a function that enables its features.
//! Everything it calls must therefore be `#[inline(always)]`, and vector code must stay out of closures,
//! which would be compiled without those features.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;

use half::f16;

use super::pool::Scratch;

pub const LANES: usize = 16;
/// The most vectors across a register tile, on any instruction set.
pub const MAX_PANELS: usize = 2;

/// An instruction set that this processor is known to have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon),
}

impl Isa {
    /// Every instruction set of this processor, slowest first.
    pub fn available() -> Vec<Self> {
        let kinds = [
            Some(Kind::Portable),
            #[cfg(target_arch = "x86_64")]
            avx2::Avx2::detect().map(Kind::Avx2),
            #[cfg(target_arch = "x86_64")]
            avx512::Avx512::detect().map(Kind::Avx512),
            #[cfg(target_arch = "aarch64")]
            neon::Neon::detect().map(Kind::Neon),
        ];
        kinds.into_iter().flatten().map(Self).collect()
    }

    pub(crate) fn portable() -> Self {
        Self(Kind::Portable)
    }

    pub fn fastest() -> Self {
        Self::available().pop().unwrap_or(Self::portable())
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            Kind::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2(_) => "avx2",
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512(_) => "avx512",
            #[cfg(target_arch = "aarch64")]
            Kind::Neon(_) => "neon",
        }
    }

    /// The output columns of a register tile, which is the unit that weights are packed in.
    pub(super) fn tile_width(self) -> usize {
        LANES
            * match self.0 {
                Kind::Portable => portable::Portable::PANELS,
                #[cfg(target_arch = "x86_64")]
                Kind::Avx2(_) => avx2::Avx2::PANELS,
                #[cfg(target_arch = "x86_64")]
                Kind::Avx512(_) => avx512::Avx512::PANELS,
                #[cfg(target_arch = "aarch64")]
                Kind::Neon(_) => neon::Neon::PANELS,
            }
    }

    /// Lets the compiler use this instruction set for the plain loops of an `#[inline(always)]` closure. The results
    /// are the same on each, since it never fuses or reorders arithmetic.
    pub fn vectorize(self, work: impl FnOnce()) {
        match self.0 {
            Kind::Portable => work(),
            // SAFETY: the token exists only where its features were detected.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2(token) => unsafe { token.vectorize(work) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512(token) => unsafe { token.vectorize(work) },
            // The compiler uses NEON anyway.
            #[cfg(target_arch = "aarch64")]
            Kind::Neon(_) => work(),
        }
    }

    pub(super) fn run(self, kernel: &impl Kernel, task: usize, scratch: &mut Scratch) {
        match self.0 {
            Kind::Portable => kernel.run(portable::Portable, task, scratch),
            // SAFETY: the token exists only where its features were detected.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2(token) => unsafe { token.run(kernel, task, scratch) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx512(token) => unsafe { token.run(kernel, task, scratch) },
            // SAFETY: as above.
            #[cfg(target_arch = "aarch64")]
            Kind::Neon(token) => unsafe { token.run(kernel, task, scratch) },
        }
    }
}

/// Work in independent tasks. Each task number runs exactly once, on any thread.
pub trait Kernel: Sync {
    fn run<S: Simd>(&self, s: S, task: usize, scratch: &mut Scratch);
}

/// A token that proves an instruction set is present, and its operations.
pub trait Simd: Copy {
    /// 16 f32.
    type F: Copy;
    /// 16 i32 sums.
    type I: Copy;
    /// Four int8 weights for each of 16 columns, ready for [`dot`](Self::dot).
    type Quads: Copy;

    /// The shape of a register tile: vectors across, and rows down for f32 and for int8.
    const PANELS: usize;
    const F32_ROWS: usize;
    const INT8_ROWS: usize;
    /// Whether [`dot`](Self::dot) saturates unless each pair of activations sums to at most 128 in size.
    const SUMS_PAIRS_IN_16_BITS: bool = false;
    /// How far ahead of a product its one stream of weights is requested, in bytes, if it is read only once. On
    /// Zen 4 the AVX-512 loop is a tenth faster left to the processor's own prefetcher.
    const PREFETCH_DISTANCE: usize = 0;

    fn splat(self, value: f32) -> Self::F;
    fn load(self, values: &[f32; LANES]) -> Self::F;
    fn load_f16(self, bits: &[u16; LANES]) -> Self::F;
    fn load_bf16(self, bits: &[u16; LANES]) -> Self::F;
    fn to_array(self, v: Self::F) -> [f32; LANES];
    /// For whole numbers from -127 to 127.
    fn to_i8(self, v: Self::F) -> [i8; LANES];
    /// Rounds to the nearest, for values that fit.
    fn to_i16(self, v: Self::F) -> [i16; LANES];

    #[inline(always)]
    fn to_f16(self, v: Self::F) -> [u16; LANES] {
        self.to_array(v).map(|value| f16::from_f32(value).to_bits())
    }

    fn add(self, a: Self::F, b: Self::F) -> Self::F;
    fn sub(self, a: Self::F, b: Self::F) -> Self::F;
    fn mul(self, a: Self::F, b: Self::F) -> Self::F;
    fn div(self, a: Self::F, b: Self::F) -> Self::F;
    /// `b` where either is NaN.
    fn max(self, a: Self::F, b: Self::F) -> Self::F;
    /// `b` where either is NaN.
    fn min(self, a: Self::F, b: Self::F) -> Self::F;
    /// `a * b + c`
    fn mul_add(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F;
    /// Moves the low 9 bits of each lane into its sign and exponent.
    fn shift_to_exponent(self, v: Self::F) -> Self::F;

    fn load_quads(self, weights: &[u8; 4 * LANES]) -> Self::Quads;
    /// The sums to start from, given the total of the activations that [`dot`](Self::dot) will see.
    fn dot_start(self, activation_total: i32) -> Self::I;
    /// Adds to each column's sum its four weights times the four `activations`. Neither may hold -128.
    fn dot(self, sums: Self::I, weights: Self::Quads, activations: [i8; 4]) -> Self::I;
    /// Eight int4 codes for each of 16 columns, a column to a lane and a code to a byte: the low nibbles, and the high.
    fn load_nibbles(self, codes: &[u8; 4 * LANES]) -> [Self::I; 2];
    /// Codes are levels plus 8. Given the total of 32 activations, this takes that back from their sums.
    #[inline(always)]
    fn nibble_bias(activation_total: i32) -> i32 {
        -8 * activation_total
    }
    fn nibble_start(self, bias: i32) -> Self::I;
    /// Adds to each column's sum its four codes times the four `activations`, at most eight times from the start.
    fn dot_nibbles(self, sums: Self::I, codes: Self::I, activations: [i8; 4]) -> Self::I;
    #[inline(always)]
    fn nibble_sums(self, sums: Self::I) -> Self::F {
        self.to_float(sums)
    }
    /// Two int16 weights for each of 16 columns, a column to a lane.
    fn load_pairs(self, weights: &[i16; 2 * LANES]) -> Self::I;
    /// Adds to each column's sum its two weights times the two `activations`.
    fn dot_pairs(self, sums: Self::I, weights: Self::I, activations: [i16; 2]) -> Self::I;
    fn to_float(self, sums: Self::I) -> Self::F;

    /// Asks for a cache line. The address need not be valid.
    #[inline(always)]
    fn prefetch(self, _address: *const u8) {}
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
#[inline(always)]
fn quad_bits(activations: [i8; 4]) -> i32 {
    bytemuck::cast(activations)
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn pair_bits(activations: [i16; 2]) -> i32 {
    bytemuck::cast(activations)
}
