//! A matrix as a checkpoint stores it. A GPU takes its bytes unchanged, and the CPU decodes them here.

use std::io;
use std::ops::Range;
use std::rc::Rc;

use half::{bf16, f16};

use super::{GROUP, Quantization};
use crate::{Error, Result};

/// The type of stored values, which are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dtype {
    F32,
    F16,
    Bf16,
    /// Codes, from the low bits of each byte up.
    Quantized(Quantization),
}

impl Dtype {
    pub fn row_bytes(self, width: usize) -> usize {
        match self {
            Self::F32 => 4 * width,
            Self::F16 | Self::Bf16 => 2 * width,
            // They are packed into 32-bit words.
            Self::Quantized(Quantization::Int4) => 4 * width.div_ceil(8),
            Self::Quantized(Quantization::Fp8) => width,
        }
    }

    /// Appends `columns` of a row, before any scale.
    fn decode(self, row: &[u8], columns: Range<usize>, out: &mut Vec<f32>) {
        let halves = || row.as_chunks().0[columns.clone()].iter().copied().map(u16::from_le_bytes);
        match self {
            Self::F32 => out.extend(row.as_chunks().0[columns].iter().copied().map(f32::from_le_bytes)),
            Self::F16 => out.extend(halves().map(|bits| f16::from_bits(bits).to_f32())),
            Self::Bf16 => out.extend(halves().map(|bits| bf16::from_bits(bits).to_f32())),
            Self::Quantized(int4 @ Quantization::Int4) => {
                out.extend(columns.map(|at| int4.level(row[at / 2] >> (at % 2 * 4) & 0xf)));
            }
            Self::Quantized(fp8) => out.extend(row[columns].iter().map(|&code| fp8.level(code))),
        }
    }
}

/// What a quantised matrix's levels are multiplied by: one value for each block of rows by columns, in row-major order.
#[derive(Clone)]
pub struct Scales {
    pub values: Rc<[f32]>,
    pub block: [usize; 2],
}

impl Scales {
    /// In a tensor of this `width`.
    #[inline]
    fn at(&self, row: usize, column: usize, width: usize) -> f32 {
        self.values[row / self.block[0] * width.div_ceil(self.block[1]) + column / self.block[1]]
    }
}

/// Generated weights, which run through `table` again and again from `start` on. Each is `entry * spread + centre`,
/// rounded to bf16.
#[derive(Clone, Copy)]
pub struct Periodic {
    pub table: &'static [f32],
    pub start: usize,
    pub centre: f32,
    pub spread: f32,
}

impl Periodic {
    pub fn values(&self, range: Range<usize>) -> Vec<f32> {
        // Ties go away from zero.
        let nearest_bf16 = |value: f32| f32::from_bits((value.to_bits() + 0x8000) & 0xffff_0000);
        let mut values = Vec::with_capacity(range.len());
        let mut start = (self.start + range.start) % self.table.len();
        while values.len() < range.len() {
            let entries = self.table[start..].iter().take(range.len() - values.len());
            values.extend(entries.map(|entry| nearest_bf16(entry * self.spread + self.centre)));
            start = 0;
        }
        values
    }
}

/// Fills a buffer with a tensor's bytes from an offset on.
type Reader<'a> = Rc<dyn Fn(usize, &mut [u8]) -> io::Result<()> + 'a>;

#[derive(Clone)]
pub(crate) enum Values<'a> {
    Bytes { dtype: Dtype, reader: Reader<'a>, scales: Option<Scales> },
    Periodic(Periodic),
}

/// Some rows and columns of a row-major tensor. Nothing is read until it is loaded.
#[derive(Clone)]
pub struct StoredMatrix<'a> {
    pub(crate) values: Values<'a>,
    /// Of the whole tensor.
    pub(crate) width: usize,
    pub(crate) rows: Range<usize>,
    pub(crate) columns: Range<usize>,
}

impl<'a> StoredMatrix<'a> {
    /// `reader` fills a buffer with the tensor's bytes from an offset on. Codes must come with `scales`.
    pub fn new(
        [rows, width]: [usize; 2],
        dtype: Dtype,
        scales: Option<Scales>,
        reader: impl Fn(usize, &mut [u8]) -> io::Result<()> + 'a,
    ) -> Self {
        let blocks = |scales: &Scales| rows.div_ceil(scales.block[0]) * width.div_ceil(scales.block[1]);
        assert_eq!(scales.is_some(), matches!(dtype, Dtype::Quantized(_)));
        assert!(scales.iter().all(|scales| scales.values.len() == blocks(scales)), "scales of another shape");
        let values = Values::Bytes { dtype, reader: Rc::new(reader), scales };
        Self { values, width, rows: 0..rows, columns: 0..width }
    }

