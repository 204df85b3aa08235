//! AVX2 with FMA and F16C: a vector is two registers.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Kernel, LANES, Scratch, Simd, pair_bits, quad_bits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("f16c"))
        .then_some(Self(()))
    }

    #[target_feature(enable = "avx2,fma,f16c")]
    pub fn run(self, kernel: &impl Kernel, task: usize, scratch: &mut Scratch) {
        kernel.run(self, task, scratch);
    }

    #[target_feature(enable = "avx2,fma,f16c")]
    pub fn vectorize(self, work: impl FnOnce()) {
        work();
    }
}

/// Keeps the sums of an unrolled loop in the order written. The compiler would otherwise finish one before it starts the
/// next, and spill the weights that they share.
#[inline]
#[target_feature(enable = "avx2")]
fn opaque(mut sums: __m256i) -> __m256i {
    // SAFETY: it holds no instruction.
    unsafe { asm!("/* {0} */", inout(ymm_reg) sums, options(nomem, nostack, preserves_flags)) };
    sums
}

/// Defines methods whose body is computed for each of the two registers, `$half`.
macro_rules! by_halves {
    ($half:ident; $(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> $output {
            // SAFETY: `self` proves the features, and each load stays inside the array it is given.
            unsafe { [{ let $half = 0; $body }, { let $half = 1; $body }] }
        }
    )*};
}

impl Simd for Avx2 {
    type F = [__m256; 2];
    type I = [__m256i; 2];
    /// The weights plus 128, since the instruction wants one unsigned side. `dot_start` takes that back.
    type Quads = Self::I;

    const PANELS: usize = 1;
    const F32_ROWS: usize = 6;
    const INT8_ROWS: usize = 4;
    const SUMS_PAIRS_IN_16_BITS: bool = true;
    const PREFETCH_DISTANCE: usize = 4096;

