//! The two quantised formats of weights, which every backend shares.
//!
//! A weight is a level times a scale. Each [`GROUP`] of a row's inputs has one scale, in bf16, and there is no zero
//! point. cu/convert.cu quantises on a GPU, with the same bits as here.

use std::fmt;

use half::bf16;

/// The inputs that share a scale.
pub const GROUP: usize = 32;

const LARGEST_FP8: f32 = 448.0;
/// 2^120: how far f32's exponent bias lies from E4M3's.
const FP8_BIAS_GAP: f32 = f32::from_bits((127 + 120) << 23);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Quantization {
    /// Levels from -8 to 7, stored plus 8.
    Int4,
    /// Levels in E4M3.
    Fp8,
}

impl fmt::Display for Quantization {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl Quantization {
    pub fn bits(self) -> usize {
        match self {
            Self::Int4 => 4,
            Self::Fp8 => 8,
        }
    }

    /// What this many weights take, with their scales.
    pub fn bytes(self, weights: usize) -> usize {
        weights * self.bits() / 8 + weights / GROUP * size_of::<bf16>()
    }

    pub(crate) fn level(self, code: u8) -> f32 {
        let bits = u32::from(code);
        match self {
            Self::Int4 => f32::from(code) - 8.0,
            Self::Fp8 => f32::from_bits((bits & 0x80) << 24 | (bits & 0x7f) << 20) * FP8_BIAS_GAP,
        }
    }

    /// A group's scale and codes.
    pub(crate) fn quantize(self, values: &[f32; GROUP]) -> (bf16, [u8; GROUP]) {
        match self {
            Self::Int4 => {
                let ([scale], [inverse]) = int4_scalings(&[*values]);
                (bf16::from_f32(scale), int4_codes(values, inverse))
            }
            Self::Fp8 => {
                let (scale, inverse) = fp8_scaling(values);
                (bf16::from_f32(scale), values.map(|value| fp8_code(value * inverse)))
            }
        }
    }

