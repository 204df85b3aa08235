//! Whisper's encoder over packed clips, in steps short enough to share a device with live audio.

use std::ops::Range;

use antiphon_actors::Budget;
use antiphon_kernels::{
    Activation, Backend, BucketRows, Fusion, Layout, LayoutLimits, Mask, PAGE_TOKENS, RealRows, RowIndex,
    Segment, Segments, Span, View, Write,
};
use anyhow::Result;

use super::architecture::EncoderWeights;
use super::window::{FULL_WINDOW, SILENCE_PAGES, WINDOW_PAGES, silence_pages};
use crate::nn::block::{KvCache, Workspace};
use crate::nn::graph_capture::warm_up_sizes;
use crate::nn::packing::packed_ranges;

pub struct Clip<'a> {
    /// Padded with silence to two rows for each of `memory.rows` frames.
    pub spectrogram: &'a [f32],
    /// Where its frames go in the cross-attention cache.
    pub memory: Span<'a>,
}

pub struct Encoder<B: Backend> {
    weights: EncoderWeights<B>,
    features: B::Buffer,
    work: Workspace<B>,
    segments: Segments<B>,
    positions: RowIndex<B>,
    /// The stored silence of each block, and then the clips' pages, which each block overwrites.
    kv: KvCache<B>,
    memory_layout: Layout<B>,
    /// Multiply-adds in a step, which is never less than one layer.
    step_work: usize,
    /// The frames of each clip that is being encoded.
    clips: Vec<usize>,
    /// Whether that is the silence, which fills the stored pages.
    is_storing: bool,
    next_block: usize,
}

impl<B: Backend> Encoder<B> {
    /// It holds one full window's frames, from up to `max_batch` clips.
    pub fn new(b: &B, weights: EncoderWeights<B>, max_batch: usize, budget: &Budget) -> Result<Self> {
        let rows = BucketRows::eager(RealRows(FULL_WINDOW));
        let limits =
            LayoutLimits { rows, spans: max_batch, keys_per_span: FULL_WINDOW.next_multiple_of(PAGE_TOKENS) };
        let pages = weights.blocks.len() * SILENCE_PAGES + WINDOW_PAGES + max_batch;
        let mut encoder = Self {
            features: b.buffer(2 * FULL_WINDOW * weights.bands)?,
            work: Workspace::new(b, weights.dimensions, FULL_WINDOW)?,
            segments: Segments::new(b, max_batch)?,
            positions: RowIndex::new(b, rows)?,
            kv: KvCache {
                cache: b.cache(weights.dimensions.cache(1, pages + 1))?,
                layout: Layout::new(b, Mask::Full, limits)?,
            },
            memory_layout: Layout::new(b, Mask::Full, limits)?,
            step_work: budget.encoder_multiply_adds,
            clips: Vec::new(),
            is_storing: false,
            next_block: 0,
            weights,
        };
        if let Some(block) = encoder.weights.blocks.first() {
            block.warm_up(b, &mut encoder.work, &mut encoder.kv)?;
        }
        let (Workspace { normed, wide, .. }, width) = (&mut encoder.work, encoder.weights.dimensions.width);
        for rows in warm_up_sizes(b, FULL_WINDOW).into_iter().map(BucketRows::get) {
            let Some(projection) = encoder.weights.memories.first() else { break };
            let (x, out) = (View::new(&*normed, rows, width), View::new(&mut *wide, rows, 2 * width));
            b.linear(x, projection, Activation::None, Write::Replace, out);
        }
        Ok(encoder)
    }

    /// Starts to encode the silence, backwards. `pages` are the cross-attention pages for it.
    pub fn begin_silence(&mut self, b: &B, spectrogram: &[f32], pages: &[u32]) -> Result<()> {
        let memory = Span { rows: FULL_WINDOW, keys: FULL_WINDOW, pages };
        self.is_storing = true;
        self.embed(b, &[Clip { spectrogram, memory }])?;
        let (rows, width) = (FULL_WINDOW, self.weights.dimensions.width);
        let Workspace { hidden, normed, .. } = &mut self.work;
        self.positions.stage(b, (0..rows as u32).rev(), BucketRows::eager(RealRows(rows)))?;
        let backwards = View::new(&mut *normed, rows, width);
        b.gather(View::new(&*hidden, rows, width), &self.positions, Write::Replace, backwards);
        std::mem::swap(hidden, normed);
        Ok(())
    }

