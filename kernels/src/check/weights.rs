//! Cases for loading: every type that a checkpoint may store, into every form that a device may hold.

use half::{bf16, f16};
use rand::Rng;

use super::data::Data;
use super::{Case, Outcome};
use crate::Quantization::{Fp8, Int4};
use crate::{Activation, Backend, Dtype, Linear, Periodic, Result, Scales, Storage, StoredMatrix, Write};

/// Prime, so that rows do not repeat.
static TABLE: [f32; 37] = {
    let (mut table, mut index) = ([0.0; 37], 0);
    while index < table.len() {
        table[index] = (index * index % 37) as f32 / 19.0 - 1.0;
        index += 1;
    }
    table
};

#[derive(Clone, Copy, Debug)]
pub struct Loading {
    /// With the block of its scales. Generated values have no type.
    stored: Option<(Dtype, [usize; 2])>,
    storage: Storage,
    outputs: usize,
    inputs: usize,
    /// The columns on each side that are not loaded.
    margin: usize,
}

fn stored_types() -> impl Iterator<Item = Option<(Dtype, [usize; 2])>> {
    let plain = [Dtype::F32, Dtype::F16, Dtype::Bf16].map(|dtype| (dtype, [0; 2]));
    let quantized = [(Int4, [1, 32]), (Int4, [1, 128]), (Fp8, [16, 64]), (Fp8, [1, 20])];
    plain
        .into_iter()
        .chain(quantized.map(|(format, block)| (Dtype::Quantized(format), block)))
        .map(Some)
        .chain([None])
}

pub fn loadings() -> Vec<Loading> {
    let storages =
        [Storage::Compact, Storage::Quantizable, Storage::Quantized(Int4), Storage::Quantized(Fp8)];
    let mut cases = Vec::new();
    for (stored, storage) in stored_types().flat_map(|stored| storages.map(|storage| (stored, storage))) {
        let shapes = [(96, 0), (32, 32), (64, 5), (13, 0)];
        cases.extend(shapes.map(|(inputs, margin)| Loading { stored, storage, outputs: 21, inputs, margin }));
    }
    cases
}

/// More than all the pinned buffers hold, and than the scratch memory does once dequantised.
pub fn large_loadings() -> Vec<Loading> {
    let stored =
        [(Dtype::Bf16, [0; 2]), (Dtype::Quantized(Int4), [1, 32]), (Dtype::Quantized(Fp8), [128, 128])];
    let case =
        |stored| Loading { stored, storage: Storage::Quantizable, outputs: 20_000, inputs: 4096, margin: 0 };
    stored.map(Some).into_iter().chain([None]).map(case).collect()
}

impl<B: Backend> Data<'_, B> {
    fn stored(&mut self, shape: [usize; 2], stored: Option<(Dtype, [usize; 2])>) -> StoredMatrix<'static> {
        let Some((dtype, block)) = stored else {
            return StoredMatrix::periodic(
                shape,
                Periodic { table: &TABLE, start: 30, centre: 0.1, spread: 0.7 },
            );
        };
        let ([rows, width], mut scales) = (shape, None);
        let bytes: Vec<u8> = match dtype {
            Dtype::F32 => self.values(rows * width, 1.0).into_iter().flat_map(f32::to_le_bytes).collect(),
            Dtype::F16 => self
                .values(rows * width, 1.0)
                .into_iter()
                .map(f16::from_f32)
                .flat_map(f16::to_le_bytes)
                .collect(),
            Dtype::Bf16 => self
                .values(rows * width, 1.0)
                .into_iter()
                .map(bf16::from_f32)
                .flat_map(bf16::to_le_bytes)
                .collect(),
            Dtype::Quantized(format) => {
                let unit = if format == Int4 { 0.125 } else { 1.0 / 256.0 };
                let values = self.values(rows.div_ceil(block[0]) * width.div_ceil(block[1]), unit);
                scales = Some(Scales { values: values.into(), block });
                // Two of E4M3's codes are not numbers.
                let code =
                    |_| Some(self.random.random::<u8>()).filter(|code| code & 0x7f != 0x7f).unwrap_or(1);
                (0..rows * dtype.row_bytes(width)).map(code).collect()
            }
        };
        StoredMatrix::in_memory(shape, dtype, scales, bytes)
    }
}

impl Case for Loading {
    fn run<B: Backend>(&self, data: &mut Data<B>) -> Result<Outcome> {
        let (Self { stored, storage, outputs, inputs, margin }, b) = (*self, data.backend);
        let whole = data.stored([outputs + 3, inputs + 2 * margin], stored);
        // The first row stays zero.
        let mut weight = b.weight(outputs + 1, inputs, storage)?;
        b.load(&mut weight, 1, &whole.part(3..outputs + 3, margin..margin + inputs))?;
        // Each row of the input picks out one column of the weights, so a single wrong level shows.
        let rows = inputs.min(96);
        let picks = |index: usize| f32::from(index % inputs == index / inputs * (inputs / rows));
        let x = data.holding(&(0..rows * inputs).map(picks).collect::<Vec<_>>(), inputs, 0)?;
        let mut out = data.matrix(rows, outputs + 1, 0, 1.0)?;
        b.linear(x.input(), &Linear { weight, bias: None }, Activation::None, Write::Replace, out.output());
        out.read(b).map(Outcome::from)
    }
}
