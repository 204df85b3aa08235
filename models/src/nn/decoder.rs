//! The autoregressive decoder of every model: tokens in, the next token out, over a paged cache.
//!
//! This is the one place where a batch is padded to its bucket and trimmed again. A step is two recorded passes:
//! the trunk over every token, and the head over the rows that are sampled.

use std::ops::RangeInclusive;
use std::rc::Rc;

use antiphon_kernels::{
    Activation, BLANK, Backend, BucketRows, Linear, Mask, Norm, Position, RealRows, RowIndex, Sampled,
    Sampler, SamplingParams, Span, View, Write,
};
use anyhow::{Context, Result};

use crate::nn::block::{Block, Dimensions, Pages, Workspace};
use crate::nn::graph_capture::{DecoderGraphs, Pass, ladders};
use crate::nn::injection::{Injected, Injection, InjectionShape};

pub struct Weights<B: Backend> {
    pub dimensions: Dimensions,
    pub vocabulary: usize,
    pub embedding: Rc<Linear<B>>,
    /// For a model that also takes rows of sound and pictures.
    pub injection: Option<InjectionShape>,
    /// Learned positions, for models without rotary ones.
    pub positions: Option<B::Weight>,
    pub blocks: Vec<Block<B>>,
    pub norm: Norm<B>,
    /// Absent when the embedding serves as the head.
    pub head: Option<Linear<B>>,
}

impl<B: Backend> Weights<B> {
    /// A GPU is slow on rows that do not start on 16 bytes, as Whisper's 51,865 logits would not.
    fn logit_stride(&self) -> usize {
        self.vocabulary.next_multiple_of(8)
    }
}

pub struct Capacity {
    pub max_batch: usize,
    /// Tokens in a step beyond one for each sequence.
    pub prefill_chunk: usize,
    pub own: CacheCapacity,
    /// For cross-attention.
    pub memory: Option<CacheCapacity>,
}

pub struct CacheCapacity {
    /// It gets as many of these as fit. The spare page is not counted, so they are numbered from 1.
    pub pages: RangeInclusive<usize>,
    pub keys_per_sequence: usize,
}

impl CacheCapacity {
    pub fn fixed(pages: usize, keys_per_sequence: usize) -> Self {
        Self { pages: pages..=pages, keys_per_sequence }
    }
}

/// One sequence's part of a step.
pub struct SequenceInput<'a> {
    pub tokens: &'a [u32],
    pub start: usize,
    pub pages: &'a [u32],
    /// The number of keys that cross-attention reads, and their pages.
    pub memory: Option<(usize, &'a [u32])>,
    /// How to choose the token after the last, if one is wanted.
    pub draw: Option<SamplingParams<'a>>,
}

/// What a step has beside its tokens.
#[derive(Default)]
pub struct Media<'a> {
    /// These take the place of their rows' tokens.
    pub injected: Vec<Injected<'a>>,
    /// For every row, unless they are just their places in the cache.
    pub positions: Vec<Position>,
}

pub struct Decoder<B: Backend> {
    backend: Rc<B>,
    passes: Passes<B>,
    pages: usize,
    graphs: DecoderGraphs<B>,
}

/// All that the recorded passes touch.
struct Passes<B: Backend> {
    weights: Weights<B>,
    work: Workspace<B>,
    own: Pages<B>,
    memory: Option<Pages<B>>,
    injection: Option<Injection<B>>,
    tokens: RowIndex<B>,
    positions: RowIndex<B>,
    sampled_rows: RowIndex<B>,
    logits: B::Buffer,
    sampler: Sampler<B>,
}

