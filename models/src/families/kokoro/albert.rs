//! PL-BERT, the ALBERT that reads the phonemes for the prosody: one post-norm layer, applied twelve times.

use antiphon_kernels::{
    Activation, Backend, BucketRows, Linear, Mask, Norm, Out, PAGE_TOKENS, RealRows, Span, View, Write,
};
use anyhow::Result;
use candle_core::Tensor;

use super::layers::Batch;
use super::weights::{Module, Weights};
use super::{MAX_TOKENS, VOCABULARY, WIDTH};
use crate::nn::block::{Dimensions, KvCache, Workspace};
use crate::nn::conv::matrix;
use crate::nn::graph_capture::warm_up_sizes;
use crate::nn::packing::packed_ranges;

const EMBEDDING: usize = 128;
const HIDDEN: usize = 768;
const HEADS: usize = 12;
const FEED_FORWARD: usize = 2048;
const REPEATS: usize = 12;
const EPSILON: f32 = 1e-12;

pub struct Albert<B: Backend> {
    words: B::Weight,
    /// With the embedding of the only token type added.
    positions: B::Weight,
    embedding_norm: Norm<B>,
    widen: Linear<B>,
    qkv: Linear<B>,
    attention_output: Linear<B>,
    attention_norm: Norm<B>,
    up: Linear<B>,
    down: Linear<B>,
    output_norm: Norm<B>,
    narrow: Linear<B>,
    work: Workspace<B>,
    kv: KvCache<B>,
}

impl<B: Backend> Albert<B> {
    /// Holds `rows` tokens in all.
    pub fn load(b: &B, weights: &Weights, max_batch: usize, rows: usize) -> Result<Self> {
        let root = Module::new("/encoder", "encoder");
        let (embeddings, encoder) =
            (root.child("bert").child("embeddings"), root.child("bert").child("encoder"));
        let layer = encoder.child("albert_layer_groups.0").child("albert_layers.0");
        let attention = layer.child("attention");
        let table = |name, rows| weights.parameter(&embeddings.child(name), "weight", &[rows, EMBEDDING]);
        let positions = table("position_embeddings", MAX_TOKENS)?
            .broadcast_add(&table("token_type_embeddings", 2)?.get(0)?)?;
        let dense = |name| weights.dense(&attention.child(name), HIDDEN, HIDDEN);
        let parts = [dense("query")?, dense("key")?, dense("value")?];
        let joined = |index: usize| Tensor::cat(&parts.each_ref().map(|part| &part[index]), 0);

        let dimensions = Dimensions::even(HIDDEN, HEADS, FEED_FORWARD)?;
        let cache = dimensions.cache(1, 1 + rows / PAGE_TOKENS + max_batch);
        let mut albert = Self {
            words: matrix(b, &table("word_embeddings", VOCABULARY)?, None)?.weight,
            positions: matrix(b, &positions, None)?.weight,
            embedding_norm: weights.layer_norm(b, &embeddings.child("LayerNorm"), EMBEDDING, EPSILON)?,
            widen: weights.linear(b, &encoder.child("embedding_hidden_mapping_in"), HIDDEN, EMBEDDING)?,
            qkv: matrix(b, &joined(0)?, Some(&joined(1)?))?,
            attention_output: weights.linear(b, &attention.child("dense"), HIDDEN, HIDDEN)?,
            attention_norm: weights.layer_norm(b, &attention.child("LayerNorm"), HIDDEN, EPSILON)?,
            up: weights.linear(b, &layer.child("ffn"), FEED_FORWARD, HIDDEN)?,
            down: weights.linear(b, &layer.child("ffn_output"), HIDDEN, FEED_FORWARD)?,
            output_norm: weights.layer_norm(b, &layer.child("full_layer_layer_norm"), HIDDEN, EPSILON)?,
            narrow: weights.linear(b, &root.child("bert_encoder"), WIDTH, HIDDEN)?,
            work: Workspace::new(b, dimensions, rows)?,
            kv: KvCache::new(b, cache, Mask::Full, BucketRows::eager(RealRows(rows)), max_batch, MAX_TOKENS)?,
        };
        for rows in warm_up_sizes(b, rows) {
            albert.kv.layout.stage(b, [], rows)?;
            albert.layer(b, rows.get());
        }
        Ok(albert)
    }

    /// `batch` has a row for each id.
    pub fn forward(&mut self, b: &B, batch: &mut Batch<B>, phrases: &[&[u32]], out: Out<B>) -> Result<()> {
        let (Workspace { hidden, normed, wide, .. }, rows) = (&mut self.work, batch.rows());
        let page_counts = packed_ranges(phrases.iter().map(|ids| ids.len().div_ceil(PAGE_TOKENS)));
        let pages: Vec<Vec<u32>> =
            page_counts.map(|pages| pages.map(|page| 1 + page as u32).collect()).collect();
        let spans =
            phrases.iter().zip(&pages).map(|(ids, pages)| Span { rows: ids.len(), keys: ids.len(), pages });
        self.kv.layout.stage(b, spans, BucketRows::eager(RealRows(rows)))?;

        batch.stage_index(b, phrases.iter().flat_map(|ids| 0..ids.len()))?;
        b.embed(&self.positions, batch.index(), Write::Replace, View::new(wide, rows, EMBEDDING));
        batch.stage_index(b, phrases.concat().into_iter().map(|id| id as usize))?;
        b.embed(&self.words, batch.index(), Write::Add, View::new(wide, rows, EMBEDDING));
        let (x, widened) = (View::new(&*wide, rows, EMBEDDING), View::new(&mut *hidden, rows, HIDDEN));
        b.normed_linear(x, &self.embedding_norm, &self.widen, Activation::None, normed, widened);

        (0..REPEATS).for_each(|_| self.layer(b, rows));
        b.linear(
            View::new(&self.work.hidden, rows, HIDDEN),
            &self.narrow,
            Activation::None,
            Write::Replace,
            out,
        );
        Ok(())
    }

    fn layer(&mut self, b: &B, rows: usize) {
        let Workspace { hidden, normed, wide, mixed, .. } = &mut self.work;
        let linear =
            |x: &B::Buffer, layer, [inputs, outputs]: [usize; 2], activation, write, out: &mut B::Buffer| {
                b.linear(View::new(x, rows, inputs), layer, activation, write, View::new(out, rows, outputs));
            };
        linear(hidden, &self.qkv, [HIDDEN, 3 * HIDDEN], Activation::None, Write::Replace, wide);
        let (qkv, attended) = (View::new(&mut *wide, rows, 3 * HIDDEN), View::new(&mut *mixed, rows, HIDDEN));
        b.rotate_and_attend(qkv, None, &self.kv.layout, &mut self.kv.cache, 0, attended);
        linear(mixed, &self.attention_output, [HIDDEN; 2], Activation::None, Write::Add, hidden);
        b.norm(View::new(hidden, rows, HIDDEN), &self.attention_norm, View::new(normed, rows, HIDDEN));
        linear(normed, &self.up, [HIDDEN, FEED_FORWARD], Activation::GeluTanh, Write::Replace, wide);
        linear(wide, &self.down, [FEED_FORWARD, HIDDEN], Activation::None, Write::Add, normed);
        b.norm(View::new(normed, rows, HIDDEN), &self.output_norm, View::new(hidden, rows, HIDDEN));
    }
}
