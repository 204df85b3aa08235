//! Plain arrays, for the compiler to vectorise with whatever the target always has.

use std::array::from_fn;

use half::f16;

use super::{LANES, Simd};

#[derive(Clone, Copy)]
pub struct Portable;

macro_rules! lanewise {
    ($($name:ident($a:ident, $b:ident) => $value:expr;)*) => {$(
        #[inline(always)]
        fn $name(self, a: Self::F, b: Self::F) -> Self::F {
            from_fn(|lane| {
                let ($a, $b) = (a[lane], b[lane]);
                $value
            })
        }
    )*};
}

impl Simd for Portable {
    type F = [f32; LANES];
    type I = [i32; LANES];
    type Quads = [i8; 4 * LANES];

    const PANELS: usize = 1;
    const F32_ROWS: usize = 2;
    const INT8_ROWS: usize = 2;

    lanewise! {
        add(a, b) => a + b;
        sub(a, b) => a - b;
        mul(a, b) => a * b;
        div(a, b) => a / b;
        max(a, b) => if a > b { a } else { b };
        min(a, b) => if a < b { a } else { b };
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::F {
        [value; LANES]
    }

    #[inline(always)]
    fn load(self, values: &[f32; LANES]) -> Self::F {
        *values
    }

    #[inline(always)]
    fn load_f16(self, bits: &[u16; LANES]) -> Self::F {
        bits.map(|bits| f16::from_bits(bits).to_f32())
    }

    #[inline(always)]
    fn load_bf16(self, bits: &[u16; LANES]) -> Self::F {
        bits.map(|bits| f32::from_bits(u32::from(bits) << 16))
    }

    #[inline(always)]
    fn to_array(self, v: Self::F) -> [f32; LANES] {
        v
    }

    #[inline(always)]
    fn to_i8(self, v: Self::F) -> [i8; LANES] {
        v.map(|value| value as i8)
    }

    #[inline(always)]
    fn to_i16(self, v: Self::F) -> [i16; LANES] {
        v.map(|value| (value + 0.5_f32.copysign(value)) as i16)
    }

    /// Rounds twice: without the instruction, a fused product is a slow library call.
    #[inline(always)]
    fn mul_add(self, a: Self::F, b: Self::F, c: Self::F) -> Self::F {
        from_fn(|lane| a[lane] * b[lane] + c[lane])
    }

    #[inline(always)]
    fn shift_to_exponent(self, v: Self::F) -> Self::F {
        v.map(|value| f32::from_bits(value.to_bits() << 23))
    }

    #[inline(always)]
    fn load_quads(self, weights: &[u8; 4 * LANES]) -> Self::Quads {
        bytemuck::cast(*weights)
    }

    #[inline(always)]
    fn dot_start(self, _activation_total: i32) -> Self::I {
        [0; LANES]
    }

    #[inline(always)]
    fn dot(self, sums: Self::I, weights: Self::Quads, activations: [i8; 4]) -> Self::I {
        from_fn(|lane| {
            sums[lane]
                + (0..4).map(|i| i32::from(weights[4 * lane + i]) * i32::from(activations[i])).sum::<i32>()
        })
    }

    #[inline(always)]
    fn load_nibbles(self, codes: &[u8; 4 * LANES]) -> [Self::I; 2] {
        [codes.map(|both| both & 0xf), codes.map(|both| both >> 4)].map(bytemuck::cast)
    }

    #[inline(always)]
    fn nibble_start(self, bias: i32) -> Self::I {
        [bias; LANES]
    }

    #[inline(always)]
    fn dot_nibbles(self, sums: Self::I, codes: Self::I, activations: [i8; 4]) -> Self::I {
        self.dot(sums, bytemuck::cast(codes), activations)
    }

    #[inline(always)]
    fn load_pairs(self, weights: &[i16; 2 * LANES]) -> Self::I {
        from_fn(|lane| i32::from(weights[2 * lane].cast_unsigned()) | i32::from(weights[2 * lane + 1]) << 16)
    }

    #[inline(always)]
    fn dot_pairs(self, sums: Self::I, weights: Self::I, [first, second]: [i16; 2]) -> Self::I {
        from_fn(|lane| {
            let (low, high) = (i32::from(weights[lane] as i16), weights[lane] >> 16);
            sums[lane] + low * i32::from(first) + high * i32::from(second)
        })
    }

    #[inline(always)]
    fn to_float(self, sums: Self::I) -> Self::F {
        sums.map(|sum| sum as f32)
    }
}
