//! The pre-norm transformer block that every encoder and decoder is a stack of.

use antiphon_kernels::{
    Activation, Backend, BucketRows, CacheShape, ExpertShape, Experts, Gate, Layout, LayoutLimits, Linear,
    Mask, Norm, Out, Rotary, Routing, Storage, View, Write,
};
use anyhow::{Result, ensure};

use crate::loading::checkpoint::{Bias, Checkpoint};

#[derive(Clone, Copy, Debug)]
pub struct Dimensions {
    pub width: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub head_size: usize,
    pub feed_forward: usize,
    /// The shape of the mixture of experts, if any block has one.
    pub experts: Option<ExpertShape>,
}

impl Dimensions {
    /// Plain multi-head attention: the heads divide the width, and each has its own keys and values.
    pub fn even(width: usize, heads: usize, feed_forward: usize) -> Result<Self> {
        ensure!(
            width > 0 && width.is_multiple_of(2 * heads),
            "{heads} attention heads do not divide a width of {width} into even parts"
        );
        Ok(Self { width, heads, key_heads: heads, head_size: width / heads, feed_forward, experts: None })
    }

    pub fn queries(&self) -> usize {
        self.heads * self.head_size
    }

    pub fn keys(&self) -> usize {
        self.key_heads * self.head_size
    }

    pub fn cache(&self, layers: usize, pages: usize) -> CacheShape {
        CacheShape { layers, pages, heads: self.key_heads, head_size: self.head_size }
    }
}

pub struct Block<B: Backend> {
    pub attention: Attention<B>,
    pub rotary: Option<Rotary<B>>,
    pub cross_attention: Option<Attention<B>>,
    pub feed_forward: FeedForward<B>,
}

pub struct Attention<B: Backend> {
    pub norm: Norm<B>,
    /// Queries, keys and values; in cross-attention, queries alone.
    pub input: Linear<B>,
    pub output: Linear<B>,
}

pub struct FeedForward<B: Backend> {
    pub norm: Norm<B>,
    pub network: Network<B>,
}

pub enum Network<B: Backend> {
    Plain {
        up: Linear<B>,
        activation: Activation,
        down: Linear<B>,
    },
    /// `up` gives both halves of a SwiGLU.
    Gated {
        up: Linear<B>,
        down: Linear<B>,
    },
    Routed {
        router: Linear<B>,
        experts: Experts<B>,
    },
}

/// Two layers with an activation between, outside any block.
pub struct Mlp<B: Backend> {
    pub layers: [Linear<B>; 2],
    /// The widths of its input, its hidden layer and its output.
    pub sizes: [usize; 3],
    pub activation: Activation,
}

impl<B: Backend> Mlp<B> {
    pub fn load(
        checkpoint: &Checkpoint<B>,
        names: [String; 2],
        sizes: [usize; 3],
        activation: Activation,
    ) -> Result<Self> {
        let layer = |index: usize| {
            checkpoint.fused(
                &[(&names[index], sizes[index + 1])],
                sizes[index],
                Storage::Compact,
                Bias::Required,
            )
        };
        Ok(Self { layers: [layer(0)?, layer(1)?], sizes, activation })
    }

    pub fn outputs(&self) -> usize {
        self.sizes[2]
    }

    pub fn forward(
        &self,
        b: &B,
        x: &B::Buffer,
        rows: usize,
        inner: &mut B::Buffer,
        write: Write,
        out: Out<B>,
    ) {
        let ([first, second], [inputs, width, _]) = (&self.layers, self.sizes);
        b.linear(
            View::new(x, rows, inputs),
            first,
            self.activation,
            Write::Replace,
            View::new(&mut *inner, rows, width),
        );
        b.linear(View::new(inner, rows, width), second, Activation::None, write, out);
    }
}

/// A paged KV cache, with the layout that says where the current batch lies in it.
pub struct KvCache<B: Backend> {
    pub cache: B::Cache,
    pub layout: Layout<B>,
}

impl<B: Backend> KvCache<B> {
    /// Has capacity for `rows` in up to `spans` sequences. It starts with an empty batch, as graph capture
    /// needs.
    pub fn new(
        b: &B,
        shape: CacheShape,
        mask: Mask,
        rows: BucketRows,
        spans: usize,
        keys_per_span: usize,
    ) -> Result<Self> {
        let mut layout = Layout::new(b, mask, LayoutLimits { rows, spans, keys_per_span })?;
        layout.stage(b, [], rows)?;
        Ok(Self { cache: b.cache(shape)?, layout })
    }
}

/// A stack's activations, sized for its largest batch.
pub struct Workspace<B: Backend> {
    pub dimensions: Dimensions,
    pub rows: usize,
    /// The residual stream.
    pub hidden: B::Buffer,
    pub normed: B::Buffer,
    pub wide: B::Buffer,
    pub mixed: B::Buffer,
    routing: Option<Routing<B>>,
}

