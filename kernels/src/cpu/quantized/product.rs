//! The product of int8 activations and a [`Matrix`].
//!
//! Many rows are bound by arithmetic: a task takes one tile through them in several passes, from cache. A few rows are
//! bound by memory, which a core reads faster from several places at once: a task then takes a few distant tiles side by
//! side, and the next task goes on from each. Either way an output is the same chain of operations.

use super::activations::Quantize;
use super::{Format, GROUP, Geometry, Group, Matrix};
use crate::cpu::Cpu;
use crate::cpu::linear::Band;
use crate::cpu::memory::{Blocks, CACHE_LINE, Disjoint, Rows};
use crate::cpu::pool::Scratch;
use crate::cpu::simd::{Kernel, LANES, MAX_PANELS, Simd};
use crate::cpu::tile::{self, Epilogue, Tile, with_rows};

/// The most tiles that a task reads side by side, and the most rows for which it does.
const STREAMS: usize = 3;
const STREAMED_ROWS: usize = 2;
/// In bytes. Together the streams keep about as many lines in flight as a core can have.
const STREAM_PREFETCH_DISTANCE: usize = 768;
/// With fewer, some thread would stand idle for much of a product.
const TASKS_PER_THREAD: usize = 4;

impl Matrix {
    /// Each of `blocks` must fit the second-level cache.
    pub fn multiply(&self, cpu: &Cpu, x: Rows, blocks: &[Band], epilogue: Epilogue) {
        let (Geometry { format, groups, tile_width }, quantized) =
            (self.geometry, &mut *cpu.quantized.borrow_mut());
        // An odd number, so that a row's groups do not compete for the same sets of the cache.
        let row_stride = x.rows | 1;
        if quantized.len() < groups * row_stride {
            quantized.resize(groups * row_stride, Group::ZERO);
        }
        let rows = Blocks::of_rows(x.rows, x.width);
        cpu.run(rows.count(), &Quantize { x, rows, format, row_stride, out: Disjoint::new(quantized) });

        let tiles = epilogue.out.width.div_ceil(tile_width);
        let streams = if blocks.iter().all(|block| block.rows.len() <= STREAMED_ROWS) {
            (blocks.len() * tiles / (TASKS_PER_THREAD * cpu.options.threads)).clamp(1, STREAMS)
        } else {
            1
        };
        let stride = tiles.div_ceil(streams);
        let product =
            Product { x: quantized, row_stride, groups, bytes: &self.bytes, blocks, tiles, stride, epilogue };
        match format {
            Format::Int8 => cpu.run(blocks.len() * stride, &(Int8, product)),
            Format::Int4 => cpu.run(blocks.len() * stride, &(Int4, product)),
        }
    }
}

struct Product<'a> {
    /// `[group][row]`
    x: &'a [Group],
    row_stride: usize,
    groups: usize,
    bytes: &'a [u8],
    blocks: &'a [Band],
    /// Across the output.
    tiles: usize,
    /// The tasks for each block. A task has every tile that is a multiple of this after its first.
    stride: usize,
    epilogue: Epilogue<'a>,
}

/// One trip through a task's weights.
#[derive(Clone, Copy)]
struct Pass {
    row: usize,
    tile: usize,
    /// The tile of the matrix that gives the output's first.
    first_tile: usize,
    /// It prefetches from this many bytes ahead, and advances this many for each cache line that it reads.
    ahead: usize,
    advance: usize,
}

/// Requests cache lines at an even pace.
struct Prefetch {
    next: *const u8,
    advance: usize,
}

impl Prefetch {
    #[inline(always)]
    fn line<S: Simd>(&mut self, s: S) {
        s.prefetch(self.next);
        self.next = self.next.wrapping_add(self.advance);
    }
}

