//! Attention over paged keys and values.
//!
//! A task takes one cached head and a block of one span's rows. The query heads that share that head go
//! through the register tile together, so a decoding step reads each key and value once.

use std::ops::Range;

use super::Cpu;
use super::cache::{Cache, Geometry, Pages};
use super::math::Math;
use super::memory::{CACHE_LINE, Rows, RowsMut};
use super::pool::Scratch;
use super::simd::{Kernel, LANES, Simd};
use super::tile::{self, Element, Strided, with_rows};
use crate::{Layout, Mask, PAGE_TOKENS};

/// Rows per task. A multiple of every tile height.
const ROW_BLOCK: usize = 24;

/// How far ahead pages are prefetched. A head's pages lie apart, so the processor cannot foresee the next.
const PAGES_AHEAD: usize = 2;

const _: () = assert!(PAGE_TOKENS == LANES, "a page of keys is one panel");

/// Writes every head's mixed values; or, with `weights_of`, that query head's softmax weights.
pub fn attend(
    cpu: &Cpu,
    queries: Rows,
    layout: &Layout<Cpu>,
    cache: &Cache,
    layer: usize,
    weights_of: Option<usize>,
    out: RowsMut,
) {
    let geometry = cache.geometry;
    assert_eq!(queries.rows, out.rows);
    assert!(weights_of.is_some() || queries.width == out.width);
    assert!(queries.width.is_multiple_of(geometry.shape.heads * geometry.shape.head_size));
    let (spans, page_table) = (layout.spans.as_chunks::<4>().0, &layout.pages);
    let spans = &spans[..spans.iter().take_while(|span| (span[0] as usize) < queries.rows).count()];
    let blocks = spans.iter().map(|&[_, rows, _, _]| (rows as usize).div_ceil(ROW_BLOCK)).sum();
    let batch = Batch { queries, spans, blocks, page_table, mask: layout.mask, geometry, weights_of, out };
    let tasks = blocks * if weights_of.is_some() { 1 } else { geometry.shape.heads };
    match &cache.pages {
        Pages::F32(pages) => cpu.run(tasks, &Attend { batch, pages: &pages[geometry.layer(layer)] }),
        Pages::F16(pages) => cpu.run(tasks, &Attend { batch, pages: &pages[geometry.layer(layer)] }),
    }
}

struct Batch<'a> {
    queries: Rows<'a>,
    spans: &'a [[u32; 4]],
    blocks: usize,
    page_table: &'a [u32],
    mask: Mask,
    geometry: Geometry,
    weights_of: Option<usize>,
    out: RowsMut<'a>,
}

/// One task's share. Its queries are numbered by row, then by head within the group.
struct Block<'a> {
    rows: Range<usize>,
    head: usize,
    /// The query heads: the first, and how many.
    first_of_group: usize,
    group: usize,
    head_size: usize,
    /// The keys that the first row sees, and how many more each later row does.
    visible: usize,
    growth: usize,
    pages: &'a [u32],
}

impl Block<'_> {
    #[inline(always)]
    fn visible(&self, query: usize) -> usize {
        self.visible + query / self.group * self.growth
    }

    /// A query's row and columns, in the input and the output alike.
    #[inline(always)]
    fn place(&self, query: usize) -> (usize, Range<usize>) {
        let column = (self.first_of_group + query % self.group) * self.head_size;
        (self.rows.start + query / self.group, column..column + self.head_size)
    }
}

impl<'a> Batch<'a> {
    fn block(&self, task: usize) -> Block<'a> {
        let (mut block, shape) = (task % self.blocks, self.geometry.shape);
        let sharing = self.queries.width / (shape.heads * shape.head_size);
        let (first_of_group, group) =
            self.weights_of.map_or((task / self.blocks * sharing, sharing), |head| (head, 1));
        for span in self.spans {
            let [first_row, rows, keys, first_page] = span.map(|word| word as usize);
            if let Some(later) = block.checked_sub(rows.div_ceil(ROW_BLOCK)) {
                block = later;
                continue;
            }
            let start = block * ROW_BLOCK;
            let (visible, growth) = match self.mask {
                Mask::Causal | Mask::Window(_) => (keys - rows + start + 1, 1),
                Mask::Full => (keys, 0),
            };
            return Block {
                rows: first_row + start..first_row + rows.min(start + ROW_BLOCK),
                head: first_of_group / sharing,
                first_of_group,
                group,
                head_size: shape.head_size,
                visible,
                growth,
                pages: &self.page_table[first_page..][..keys.div_ceil(PAGE_TOKENS)],
            };
        }
        unreachable!("blocks were counted from these spans")
    }
}

