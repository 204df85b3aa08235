//! Weights, packed in the order that a register tile reads them, so a product is one sequential pass.

use super::Cpu;
use super::int16;
use super::math::Math;
use super::memory::{Aligned, Blocks, Disjoint};
use super::pool::Scratch;
use super::simd::{Kernel, LANES, Simd};
use crate::{Quantization, Result, Storage, StoredMatrix};

/// The inputs that share one int8 scale, in weights and activations alike. Small groups keep a language
/// model's few huge activations from flattening the rest of their row.
pub const GROUP: usize = 64;

/// Values decoded at a time: few enough to stay in cache on their way in.
const LOADED_VALUES: usize = 1 << 17;

pub struct Weight {
    pub(super) outputs: usize,
    pub(super) inputs: usize,
    pub(super) tile_width: usize,
    pub(super) packed: Packed,
    /// The format that values are rounded to as they are loaded.
    pub(super) rounding: Option<Quantization>,
}

pub enum Packed {
    /// `[tile][input][column]`
    F32(Aligned<f32>),
    /// `values` is `[tile][input / 2][column][2]`, and each column has one scale.
    Int16 { values: Aligned<i16>, scales: Vec<f32>, taps: usize },
    /// `values` is `[tile][input / 4][column][4]`, and `scales` is `[tile][group][column]` in bf16.
    Int8 { values: Aligned<i8>, scales: Aligned<u16> },
}

impl Weight {
    pub(super) fn zeros(outputs: usize, inputs: usize, tile_width: usize, storage: Storage) -> Self {
        let columns = outputs.next_multiple_of(tile_width);
        let packed = match storage {
            Storage::Quantizable | Storage::Quantized(_) | Storage::Compact => {
                let groups = columns * inputs.div_ceil(GROUP);
                Packed::Int8 {
                    values: Aligned::zeros_in_huge_pages(groups * GROUP),
                    scales: Aligned::zeros(groups),
                }
            }
            // Inputs are multiplied in pairs, and a pair cannot lie across two taps.
            Storage::Fine { taps } if inputs.is_multiple_of(2 * taps) => Packed::Int16 {
                values: Aligned::zeros_in_huge_pages(columns * inputs),
                scales: vec![0.0; columns],
                taps,
            },
            Storage::Fine { .. } | Storage::Exact => {
                Packed::F32(Aligned::zeros_in_huge_pages(columns * inputs))
            }
        };
        Self { outputs, inputs, tile_width, packed, rounding: None }
    }

    /// Where the values lie, which stays the same when the weight is moved.
    pub(super) fn address(&self) -> usize {
        match &self.packed {
            Packed::F32(values) => values.as_ptr().addr(),
            Packed::Int16 { values, .. } => values.as_ptr().addr(),
            Packed::Int8 { values, .. } => values.as_ptr().addr(),
        }
    }

    pub(super) fn load(&mut self, cpu: &Cpu, first_output: usize, rows: &StoredMatrix) -> Result<()> {
        let [outputs, inputs] = rows.shape();
        assert!(inputs == self.inputs && first_output + outputs <= self.outputs);
        let rounding = self.rounding.filter(|&format| !rows.is_in(format));
        for (first, part) in rows.parts((LOADED_VALUES / inputs).next_multiple_of(64).max(64)) {
            let mut values = part.to_f32()?;
            if let Some(format) = rounding {
                format.round(&mut values);
            }
            self.pack(cpu, first_output + first, &values);
        }
        Ok(())
    }

    fn pack(&mut self, cpu: &Cpu, first_output: usize, rows: &[f32]) {
        let (inputs, tile_width) = (self.inputs, self.tile_width);
        match &mut self.packed {
            Packed::F32(values) => {
                for (row, output) in rows.chunks(inputs).zip(first_output..) {
                    for (input, &value) in row.iter().enumerate() {
                        values[packed_index(output, input, inputs, tile_width)] = value;
                    }
                }
            }
            Packed::Int16 { values, scales, taps } => {
                let pairs = values.as_chunks_mut().0;
                for (row, output) in rows.chunks(inputs).zip(first_output..) {
                    let (scale, whole) = int16::quantize_weights(row, *taps);
                    scales[output] = scale;
                    for (step, pair) in whole.enumerate() {
                        pairs[packed_index(output, step, inputs / 2, tile_width)] = pair;
                    }
                }
            }
            Packed::Int8 { values, scales } => {
                let blocks = Blocks { len: rows.len() / inputs, size: tile_width };
                let (quads, scales) = (Disjoint::new(values.as_chunks_mut().0), Disjoint::new(scales));
                cpu.run(blocks.count(), &Pack { rows, inputs, first_output, blocks, quads, scales });
            }
        }
    }

