//! The MTP code predictor: a small decoder that starts afresh in each frame, and samples its other codes in
//! turn.

use antiphon_kernels::{
    Activation, Backend, BucketRows, Layout, LayoutLimits, Linear, Mask, Norm, PAGE_TOKENS, RealRows,
    Sampler, Span, View, Write,
};
use anyhow::Result;

use crate::nn::block::{Block, Dimensions, KvCache, Workspace};

pub struct PredictorWeights<B: Backend> {
    pub dimensions: Dimensions,
    pub vocabulary: usize,
    /// The talker's width, which is that of the embeddings too.
    pub inputs: usize,
    /// From that width to its own, if they differ.
    pub projection: Option<Linear<B>>,
    /// One for each code after the first, as with `heads`.
    pub embeddings: Vec<B::Weight>,
    pub blocks: Vec<Block<B>>,
    pub norm: Norm<B>,
    pub heads: Vec<Linear<B>>,
}

pub struct Predictor<B: Backend> {
    pub weights: PredictorWeights<B>,
    work: Workspace<B>,
    unprojected: B::Buffer,
    kv: KvCache<B>,
    /// One for each pass. A row always has the same pages and positions, so they are staged once, for the largest
    /// bucket. A smaller one uses their first rows, and no size is frozen into them.
    layouts: Vec<Layout<B>>,
}

impl<B: Backend> Predictor<B> {
    pub fn new(b: &B, weights: PredictorWeights<B>, largest: BucketRows) -> Result<Self> {
        let (streams, longest) = (largest.get(), weights.heads.len() + 1);
        let (rows, each) = (BucketRows::eager(RealRows(2 * streams)), longest.div_ceil(PAGE_TOKENS));
        let pages: Vec<_> = (1..=(streams * each) as u32).collect();
        let layout = |pass: usize| -> Result<Layout<B>> {
            let mut layout = Layout::new(
                b,
                Mask::Causal,
                LayoutLimits { rows, spans: 2 * streams, keys_per_span: longest },
            )?;
            let span = |pages| Span { rows: rows_in(pass), keys: pass + 2, pages };
            layout.stage(b, pages.chunks(each).map(span), rows)?;
            Ok(layout)
        };
        let cache = b.cache(weights.dimensions.cache(weights.blocks.len(), pages.len() + 1))?;
        Ok(Self {
            work: Workspace::new(b, weights.dimensions, rows.get())?,
            unprojected: b.buffer(rows.get() * weights.inputs)?,
            kv: KvCache { cache, layout: layout(0)? },
            layouts: (0..weights.heads.len()).map(layout).collect::<Result<_>>()?,
            weights,
        })
    }

    /// Where a pass takes its rows from.
    pub fn input(&mut self) -> &mut B::Buffer {
        if self.weights.projection.is_some() { &mut self.unprojected } else { &mut self.work.hidden }
    }

    /// [`input`](Self::input) holds each stream's first two rows. Pass `n` is the sampler's `n + 1`.
    pub fn finish_frame(&mut self, b: &B, streams: usize, logits: &mut B::Buffer, sampler: &mut Sampler<B>) {
        let Self { weights, work, unprojected, kv, layouts } = self;
        let (width, vocabulary) = (weights.dimensions.width, weights.vocabulary);
        for (pass, (head, layout)) in weights.heads.iter().zip(layouts).enumerate() {
            if let Some(earlier) = pass.checked_sub(1) {
                let input = if weights.projection.is_some() { &mut *unprojected } else { &mut work.hidden };
                let out = View::new(input, streams, weights.inputs);
                b.embed(&weights.embeddings[earlier], sampler.chosen(), Write::Replace, out);
            }
            let rows = streams * rows_in(pass);
            if let Some(projection) = &weights.projection {
                let (x, out) = (
                    View::new(&*unprojected, rows, weights.inputs),
                    View::new(&mut work.hidden, rows, width),
                );
                b.linear(x, projection, Activation::None, Write::Replace, out);
            }
            std::mem::swap(&mut kv.layout, layout);
            for (layer, block) in weights.blocks.iter().enumerate() {
                block.forward(b, work, rows, kv, None, layer);
            }
            std::mem::swap(&mut kv.layout, layout);

            let stride = rows_in(pass) * width;
            let last_rows = View::new(&work.hidden, streams, stride).columns(stride - width..stride);
            let out = View::new(&mut *logits, streams, vocabulary);
            b.normed_linear(last_rows, &weights.norm, head, Activation::None, &mut work.normed, out);
            b.sample(View::new(logits, streams, vocabulary), sampler, pass + 1);
        }
    }
}

/// How many rows each stream has in `pass`.
fn rows_in(pass: usize) -> usize {
    if pass == 0 { 2 } else { 1 }
}