    pub(crate) fn in_memory(
        shape: [usize; 2],
        dtype: Dtype,
        scales: Option<Scales>,
        bytes: impl AsRef<[u8]> + 'a,
    ) -> Self {
        assert_eq!(bytes.as_ref().len(), shape[0] * dtype.row_bytes(shape[1]), "bytes of another shape");
        Self::new(shape, dtype, scales, move |offset, out| {
            out.copy_from_slice(&bytes.as_ref()[offset..][..out.len()]);
            Ok(())
        })
    }

    pub fn of_f32(values: impl AsRef<[f32]> + 'a, width: usize) -> Self {
        assert!(values.as_ref().len().is_multiple_of(width), "a partial row");
        Self::new([values.as_ref().len() / width.max(1), width], Dtype::F32, None, move |offset, out| {
            out.copy_from_slice(&bytemuck::cast_slice(values.as_ref())[offset..][..out.len()]);
            Ok(())
        })
    }

    pub fn periodic([rows, width]: [usize; 2], values: Periodic) -> Self {
        Self { values: Values::Periodic(values), width, rows: 0..rows, columns: 0..width }
    }

    pub fn shape(&self) -> [usize; 2] {
        [self.rows.len(), self.columns.len()]
    }

    pub fn part(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let within = |whole: &Range<usize>, part: Range<usize>| {
            assert!(part.start <= part.end && part.end <= whole.len(), "a part outside the matrix");
            whole.start + part.start..whole.start + part.end
        };
        Self { rows: within(&self.rows, rows), columns: within(&self.columns, columns), ..self.clone() }
    }

    /// Parts of up to `rows` each, with the row at which each starts.
    pub(crate) fn parts(&self, rows: usize) -> impl Iterator<Item = (usize, Self)> {
        let [height, width] = self.shape();
        (0..height)
            .step_by(rows)
            .map(move |first| (first, self.part(first..height.min(first + rows), 0..width)))
    }

    /// Whether its levels and scales are those of `quantization` already, so that none need be rounded again.
    pub(crate) fn is_in(&self, quantization: Quantization) -> bool {
        let Values::Bytes { dtype, scales: Some(scales), .. } = &self.values else { return false };
        *dtype == Dtype::Quantized(quantization)
            && self.columns.start.is_multiple_of(GROUP)
            && (scales.block[1].is_multiple_of(GROUP) || scales.block[1] >= self.width)
    }

    /// Every column of its rows, as stored. It must not be generated.
    pub(crate) fn read_rows(&self, bytes: &mut [u8]) -> Result<()> {
        let Values::Bytes { dtype, reader, .. } = &self.values else {
            unreachable!("generated values have no bytes")
        };
        reader(self.rows.start * dtype.row_bytes(self.width), bytes).map_err(Error::Read)
    }

    /// The scale of each [`GROUP`], in row-major order. It must be [in](Self::is_in) a quantised format.
    pub(crate) fn group_scales(&self) -> Vec<f32> {
        let Values::Bytes { scales: Some(scales), .. } = &self.values else {
            unreachable!("it has no scales")
        };
        let columns = self.columns.clone().step_by(GROUP);
        let of_row = |row| columns.clone().map(move |column| scales.at(row, column, self.width));
        self.rows.clone().flat_map(of_row).collect()
    }

    /// Its values in row-major order.
    pub fn to_f32(&self) -> Result<Vec<f32>> {
        let mut values = self.levels()?;
        if let Values::Bytes { scales: Some(scales), .. } = &self.values {
            for (levels, row) in values.chunks_mut(self.columns.len().max(1)).zip(self.rows.clone()) {
                for (level, column) in levels.iter_mut().zip(self.columns.clone()) {
                    *level *= scales.at(row, column, self.width);
                }
            }
        }
        Ok(values)
    }

    /// The same, before any scale.
    pub(crate) fn levels(&self) -> Result<Vec<f32>> {
        let Self { width, rows, columns, .. } = self;
        let mut out = Vec::with_capacity(rows.len() * columns.len());
        match &self.values {
            Values::Periodic(periodic) if columns.len() == *width => {
                return Ok(periodic.values(rows.start * width..rows.end * width));
            }
            Values::Periodic(periodic) => {
                for first in rows.clone().map(|row| row * width) {
                    out.extend(periodic.values(first + columns.start..first + columns.end));
                }
            }
            Values::Bytes { dtype, .. } => {
                let mut bytes = vec![0; rows.len() * dtype.row_bytes(*width)];
                self.read_rows(&mut bytes)?;
                for row in bytes.chunks(dtype.row_bytes(*width).max(1)) {
                    dtype.decode(row, columns.clone(), &mut out);
                }
            }
        }
        Ok(out)
    }
}
