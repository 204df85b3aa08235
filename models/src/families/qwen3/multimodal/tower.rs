//! A stack of blocks in which packed spans each attend to all of themselves.

use std::ops::Range;

use antiphon_kernels::{Backend, BucketRows, Mask, PAGE_TOKENS, Position, RealRows, Span};
use anyhow::Result;

use crate::nn::block::{Block, Dimensions, KvCache, Workspace};
use crate::nn::packing::packed_ranges;

pub struct Tower<B: Backend> {
    pub blocks: Vec<Block<B>>,
    pub work: Workspace<B>,
    /// One layer's keys and values: each block overwrites the last one's.
    kv: KvCache<B>,
    pages: Vec<u32>,
}

impl<B: Backend> Tower<B> {
    /// Holds up to `rows` in up to `spans`.
    pub fn new(
        b: &B,
        dimensions: Dimensions,
        blocks: Vec<Block<B>>,
        rows: usize,
        spans: usize,
    ) -> Result<Self> {
        let (pages, largest) = (rows.div_ceil(PAGE_TOKENS) + spans, BucketRows::eager(RealRows(rows)));
        let kv = KvCache::new(b, dimensions.cache(1, pages + 1), Mask::Full, largest, spans, rows)?;
        let work = Workspace::new(b, dimensions, rows)?;
        Ok(Self { blocks, work, kv, pages: (1..=pages as u32).collect() })
    }

    pub fn stage(
        &mut self,
        b: &B,
        lengths: &[usize],
        positions: impl IntoIterator<Item = Position>,
        bucket: BucketRows,
    ) -> Result<()> {
        let pages = packed_ranges(lengths.iter().map(|rows| rows.div_ceil(PAGE_TOKENS)));
        // Too many rows leave a span without pages, which staging refuses.
        let span =
            |(&rows, pages)| Span { rows, keys: rows, pages: self.pages.get(pages).unwrap_or_default() };
        Ok(self.kv.layout.stage_at(b, lengths.iter().zip(pages).map(span), positions, bucket)?)
    }

    /// For a tower that runs without graphs.
    pub fn warm_up(&mut self, b: &B) -> Result<()> {
        self.blocks.first().map_or(Ok(()), |block| block.warm_up(b, &mut self.work, &mut self.kv))
    }

    /// Updates the first `rows` of `work.hidden`.
    pub fn run(&mut self, b: &B, rows: usize, layers: Range<usize>) {
        for block in &self.blocks[layers] {
            block.forward(b, &mut self.work, rows, &mut self.kv, None, 0);
        }
    }
}