    /// The weight from `input` to `output`, as the products see it.
    pub(super) fn get(&self, output: usize, input: usize) -> f32 {
        match &self.packed {
            Packed::F32(values) => values[packed_index(output, input, self.inputs, self.tile_width)],
            Packed::Int16 { values, scales, .. } => {
                let pair = packed_index(output, input / 2, self.inputs / 2, self.tile_width);
                f32::from(values[2 * pair + input % 2]) * scales[output]
            }
            Packed::Int8 { values, scales } => {
                let groups = self.inputs.div_ceil(GROUP);
                let quad = packed_index(output, input / 4, groups * GROUP / 4, self.tile_width);
                let scale = scales[packed_index(output, input / GROUP, groups, self.tile_width)];
                f32::from(values[4 * quad + input % 4]) * half::bf16::from_bits(scale).to_f32()
            }
        }
    }
}

/// An index into `[tile][step][column]`.
#[inline(always)]
fn packed_index(output: usize, step: usize, steps: usize, tile_width: usize) -> usize {
    (output / tile_width * steps + step) * tile_width + output % tile_width
}

/// [`GROUP`] values as `scale * values`.
#[derive(Clone, Copy)]
pub struct Group {
    pub values: [i8; GROUP],
    /// Exact in bf16.
    pub scale: f32,
    /// The sum of `values`.
    pub total: i32,
}

impl Group {
    pub const ZERO: Self = Self { values: [0; GROUP], scale: 0.0, total: 0 };

    /// Quantises up to [`GROUP`] values, and fills the rest with zeros.
    #[inline(always)]
    pub fn quantize<S: Simd>(s: S, values: &[f32]) -> Self {
        let mut peak = s.splat(0.0);
        for chunk in values.chunks(LANES) {
            peak = s.max(peak, s.abs(s.load_some(chunk)));
        }
        // Rounded up, so that no value can pass 127.
        let scale = f32::from_bits((s.max_lane(peak) / 127.0).to_bits().wrapping_add(0xffff) & 0xffff_0000);
        let inverse = s.splat(if scale.is_normal() { 1.0 / scale } else { 0.0 });
        let (mut group, mut total) = (Self::ZERO, s.splat(0.0));
        for (chunk, out) in values.chunks(LANES).zip(group.values.as_chunks_mut().0) {
            let whole = s.round(s.mul(s.load_some(chunk), inverse));
            total = s.add(total, whole);
            *out = s.to_i8(whole);
        }
        let total = s.sum_lanes(total);
        // Neither int8 nor the peak keeps a NaN, so the scale carries it into the product.
        Self { scale: if total.is_nan() { f32::NAN } else { scale }, total: total as i32, ..group }
    }
}

struct Pack<'a> {
    rows: &'a [f32],
    inputs: usize,
    first_output: usize,
    blocks: Blocks,
    quads: Disjoint<'a, [i8; 4]>,
    scales: Disjoint<'a, u16>,
}

impl Kernel for Pack<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, s: S, task: usize, _: &mut Scratch) {
        let (groups, tile_width) = (self.inputs.div_ceil(GROUP), S::PANELS * LANES);
        for row in self.blocks.get(task) {
            let output = self.first_output + row;
            for (g, values) in self.rows[row * self.inputs..][..self.inputs].chunks(GROUP).enumerate() {
                let group = Group::quantize(s, values);
                let scale = packed_index(output, g, groups, tile_width);
                // SAFETY: the index belongs to this output, and the output to this task.
                unsafe { self.scales.part(scale, 1)[0] = (group.scale.to_bits() >> 16) as u16 };
                for (&quad, step) in group.values.as_chunks().0.iter().zip(g * GROUP / 4..) {
                    let index = packed_index(output, step, groups * GROUP / 4, tile_width);
                    // SAFETY: as above.
                    unsafe { self.quads.part(index, 1)[0] = quad };
                }
            }
        }
    }
}
