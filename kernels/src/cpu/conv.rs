//! Direct convolution over packed signals, in f32 and in int16.
//!
//! A task copies the input rows that its outputs need, with zeros past the segment's ends and the leaky ReLU
//! applied. Each tap is then the same tile product on that copy, a few rows further down.

use std::ops::Range;

use super::Cpu;
use super::int16::{self, Pair};
use super::linear::panels;
use super::math::Math;
use super::memory::Rows;
use super::pool::Scratch;
use super::simd::{Kernel, LANES, Simd};
use super::tile::{self, Epilogue, Strided, Tile, with_rows};
use super::weight::{Packed, Weight};
use super::winograd::{self, Winograd};

/// Output rows per task. A multiple of every tile height.
const ROW_BLOCK: usize = 192;
/// Output columns per task, so that a short, wide signal still spreads over the cores.
const COLUMN_BLOCK: usize = 128;

/// As in [`Conv`](crate::Conv).
#[derive(Clone, Copy)]
pub struct Taps {
    pub count: usize,
    pub dilation: usize,
    pub stride: usize,
    pub padding: usize,
}

impl Taps {
    /// A linear layer.
    pub const ONE: Self = Self { count: 1, dilation: 1, stride: 1, padding: 0 };
}

pub fn convolve(
    cpu: &Cpu,
    x: Rows,
    weight: &Weight,
    taps: Taps,
    segments: &[[u32; 4]],
    leak: f32,
    epilogue: Epilogue,
) {
    assert_eq!((weight.outputs, weight.inputs), (epilogue.out.width, taps.count * x.width));
    assert_eq!(weight.tile_width, cpu.options.isa.tile_width(), "weight of another backend");
    epilogue.check_widths();
    let is_winograd = matches!(weight.packed, Packed::Winograd { .. });
    let row_block = if is_winograd { winograd::row_block(taps.dilation) } else { ROW_BLOCK };
    let (mut row_blocks, mut end) = (0, 0);
    for &[_, _, first, rows] in segments.iter().filter(|segment| segment[3] > 0) {
        assert!(first as usize >= end, "segments overlap");
        end = first as usize + rows as usize;
        row_blocks += (rows as usize).div_ceil(row_block);
    }
    let (tasks, signals) = (
        row_blocks * weight.outputs.div_ceil(COLUMN_BLOCK),
        Signals { x, segments, row_block, taps, leak, epilogue },
    );
    match &weight.packed {
        Packed::F32(weights) => cpu.run(tasks, &Exact { signals, weights }),
        Packed::Int16 { values, scales, taps: packed } => {
            assert_eq!(*packed, taps.count, "weight stored for other taps");
            cpu.run(tasks, &Int16 { signals, weights: values.as_chunks().0, scales });
        }
        Packed::Winograd { transformed, taps: packed } => {
            assert_eq!((*packed, 1), (taps.count, taps.stride), "weight stored for other taps");
            let Packed::Int16 { values, scales, .. } = &transformed.packed else {
                unreachable!("it is stored so")
            };
            cpu.run(tasks, &Winograd { signals, weights: values.as_chunks().0, scales });
        }
        Packed::Quantized(_) => panic!("a convolution cannot have a compact weight"),
    }
}

pub struct Signals<'a> {
    pub x: Rows<'a>,
    segments: &'a [[u32; 4]],
    row_block: usize,
    pub taps: Taps,
    pub leak: f32,
    pub epilogue: Epilogue<'a>,
}

/// One task's share.
pub struct Block {
    /// The whole segment's.
    inputs: Range<usize>,
    /// The rows that it reads, counted from the start of the segment's padding.
    pub window: Range<usize>,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
}

impl Signals<'_> {
    pub fn block(&self, task: usize) -> Block {
        let (outputs, Taps { count, dilation, stride, .. }) = (self.epilogue.out.width, self.taps);
        let column_blocks = outputs.div_ceil(COLUMN_BLOCK);
        let (mut block, first_column) = (task / column_blocks, task % column_blocks * COLUMN_BLOCK);
        for segment in self.segments {
            let [first_input, inputs, first_output, rows] = segment.map(|word| word as usize);
            if let Some(later) = block.checked_sub(rows.div_ceil(self.row_block)) {
                block = later;
                continue;
            }
            let (start, end) = (block * self.row_block, rows.min((block + 1) * self.row_block));
            return Block {
                inputs: first_input..first_input + inputs,
                window: start * stride..(end - 1) * stride + (count - 1) * dilation + 1,
                rows: first_output + start..first_output + end,
                columns: first_column..outputs.min(first_column + COLUMN_BLOCK),
            };
        }
        unreachable!("blocks were counted from these segments")
    }

    /// A row of the block's window, unless it is padding.
    #[inline(always)]
    pub fn input(&self, block: &Block, padded_row: usize) -> Option<&[f32]> {
        let row = padded_row.checked_sub(self.taps.padding).filter(|&row| row < block.inputs.len())?;
        Some(self.x.row(block.inputs.start + row))
    }

    #[inline(always)]
    fn cover<S: Simd>(&self, s: S, block: &Block, product: &impl Product) {
        for column in block.columns.clone().step_by(S::PANELS * LANES) {
            for row in block.rows.clone().step_by(S::F32_ROWS) {
                let first = (row - block.rows.start) * self.taps.stride;
                let height = S::F32_ROWS.min(block.rows.end - row);
                with_rows!(height, S::F32_ROWS, self.write_tile(s, product, first, row, column));
            }
        }
    }

    #[inline(always)]
    fn write_tile<S: Simd, const R: usize>(
        &self,
        s: S,
        product: &impl Product,
        first: usize,
        row: usize,
        column: usize,
    ) {
        let sums = product.tile::<S, R>(s, self.taps, first, column);
        // SAFETY: segments do not overlap, and each task has its own rows and columns of one.
        unsafe { self.epilogue.finish(s, &sums, row, column) };
    }
}

