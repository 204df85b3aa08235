//! Weights, packed in the order that a register tile reads them, so a product is one sequential pass.

use super::Cpu;
use super::arena::Slab;
use super::quantized::{Format, Matrix};
use super::simd::LANES;
use super::{int16, winograd};
use crate::{Quantization, Result, Storage, StoredMatrix};

/// Values decoded at a time: few enough to stay in cache on their way in.
const LOADED_VALUES: usize = 1 << 17;

pub struct Weight {
    pub(super) outputs: usize,
    pub(super) inputs: usize,
    pub(super) tile_width: usize,
    pub(super) packed: Packed,
    /// The format that values in f32 are rounded to as they are loaded, for a GPU's reference.
    pub(super) rounding: Option<Quantization>,
}

pub enum Packed {
    /// `[tile][input][column]`
    F32(Slab<f32>),
    /// `values` is `[tile][input / 2][column][2]`, and each column has one scale.
    Int16 {
        values: Slab<i16>,
        scales: Vec<f32>,
        taps: usize,
    },
    /// `transformed` is in int16.
    Winograd {
        transformed: Box<Weight>,
        taps: usize,
    },
    Quantized(Matrix),
}

impl Weight {
    /// What `storage` lets be quantised is held in `format`.
    pub(super) fn zeros(cpu: &Cpu, outputs: usize, inputs: usize, storage: Storage, format: Format) -> Self {
        let tile_width = cpu.options.isa.tile_width();
        let columns = outputs.next_multiple_of(tile_width);
        let packed = match storage {
            Storage::Quantizable | Storage::Sensitive | Storage::Quantized(_) | Storage::Compact => {
                Packed::Quantized(Matrix::zeros(cpu, format, outputs, inputs))
            }
            Storage::Winograd { taps } if inputs.is_multiple_of(LANES * taps) => {
                let (channels, products) = (inputs / taps, winograd::transformed_taps(taps));
                let storage = Storage::Fine { taps: products };
                Packed::Winograd {
                    transformed: Self::zeros(cpu, outputs, products * channels, storage, format).into(),
                    taps,
                }
            }
            Storage::Winograd { taps } => {
                return Self::zeros(cpu, outputs, inputs, Storage::Fine { taps }, format);
            }
            // Inputs are multiplied in pairs, and a pair cannot lie across two taps.
            Storage::Fine { taps } if inputs.is_multiple_of(2 * taps) => {
                Packed::Int16 { values: cpu.arena.zeros(columns * inputs), scales: vec![0.0; columns], taps }
            }
            Storage::Fine { .. } | Storage::Exact => Packed::F32(cpu.arena.zeros(columns * inputs)),
        };
        Self { outputs, inputs, tile_width, packed, rounding: None }
    }

    /// Where the values lie, which stays the same when the weight is moved.
    pub(super) fn address(&self) -> usize {
        match &self.packed {
            Packed::F32(values) => values.as_ptr().addr(),
            Packed::Int16 { values, .. } => values.as_ptr().addr(),
            Packed::Winograd { transformed, .. } => transformed.address(),
            Packed::Quantized(matrix) => matrix.bytes.as_ptr().addr(),
        }
    }

    pub(super) fn load(&mut self, cpu: &Cpu, first_output: usize, rows: &StoredMatrix) -> Result<()> {
        let [outputs, inputs] = rows.shape();
        assert!(inputs == self.inputs && first_output + outputs <= self.outputs);
        let (tile_width, rounding) = (self.tile_width, self.rounding.filter(|&format| !rows.is_in(format)));
        for (first, part) in rows.parts((LOADED_VALUES / inputs).next_multiple_of(64).max(64)) {
            let first = first_output + first;
            match &mut self.packed {
                Packed::F32(packed) => {
                    let mut values = part.to_f32()?;
                    if let Some(format) = rounding {
                        format.round(&mut values);
                    }
                    for (row, output) in values.chunks(inputs).zip(first..) {
                        for (input, &value) in row.iter().enumerate() {
                            packed[packed_index(output, input, inputs, tile_width)] = value;
                        }
                    }
                }
                Packed::Int16 { values, scales, taps } => {
                    let pairs = values.as_chunks_mut().0;
                    for (row, output) in part.to_f32()?.chunks(inputs).zip(first..) {
                        let (scale, whole) = int16::quantize_weights(row, *taps);
                        scales[output] = scale;
                        for (step, pair) in whole.enumerate() {
                            pairs[packed_index(output, step, inputs / 2, tile_width)] = pair;
                        }
                    }
                }
                Packed::Winograd { transformed, taps } => {
                    let mut values = Vec::new();
                    for row in part.to_f32()?.chunks(inputs) {
                        winograd::transform_weights(row, *taps, &mut values);
                    }
                    transformed.load(cpu, first, &StoredMatrix::of_f32(values, transformed.inputs))?;
                }
                Packed::Quantized(matrix) => matrix.load(cpu, first, &part)?,
            }
        }
        Ok(())
    }

    /// The weight from `input` to `output`, as the products see it.
    pub(super) fn get(&self, output: usize, input: usize) -> f32 {
        match &self.packed {
            Packed::F32(values) => values[packed_index(output, input, self.inputs, self.tile_width)],
            Packed::Int16 { values, scales, .. } => {
                let pair = packed_index(output, input / 2, self.inputs / 2, self.tile_width);
                f32::from(values[2 * pair + input % 2]) * scales[output]
            }
            Packed::Winograd { .. } => panic!("only a convolution can read transformed weights"),
            Packed::Quantized(matrix) => matrix.get(output, input),
        }
    }
}

/// An index into `[tile][step][column]`.
#[inline(always)]
fn packed_index(output: usize, step: usize, steps: usize, tile_width: usize) -> usize {
    (output / tile_width * steps + step) * tile_width + output % tile_width
}
