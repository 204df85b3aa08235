//! The pre-norm transformer block that every encoder and decoder is a stack of.

use antiphon_kernels::{
    Activation, Backend, BucketRows, CacheShape, ExpertShape, Experts, Layout, LayoutLimits, Linear, Mask,
    Norm, Out, Rotary, Routing, Storage, View, Write,
};
use anyhow::{Result, ensure};

use crate::loading::checkpoint::{Bias, Checkpoint};
use crate::nn::graph_capture::warm_up_sizes;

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
    Routed(Experts<B>),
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
        Ok(Self {
            routing: experts.map(|shape| Routing::new(backend, shape, rows)).transpose()?,
            dimensions,
            rows,
            hidden: backend.buffer(rows * width)?,
            normed: backend.buffer(rows * width)?,
            wide: backend.buffer(
                rows * (2 * feed_forward).max(dimensions.queries() + 2 * dimensions.keys()).max(width),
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
        let (x, out) =
            (View::new(&self.hidden, rows, self.dimensions.width), View::new(&mut self.wide, rows, outputs));
        b.normed_linear(x, norm, layer, activation, &mut self.normed, out);
    }

    /// `hidden += output(mixed)`, where `mixed` is what attention gave.
    fn add_attended(&mut self, b: &B, rows: usize, output: &Linear<B>) {
        let (width, queries) = (self.dimensions.width, self.dimensions.queries());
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
        let queries = work.dimensions.queries();
        let qkv = queries + 2 * work.dimensions.keys();
        work.project(b, rows, &self.attention.norm, &self.attention.input, qkv, Activation::None);
        let (x, out) = (View::new(&mut work.wide, rows, qkv), View::new(&mut work.mixed, rows, queries));
        b.rotate_and_attend(x, self.rotary.as_ref(), &kv.layout, &mut kv.cache, layer, out);
        work.add_attended(b, rows, &self.attention.output);

        if let Some((cross, memory)) = self.cross_attention.as_ref().zip(memory) {
            work.project(b, rows, &cross.norm, &cross.input, queries, Activation::None);
            let (x, out) = (View::new(&work.wide, rows, queries), View::new(&mut work.mixed, rows, queries));
            b.attend(x, &memory.layout, &memory.cache, layer, out);
            work.add_attended(b, rows, &cross.output);
        }
    }

    /// For a stack that runs without graphs: runs the block on each of the [`warm_up_sizes`].
    pub fn warm_up(&self, b: &B, work: &mut Workspace<B>, kv: &mut KvCache<B>) -> Result<()> {
        for rows in warm_up_sizes(b, work.rows) {
            kv.layout.stage(b, [], rows)?;
            self.forward(b, work, rows.get(), kv, None, 0);
        }
        Ok(())
    }

    pub fn feed_forward(&self, b: &B, work: &mut Workspace<B>, rows: usize, layout: &Layout<B>) {
        let (Dimensions { width, feed_forward, .. }, norm) = (work.dimensions, &self.feed_forward.norm);
        let (activated, down) = match &self.feed_forward.network {
            Network::Plain { up, activation, down } => {
                work.project(b, rows, norm, up, feed_forward, *activation);
                (&work.wide, down)
            }
            Network::Gated { up, down } => {
                let (x, out) =
                    (View::new(&work.hidden, rows, width), View::new(&mut work.mixed, rows, feed_forward));
                b.normed_swiglu(x, norm, up, [&mut work.normed, &mut work.wide], out);
                (&work.mixed, down)
            }
            Network::Routed(experts) => {
                b.norm(View::new(&work.hidden, rows, width), norm, View::new(&mut work.normed, rows, width));
                let x = View::new(&work.normed, rows, width);
                let routing =
                    work.routing.as_mut().expect("the dimensions of a stack with experts name them");
                return b.experts(x, experts, layout, routing, View::new(&mut work.hidden, rows, width));
            }
        };
        let (x, out) = (View::new(activated, rows, feed_forward), View::new(&mut work.hidden, rows, width));
        b.linear(x, down, Activation::None, Write::Add, out);
    }
}
