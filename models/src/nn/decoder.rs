//! The autoregressive decoder that the families share: tokens in, the next token out, over a paged KV cache.
//!
//! This is the one place where a batch is padded to its bucket and trimmed again. A step replays two captured
//! graphs: the backbone over every token, and the LM head over the rows that are sampled.
//! [`graph_capture`](super::graph_capture) records them at start-up.

use std::ops::RangeInclusive;
use std::rc::Rc;

use antiphon_kernels::{
    Activation, BLANK, Backend, BucketRows, Linear, Mask, Norm, Position, RealRows, RowIndex, Sampled,
    Sampler, SamplingParams, Span, View, Write,
};
use anyhow::{Context, Result};

use crate::nn::block::{Block, Dimensions, KvCache, Workspace};
use crate::nn::graph_capture::{DecoderGraphs, Pass, ladders};
use crate::nn::injection::{InjectedRow, Injection, InjectionShape};

pub struct Weights<B: Backend> {
    pub dimensions: Dimensions,
    pub vocabulary: usize,
    pub embedding: Rc<Linear<B>>,
    /// Present if the model also takes audio or image embeddings.
    pub injection: Option<InjectionShape>,
    /// Learned positions, for models without rotary ones.
    pub positions: Option<B::Weight>,
    pub blocks: Vec<Block<B>>,
    pub norm: Norm<B>,
    /// Absent when the embedding serves as the head.
    pub head: Option<Linear<B>>,
}

impl<B: Backend> Weights<B> {
    /// A GPU is slow on rows that are not aligned to 16 bytes, which a vocabulary of 51,865 would give.
    fn logit_stride(&self) -> usize {
        self.vocabulary.next_multiple_of(8)
    }
}

pub struct Capacity {
    pub max_batch: usize,
    /// The token budget of a step, beyond one token for each sequence.
    pub prefill_chunk: usize,
    pub kv: CacheCapacity,
    /// The cache of encoder states that cross-attention reads.
    pub memory: Option<CacheCapacity>,
}

pub struct CacheCapacity {
    /// The cache gets as many pages in this range as fit in memory. They are numbered from 1, since page 0 is
    /// the spare that padding writes to.
    pub pages: RangeInclusive<usize>,
    pub keys_per_sequence: usize,
}

impl CacheCapacity {
    pub fn fixed(pages: usize, keys_per_sequence: usize) -> Self {
        Self { pages: pages..=pages, keys_per_sequence }
    }
}

/// One sequence's input to a step: `tokens` follow the `start` that are already in its block table, `pages`.
pub struct SequenceInput<'a> {
    pub tokens: &'a [u32],
    pub start: usize,
    pub pages: &'a [u32],
    /// The number of keys that cross-attention reads, and their pages.
    pub memory: Option<(usize, &'a [u32])>,
    /// The sampling parameters for the next token. Absent in a prefill chunk that is not the last.
    pub sampling: Option<SamplingParams<'a>>,
}

/// A step's multimodal input.
#[derive(Default)]
pub struct MultimodalInput<'a> {
    /// Embeddings that replace those of their rows' tokens.
    pub injected: Vec<InjectedRow<'a>>,
    /// The M-RoPE position of every row. Empty if each position is just the row's index in its sequence.
    pub positions: Vec<Position>,
}

pub struct Decoder<B: Backend> {
    backend: Rc<B>,
    passes: Passes<B>,
    pages: usize,
    graphs: DecoderGraphs<B>,
}