impl<B: Backend> Workspace<B> {
    pub fn new(backend: &B, dimensions: Dimensions, rows: usize) -> Result<Self> {
        let Dimensions { width, feed_forward, experts, .. } = dimensions;
        let scores = experts.map_or(0, |shape| shape.scores());
        Ok(Self {
            routing: experts.map(|shape| Routing::new(backend, shape, rows)).transpose()?,
            dimensions,
            rows,
            hidden: backend.buffer(rows * width)?,
            normed: backend.buffer(rows * width)?,
            wide: backend.buffer(
                rows * (2 * feed_forward)
                    .max(dimensions.queries() + 2 * dimensions.keys())
                    .max(width)
                    .max(scores),
            )?,
            mixed: backend.buffer(rows * feed_forward.max(dimensions.queries()))?,
        })
    }

    /// `wide = activation(layer(norm(hidden)))`
    fn project(
        &mut self,
        b: &B,
        rows: usize,
        norm: &Norm<B>,
        layer: &Linear<B>,
        outputs: usize,
        activation: Activation,
    ) {
        let width = self.dimensions.width;
        b.norm(View::new(&self.hidden, rows, width), norm, View::new(&mut self.normed, rows, width));
        let (x, out) = (View::new(&self.normed, rows, width), View::new(&mut self.wide, rows, outputs));
        b.linear(x, layer, activation, Write::Replace, out);
    }

    /// `hidden += output(attention(queries))`, where the queries open each row of `wide`.
    fn attend(
        &mut self,
        b: &B,
        rows: usize,
        stride: usize,
        pages: &KvCache<B>,
        layer: usize,
        output: &Linear<B>,
    ) {
        let (width, queries) = (self.dimensions.width, self.dimensions.queries());
        let x = View::new(&self.wide, rows, stride).columns(0..queries);
        b.attend(x, &pages.layout, &pages.cache, layer, View::new(&mut self.mixed, rows, queries));
        let (x, out) = (View::new(&self.mixed, rows, queries), View::new(&mut self.hidden, rows, width));
        b.linear(x, output, Activation::None, Write::Add, out);
    }
}

impl<B: Backend> Block<B> {
    /// Updates the first `rows` of `work.hidden`. `memory` is what cross-attention reads.
    pub fn forward(
        &self,
        b: &B,
        work: &mut Workspace<B>,
        rows: usize,
        kv: &mut KvCache<B>,
        memory: Option<&KvCache<B>>,
        layer: usize,
    ) {
        self.attend(b, work, rows, kv, memory, layer);
        self.feed_forward(b, work, rows, &kv.layout);
    }

    /// The first half of [`forward`](Self::forward). It leaves any cross-attention's queries in `work.wide`.
    pub fn attend(
        &self,
        b: &B,
        work: &mut Workspace<B>,
        rows: usize,
        kv: &mut KvCache<B>,
        memory: Option<&KvCache<B>>,
        layer: usize,
    ) {
        let dimensions = work.dimensions;
        let qkv = dimensions.queries() + 2 * dimensions.keys();
        work.project(b, rows, &self.attention.norm, &self.attention.input, qkv, Activation::None);
        b.rotate_and_store(
            View::new(&mut work.wide, rows, qkv),
            self.rotary.as_ref(),
            &kv.layout,
            &mut kv.cache,
            layer,
        );
        work.attend(b, rows, qkv, kv, layer, &self.attention.output);

        if let Some((cross, memory)) = self.cross_attention.as_ref().zip(memory) {
            work.project(b, rows, &cross.norm, &cross.input, dimensions.queries(), Activation::None);
            work.attend(b, rows, dimensions.queries(), memory, layer, &cross.output);
        }
    }

    pub fn feed_forward(&self, b: &B, work: &mut Workspace<B>, rows: usize, layout: &Layout<B>) {
        let (Dimensions { width, feed_forward, .. }, norm) = (work.dimensions, &self.feed_forward.norm);
        let (activated, down) = match &self.feed_forward.network {
            Network::Plain { up, activation, down } => {
                work.project(b, rows, norm, up, feed_forward, *activation);
                (&work.wide, down)
            }
            Network::Gated { up, down } => {
                work.project(b, rows, norm, up, 2 * feed_forward, Activation::None);
                let out = View::new(&mut work.mixed, rows, feed_forward);
                b.gate(View::new(&work.wide, rows, 2 * feed_forward), Gate::SwiGlu, out);
                (&work.mixed, down)
            }
            Network::Routed { router, experts } => {
                let scores = experts.shape().scores();
                work.project(b, rows, norm, router, scores, Activation::None);
                let (x, scores) = (View::new(&work.normed, rows, width), View::new(&work.wide, rows, scores));
                let routing =
                    work.routing.as_mut().expect("the dimensions of a stack with experts name them");
                return b.experts(
                    x,
                    scores,
                    experts,
                    layout,
                    routing,
                    View::new(&mut work.hidden, rows, width),
                );
            }
        };
        let (x, out) = (View::new(activated, rows, feed_forward), View::new(&mut work.hidden, rows, width));
        b.linear(x, down, Activation::None, Write::Add, out);
    }
}
