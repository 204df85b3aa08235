//! The talker's two captured graphs: prefill, and the decoding of one whole frame.
//!
//! A frame is the talker's decode step, the sampling of its first code, and all the MTP code predictor's passes
//! with their sampling. No code leaves the device until the last is sampled. [`FrameDecoder::new`] captures the
//! graphs.

use std::rc::Rc;

use antiphon_actors::talker::CodecLimits;
use antiphon_kernels::{
    Activation, BLANK, Backend, BucketRows, Graphs, Ladder, Linear, Mask, Norm, PAGE_TOKENS, RealRows,
    RowIndex, Sampler, SamplingParams, Span, View, Write,
};
use anyhow::{Result, ensure};

use super::predictor::{Predictor, PredictorWeights};
use super::{Input, Row, Sound};
use crate::nn::block::{Block, Dimensions, KvCache, Mlp, Workspace};

pub struct TalkerWeights<B: Backend> {
    pub dimensions: Dimensions,
    pub vocabulary: usize,
    /// Qwen3-Omni shares this table with its thinker.
    pub text_embedding: Rc<Linear<B>>,
    pub text_projection: Mlp<B>,
    pub state_projection: Option<Mlp<B>>,
    /// Whether a prefill may hold a cloned voice. No talker takes both those and a thinker's states.
    pub takes_clones: bool,
    /// The embedding of a frame's first code, and of the control codes.
    pub embedding: B::Weight,
    pub blocks: Vec<Block<B>>,
    pub norm: Norm<B>,
    pub head: Linear<B>,
}

/// A chunk of one stream's talker prefill.
pub struct PrefillInput<'a> {
    pub rows: &'a [Row],
    pub span: Span<'a>,
}

/// The input for one stream's next frame.
pub struct FrameInput<'a> {
    pub token: u32,
    /// The codes of the previous frame.
    pub codes: &'a [u32],
    pub span: Span<'a>,
    pub position: u32,
    /// The sampling parameters of each code.
    pub sampling: Vec<SamplingParams<'a>>,
}

pub struct FrameDecoder<B: Backend> {
    pub slots: usize,
    /// The rows of a slot, which hold the talker prefill and the frames.
    pub slot_rows: usize,
    passes: Passes<B>,
    prefill: Graphs<B>,
    frame: Graphs<B>,
}

struct Passes<B: Backend> {
    weights: TalkerWeights<B>,
    work: Workspace<B>,
    kv: KvCache<B>,
    predictor: Predictor<B>,
    tokens: RowIndex<B>,
    /// One for each code of a frame.
    codes: Vec<RowIndex<B>>,
    /// The thinker's hidden states in a prefill chunk, or its speaker embeddings. The two indices below say where
    /// each row lies among the projected tokens and among these.
    states: B::Buffer,
    token_rows: RowIndex<B>,
    state_rows: RowIndex<B>,
    embedded: B::Buffer,
    inner: B::Buffer,
    logits: B::Buffer,
    sampler: Sampler<B>,
}