/// The weights and buffers that the captured graphs use. Their addresses never change.
struct Passes<B: Backend> {
    weights: Weights<B>,
    work: Workspace<B>,
    kv: KvCache<B>,
    memory: Option<KvCache<B>>,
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
        let paged = |mask, CacheCapacity { pages, keys_per_sequence }| -> Result<(KvCache<B>, usize)> {
            let shape = |pages| weights.dimensions.cache(weights.blocks.len(), pages);
            let max_pages = *pages.end();
            let pages = b.memory_info()?.map_or(Ok(max_pages), |free| free.pages(shape(1), pages))?;
            Ok((
                KvCache::new(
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
        // The KV cache comes after every other large allocation, since it may take all the memory that is left.
        let (kv, pages) = paged(Mask::Causal, capacity.kv)?;
        let mut passes = Passes {
            memory: memory.map(|(memory, _)| memory),
            tokens: RowIndex::new(b, tokens.largest())?,
            positions: RowIndex::new(b, tokens.largest())?,
            sampled_rows: RowIndex::new(b, sequences.largest())?,
            weights,
            injection,
            work,
            kv,
            logits,
            sampler,
        };
        let graphs = DecoderGraphs::capture(b, [sequences, tokens], |pass, rows| match pass {
            Pass::Backbone => passes.backbone(b, rows),
            Pass::Head => passes.head(b, rows),
        })?;
        Ok(Self { backend, passes, pages, graphs })
    }

    /// How many pages the KV cache was given.
    pub fn pages(&self) -> usize {
        self.pages
    }

    /// Returns a token for each input that has sampling parameters, in order, or `None` where its logits are
    /// not finite.
    pub fn step(&mut self, inputs: &[SequenceInput]) -> Result<Vec<Option<Sampled>>> {
        self.step_with(inputs, &MultimodalInput::default())
    }

    /// The hidden states of the last step's `rows` multimodal rows, if the model keeps any for a talker.
    pub fn hidden_states(&self, rows: usize) -> Result<Vec<f32>> {
        let read =
            |injection: &Injection<B>| injection.read_hidden_states(&self.backend, rows * self.width());
        self.passes.injection.as_ref().map_or(Ok(Vec::new()), read)
    }

    pub fn width(&self) -> usize {
        self.passes.weights.dimensions.width
    }

    pub fn step_with(
        &mut self,
        inputs: &[SequenceInput],
        media: &MultimodalInput,
    ) -> Result<Vec<Option<Sampled>>> {
        let (b, passes) = (&*self.backend, &mut self.passes);
        let rows = RealRows(inputs.iter().map(|input| input.tokens.len()).sum());
        let backbone = if rows.0 == inputs.len() { &self.graphs.decode } else { &self.graphs.prefill };
        let bucket = backbone.ladder().fit(b, rows)?;
        passes.stage_backbone(b, inputs, media, bucket)?;
        let sampled_count = RealRows(inputs.iter().filter(|input| input.sampling.is_some()).count());
        let head_bucket = self.graphs.head.ladder().fit(b, sampled_count)?;
        passes.stage_head(b, inputs, head_bucket)?;

        backbone.run(b, bucket, |rows| passes.backbone(b, rows))?;
        if sampled_count.0 > 0 {
            self.graphs.head.run(b, head_bucket, |rows| passes.head(b, rows))?;
        }
        Ok(passes.sampler.read_each(b, sampled_count)?)
    }

    /// Runs one sequence eagerly, and returns the attention weights `[tokens, keys]` that each `(layer, head)`
    /// gives to the first `keys` encoder states, in the order of the layers. `out` must have space for one
    /// head's.
    pub fn cross_attention(
        &mut self,
        input: SequenceInput,
        heads: &[(usize, usize)],
        keys: usize,
        out: &mut B::Buffer,
    ) -> Result<Vec<Vec<f32>>> {
        let (b, rows) = (&*self.backend, input.tokens.len());
        self.passes.stage_backbone(
            b,
            &[input],
            &MultimodalInput::default(),
            BucketRows::eager(RealRows(rows)),
        )?;
        self.passes.embed(b, rows);
        let Passes { weights, work, kv, memory, .. } = &mut self.passes;
        let (memory, mut found) = (memory.as_ref().context("the decoder has no memory")?, Vec::new());
        for (layer, block) in weights.blocks.iter().enumerate() {
            block.attend(b, work, rows, kv, Some(memory), layer);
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
            block.feed_forward(b, work, rows, &kv.layout);
        }
        Ok(found)
    }

    /// The cache that cross-attention reads, for an encoder to fill.
    pub fn memory(&mut self) -> Option<&mut B::Cache> {
        self.passes.memory.as_mut().map(|memory| &mut memory.cache)
    }

    /// The logits of the last step's first `rows` sampled rows.
    #[cfg(test)]
    pub fn logits(&self, rows: usize) -> Vec<f32> {
        let weights = &self.passes.weights;
        let mut logits = vec![0.0; rows * weights.logit_stride()];
        self.backend.read(&self.passes.logits, &mut logits).unwrap();
        logits.chunks(weights.logit_stride()).flat_map(|row| &row[..weights.vocabulary]).copied().collect()
    }
}

impl<B: Backend> Passes<B> {
    fn stage_backbone(
        &mut self,
        b: &B,
        inputs: &[SequenceInput],
        media: &MultimodalInput,
        bucket: BucketRows,
    ) -> Result<()> {
        let mut tokens: Vec<_> = inputs.iter().flat_map(|input| input.tokens).copied().collect();
        if let Some(injection) = &mut self.injection {
            injection.stage(b, &media.injected, tokens.len(), bucket)?;
            media.injected.iter().for_each(|each| tokens[each.row] = BLANK);
        }
        self.tokens.stage(b, tokens, bucket)?;
        if self.weights.positions.is_some() {
            let positions = inputs.iter().flat_map(|input| (input.start as u32..).take(input.tokens.len()));
            self.positions.stage(b, positions, bucket)?;
        }
        let spans = inputs.iter().map(|&SequenceInput { tokens, start, pages, .. }| Span {
            rows: tokens.len(),
            keys: start + tokens.len(),
            pages,
        });
        self.kv.layout.stage_at(b, spans, media.positions.iter().copied(), bucket)?;
        if let Some(memory) = &mut self.memory {
            let spans = inputs.iter().map(|input| {
                let (keys, pages) = input.memory.unwrap_or_default();
                Span { rows: input.tokens.len(), keys, pages }
            });
            memory.layout.stage(b, spans, bucket)?;
        }
        Ok(())
    }

    fn stage_head(&mut self, b: &B, inputs: &[SequenceInput], bucket: BucketRows) -> Result<()> {
        let last_rows = inputs.iter().scan(0, |end, input| {
            *end += input.tokens.len() as u32;
            Some(input.sampling.map(|_| *end - 1))
        });
        self.sampled_rows.stage(b, last_rows.flatten(), bucket)?;
        Ok(self.sampler.stage(b, inputs.iter().filter_map(|input| input.sampling), bucket)?)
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

    fn backbone(&mut self, b: &B, bucket: BucketRows) {
        let rows = bucket.get();
        self.embed(b, rows);
        for (layer, block) in self.weights.blocks.iter().enumerate() {
            if let Some(injection) = &mut self.injection {
                injection.apply(b, &mut self.work, rows, layer);
            }
            block.forward(b, &mut self.work, rows, &mut self.kv, self.memory.as_ref(), layer);
        }
    }

    fn head(&mut self, b: &B, bucket: BucketRows) {
        let Self { weights, work, logits, .. } = self;
        let (rows, width, vocabulary) = (bucket.get(), weights.dimensions.width, weights.vocabulary);
        // This pass may follow a backbone of any bucket, so it gathers from the whole workspace.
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
