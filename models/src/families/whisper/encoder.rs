//! Whisper's encoder over packed clips, in steps short enough to share a device with live audio.

use antiphon_actors::Budget;
use antiphon_kernels::{
    Activation, Backend, BucketRows, Fusion, Layout, LayoutLimits, Mask, PAGE_TOKENS, RealRows, RowIndex,
    Segment, Segments, Span, View, Write,
};
use anyhow::Result;

use super::FULL_WINDOW;
use super::architecture::EncoderWeights;
use crate::nn::block::{KvCache, Workspace};
use crate::nn::mel::Mel;
use crate::nn::packing::packed_ranges;

pub struct Clip<'a> {
    pub samples: &'a [f32],
    /// Where its frames go in the cross-attention cache. The clip is padded with silence to `memory.rows`
    /// frames.
    pub memory: Span<'a>,
}

pub struct Encoder<B: Backend> {
    weights: EncoderWeights<B>,
    mel: Mel,
    features: B::Buffer,
    work: Workspace<B>,
    segments: Segments<B>,
    positions: RowIndex<B>,
    /// One layer's keys and values: each block overwrites the last one's.
    kv: KvCache<B>,
    kv_pages: Vec<u32>,
    memory_layout: Layout<B>,
    /// Multiply-adds in a step, which is never less than one layer.
    step_work: usize,
    rows: usize,
    next_block: usize,
}

impl<B: Backend> Encoder<B> {
    /// It holds one full window's frames, from up to `max_batch` clips.
    pub fn new(b: &B, weights: EncoderWeights<B>, max_batch: usize, budget: &Budget) -> Result<Self> {
        let rows = BucketRows::eager(RealRows(FULL_WINDOW));
        let limits =
            LayoutLimits { rows, spans: max_batch, keys_per_span: FULL_WINDOW.next_multiple_of(PAGE_TOKENS) };
        let pages = FULL_WINDOW.div_ceil(PAGE_TOKENS) + max_batch;
        Ok(Self {
            mel: Mel::new(weights.bands),
            features: b.buffer(2 * FULL_WINDOW * weights.bands)?,
            work: Workspace::new(b, weights.dimensions, FULL_WINDOW)?,
            segments: Segments::new(b, max_batch)?,
            positions: RowIndex::new(b, rows)?,
            kv: KvCache {
                cache: b.cache(weights.dimensions.cache(1, pages + 1))?,
                layout: Layout::new(b, Mask::Full, limits)?,
            },
            kv_pages: (1..=pages as u32).collect(),
            memory_layout: Layout::new(b, Mask::Full, limits)?,
            step_work: budget.encoder_multiply_adds,
            rows: 0,
            next_block: 0,
            weights,
        })
    }

    /// Starts to encode `clips`: the spectrogram, the convolutions and the positions.
    pub fn begin(&mut self, b: &B, clips: &[Clip]) -> Result<()> {
        let frames = || clips.iter().map(|clip| clip.memory.rows);
        (self.rows, self.next_block) = (frames().sum(), 0);
        let (rows, width, bucket) =
            (self.rows, self.weights.dimensions.width, BucketRows::eager(RealRows(self.rows)));
        self.positions.stage(b, frames().flat_map(|frames| 0..frames as u32), bucket)?;
        self.memory_layout.stage(b, clips.iter().map(|clip| clip.memory), bucket)?;
        let pages = packed_ranges(frames().map(|frames| frames.div_ceil(PAGE_TOKENS)));
        let spans =
            frames().zip(pages).map(|(rows, pages)| Span { rows, keys: rows, pages: &self.kv_pages[pages] });
        self.kv.layout.stage(b, spans, bucket)?;

        let mut features = Vec::with_capacity(2 * rows * self.weights.bands);
        for clip in clips {
            self.mel.append(clip.samples, 2 * clip.memory.rows, &mut features)?;
        }
        b.write(&mut self.features, &features);

        // The spectrogram has two rows a frame until the second convolution halves it.
        let doubled = || packed_ranges(frames().map(|frames| 2 * frames));
        let gelu = || Fusion { activation: Activation::Gelu, ..Fusion::default() };
        let ([first, second], Workspace { wide, hidden, .. }) = (&self.weights.convs, &mut self.work);
        self.segments.stage(b, doubled().map(|rows| Segment { input: rows.clone(), output: rows }))?;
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

    /// Runs some blocks. After the last, fills `memory` and returns `true`.
    pub fn advance(&mut self, b: &B, memory: &mut B::Cache) -> bool {
        let (rows, dimensions) = (self.rows, self.weights.dimensions);
        let width = dimensions.width;
        let block_work = rows * width * (4 * width + 2 * dimensions.feed_forward + 2 * rows);
        for block in
            self.weights.blocks.iter().skip(self.next_block).take((self.step_work / block_work.max(1)).max(1))
        {
            block.forward(b, &mut self.work, rows, &mut self.kv, None, 0);
            self.next_block += 1;
        }
        if self.next_block < self.weights.blocks.len() {
            return false;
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
        true
    }
}
