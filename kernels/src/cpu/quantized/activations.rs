//! The int8 activations that both quantised products read.

use super::Format;
use crate::cpu::math::Math;
use crate::cpu::memory::{Blocks, Disjoint, Rows};
use crate::cpu::pool::Scratch;
use crate::cpu::simd::{Kernel, LANES, Simd};

/// The inputs that share one int8 scale, in weights and activations alike. Small groups keep a language
/// model's few huge activations from flattening the rest of their row.
pub const GROUP: usize = 64;

/// [`GROUP`] values as `scale * values`.
#[derive(Clone, Copy)]
pub struct Group {
    pub values: [i8; GROUP],
    /// Exact in bf16.
    pub scale: f32,
    /// The sum of `values`.
    pub total: i32,
    /// [`Simd::nibble_bias`] for each half of `values`.
    pub nibble_biases: [i32; 2],
}

impl Group {
    pub const ZERO: Self = Self { values: [0; GROUP], scale: 0.0, total: 0, nibble_biases: [0; 2] };

    /// Quantises up to [`GROUP`] values, and fills the rest with zeros. With `bounds_pairs`, the scale also keeps the sum
    /// of each pair of neighbours in range. That is seldom much coarser, since a group's peak tends to stand alone.
    #[inline(always)]
    pub fn quantize<S: Simd>(s: S, values: &[f32], bounds_pairs: bool) -> Self {
        let mut peak = s.splat(0.0);
        for chunk in values.chunks(LANES) {
            peak = s.max(peak, s.abs(s.load_some(chunk)));
        }
        if bounds_pairs {
            for chunk in values.chunks(2 * LANES) {
                let mut sums = [0.0; LANES];
                for (sum, [first, second]) in sums.iter_mut().zip(chunk.as_chunks().0) {
                    *sum = first + second;
                }
                peak = s.max(peak, s.abs(s.load(&sums)));
            }
        }
        // Rounded up, so that no value can pass 127.
        let scale = f32::from_bits((s.max_lane(peak) / 127.0).to_bits().wrapping_add(0xffff) & 0xffff_0000);
        let inverse = s.splat(if scale.is_normal() { 1.0 / scale } else { 0.0 });
        let (mut whole_values, mut halves) = ([0; GROUP], [s.splat(0.0); 2]);
        for (index, out) in whole_values.as_chunks_mut().0.iter_mut().enumerate() {
            let Some(chunk) = values.get(index * LANES..) else { break };
            let whole = s.round(s.mul(s.load_some(chunk), inverse));
            halves[index / 2] = s.add(halves[index / 2], whole);
            *out = s.to_i8(whole);
        }
        let (first, second) = (s.sum_lanes(halves[0]), s.sum_lanes(halves[1]));
        Self {
            values: whole_values,
            // Neither int8 nor the peak keeps a NaN, so the scale carries it into the product.
            scale: if (first + second).is_nan() { f32::NAN } else { scale },
            total: (first + second) as i32,
            nibble_biases: [S::nibble_bias(first as i32), S::nibble_bias(second as i32)],
        }
    }
}

pub struct Quantize<'a> {
    pub x: Rows<'a>,
    pub rows: Blocks,
    /// Of the weights that they will meet.
    pub format: Format,
    pub row_stride: usize,
    /// `[group][row]`
    pub out: Disjoint<'a, Group>,
}

impl Kernel for Quantize<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, s: S, task: usize, _: &mut Scratch) {
        for row in self.rows.get(task) {
            for (group, values) in self.x.row(row).chunks(GROUP).enumerate() {
                // SAFETY: each task has its own rows.
                let out = unsafe { self.out.part(group * self.row_stride + row, 1) };
                out[0] = Group::quantize(s, values, S::SUMS_PAIRS_IN_16_BITS && self.format == Format::Int8);
            }
        }
    }
}