struct Attend<'a, T> {
    batch: Batch<'a>,
    pages: &'a [T],
}

impl<T: Element> Kernel for Attend<'_, T> {
    #[inline(always)]
    fn run<S: Simd>(&self, s: S, task: usize, scratch: &mut Scratch) {
        let block = self.batch.block(task);
        let queries = block.rows.len() * block.group;
        for first in (0..queries).step_by(S::F32_ROWS) {
            with_rows!(S::F32_ROWS.min(queries - first), S::F32_ROWS, self.attend(s, &block, first, scratch));
        }
    }
}

/// A vector for each of `R` queries. Rows that lie so are at fixed distances, which spares a tile's loop their addresses.
type Vectors<const R: usize> = [[f32; LANES]; R];

#[inline(always)]
fn rows_of<const R: usize>(vectors: &Vectors<R>) -> Strided<&[f32]> {
    Strided(vectors.as_flattened(), LANES)
}

impl<T: Element> Attend<'_, T> {
    #[inline(always)]
    fn attend<S: Simd, const R: usize>(&self, s: S, block: &Block, first: usize, scratch: &mut Scratch) {
        let keys = block.visible(first + R - 1);
        let pages = &block.pages[..keys.div_ceil(PAGE_TOKENS)];
        // Whole tiles of channels.
        let vectors = block.head_size.div_ceil(LANES).next_multiple_of(S::PANELS);
        let floats = scratch.floats((vectors + pages.len()) * R * LANES);
        // `[vector of channels][query]`, for the queries and later for their mixed values, and `[page][query]`.
        let (channels, scores) = floats.as_chunks_mut().0.as_chunks_mut::<R>().0.split_at_mut(vectors);
        for r in 0..R {
            let (row, columns) = block.place(first + r);
            for (copy, query) in channels.iter_mut().zip(self.batch.queries.row(row)[columns].chunks(LANES)) {
                copy[r] = s.to_array(s.load_some(query));
            }
        }
        self.score(s, block, pages, channels, scores);
        let totals = self.exponentiate(s, block, first, scores);
        if self.batch.weights_of.is_some() {
            for r in 0..R {
                // SAFETY: spans do not overlap, and each task has its own rows of one.
                let out = unsafe { self.batch.out.row(block.place(first + r).0) };
                out.fill(0.0);
                for (out, score) in out.iter_mut().zip(scores.iter().flat_map(|page| page[r])) {
                    *out = score / totals[r];
                }
            }
            return;
        }
        self.mix(s, block, keys, scores, channels);
        for r in 0..R {
            let (row, columns) = block.place(first + r);
            // SAFETY: spans do not overlap, and each task has its own rows and heads of one.
            let out = unsafe { self.batch.out.part(row, columns) };
            for (sums, out) in channels.iter().zip(out.chunks_mut(LANES)) {
                s.store_some(s.mul(s.load(&sums[r]), s.splat(1.0 / totals[r])), out);
            }
        }
    }

    #[inline(always)]
    fn score<S: Simd, const R: usize>(
        &self,
        s: S,
        block: &Block,
        pages: &[u32],
        queries: &[Vectors<R>],
        scores: &mut [Vectors<R>],
    ) {
        let keys_of = |page| self.batch.geometry.keys(page, block.head);
        for (index, (pair, scores)) in pages.chunks(S::PANELS).zip(scores.chunks_mut(S::PANELS)).enumerate() {
            let mut tile = tile::zeros::<S, R>(s);
            for (queries, channel) in queries.iter().zip((0..block.head_size).step_by(LANES)) {
                for &later in pages.iter().skip(index * S::PANELS + PAGES_AHEAD).take(S::PANELS) {
                    self.prefetch(s, keys_of(later) + channel * PAGE_TOKENS);
                }
                // An odd last page is multiplied twice, and kept once.
                let panels = [pair[0], pair[pair.len() - 1]]
                    .map(|page| &self.pages[keys_of(page) + channel * PAGE_TOKENS..]);
                let depth = LANES.min(block.head_size - channel);
                tile::accumulate(s, &mut tile, rows_of(queries), Strided(panels, PAGE_TOKENS), depth);
            }
            for (p, scores) in scores.iter_mut().enumerate().take(S::PANELS) {
                for r in 0..R {
                    scores[r] = s.to_array(tile[r][p]);
                }
            }
        }
    }

    /// The softmax, but for its division. Returns each query's total.
    #[inline(always)]
    fn exponentiate<S: Simd, const R: usize>(
        &self,
        s: S,
        block: &Block,
        first: usize,
        scores: &mut [Vectors<R>],
    ) -> [f32; R] {
        let (mut totals, scale) = ([0.0; R], s.splat(1.0 / (block.head_size as f32).sqrt()));
        for r in 0..R {
            let end = block.visible(first + r);
            let start = end.saturating_sub(self.batch.mask.window());
            for key in (0..start).chain(end..scores.len() * PAGE_TOKENS) {
                scores[key / PAGE_TOKENS][r][key % PAGE_TOKENS] = f32::NEG_INFINITY;
            }
            let (mut max, mut total) = (s.splat(f32::NEG_INFINITY), s.splat(0.0));
            for page in &*scores {
                max = s.max(s.load(&page[r]), max);
            }
            let max = s.splat(s.max_lane(max));
            for page in &mut *scores {
                let weights = s.exp(s.mul(s.sub(s.load(&page[r]), max), scale));
                (page[r], total) = (s.to_array(weights), s.add(total, weights));
            }
            totals[r] = s.sum_lanes(total);
        }
        totals
    }

    /// Sums the values by their `weights`. It takes all the channels of a page before the next, so that each is fetched
    /// once.
    #[inline(always)]
    fn mix<S: Simd, const R: usize>(
        &self,
        s: S,
        block: &Block,
        keys: usize,
        weights: &[Vectors<R>],
        sums: &mut [Vectors<R>],
    ) {
        let (geometry, pages) = (&self.batch.geometry, &block.pages[..weights.len()]);
        sums.fill([[0.0; LANES]; R]);
        for (index, (&page, weights)) in pages.iter().zip(weights).enumerate() {
            let values = &self.pages[geometry.values(page, block.head)..];
            // Stops at the last key: the rest of a page may hold anything, NaN included.
            let depth = PAGE_TOKENS.min(keys - index * PAGE_TOKENS);
            for (sums, channel) in sums.chunks_exact_mut(S::PANELS).zip((0..).step_by(S::PANELS * LANES)) {
                let mut tile = tile::zeros::<S, R>(s);
                for p in 0..S::PANELS {
                    if let Some(&later) = pages.get(index + PAGES_AHEAD) {
                        self.prefetch(
                            s,
                            geometry.values(later, block.head) + (channel + p * LANES) * PAGE_TOKENS,
                        );
                    }
                    for r in 0..R {
                        tile[r][p] = s.load(&sums[p][r]);
                    }
                }
                let second = (channel + LANES).min(geometry.channels - LANES);
                let panels = Strided([&values[channel..], &values[second..]], geometry.channels);
                tile::accumulate(s, &mut tile, rows_of(weights), panels, depth);
                for p in 0..S::PANELS {
                    for r in 0..R {
                        sums[p][r] = s.to_array(tile[r][p]);
                    }
                }
            }
        }
    }

    /// Asks for as much as one vector of channels takes in a page.
    #[inline(always)]
    fn prefetch<S: Simd>(&self, s: S, offset: usize) {
        let start = self.pages.as_ptr().wrapping_add(offset).cast::<u8>();
        for line in 0..LANES * PAGE_TOKENS * size_of::<T>() / CACHE_LINE {
            s.prefetch(start.wrapping_add(line * CACHE_LINE));
        }
    }
}