/// A task's copy of its window, and the weights.
trait Product {
    /// The sums for the tile whose first tap reads row `first` of the window.
    fn tile<S: Simd, const R: usize>(&self, s: S, taps: Taps, first: usize, column: usize) -> Tile<S, R>;
}

struct Exact<'a> {
    signals: Signals<'a>,
    weights: &'a [f32],
}

struct ExactWindow<'a> {
    values: &'a [f32],
    width: usize,
    weights: &'a [f32],
}

impl Kernel for Exact<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, s: S, task: usize, scratch: &mut Scratch) {
        let Self { signals, weights } = self;
        let (block, width) = (signals.block(task), signals.x.width);
        let values = scratch.floats(block.window.len() * width);
        for (copy, row) in values.chunks_exact_mut(width).zip(block.window.clone()) {
            match signals.input(&block, row) {
                Some(row) => {
                    for (copy, &value) in copy.iter_mut().zip(row) {
                        *copy = if value < 0.0 { value * signals.leak } else { value };
                    }
                }
                None => copy.fill(0.0),
            }
        }
        signals.cover(s, &block, &ExactWindow { values, width, weights });
    }
}

impl Product for ExactWindow<'_> {
    #[inline(always)]
    fn tile<S: Simd, const R: usize>(&self, s: S, taps: Taps, first: usize, column: usize) -> Tile<S, R> {
        let (width, mut sums) = (self.width, tile::zeros::<S, R>(s));
        for tap in 0..taps.count {
            let rows = Strided(&self.values[(first + tap * taps.dilation) * width..], taps.stride * width);
            let weights = &self.weights[(column * taps.count + tap * S::PANELS * LANES) * width..];
            tile::accumulate(s, &mut sums, rows, panels::<S>(weights), width);
        }
        sums
    }
}

struct Int16<'a> {
    signals: Signals<'a>,
    weights: &'a [[i16; 2 * LANES]],
    scales: &'a [f32],
}

struct Int16Window<'a> {
    pairs: &'a [Pair],
    /// In pairs, from row to row.
    pitch: usize,
    row_scales: &'a [f32],
    kernel: &'a Int16<'a>,
}

impl Kernel for Int16<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, s: S, task: usize, scratch: &mut Scratch) {
        let signals = &self.signals;
        let (block, pitch) = (signals.block(task), signals.x.width.next_multiple_of(LANES) / 2);
        let (row_scales, pairs) = scratch.floats_and_pairs(block.window.len(), block.window.len() * pitch);
        for ((copy, scale), row) in
            pairs.chunks_exact_mut(pitch).zip(&mut *row_scales).zip(block.window.clone())
        {
            *scale = match signals.input(&block, row) {
                Some(row) => int16::quantize_row(s, row, signals.leak, copy),
                None => {
                    copy.fill([0; 2]);
                    0.0
                }
            };
        }
        signals.cover(s, &block, &Int16Window { pairs, pitch, row_scales, kernel: self });
    }
}

impl Product for Int16Window<'_> {
    #[inline(always)]
    fn tile<S: Simd, const R: usize>(&self, s: S, taps: Taps, first: usize, column: usize) -> Tile<S, R> {
        let (depth, mut sums) = (self.kernel.signals.x.width / 2, tile::zeros::<S, R>(s));
        for tap in 0..taps.count {
            let row = first + tap * taps.dilation;
            int16::accumulate(
                s,
                &mut sums,
                Strided(&self.pairs[row * self.pitch..], taps.stride * self.pitch),
                Strided(&self.row_scales[row..], taps.stride),
                &self.kernel.weights[(column / LANES * taps.count + tap * S::PANELS) * depth..]
                    [..S::PANELS * depth],
            );
        }
        for p in 0..S::PANELS {
            let scales = s.load_some(&self.kernel.scales[column + p * LANES..]);
            for sums in &mut sums {
                sums[p] = s.mul(sums[p], scales);
            }
        }
        sums
    }
}
