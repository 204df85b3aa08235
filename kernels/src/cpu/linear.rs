//! Linear layers, and their products in f32.
//!
//! A task takes one tile of weights through a block of rows. The tile comes from memory once and serves the
//! other rows from cache, which is why a batch costs little more than one row.

use std::ops::Range;

use super::memory::Rows;
use super::pool::Scratch;
use super::simd::{Kernel, LANES, MAX_PANELS, Simd};
use super::tile::{self, Epilogue, Strided, with_rows};
use super::weight::{Packed, Weight};
use super::{Cpu, conv};

/// Rows whose activations fit the second-level cache together. A multiple of every tile height.
const ROW_BLOCK: usize = 144;

/// Some rows, and where in the weight their outputs start, which is at the start of a tile.
pub struct Band {
    pub rows: Range<usize>,
    pub first_output: usize,
}

pub fn linear(cpu: &Cpu, x: Rows, weight: &Weight, epilogue: Epilogue) {
    assert_eq!(weight.outputs, epilogue.out.width);
    if matches!(weight.packed, Packed::Int16 { .. }) {
        let whole = [0, x.rows as u32, 0, x.rows as u32];
        return conv::convolve(cpu, x, weight, conv::Taps::ONE, &[whole], 1.0, epilogue);
    }
    banded(cpu, x, weight, [Band { rows: 0..x.rows, first_output: 0 }], epilogue);
}

/// Multiplies each band of rows by its own part of the weight. The bands must ascend.
pub fn banded(
    cpu: &Cpu,
    x: Rows,
    weight: &Weight,
    bands: impl IntoIterator<Item = Band>,
    epilogue: Epilogue,
) {
    assert_eq!((x.rows, x.width), (epilogue.out.rows, weight.inputs));
    assert_eq!(weight.tile_width, cpu.options.isa.tile_width(), "weight of another backend");
    epilogue.check_widths();
    let blocks = &mut *cpu.blocks.borrow_mut();
    blocks.clear();
    for Band { rows, first_output } in bands {
        assert!(blocks.last().is_none_or(|last| last.rows.end <= rows.start), "bands overlap");
        let block = |start| Band { rows: start..rows.end.min(start + ROW_BLOCK), first_output };
        blocks.extend(rows.clone().step_by(ROW_BLOCK).map(block));
    }
    let tiles = epilogue.out.width.div_ceil(weight.tile_width);
    match &weight.packed {
        Packed::F32(weights) => cpu.run(blocks.len() * tiles, &Exact { x, weights, blocks, tiles, epilogue }),
        Packed::Int16 { .. } | Packed::Winograd { .. } => panic!("bands need a compact or an exact weight"),
        Packed::Quantized(matrix) => matrix.multiply(cpu, x, blocks, epilogue),
    }
}

struct Exact<'a> {
    x: Rows<'a>,
    weights: &'a [f32],
    blocks: &'a [Band],
    tiles: usize,
    epilogue: Epilogue<'a>,
}

impl Kernel for Exact<'_> {
    #[inline(always)]
    fn run<S: Simd>(&self, s: S, task: usize, _: &mut Scratch) {
        let (Band { rows, first_output }, column) =
            (&self.blocks[task / self.tiles], task % self.tiles * S::PANELS * LANES);
        for row in rows.clone().step_by(S::F32_ROWS) {
            with_rows!(
                S::F32_ROWS.min(rows.end - row),
                S::F32_ROWS,
                self.multiply(s, row, column, first_output + column)
            );
        }
    }
}

impl Exact<'_> {
    #[inline(always)]
    fn multiply<S: Simd, const R: usize>(&self, s: S, row: usize, column: usize, output: usize) {
        let mut sums = tile::zeros::<S, R>(s);
        let rows = Strided(&self.x.values[row * self.x.stride..], self.x.stride);
        tile::accumulate(
            s,
            &mut sums,
            rows,
            panels::<S>(&self.weights[output * self.x.width..]),
            self.x.width,
        );
        // SAFETY: each task has its own pair of row block and tile.
        unsafe { self.epilogue.finish(s, &sums, row, column) };
    }
}

/// The panels of packed f32 weights, from some input of a tile on.
#[inline(always)]
pub fn panels<S: Simd>(weights: &[f32]) -> Strided<[&[f32]; MAX_PANELS]> {
    Strided([weights, &weights[LANES..]], S::PANELS * LANES)
}