impl<B: Backend> Decoder<B> {
    /// Allocates for the largest bucket and captures every bucket. Neither happens again.
    pub fn new(backend: Rc<B>, weights: Weights<B>, capacity: Capacity) -> Result<Self> {
        let b = &*backend;
        let [sequences, tokens] = ladders(capacity.max_batch, capacity.prefill_chunk);
        let paged = |mask, CacheCapacity { pages, keys_per_sequence }| -> Result<(Pages<B>, usize)> {
            let shape = |pages| weights.dimensions.cache(weights.blocks.len(), pages);
            let most = *pages.end();
            let pages = b.memory_info()?.map_or(Ok(most), |room| room.pages(shape(1), pages))?;
            Ok((
                Pages::new(
                    b,
                    shape(pages + 1),
                    mask,
                    tokens.largest(),
                    capacity.max_batch,
                    keys_per_sequence,
                )?,
                pages,
            ))
        };
        let work = Workspace::new(b, weights.dimensions, tokens.largest().get())?;
        let logits = b.buffer(sequences.largest().get() * weights.logit_stride())?;
        let sampler = Sampler::new(b, sequences.largest(), weights.vocabulary)?;
        let inject = |shape| Injection::new(b, shape, weights.dimensions.width, tokens.largest());
        let injection = weights.injection.map(inject).transpose()?;
        let memory = capacity.memory.map(|memory| paged(Mask::Full, memory)).transpose()?;
        // After all else that is large, as it may take what is left.
        let (own, pages) = paged(Mask::Causal, capacity.own)?;
        let mut passes = Passes {
            memory: memory.map(|(memory, _)| memory),
            tokens: RowIndex::new(b, tokens.largest())?,
            positions: RowIndex::new(b, tokens.largest())?,
            sampled_rows: RowIndex::new(b, sequences.largest())?,
            weights,
            injection,
            work,
            own,
            logits,
            sampler,
        };
        let graphs = DecoderGraphs::capture(b, [sequences, tokens], |pass, rows| match pass {
            Pass::Backbone => passes.trunk(b, rows),
            Pass::Head => passes.head(b, rows),
        })?;
        Ok(Self { backend, passes, pages, graphs })
    }

    /// How many pages its own cache was given.
    pub fn pages(&self) -> usize {
        self.pages
    }

    /// Returns a token for each feed that has a draw, in order, unless that feed's logits are not numbers.
    pub fn step(&mut self, feeds: &[SequenceInput]) -> Result<Vec<Option<Sampled>>> {
        self.step_with(feeds, &Media::default())
    }

    /// The states that were kept of the last step's `rows` injected rows, if the model keeps any.
    pub fn tapped(&self, rows: usize) -> Result<Vec<f32>> {
        let read = |injection: &Injection<B>| injection.read_tapped(&self.backend, rows * self.width());
        self.passes.injection.as_ref().map_or(Ok(Vec::new()), read)
    }

    pub fn width(&self) -> usize {
        self.passes.weights.dimensions.width
    }

    pub fn step_with(&mut self, feeds: &[SequenceInput], media: &Media) -> Result<Vec<Option<Sampled>>> {
        let (b, passes) = (&*self.backend, &mut self.passes);
        let rows = RealRows(feeds.iter().map(|feed| feed.tokens.len()).sum());
        let trunk = if rows.0 == feeds.len() { &self.graphs.decode } else { &self.graphs.prefill };
        let bucket = trunk.ladder().fit(b, rows)?;
        passes.stage_trunk(b, feeds, media, bucket)?;
        let draws = RealRows(feeds.iter().filter(|feed| feed.draw.is_some()).count());
        let head_bucket = self.graphs.head.ladder().fit(b, draws)?;
        passes.stage_head(b, feeds, head_bucket)?;

        trunk.run(b, bucket, |rows| passes.trunk(b, rows))?;
        if draws.0 > 0 {
            self.graphs.head.run(b, head_bucket, |rows| passes.head(b, rows))?;
        }
        Ok(passes.sampler.read_each(b, draws)?)
    }

    /// Feeds one sequence, eagerly, and returns the weights `[tokens, keys]` that each `(layer, head)` gives to the
    /// first `keys` of its memory, in the order of the layers. `out` must hold one head's.
    pub fn cross_attention(
        &mut self,
        feed: SequenceInput,
        heads: &[(usize, usize)],
        keys: usize,
        out: &mut B::Buffer,
    ) -> Result<Vec<Vec<f32>>> {
        let (b, rows) = (&*self.backend, feed.tokens.len());
        self.passes.stage_trunk(b, &[feed], &Media::default(), BucketRows::eager(RealRows(rows)))?;
        self.passes.embed(b, rows);
        let Passes { weights, work, own, memory, .. } = &mut self.passes;
        let (memory, mut found) = (memory.as_ref().context("the decoder has no memory")?, Vec::new());
        for (layer, block) in weights.blocks.iter().enumerate() {
            block.attend(b, work, rows, own, Some(memory), layer);
            for &(_, head) in heads.iter().filter(|(wanted, _)| *wanted == layer) {
                let queries = View::new(&work.wide, rows, weights.dimensions.queries());
                b.attention_weights(
                    queries,
                    &memory.layout,
                    &memory.cache,
                    layer,
                    head,
                    View::new(&mut *out, rows, keys),
                );
                let mut values = vec![0.0; rows * keys];
                b.read(out, &mut values)?;
                found.push(values);
            }
            block.feed_forward(b, work, rows, &own.layout);
        }
        Ok(found)
    }

