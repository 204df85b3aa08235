//! Direct convolution over packed signals.
//!
//! A task copies the input rows that its outputs need, with zeros past the segment's ends and the leaky ReLU
//! applied. Each tap is then the same tile product on that copy, a few rows further down.

use std::ops::Range;

use super::Cpu;
use super::linear::panels;
use super::memory::Rows;
use super::pool::Scratch;
use super::simd::{Kernel, LANES, Simd};
use super::tile::{self, Epilogue, Strided, with_rows};
use super::weight::Packed;
use crate::Conv;

/// Output rows per task. A multiple of every tile height.
const ROW_BLOCK: usize = 96;
/// Output columns per task, so that a short, wide signal still spreads over the cores.
const COLUMN_BLOCK: usize = 128;

pub fn convolve(cpu: &Cpu, x: Rows, conv: &Conv<Cpu>, segments: &[[u32; 4]], leak: f32, epilogue: Epilogue) {
    let weight = &conv.kernel.weight;
    let Packed::F32(weights) = &weight.packed else { panic!("a convolution needs exact weights") };
    assert_eq!((weight.outputs, weight.inputs), (epilogue.out.width, conv.taps * x.width));
    assert_eq!(weight.tile_width, cpu.options.isa.tile_width(), "weight of another backend");
    epilogue.check_widths();
    let (mut row_blocks, mut end) = (0, 0);
    for &[_, _, first, rows] in segments.iter().filter(|segment| segment[3] > 0) {
        assert!(first as usize >= end, "segments overlap");
        end = first as usize + rows as usize;
        row_blocks += (rows as usize).div_ceil(ROW_BLOCK);
    }
    let &Conv { taps, dilation, stride, padding, .. } = conv;
    let kernel = Convolve { x, weights, segments, taps, dilation, stride, padding, leak, epilogue };
    cpu.run(row_blocks * weight.outputs.div_ceil(COLUMN_BLOCK), &kernel);
}

struct Convolve<'a> {
    x: Rows<'a>,
    weights: &'a [f32],
    segments: &'a [[u32; 4]],
    taps: usize,
    dilation: usize,
    stride: usize,
    padding: usize,
    leak: f32,
    epilogue: Epilogue<'a>,
}

impl Kernel for Convolve<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, s: S, task: usize, scratch: &mut Scratch) {
        let (width, outputs) = (self.x.width, self.epilogue.out.width);
        let column_blocks = outputs.div_ceil(COLUMN_BLOCK);
        let ([first_input, inputs, first_output, _], rows) = self.locate(task / column_blocks);

        let window =
            scratch.floats(((rows.len() - 1) * self.stride + (self.taps - 1) * self.dilation + 1) * width);
        for (copy, padded_row) in window.chunks_exact_mut(width).zip(rows.start * self.stride..) {
            match padded_row.checked_sub(self.padding).filter(|&row| row < inputs) {
                Some(row) => {
                    for (copy, &value) in copy.iter_mut().zip(self.x.row(first_input + row)) {
                        *copy = if value < 0.0 { value * self.leak } else { value };
                    }
                }
                None => copy.fill(0.0),
            }
        }

        let first_column = task % column_blocks * COLUMN_BLOCK;
        for column in (first_column..outputs.min(first_column + COLUMN_BLOCK)).step_by(S::PANELS * LANES) {
            for row in rows.clone().step_by(S::F32_ROWS) {
                let window = &window[(row - rows.start) * self.stride * width..];
                let height = S::F32_ROWS.min(rows.end - row);
                with_rows!(height, S::F32_ROWS, self.multiply(s, window, first_output + row, column));
            }
        }
    }
}

impl Convolve<'_> {
    /// The segment that a row block lies in, and its rows there.
    fn locate(&self, mut block: usize) -> ([usize; 4], Range<usize>) {
        for segment in self.segments {
            let segment @ [.., rows] = segment.map(|word| word as usize);
            match block.checked_sub(rows.div_ceil(ROW_BLOCK)) {
                Some(later) => block = later,
                None => return (segment, block * ROW_BLOCK..rows.min((block + 1) * ROW_BLOCK)),
            }
        }
        unreachable!("blocks were counted from these segments")
    }

    #[inline(always)]
    fn multiply<S: Simd, const R: usize>(&self, s: S, window: &[f32], row: usize, column: usize) {
        let width = self.x.width;
        let mut sums = tile::zeros::<S, R>(s);
        for tap in 0..self.taps {
            let rows = Strided(&window[tap * self.dilation * width..], self.stride * width);
            let weights = &self.weights[(column * self.taps + tap * S::PANELS * LANES) * width..];
            tile::accumulate(s, &mut sums, rows, panels::<S>(weights), width);
        }
        // SAFETY: segments do not overlap, and each task has its own rows and columns of one.
        unsafe { self.epilogue.finish(s, &sums, row, column) };
    }
}