impl<B: Backend> FrameDecoder<B> {
    /// Allocates for the largest bucket and captures every bucket. Neither happens again.
    pub fn new(
        b: &B,
        weights: TalkerWeights<B>,
        predictor: PredictorWeights<B>,
        limits: CodecLimits,
        slot_rows: usize,
    ) -> Result<Self> {
        ensure!(
            predictor.vocabulary <= weights.vocabulary,
            "the talker must have every code of its predictor"
        );
        let (sequences, tokens) = (Ladder::sequences(limits.max_batch), Ladder::tokens(limits.prefill_chunk));
        let (largest, groups) = (sequences.largest().max(tokens.largest()), predictor.heads.len() + 1);
        let (rows, index) = (largest.get(), || RowIndex::new(b, largest));
        let shape = weights
            .dimensions
            .cache(weights.blocks.len(), 1 + limits.slots * slot_rows.div_ceil(PAGE_TOKENS));
        let [text_width, inner, _] = weights.text_projection.sizes;
        let mut passes = Passes {
            work: Workspace::new(b, weights.dimensions, rows)?,
            kv: KvCache::new(b, shape, Mask::Causal, largest, limits.max_batch, slot_rows)?,
            predictor: Predictor::new(b, predictor, sequences.largest())?,
            tokens: index()?,
            codes: (0..groups).map(|_| index()).collect::<Result<_, _>>()?,
            states: b.buffer(rows * text_width.max(weights.dimensions.width))?,
            token_rows: index()?,
            state_rows: index()?,
            embedded: b.buffer(rows * text_width)?,
            inner: b.buffer(rows * inner)?,
            logits: b.buffer(limits.max_batch * weights.vocabulary)?,
            sampler: Sampler::with_passes(b, sequences.largest(), weights.vocabulary, groups)?,
            weights,
        };
        let prefill = Graphs::capture(b, tokens, |bucket| passes.prefill(b, bucket.get()))?;
        let mut launches = 0;
        let frame = Graphs::capture(b, sequences, |bucket| {
            let before = b.stats().launches.get();
            passes.frame(b, bucket.get());
            launches = launches.max(b.stats().launches.get() - before);
        })?;
        if launches > 0 {
            tracing::info!("a talker frame is one graph of at most {launches} launches");
        }
        Ok(Self { slots: limits.slots, slot_rows, passes, prefill, frame })
    }

    /// The number of codes in a frame.
    pub fn groups(&self) -> usize {
        self.passes.codes.len()
    }

    /// Prefills rows into the KV cache. Nothing is read back, so it does not wait for the device.
    pub fn prefill(&mut self, b: &B, inputs: &[PrefillInput]) -> Result<()> {
        let rows = || inputs.iter().flat_map(|input| input.rows);
        let bucket = self.prefill.ladder().fit(b, RealRows(rows().count()))?;
        self.passes.stage_prefill(b, rows(), bucket)?;
        let spans = inputs.iter().map(|input| input.span);
        self.passes.kv.layout.stage_at(b, spans, rows().map(|row| row.position), bucket)?;
        Ok(self.prefill.run(b, bucket, |bucket| self.passes.prefill(b, bucket.get()))?)
    }

    /// Samples each stream's next frame, or gives `None` where its logits were not finite.
    pub fn sample(&mut self, b: &B, frames: &[FrameInput]) -> Result<Vec<Option<Vec<u32>>>> {
        let (passes, rows) = (&mut self.passes, RealRows(frames.len()));
        let bucket = self.frame.ladder().fit(b, rows)?;
        passes.tokens.stage(b, frames.iter().map(|frame| frame.token), bucket)?;
        for (group, codes) in passes.codes.iter_mut().enumerate() {
            codes.stage(b, frames.iter().map(|frame| frame.codes[group]), bucket)?;
        }
        let positions = frames.iter().map(|frame| [frame.position; 3]);
        passes.kv.layout.stage_at(b, frames.iter().map(|frame| frame.span), positions, bucket)?;
        passes.sampler.stage(b, frames.iter().flat_map(|frame| frame.sampling.iter().copied()), bucket)?;
        self.frame.run(b, bucket, |bucket| passes.frame(b, bucket.get()))?;
        let sampled = passes.sampler.read_each(b, rows)?;
        Ok(sampled
            .chunks(self.groups())
            .map(|frame| frame.iter().map(|&code| Some(code?.token)).collect())
            .collect())
    }
}

