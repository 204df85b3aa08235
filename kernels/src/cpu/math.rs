//! Functions and reductions on vectors. Each lane is computed alone and each reduction has one fixed order,
//! which is what makes a row's result independent of its batch.

use std::f32::consts::{FRAC_1_PI, FRAC_1_SQRT_2, LOG2_E};

use super::simd::{LANES, Simd};
use crate::Activation;

/// Adding this rounds a small float to a whole number, which lands in the low bits.
const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

pub trait Math: Simd {
    /// The first 16 of `values`, with `fill` where there are fewer.
    #[inline(always)]
    fn load_or(self, values: &[f32], fill: f32) -> Self::F {
        if let Some(whole) = values.first_chunk() {
            return self.load(whole);
        }
        let mut padded = [fill; LANES];
        padded[..values.len()].copy_from_slice(values);
        self.load(&padded)
    }

    #[inline(always)]
    fn load_some(self, values: &[f32]) -> Self::F {
        self.load_or(values, 0.0)
    }

    /// Stores as many lanes as `out` has room for.
    #[inline(always)]
    fn store_some(self, v: Self::F, out: &mut [f32]) {
        match out.first_chunk_mut() {
            Some(whole) => *whole = self.to_array(v),
            None => out.copy_from_slice(&self.to_array(v)[..out.len()]),
        }
    }

    #[inline(always)]
    fn sum_lanes(self, v: Self::F) -> f32 {
        fold_lanes(self.to_array(v), |a, b| a + b)
    }

    #[inline(always)]
    fn max_lane(self, v: Self::F) -> f32 {
        fold_lanes(self.to_array(v), |a, b| if a > b { a } else { b })
    }

    #[inline(always)]
    fn max_of(self, values: &[f32]) -> f32 {
        let mut max = self.splat(f32::NEG_INFINITY);
        for chunk in values.chunks(LANES) {
            max = self.max(self.load_or(chunk, f32::NEG_INFINITY), max);
        }
        self.max_lane(max)
    }

    /// Replaces each value by `exp((value - max) * scale)`, and returns their sum.
    #[inline(always)]
    fn exponentiate(self, values: &mut [f32], max: f32, scale: f32) -> f32 {
        let mut sum = self.splat(0.0);
        for chunk in values.chunks_mut(LANES) {
            let shifted = self.sub(self.load_or(chunk, f32::NEG_INFINITY), self.splat(max));
            let weights = self.exp(self.mul(shifted, self.splat(scale)));
            sum = self.add(sum, weights);
            self.store_some(weights, chunk);
        }
        self.sum_lanes(sum)
    }

    /// Keeps a NaN.
    #[inline(always)]
    fn leaky_relu(self, x: Self::F, leak: f32) -> Self::F {
        let zero = self.splat(0.0);
        self.mul_add(self.min(zero, x), self.splat(leak), self.max(zero, x))
    }

    #[inline(always)]
    fn neg(self, x: Self::F) -> Self::F {
        self.sub(self.splat(0.0), x)
    }

    #[inline(always)]
    fn abs(self, x: Self::F) -> Self::F {
        self.max(self.neg(x), x)
    }

    #[inline(always)]
    fn round(self, x: Self::F) -> Self::F {
        self.sub(self.add(x, self.splat(ROUNDER)), self.splat(ROUNDER))
    }

    /// Coefficients go from the highest power down.
    #[inline(always)]
    fn polynomial<const N: usize>(self, x: Self::F, coefficients: [f32; N]) -> Self::F {
        let mut value = self.splat(coefficients[0]);
        for &coefficient in &coefficients[1..] {
            value = self.mul_add(value, x, self.splat(coefficient));
        }
        value
    }

    /// Within 3e-7 relative, and exactly 0 from -88 down.
    #[inline(always)]
    fn exp(self, x: Self::F) -> Self::F {
        // ln 2 in two parts, of which the first multiplies exactly.
        const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
        const TAYLOR: [f32; 7] = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
        let x = self.min(self.splat(88.0), self.max(self.splat(-88.0), x));
        let biased_exponent = self.mul_add(x, self.splat(LOG2_E), self.splat(ROUNDER + 127.0));
        let exponent = self.sub(biased_exponent, self.splat(ROUNDER + 127.0));
        let rest = self.mul_add(exponent, self.splat(-LN_2[0]), x);
        let rest = self.mul_add(exponent, self.splat(-LN_2[1]), rest);
        self.mul(self.polynomial(rest, TAYLOR), self.shift_to_exponent(biased_exponent))
    }

    #[inline(always)]
    fn sigmoid(self, x: Self::F) -> Self::F {
        self.div(self.splat(1.0), self.add(self.splat(1.0), self.exp(self.neg(x))))
    }

    #[inline(always)]
    fn tanh(self, x: Self::F) -> Self::F {
        self.mul_add(self.sigmoid(self.add(x, x)), self.splat(2.0), self.splat(-1.0))
    }

    /// Within 1e-6, for angles of up to thousands of turns.
    #[inline(always)]
    fn sine_squared(self, x: Self::F) -> Self::F {
        // Pi in two parts, of which the first multiplies exactly.
        const PI: [f32; 2] = [201.0 / 64.0, 9.676_536e-4];
        const TAYLOR: [f32; 6] =
            [-1.0 / 39_916_800.0, 1.0 / 362_880.0, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0, 1.0];
        let half_turns = self.round(self.mul(x, self.splat(FRAC_1_PI)));
        let rest = self.mul_add(half_turns, self.splat(-PI[0]), x);
        let rest = self.mul_add(half_turns, self.splat(-PI[1]), rest);
        let sine = self.mul(rest, self.polynomial(self.mul(rest, rest), TAYLOR));
        self.mul(sine, sine)
    }

    /// As [`Snake`](crate::Snake) defines it.
    #[inline(always)]
    fn snake(self, x: Self::F, frequency: Self::F, gain: Self::F) -> Self::F {
        self.mul_add(self.sine_squared(self.mul(x, frequency)), gain, x)
    }

    /// `max(x, 0) - |x| erfc(|x| / sqrt 2) / 2`, with erfc from Abramowitz and Stegun, 7.1.26.
    #[inline(always)]
    fn gelu(self, x: Self::F) -> Self::F {
        const ERFC: [f32; 6] = [1.061_405_4, -1.453_152, 1.421_413_8, -0.284_496_72, 0.254_829_6, 0.0];
        let (one, magnitude) = (self.splat(1.0), self.abs(x));
        let t = self.div(one, self.mul_add(magnitude, self.splat(0.327_591_1 * FRAC_1_SQRT_2), one));
        let erfc = self.mul(self.polynomial(t, ERFC), self.exp(self.mul(self.mul(x, x), self.splat(-0.5))));
        self.mul_add(self.mul(magnitude, self.splat(-0.5)), erfc, self.max(self.splat(0.0), x))
    }

    #[inline(always)]
    fn activate(self, activation: Activation, x: Self::F) -> Self::F {
        match activation {
            Activation::None => x,
            Activation::Gelu => self.gelu(x),
            Activation::Tanh => self.tanh(x),
            Activation::GeluTanh => {
                let slope = self.mul_add(self.mul(x, x), self.splat(0.071_354_814), self.splat(1.595_769_2));
                self.mul(x, self.sigmoid(self.mul(x, slope)))
            }
            Activation::Silu => self.mul(x, self.sigmoid(x)),
        }
    }
}

impl<S: Simd> Math for S {}

#[inline(always)]
fn fold_lanes(mut lanes: [f32; LANES], join: impl Fn(f32, f32) -> f32) -> f32 {
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = join(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}
