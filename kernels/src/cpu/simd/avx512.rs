//! AVX-512 with VNNI: a vector is one register, and an int8 product is one instruction.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::{Kernel, LANES, Scratch, Simd, pair_bits, quad_bits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512vnni");
        present.then_some(Self(()))
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
    pub fn run(self, kernel: &impl Kernel, task: usize, scratch: &mut Scratch) {
        kernel.run(self, task, scratch);
    }

    #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
    pub fn vectorize(self, work: impl FnOnce()) {
        work();
    }
}

macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name(self, $($argument: $type),*) -> $output {
            // SAFETY: `self` proves the features, each load stays inside the array it is given, and each
            // transmute is between plain numbers of the same total size.
            unsafe { $body }
        }
    )*};
}

impl Simd for Avx512 {
    type F = __m512;
    type I = __m512i;
    /// The weights plus 128, since the instruction wants one unsigned side. `dot_start` takes that back.
    type Quads = __m512i;

    const PANELS: usize = 2;
    const F32_ROWS: usize = 8;
    const INT8_ROWS: usize = 8;

    intrinsics! {
        fn splat(value: f32) -> Self::F { _mm512_set1_ps(value) }
        fn load(values: &[f32; LANES]) -> Self::F { _mm512_loadu_ps(values.as_ptr()) }
        fn load_f16(bits: &[u16; LANES]) -> Self::F { _mm512_cvtph_ps(_mm256_loadu_si256(bits.as_ptr().cast())) }
        fn load_bf16(bits: &[u16; LANES]) -> Self::F {
            let words = _mm512_cvtepu16_epi32(_mm256_loadu_si256(bits.as_ptr().cast()));
            _mm512_castsi512_ps(_mm512_slli_epi32::<16>(words))
        }
        fn to_array(v: Self::F) -> [f32; LANES] { transmute(v) }
        fn to_i8(v: Self::F) -> [i8; LANES] { transmute(_mm512_cvtsepi32_epi8(_mm512_cvtps_epi32(v))) }
        fn to_i16(v: Self::F) -> [i16; LANES] { transmute(_mm512_cvtsepi32_epi16(_mm512_cvtps_epi32(v))) }
        fn to_f16(v: Self::F) -> [u16; LANES] { transmute(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(v)) }
        fn add(a: Self::F, b: Self::F) -> Self::F { _mm512_add_ps(a, b) }
        fn sub(a: Self::F, b: Self::F) -> Self::F { _mm512_sub_ps(a, b) }
        fn mul(a: Self::F, b: Self::F) -> Self::F { _mm512_mul_ps(a, b) }
        fn div(a: Self::F, b: Self::F) -> Self::F { _mm512_div_ps(a, b) }
        fn max(a: Self::F, b: Self::F) -> Self::F { _mm512_max_ps(a, b) }
        fn min(a: Self::F, b: Self::F) -> Self::F { _mm512_min_ps(a, b) }
        fn mul_add(a: Self::F, b: Self::F, c: Self::F) -> Self::F { _mm512_fmadd_ps(a, b, c) }
        fn shift_to_exponent(v: Self::F) -> Self::F {
            _mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(v)))
        }
        fn load_quads(weights: &[u8; 4 * LANES]) -> Self::Quads {
            _mm512_xor_si512(_mm512_loadu_si512(weights.as_ptr().cast()), _mm512_set1_epi8(i8::MIN))
        }
        fn dot_start(activation_total: i32) -> Self::I { _mm512_set1_epi32(-128 * activation_total) }
        fn dot(sums: Self::I, weights: Self::Quads, activations: [i8; 4]) -> Self::I {
            _mm512_dpbusd_epi32(sums, weights, _mm512_set1_epi32(quad_bits(activations)))
        }
        fn load_nibbles(codes: &[u8; 4 * LANES]) -> [Self::I; 2] {
            let (both, mask) = (_mm512_loadu_si512(codes.as_ptr().cast()), _mm512_set1_epi8(0xf));
            [_mm512_and_si512(both, mask), _mm512_and_si512(_mm512_srli_epi16::<4>(both), mask)]
        }
        fn nibble_start(bias: i32) -> Self::I { _mm512_set1_epi32(bias) }
        fn dot_nibbles(sums: Self::I, codes: Self::I, activations: [i8; 4]) -> Self::I {
            _mm512_dpbusd_epi32(sums, codes, _mm512_set1_epi32(quad_bits(activations)))
        }
        fn load_pairs(weights: &[i16; 2 * LANES]) -> Self::I { _mm512_loadu_si512(weights.as_ptr().cast()) }
        fn dot_pairs(sums: Self::I, weights: Self::I, activations: [i16; 2]) -> Self::I {
            _mm512_dpwssd_epi32(sums, weights, _mm512_set1_epi32(pair_bits(activations)))
        }
        fn to_float(sums: Self::I) -> Self::F { _mm512_cvtepi32_ps(sums) }
        fn prefetch(address: *const u8) -> () { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }
}