    /// The cache that cross-attention reads, for an encoder to fill.
    pub fn memory(&mut self) -> Option<&mut B::Cache> {
        self.passes.memory.as_mut().map(|memory| &mut memory.cache)
    }

    /// The logits of the last step's first `rows` draws.
    #[cfg(test)]
    pub fn logits(&self, rows: usize) -> Vec<f32> {
        let weights = &self.passes.weights;
        let mut logits = vec![0.0; rows * weights.logit_stride()];
        self.backend.read(&self.passes.logits, &mut logits).unwrap();
        logits.chunks(weights.logit_stride()).flat_map(|row| &row[..weights.vocabulary]).copied().collect()
    }
}

impl<B: Backend> Passes<B> {
    fn stage_trunk(
        &mut self,
        b: &B,
        feeds: &[SequenceInput],
        media: &Media,
        bucket: BucketRows,
    ) -> Result<()> {
        let mut tokens: Vec<_> = feeds.iter().flat_map(|feed| feed.tokens).copied().collect();
        if let Some(injection) = &mut self.injection {
            injection.stage(b, &media.injected, tokens.len(), bucket)?;
            media.injected.iter().for_each(|each| tokens[each.row] = BLANK);
        }
        self.tokens.stage(b, tokens, bucket)?;
        if self.weights.positions.is_some() {
            let positions = feeds.iter().flat_map(|feed| (feed.start as u32..).take(feed.tokens.len()));
            self.positions.stage(b, positions, bucket)?;
        }
        let spans = feeds.iter().map(|&SequenceInput { tokens, start, pages, .. }| Span {
            rows: tokens.len(),
            keys: start + tokens.len(),
            pages,
        });
        self.own.layout.stage_at(b, spans, media.positions.iter().copied(), bucket)?;
        if let Some(memory) = &mut self.memory {
            let spans = feeds.iter().map(|feed| {
                let (keys, pages) = feed.memory.unwrap_or_default();
                Span { rows: feed.tokens.len(), keys, pages }
            });
            memory.layout.stage(b, spans, bucket)?;
        }
        Ok(())
    }

    fn stage_head(&mut self, b: &B, feeds: &[SequenceInput], bucket: BucketRows) -> Result<()> {
        let last_rows = feeds.iter().scan(0, |end, feed| {
            *end += feed.tokens.len() as u32;
            Some(feed.draw.map(|_| *end - 1))
        });
        self.sampled_rows.stage(b, last_rows.flatten(), bucket)?;
        Ok(self.sampler.stage(b, feeds.iter().filter_map(|feed| feed.draw), bucket)?)
    }

    fn embed(&mut self, b: &B, rows: usize) {
        let (weights, width) = (&self.weights, self.weights.dimensions.width);
        b.embed(
            &weights.embedding.weight,
            &self.tokens,
            Write::Replace,
            View::new(&mut self.work.hidden, rows, width),
        );
        if let Some(positions) = &weights.positions {
            b.embed(positions, &self.positions, Write::Add, View::new(&mut self.work.hidden, rows, width));
        }
    }

    fn trunk(&mut self, b: &B, bucket: BucketRows) {
        let rows = bucket.get();
        self.embed(b, rows);
        for (layer, block) in self.weights.blocks.iter().enumerate() {
            if let Some(injection) = &mut self.injection {
                injection.apply(b, &mut self.work, rows, layer);
            }
            block.forward(b, &mut self.work, rows, &mut self.own, self.memory.as_ref(), layer);
        }
    }

    fn head(&mut self, b: &B, bucket: BucketRows) {
        let Self { weights, work, logits, .. } = self;
        let (rows, width, vocabulary) = (bucket.get(), weights.dimensions.width, weights.vocabulary);
        // This pass follows a trunk of any bucket, so it sees all the rows that there can be.
        b.gather(
            View::new(&work.hidden, work.rows, width),
            &self.sampled_rows,
            Write::Replace,
            View::new(&mut work.wide, rows, width),
        );
        b.norm(View::new(&work.wide, rows, width), &weights.norm, View::new(&mut work.normed, rows, width));
        let head = weights.head.as_ref().unwrap_or(&*weights.embedding);
        let x = View::new(&work.normed, rows, width);
        let out = View::new(&mut *logits, rows, weights.logit_stride()).columns(0..vocabulary);
        b.linear(x, head, Activation::None, Write::Replace, out);
        b.sample(
            View::new(&*logits, rows, weights.logit_stride()).columns(0..vocabulary),
            &mut self.sampler,
            0,
        );
    }
}
