//! A small decoder layer in each bucket: replayed with inputs that its capture never saw, then run directly.

use std::fmt;

use rand::Rng;

use super::data::{Data, Framed, Paging};
use super::{Case, Outcome};
use crate::{
    Activation, Backend, BucketRows, Error, Gate, Ladder, Layout, LayoutLimits, Linear, Mask, Norm, NormKind,
    RealRows, Result, Rotary, RowIndex, Sampler, SamplingParams, Storage, Write,
};

const VOCABULARY: usize = 200;
const HEAD_SIZE: usize = 64;
/// Two query heads share one cached head.
const WIDTH: usize = 2 * HEAD_SIZE;
const LONGEST_HISTORY: usize = 300;

#[derive(Clone, Copy)]
pub struct BucketCase {
    bucket: BucketRows,
    /// The fewest that take this bucket, which leaves the most padding.
    rows: usize,
    decoding: bool,
}

impl fmt::Debug for BucketCase {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} rows in bucket {}", self.rows, self.bucket.get())
    }
}

pub fn bucket_cases(ladder: &Ladder, decoding: bool) -> Vec<BucketCase> {
    let below = [0].into_iter().chain(ladder.buckets().iter().map(|bucket| bucket.get()));
    ladder
        .buckets()
        .iter()
        .zip(below)
        .map(|(&bucket, below)| BucketCase { bucket, rows: below + 1, decoding })
        .collect()
}

struct Layer<B: Backend> {
    embedding: Linear<B>,
    norm: Norm<B>,
    /// To `[queries | key | value]`, and also to the two halves of the gate.
    up: Linear<B>,
    down: Linear<B>,
    rotary: Rotary<B>,
    cache: B::Cache,
    layout: Layout<B>,
    tokens: RowIndex<B>,
    sampler: Sampler<B>,
    /// Hidden, mixed, wide and logits.
    buffers: [Framed<B>; 4],
}

impl<B: Backend> Layer<B> {
    fn forward(&mut self, b: &B) {
        let [hidden, mixed, wide, logits] = &mut self.buffers;
        b.embed(&self.embedding.weight, &self.tokens, Write::Replace, hidden.output());
        b.normed_linear(
            hidden.input(),
            &self.norm,
            &self.up,
            Activation::None,
            &mut mixed.buffer,
            wide.output(),
        );
        b.rotate_and_store(wide.output(), Some(&self.rotary), &self.layout, &mut self.cache, 0);
        b.attend(wide.input().columns(0..WIDTH), &self.layout, &self.cache, 0, mixed.output());
        b.linear(mixed.input(), &self.down, Activation::None, Write::Add, hidden.output());
        b.linear(hidden.input(), &self.up, Activation::Gelu, Write::Replace, wide.output());
        b.gate(wide.input(), Gate::SwiGlu, mixed.output());
        b.linear(mixed.input(), &self.down, Activation::None, Write::Add, hidden.output());
        b.linear(hidden.input(), &self.embedding, Activation::None, Write::Replace, logits.output());
        b.sample(logits.input(), &mut self.sampler, 0);
    }

    /// The real rows' logits and tokens.
    fn read(&mut self, b: &B, rows: usize) -> Result<(Vec<f32>, Vec<u32>)> {
        let tokens = self.sampler.read(b, RealRows(rows))?.iter().map(|sampled| sampled.token).collect();
        Ok((self.buffers[3].read(b)?[..rows * VOCABULARY].to_vec(), tokens))
    }
}

impl Case for BucketCase {
    fn run<B: Backend>(&self, data: &mut Data<B>) -> Result<Outcome> {
        let (Self { bucket, rows, decoding }, b) = (*self, data.backend);
        let spans = if decoding { bucket.get() } else { 2 };
        let lengths = if decoding { vec![1; rows] } else { vec![rows - rows / 3, rows / 3] };
        let paging = Paging::new(
            lengths.into_iter().enumerate().map(|(span, rows)| (rows, rows + LONGEST_HISTORY / (1 + span))),
        );
        let limits = LayoutLimits { rows: bucket, spans, keys_per_span: bucket.get() + LONGEST_HISTORY };
        let [hidden, mixed, wide, logits] =
            [WIDTH, WIDTH, 2 * WIDTH, VOCABULARY].map(|width| data.matrix(bucket.get(), width, 0, 1.0));
        let mut layer = Layer {
            embedding: data.linear(VOCABULARY, WIDTH, false, Storage::Compact)?,
            norm: data.norm(NormKind::Rms, WIDTH)?,
            up: data.linear(2 * WIDTH, WIDTH, true, Storage::Quantizable)?,
            down: data.linear(WIDTH, WIDTH, false, Storage::Quantizable)?,
            rotary: data.rotary(HEAD_SIZE, true)?,
            cache: data.cache(paging.shape(1, 1, HEAD_SIZE), &paging.spans())?,
            layout: Layout::new(b, Mask::Causal, limits)?,
            tokens: RowIndex::new(b, bucket)?,
            sampler: Sampler::new(b, bucket, VOCABULARY)?,
            buffers: [hidden?, mixed?, wide?, logits?],
        };
        layer.layout.stage(b, [], bucket)?;
        let graph = b.capture(|| layer.forward(b))?;

        layer.tokens.stage(b, (0..rows).map(|_| data.random.random_range(0..VOCABULARY as u32)), bucket)?;
        layer.layout.stage(b, paging.spans(), bucket)?;
        let params = |_| SamplingParams {
            temperature: 1.0,
            top_k: 20,
            uniform: data.random.random(),
            ..SamplingParams::GREEDY
        };
        layer.sampler.stage(b, (0..rows).map(params), bucket)?;
        let is_stable = b.replay(&graph, || layer.forward(b))?;
        let replayed = layer.read(b, rows)?;
        layer.forward(b);
        if !is_stable || replayed != layer.read(b, rows)? {
            return Err(Error::UnstableGraph(bucket.get()));
        }
        // Tokens are left out: another device's rounding may rightly change them.
        Ok(replayed.0.into())
    }
}