    /// Starts to encode `clips`.
    pub fn begin(&mut self, b: &B, clips: &[Clip]) -> Result<()> {
        self.is_storing = false;
        self.embed(b, clips)
    }

    /// The convolutions and the positions.
    fn embed(&mut self, b: &B, clips: &[Clip]) -> Result<()> {
        let frames = || clips.iter().map(|clip| clip.memory.rows);
        (self.clips, self.next_block) = (frames().collect(), 0);
        let (rows, width) = (frames().sum(), self.weights.dimensions.width);
        let bucket = BucketRows::eager(RealRows(rows));
        self.positions.stage(b, frames().flat_map(|frames| 0..frames as u32), bucket)?;
        self.memory_layout.stage(b, clips.iter().map(|clip| clip.memory), bucket)?;

        b.write(&mut self.features, &clips.iter().map(|clip| clip.spectrogram).collect::<Vec<_>>().concat());

        // The spectrogram has two rows a frame until the second convolution halves it.
        let doubled = || packed_ranges(frames().map(|frames| 2 * frames));
        let gelu = || Fusion { activation: Activation::Gelu, ..Fusion::default() };
        let ([first, second], Workspace { wide, hidden, .. }) = (&self.weights.convs, &mut self.work);
        self.segments.stage(b, doubled().map(Segment::in_place))?;
        let features = View::new(&self.features, 2 * rows, self.weights.bands);
        b.convolve(features, first, &self.segments, gelu(), View::new(&mut *wide, 2 * rows, width));
        self.segments.stage(
            b,
            doubled().zip(packed_ranges(frames())).map(|(input, output)| Segment { input, output }),
        )?;
        b.convolve(
            View::new(wide, 2 * rows, width),
            second,
            &self.segments,
            gelu(),
            View::new(&mut *hidden, rows, width),
        );
        b.embed(&self.weights.positions, &self.positions, Write::Add, View::new(hidden, rows, width));
        Ok(())
    }

    /// Gives each clip a full window of keys: the next block's stored silence, and then its own.
    fn stage_attention(&mut self, b: &B, rows: usize) -> Result<()> {
        let (first_stored, first_own) =
            (self.next_block * SILENCE_PAGES, self.weights.blocks.len() * SILENCE_PAGES);
        let own = packed_ranges(self.clips.iter().map(|frames| frames.div_ceil(PAGE_TOKENS)));
        let table = |(&frames, own): (&usize, Range<usize>)| -> Vec<u32> {
            let stored = if self.is_storing { SILENCE_PAGES } else { silence_pages(frames) };
            let pages = (first_stored..).take(stored).chain(own.map(|page| first_own + page));
            pages.map(|page| 1 + page as u32).collect()
        };
        let tables: Vec<_> = self.clips.iter().zip(own).map(table).collect();
        let spans =
            self.clips.iter().zip(&tables).map(|(&rows, pages)| Span { rows, keys: FULL_WINDOW, pages });
        Ok(self.kv.layout.stage(b, spans, BucketRows::eager(RealRows(rows)))?)
    }

    /// Runs some blocks. After the last, fills `memory` and returns `true`.
    pub fn advance(&mut self, b: &B, memory: &mut B::Cache) -> Result<bool> {
        let (rows, dimensions) = (self.clips.iter().sum::<usize>(), self.weights.dimensions);
        let width = dimensions.width;
        let block_work = rows * width * (4 * width + 2 * dimensions.feed_forward + 2 * FULL_WINDOW);
        let blocks = (self.step_work / block_work.max(1)).max(1);
        for block in (self.next_block..self.weights.blocks.len()).take(blocks) {
            self.stage_attention(b, rows)?;
            self.weights.blocks[block].forward(b, &mut self.work, rows, &mut self.kv, None, 0);
            self.next_block += 1;
        }
        if self.next_block < self.weights.blocks.len() {
            return Ok(false);
        }
        let Workspace { hidden, normed, wide, .. } = &mut self.work;
        b.norm(View::new(hidden, rows, width), &self.weights.norm, View::new(&mut *normed, rows, width));
        for (layer, projection) in self.weights.memories.iter().enumerate() {
            let x = View::new(&*normed, rows, width);
            b.linear(x, projection, Activation::None, Write::Replace, View::new(&mut *wide, rows, 2 * width));
            b.rotate_and_store(
                View::new(&mut *wide, rows, 2 * width),
                None,
                &self.memory_layout,
                memory,
                layer,
            );
        }
        Ok(true)
    }
}