impl<B: Block> Kernel for (B, Product<'_>) {
    #[inline(always)]
    fn run<S: Simd>(&self, s: S, task: usize, _: &mut Scratch) {
        let (format, product) = self;
        let (Band { rows, first_output }, tile) =
            (&product.blocks[task / product.stride], task % product.stride);
        let (tile_width, passes) = (S::PANELS * LANES, rows.len().div_ceil(S::INT8_ROWS));
        let (first_tile, advance) = (first_output / tile_width, CACHE_LINE.div_ceil(passes));
        let pass = Pass { row: rows.start, tile, first_tile, ahead: S::PREFETCH_DISTANCE, advance };
        if product.stride < product.tiles {
            return with_rows!(rows.len(), STREAMED_ROWS, product.several_tiles(s, format, pass));
        }
        let tile_bytes = product.groups * B::FORMAT.block_bytes(tile_width);
        for (index, row) in rows.clone().step_by(S::INT8_ROWS).enumerate() {
            // Several passes share out the fetching of the next tile, so that memory never rests.
            let ahead = if passes == 1 { pass.ahead } else { tile_bytes + index * tile_bytes / passes };
            let pass = Pass { row, ahead, ..pass };
            with_rows!(S::INT8_ROWS.min(rows.end - row), S::INT8_ROWS, product.one_tile(s, format, pass));
        }
    }
}

impl Product<'_> {
    #[inline(always)]
    fn one_tile<S: Simd, const R: usize>(&self, s: S, format: &impl Block, pass: Pass) {
        let mut totals = tile::zeros::<S, R>(s);
        let weights = self.weights::<S>(format, pass.first_tile + pass.tile);
        let mut prefetch =
            Prefetch { next: weights.as_ptr().wrapping_add(pass.ahead), advance: pass.advance };
        for (group, block) in weights.chunks_exact(format.bytes::<S>()).enumerate() {
            format.accumulate(s, &mut totals, self.inputs(pass.row, group), block, &mut prefetch);
        }
        // SAFETY: each task has its own pair of row block and tile.
        unsafe { self.epilogue.finish(s, &totals, pass.row, pass.tile * S::PANELS * LANES) };
    }

    #[inline(always)]
    fn several_tiles<S: Simd, const R: usize>(&self, s: S, format: &impl Block, pass: Pass) {
        let (tiles, block_bytes) = ((pass.tile..self.tiles).step_by(self.stride), format.bytes::<S>());
        let mut streams = [(&[][..], tile::zeros::<S, R>(s)); STREAMS];
        let streams = &mut streams[..tiles.len()];
        for ((weights, _), tile) in streams.iter_mut().zip(tiles.clone()) {
            *weights = self.weights::<S>(format, pass.first_tile + tile);
        }
        for group in 0..self.groups {
            let inputs = self.inputs(pass.row, group);
            for (weights, totals) in &mut *streams {
                let block = &weights[group * block_bytes..][..block_bytes];
                let mut prefetch = Prefetch {
                    next: block.as_ptr().wrapping_add(STREAM_PREFETCH_DISTANCE),
                    advance: CACHE_LINE,
                };
                format.accumulate(s, totals, inputs, block, &mut prefetch);
            }
        }
        for ((_, totals), tile) in streams.iter().zip(tiles) {
            // SAFETY: each task has its own row block and tiles.
            unsafe { self.epilogue.finish(s, totals, pass.row, tile * S::PANELS * LANES) };
        }
    }

    #[inline(always)]
    fn weights<S: Simd>(&self, format: &impl Block, tile: usize) -> &[u8] {
        let tile_bytes = self.groups * format.bytes::<S>();
        &self.bytes[tile * tile_bytes..][..tile_bytes]
    }

    #[inline(always)]
    fn inputs<const R: usize>(&self, row: usize, group: usize) -> &[Group; R] {
        self.x[group * self.row_stride + row..].first_chunk().expect("rows of the input")
    }
}

/// Repeats `$body` for each of the values. The compiler will not unroll a loop as long as these, whose counters would be
/// a tenth of their instructions.
macro_rules! unrolled {
    (for $index:ident in [$($value:literal),*] $body:block) => {$({
        let $index: usize = $value;
        $body
    })*};
}

/// A format's arithmetic on one block.
trait Block: Sync {
    const FORMAT: Format;

    fn accumulate<S: Simd, const R: usize>(
        &self,
        s: S,
        totals: &mut Tile<S, R>,
        inputs: &[Group; R],
        block: &[u8],
        prefetch: &mut Prefetch,
    );