    /// Replaces whole groups of `values` by what they become in this format.
    pub(crate) fn round(self, values: &mut [f32]) {
        for group in values.as_chunks_mut().0 {
            let (scale, codes) = self.quantize(group);
            *group = codes.map(|code| self.level(code) * scale.to_f32());
        }
    }
}

#[inline(always)]
fn int4_level(value: f32) -> f32 {
    value.round_ties_even().clamp(-8.0, 7.0)
}

#[inline(always)]
pub(crate) fn int4_codes(values: &[f32; GROUP], inverse: f32) -> [u8; GROUP] {
    // Adding 2^23 leaves a whole number in the low bits, and vectorises where a saturating cast would not.
    const LOW_BITS: f32 = (1 << 23) as f32;
    let mut codes = [0; GROUP];
    for (code, value) in codes.iter_mut().zip(values) {
        *code = (int4_level(value * inverse) + (8.0 + LOW_BITS)).to_bits() as u8 & 0xf;
    }
    codes
}

/// For up to `N` groups, the scale and the factor that takes values to levels. The largest value goes to the negative
/// end, which has a level more. Of four places for it there, the one wins whose least-squares scale leaves the least
/// error. Each group has a lane of its own, so that the loops vectorise and its sums keep their order.
#[inline(always)]
pub(crate) fn int4_scalings<const N: usize>(groups: &[[f32; GROUP]]) -> ([f32; N], [f32; N]) {
    let (mut across, mut peaks) = ([[0.0; N]; GROUP], [0.0_f32; N]);
    for (lane, group) in groups[..groups.len().min(N)].iter().enumerate() {
        for (values, &value) in across.iter_mut().zip(group) {
            values[lane] = value;
        }
    }
    for values in &across {
        for (peak, &value) in peaks.iter_mut().zip(values) {
            *peak = if value.abs() > peak.abs() { value } else { *peak };
        }
    }
    let (mut best, mut scales, mut inverses) = ([0.0; N], [0.0; N], [0.0; N]);
    for (index, reach) in [7.0, 7.5, 8.0, 8.5].into_iter().enumerate() {
        let (mut inverse, mut dot, mut energy) = ([0.0; N], [0.0_f32; N], [0.0_f32; N]);
        for lane in 0..N {
            inverse[lane] = if peaks[lane] == 0.0 { 0.0 } else { -reach / peaks[lane] };
        }
        for values in &across {
            for lane in 0..N {
                let level = int4_level(values[lane] * inverse[lane]);
                dot[lane] += values[lane] * level;
                energy[lane] += level * level;
            }
        }
        for lane in 0..N {
            let scale = dot[lane] / energy[lane].max(1.0);
            if index == 0 || scale * dot[lane] > best[lane] {
                (best[lane], scales[lane], inverses[lane]) = (scale * dot[lane], scale, inverse[lane]);
            }
        }
    }
    (scales, inverses)
}

fn fp8_scaling(values: &[f32; GROUP]) -> (f32, f32) {
    let peak = values.iter().fold(0.0, |peak: f32, value| peak.max(value.abs()));
    // Rounded up to bf16, so that no value passes the largest level.
    let scale = f32::from_bits(((peak / LARGEST_FP8).to_bits() + 0xffff) & 0xffff_0000);
    (scale, if scale < f32::MIN_POSITIVE { 0.0 } else { 1.0 / scale })
}

/// To the nearest, ties to even.
fn fp8_code(level: f32) -> u8 {
    let bits = (level.abs().min(LARGEST_FP8) / FP8_BIAS_GAP).to_bits();
    (level.to_bits() >> 24 & 0x80 | (bits + 0x7ffff + (bits >> 20 & 1)) >> 20) as u8
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{Rng, SeedableRng};

    use super::Quantization::{Fp8, Int4};
    use super::*;

    #[test]
    fn fp8_levels_are_e4m3s_and_each_is_its_own_nearest() {
        let known =
            [(0x00, 0.0), (0x01, 1.0 / 512.0), (0x08, 1.0 / 64.0), (0x38, 1.0), (0x7e, 448.0), (0xc4, -3.0)];
        assert_eq!(known.map(|(code, _)| (code, Fp8.level(code))), known);
        for code in (0..=u8::MAX).filter(|code| code & 0x7f != 0x7f) {
            assert_eq!(fp8_code(Fp8.level(code)), code);
        }
        // Two ties, and a value past the end.
        assert_eq!([1.0625, 1.1875, 1e4].map(|value| Fp8.level(fp8_code(value))), [1.0, 1.25, 448.0]);
    }

    #[test]
    fn rounding_keeps_zeros_and_whatever_already_lies_on_levels() {
        for (quantization, unit, reach) in
            [(Int4, 0.0, 7), (Int4, 0.25, 7), (Int4, -3.0, 8), (Fp8, 0.0, 7), (Fp8, 0.5, 7)]
        {
            let exact: [f32; GROUP] =
                std::array::from_fn(|index| ((index % 15) as f32 - reach as f32) * unit);
            let mut rounded = exact;
            quantization.round(&mut rounded);
            assert_eq!(rounded, exact, "{quantization}");
        }
    }

    #[test]
    fn the_search_for_an_int4_scale_beats_the_plain_one() {
        let mut random = SmallRng::seed_from_u64(1);
        let bell = |_| (0..6).map(|_| random.random_range(-1.0..1.0)).sum();
        let exact: Vec<f32> = (0..500 * GROUP).map(bell).collect();
        let error = |rounded: Vec<f32>| rounded.iter().zip(&exact).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
        let plain = exact.chunks(GROUP).flat_map(|group| {
            let peak = group.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap();
            group.iter().map(move |value| int4_level(value * -8.0 / peak) * peak / -8.0)
        });
        let mut searched = exact.clone();
        Int4.round(&mut searched);
        assert!(error(searched) < 0.93 * error(plain.collect()));
    }
}