impl<B: Backend> Passes<B> {
    fn stage_prefill<'a>(
        &mut self,
        b: &B,
        rows: impl Iterator<Item = &'a Row>,
        bucket: BucketRows,
    ) -> Result<()> {
        let (mut tokens, mut states, mut sources, mut codes) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut push_state = |state: &[f32]| {
            states.extend_from_slice(state);
            (states.len() / state.len()) as u32 - 1
        };
        for Row { input, sound, .. } in rows {
            sources.push(match input {
                Input::Token(token) => {
                    tokens.push(*token);
                    let speaker = if let Sound::Speaker(values) = sound { push_state(values) } else { BLANK };
                    [tokens.len() as u32 - 1, speaker]
                }
                Input::State(state) => [BLANK, push_state(state)],
            });
            codes.push(sound.codes());
        }
        self.tokens.stage(b, tokens, bucket)?;
        b.write(&mut self.states, &states);
        self.token_rows.stage(b, sources.iter().map(|source| source[0]), bucket)?;
        self.state_rows.stage(b, sources.iter().map(|source| source[1]), bucket)?;
        for group in 0..self.prefill_groups() {
            let codes = codes.iter().map(|codes| codes.get(group).copied().unwrap_or(BLANK));
            self.codes[group].stage(b, codes, bucket)?;
        }
        Ok(())
    }

    /// The most codes that a row of a prefill has.
    fn prefill_groups(&self) -> usize {
        if self.weights.takes_clones { self.codes.len() } else { 1 }
    }

    /// Leaves the staged tokens' projections in `work.hidden`, or in `work.normed`.
    fn project_tokens(&mut self, b: &B, rows: usize, into_hidden: bool) {
        let (weights, work) = (&self.weights, &mut self.work);
        let embedded = View::new(&mut self.embedded, rows, weights.text_projection.sizes[0]);
        b.embed(&weights.text_embedding.weight, &self.tokens, Write::Replace, embedded);
        let out = View::new(
            if into_hidden { &mut work.hidden } else { &mut work.normed },
            rows,
            weights.dimensions.width,
        );
        weights.text_projection.forward(b, &self.embedded, rows, &mut self.inner, Write::Replace, out);
    }

    /// Adds the embeddings of a row's first `groups` codes to `work.hidden`, and runs the blocks.
    fn backbone(&mut self, b: &B, rows: usize, groups: usize) {
        let others = self.predictor.weights.embeddings.iter().zip(&self.codes[1..groups]);
        let lookups: Vec<_> = others.chain([(&self.weights.embedding, &self.codes[0])]).collect();
        b.embed_sum(
            &lookups,
            Write::Add,
            View::new(&mut self.work.hidden, rows, self.weights.dimensions.width),
        );
        for (layer, block) in self.weights.blocks.iter().enumerate() {
            block.forward(b, &mut self.work, rows, &mut self.kv, None, layer);
        }
    }

    fn prefill(&mut self, b: &B, rows: usize) {
        self.project_tokens(b, rows, false);
        let (width, Workspace { hidden, normed, .. }) = (self.weights.dimensions.width, &mut self.work);
        b.gather(
            View::new(normed, rows, width),
            &self.token_rows,
            Write::Replace,
            View::new(hidden, rows, width),
        );
        if let Some(projection) = &self.weights.state_projection {
            let out = View::new(&mut *normed, rows, width);
            projection.forward(b, &self.states, rows, &mut self.inner, Write::Replace, out);
            b.gather(
                View::new(normed, rows, width),
                &self.state_rows,
                Write::Add,
                View::new(hidden, rows, width),
            );
        }
        if self.weights.takes_clones {
            let speakers = View::new(&self.states, rows, width);
            b.gather(speakers, &self.state_rows, Write::Add, View::new(hidden, rows, width));
        }
        self.backbone(b, rows, self.prefill_groups());
    }

    fn frame(&mut self, b: &B, rows: usize) {
        let width = self.weights.dimensions.width;
        self.project_tokens(b, rows, true);
        self.backbone(b, rows, self.codes.len());

        // The predictor starts from two rows a stream: the talker's state, and the first code.
        let (weights, pairs) = (&self.weights, self.predictor.input());
        b.norm(
            View::new(&self.work.hidden, rows, width),
            &weights.norm,
            View::new(&mut *pairs, rows, 2 * width).columns(0..width),
        );
        let (states, logits) = (
            View::new(&*pairs, rows, 2 * width).columns(0..width),
            View::new(&mut self.logits, rows, weights.vocabulary),
        );
        b.linear(states, &weights.head, Activation::None, Write::Replace, logits);
        b.sample(View::new(&self.logits, rows, weights.vocabulary), &mut self.sampler, 0);
        let first_codes = View::new(pairs, rows, 2 * width).columns(width..2 * width);
        b.embed(&weights.embedding, self.sampler.chosen(), Write::Replace, first_codes);
        self.predictor.finish_frame(b, rows, &mut self.logits, &mut self.sampler);
    }
}
