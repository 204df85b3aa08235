//! NEON with dot products, as on Graviton 2, Apple silicon and the Raspberry Pi 5: a vector is four registers.

use std::arch::aarch64::*;
use std::arch::{asm, is_aarch64_feature_detected};
use std::mem::transmute;

use super::{Kernel, LANES, Scratch, Simd, quad_bits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neon(());

impl Neon {
    pub fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("dotprod").then_some(Self(()))
    }

    #[target_feature(enable = "dotprod")]
    pub fn run(self, kernel: &impl Kernel, task: usize, scratch: &mut Scratch) {
        kernel.run(self, task, scratch);
    }

    /// Adds to each lane of `sums` its four `weights` times the four `activations`. Its intrinsic is not yet stable.
    #[inline(always)]
    fn sdot(self, mut sums: int32x4_t, weights: int32x4_t, activations: [i8; 4]) -> int32x4_t {
        // SAFETY: `self` proves the feature, and the instruction touches only these registers.
        unsafe {
            asm!(
                ".arch_extension dotprod",
                "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[0]",
                inout(vreg) sums,
                in(vreg) weights,
                in(vreg) f32::from_bits(quad_bits(activations).cast_unsigned()),
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sums
    }
}

/// Defines methods whose body is computed for each of the four registers, `$quarter`.
macro_rules! by_quarters {
    ($this:ident, $quarter:ident; $(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty $body:block)*) => {$(
        #[inline(always)]
        fn $name($this, $($argument: $type),*) -> $output {
            #[allow(unused_unsafe, reason = "some bodies only call `sdot`")]
            // SAFETY: every aarch64 target has NEON, and each load stays inside the array it is given.
            unsafe {
                [
                    { let $quarter = 0; $body },
                    { let $quarter = 1; $body },
                    { let $quarter = 2; $body },
                    { let $quarter = 3; $body },
                ]
            }
        }
    )*};
}

impl Simd for Neon {
    type F = [float32x4_t; 4];
    type I = [int32x4_t; 4];
    type Quads = Self::I;

    const PANELS: usize = 1;
    const F32_ROWS: usize = 6;
    const INT8_ROWS: usize = 4;

    by_quarters! { self, q;
        fn load(values: &[f32; LANES]) -> Self::F { vld1q_f32(values.as_ptr().add(4 * q)) }
        fn load_f16(bits: &[u16; LANES]) -> Self::F {
            vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(bits.as_ptr().add(4 * q))))
        }
        fn load_bf16(bits: &[u16; LANES]) -> Self::F {
            vreinterpretq_f32_u32(vshll_n_u16::<16>(vld1_u16(bits.as_ptr().add(4 * q))))
        }
        fn add(a: Self::F, b: Self::F) -> Self::F { vaddq_f32(a[q], b[q]) }
        fn sub(a: Self::F, b: Self::F) -> Self::F { vsubq_f32(a[q], b[q]) }
        fn mul(a: Self::F, b: Self::F) -> Self::F { vmulq_f32(a[q], b[q]) }
        fn div(a: Self::F, b: Self::F) -> Self::F { vdivq_f32(a[q], b[q]) }
        // NEON's own maximum and minimum do not choose `b` where either is NaN.
        fn max(a: Self::F, b: Self::F) -> Self::F { vbslq_f32(vcgtq_f32(a[q], b[q]), a[q], b[q]) }
        fn min(a: Self::F, b: Self::F) -> Self::F { vbslq_f32(vcltq_f32(a[q], b[q]), a[q], b[q]) }
        fn mul_add(a: Self::F, b: Self::F, c: Self::F) -> Self::F { vfmaq_f32(c[q], a[q], b[q]) }
        fn shift_to_exponent(v: Self::F) -> Self::F {
            vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(v[q])))
        }
        fn load_quads(weights: &[u8; 4 * LANES]) -> Self::Quads {
            vreinterpretq_s32_u8(vld1q_u8(weights.as_ptr().add(16 * q)))
        }
        fn dot(sums: Self::I, weights: Self::Quads, activations: [i8; 4]) -> Self::I {
            self.sdot(sums[q], weights[q], activations)
        }
        fn dot_nibbles(sums: Self::I, codes: Self::I, activations: [i8; 4]) -> Self::I {
            self.sdot(sums[q], codes[q], activations)
        }
        // A register has the first weights of its four columns, and then their second ones.
        fn load_pairs(weights: &[i16; 2 * LANES]) -> Self::I {
            let int16x4x2_t(first, second) = vld2_s16(weights.as_ptr().add(8 * q));
            vreinterpretq_s32_s16(vcombine_s16(first, second))
        }
        fn dot_pairs(sums: Self::I, weights: Self::I, activations: [i16; 2]) -> Self::I {
            let weights = vreinterpretq_s16_s32(weights[q]);
            vmlal_high_n_s16(vmlal_n_s16(sums[q], vget_low_s16(weights), activations[0]), weights, activations[1])
        }
        fn to_float(sums: Self::I) -> Self::F { vcvtq_f32_s32(sums[q]) }
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::F {
        // SAFETY: every aarch64 target has NEON.
        [unsafe { vdupq_n_f32(value) }; 4]
    }

    #[inline(always)]
    fn dot_start(self, _activation_total: i32) -> Self::I {
        self.nibble_start(0)
    }

    #[inline(always)]
    fn nibble_start(self, bias: i32) -> Self::I {
        // SAFETY: every aarch64 target has NEON.
        [unsafe { vdupq_n_s32(bias) }; 4]
    }

    #[inline(always)]
    fn load_nibbles(self, codes: &[u8; 4 * LANES]) -> [Self::I; 2] {
        let (mut low, mut high) = (self.load_quads(codes), self.load_quads(codes));
        for q in 0..4 {
            // SAFETY: every aarch64 target has NEON.
            unsafe {
                low[q] = vandq_s32(low[q], vdupq_n_s32(0x0f0f_0f0f));
                high[q] = vreinterpretq_s32_u8(vshrq_n_u8::<4>(vreinterpretq_u8_s32(high[q])));
            }
        }
        [low, high]
    }

    #[inline(always)]
    fn to_array(self, v: Self::F) -> [f32; LANES] {
        // SAFETY: the same 16 floats.
        unsafe { transmute(v) }
    }

    #[inline(always)]
    fn to_i8(self, v: Self::F) -> [i8; LANES] {
        // SAFETY: every aarch64 target has NEON, and any bytes are valid.
        unsafe {
            let [low, high] = transmute::<[i16; LANES], [int16x8_t; 2]>(self.to_i16(v));
            transmute(vqmovn_high_s16(vqmovn_s16(low), high))
        }
    }

    #[inline(always)]
    fn to_i16(self, v: Self::F) -> [i16; LANES] {
        // SAFETY: every aarch64 target has NEON, and any 32 bytes are valid.
        unsafe { transmute(v.map(|quarter| vqmovn_s32(vcvtnq_s32_f32(quarter)))) }
    }

    #[inline(always)]
    fn to_f16(self, v: Self::F) -> [u16; LANES] {
        // SAFETY: every aarch64 target has NEON, and any 32 bytes are valid.
        unsafe { transmute(v.map(|quarter| vcvt_f16_f32(quarter))) }
    }

    #[inline(always)]
    fn prefetch(self, address: *const u8) {
        // SAFETY: a prefetch never faults, and changes nothing that a program can see.
        unsafe { asm!("prfm pldl1keep, [{0}]", in(reg) address, options(readonly, nostack, preserves_flags)) }
    }
}