    by_halves! { h;
        fn load(values: &[f32; LANES]) -> Self::F { _mm256_loadu_ps(values.as_ptr().add(8 * h)) }
        fn load_f16(bits: &[u16; LANES]) -> Self::F {
            _mm256_cvtph_ps(_mm_loadu_si128(bits.as_ptr().add(8 * h).cast()))
        }
        fn load_bf16(bits: &[u16; LANES]) -> Self::F {
            let words = _mm256_cvtepu16_epi32(_mm_loadu_si128(bits.as_ptr().add(8 * h).cast()));
            _mm256_castsi256_ps(_mm256_slli_epi32::<16>(words))
        }
        fn add(a: Self::F, b: Self::F) -> Self::F { _mm256_add_ps(a[h], b[h]) }
        fn sub(a: Self::F, b: Self::F) -> Self::F { _mm256_sub_ps(a[h], b[h]) }
        fn mul(a: Self::F, b: Self::F) -> Self::F { _mm256_mul_ps(a[h], b[h]) }
        fn div(a: Self::F, b: Self::F) -> Self::F { _mm256_div_ps(a[h], b[h]) }
        fn max(a: Self::F, b: Self::F) -> Self::F { _mm256_max_ps(a[h], b[h]) }
        fn min(a: Self::F, b: Self::F) -> Self::F { _mm256_min_ps(a[h], b[h]) }
        fn mul_add(a: Self::F, b: Self::F, c: Self::F) -> Self::F { _mm256_fmadd_ps(a[h], b[h], c[h]) }
        fn shift_to_exponent(v: Self::F) -> Self::F {
            _mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(v[h])))
        }
        fn load_quads(weights: &[u8; 4 * LANES]) -> Self::Quads {
            _mm256_xor_si256(_mm256_loadu_si256(weights.as_ptr().add(32 * h).cast()), _mm256_set1_epi8(i8::MIN))
        }
        fn dot(sums: Self::I, weights: Self::Quads, activations: [i8; 4]) -> Self::I {
            let pairs = _mm256_maddubs_epi16(weights[h], _mm256_set1_epi32(quad_bits(activations)));
            _mm256_add_epi32(sums[h], _mm256_madd_epi16(pairs, _mm256_set1_epi16(1)))
        }
        // Small codes let the sums stay in 16 bits, two to a column, which halves the multiplications. Each ends
        // within 16 * 2 * 8 * 127 of zero.
        fn dot_nibbles(sums: Self::I, codes: Self::I, activations: [i8; 4]) -> Self::I {
            let pairs = _mm256_maddubs_epi16(codes[h], _mm256_set1_epi32(quad_bits(activations)));
            opaque(_mm256_add_epi16(sums[h], pairs))
        }
        fn nibble_sums(sums: Self::I) -> Self::F {
            _mm256_cvtepi32_ps(_mm256_madd_epi16(sums[h], _mm256_set1_epi16(1)))
        }
        fn load_pairs(weights: &[i16; 2 * LANES]) -> Self::I {
            _mm256_loadu_si256(weights.as_ptr().add(16 * h).cast())
        }
        fn dot_pairs(sums: Self::I, weights: Self::I, activations: [i16; 2]) -> Self::I {
            _mm256_add_epi32(sums[h], _mm256_madd_epi16(weights[h], _mm256_set1_epi32(pair_bits(activations))))
        }
        fn to_float(sums: Self::I) -> Self::F { _mm256_cvtepi32_ps(sums[h]) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::F {
        // SAFETY: `self` proves the features.
        [unsafe { _mm256_set1_ps(value) }; 2]
    }

    #[inline(always)]
    fn dot_start(self, activation_total: i32) -> Self::I {
        // SAFETY: `self` proves the features.
        [unsafe { _mm256_set1_epi32(-128 * activation_total) }; 2]
    }

    #[inline(always)]
    fn load_nibbles(self, codes: &[u8; 4 * LANES]) -> [Self::I; 2] {
        // SAFETY: `self` proves the features, and any 64 bytes are valid.
        unsafe {
            let ([a, b], mask) = (transmute::<[u8; 4 * LANES], Self::I>(*codes), _mm256_set1_epi8(0xf));
            let (high_a, high_b) = (_mm256_srli_epi16::<4>(a), _mm256_srli_epi16::<4>(b));
            [
                [_mm256_and_si256(a, mask), _mm256_and_si256(b, mask)],
                [_mm256_and_si256(high_a, mask), _mm256_and_si256(high_b, mask)],
            ]
        }
    }

    /// It goes into the first of a column's two 16-bit sums.
    #[inline(always)]
    fn nibble_bias(activation_total: i32) -> i32 {
        (-8 * activation_total) & 0xffff
    }

    #[inline(always)]
    fn nibble_start(self, bias: i32) -> Self::I {
        // SAFETY: `self` proves the features.
        [unsafe { _mm256_set1_epi32(bias) }; 2]
    }

    #[inline(always)]
    fn to_array(self, v: Self::F) -> [f32; LANES] {
        // SAFETY: the same 16 floats.
        unsafe { transmute(v) }
    }

    #[inline(always)]
    fn to_i8(self, v: Self::F) -> [i8; LANES] {
        // SAFETY: `self` proves the features, and any bytes are valid.
        unsafe {
            let [low, high] = transmute::<[i16; LANES], [__m128i; 2]>(self.to_i16(v));
            transmute(_mm_packs_epi16(low, high))
        }
    }

    #[inline(always)]
    fn to_i16(self, v: Self::F) -> [i16; LANES] {
        // SAFETY: `self` proves the features, and any 32 bytes are valid.
        unsafe {
            // Packing works within 128-bit halves, so the middle quarters must be swapped back.
            let words = _mm256_packs_epi32(_mm256_cvtps_epi32(v[0]), _mm256_cvtps_epi32(v[1]));
            transmute(_mm256_permute4x64_epi64::<0b11_01_10_00>(words))
        }
    }

    #[inline(always)]
    fn to_f16(self, v: Self::F) -> [u16; LANES] {
        const NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT;
        // SAFETY: `self` proves the features, and any 32 bytes are valid.
        unsafe { transmute([_mm256_cvtps_ph::<NEAREST>(v[0]), _mm256_cvtps_ph::<NEAREST>(v[1])]) }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: a prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}