    #[inline(always)]
    fn bytes<S: Simd>(&self) -> usize {
        Self::FORMAT.block_bytes(S::PANELS * LANES)
    }

    /// `[step][panel]` levels, and `[part][panel]` scales.
    #[inline(always)]
    fn split<'a, S: Simd>(&self, block: &'a [u8]) -> (&'a [[u8; 4 * LANES]], &'a [[u8; 2 * LANES]]) {
        let (levels, scales) =
            block[..self.bytes::<S>()].split_at(4 * Self::FORMAT.steps() * S::PANELS * LANES);
        (levels.as_chunks().0, scales.as_chunks().0)
    }
}

struct Int8;

impl Block for Int8 {
    const FORMAT: Format = Format::Int8;

    #[inline(always)]
    fn accumulate<S: Simd, const R: usize>(
        &self,
        s: S,
        totals: &mut Tile<S, R>,
        inputs: &[Group; R],
        block: &[u8],
        prefetch: &mut Prefetch,
    ) {
        let (levels, scales) = self.split::<S>(block);
        let mut sums = [[s.dot_start(0); MAX_PANELS]; R];
        for r in 0..R {
            sums[r] = [s.dot_start(inputs[r].total); MAX_PANELS];
        }
        for step in 0..GROUP / 4 {
            let mut columns = [s.load_quads(&levels[step * S::PANELS]); MAX_PANELS];
            for p in 0..S::PANELS {
                columns[p] = s.load_quads(&levels[step * S::PANELS + p]);
                prefetch.line(s);
            }
            for r in 0..R {
                let activations = inputs[r].values.as_chunks().0[step];
                for p in 0..S::PANELS {
                    sums[r][p] = s.dot(sums[r][p], columns[p], activations);
                }
            }
        }
        // Half a line for each panel: the scales.
        s.prefetch(prefetch.next);
        prefetch.next = prefetch.next.wrapping_add(prefetch.advance * S::PANELS / 2);
        for p in 0..S::PANELS {
            let scales = s.load_bf16(&bytemuck::cast(scales[p]));
            for r in 0..R {
                let scale = s.mul(scales, s.splat(inputs[r].scale));
                totals[r][p] = s.mul_add(s.to_float(sums[r][p]), scale, totals[r][p]);
            }
        }
    }
}

struct Int4;

impl Block for Int4 {
    const FORMAT: Format = Format::Int4;

    #[inline(always)]
    fn accumulate<S: Simd, const R: usize>(
        &self,
        s: S,
        totals: &mut Tile<S, R>,
        inputs: &[Group; R],
        block: &[u8],
        prefetch: &mut Prefetch,
    ) {
        const STEPS: usize = crate::weights::GROUP / 8;
        let (levels, scales) = self.split::<S>(block);
        unrolled!(for half in [0, 1] {
            let mut sums = [[s.dot_start(0); MAX_PANELS]; R];
            for r in 0..R {
                sums[r] = [s.nibble_start(inputs[r].nibble_biases[half]); MAX_PANELS];
            }
            unrolled!(for index in [0, 1, 2, 3] {
                let step = half * STEPS + index;
                let mut columns = [s.load_nibbles(&levels[step * S::PANELS]); MAX_PANELS];
                for p in 0..S::PANELS {
                    columns[p] = s.load_nibbles(&levels[step * S::PANELS + p]);
                    prefetch.line(s);
                }
                unrolled!(for nibble in [0, 1] {
                    for r in 0..R {
                        let activations = inputs[r].values.as_chunks().0[2 * step + nibble];
                        for p in 0..S::PANELS {
                            sums[r][p] = s.dot_nibbles(sums[r][p], columns[p][nibble], activations);
                        }
                    }
                });
            });
            for p in 0..S::PANELS {
                let scales = s.load_bf16(&bytemuck::cast(scales[half * S::PANELS + p]));
                for r in 0..R {
                    let scale = s.mul(scales, s.splat(inputs[r].scale));
                    totals[r][p] = s.mul_add(s.nibble_sums(sums[r][p]), scale, totals[r][p]);
                }
            }
        });
        // A line for each panel: the scales.
        for _ in 0..S::PANELS {
            prefetch.line(s);
        }
    }
}
