//! The contract between models and devices.
//!
//! Operations write into buffers that already exist and return nothing, so a forward pass can neither
//! allocate nor read back, and a device may record it once and replay it. Whatever changes from step to step
//! (tokens, positions, lengths, pages, random numbers) therefore lives in a [`Backend::Table`]. A device's
//! failure surfaces at the next read. Shapes that disagree are a bug in the model, and panic.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use crate::weights::GROUP;
use crate::{
    Activation, Bytes, Conv, DeviceStats, Experts, Fusion, Gate, In, Layout, Linear, MemoryInfo, Norm, Out,
    PAGE_TOKENS, Past, Quantization, Rotary, Routing, RowIndex, Sampler, Segments, Snake, Storage,
    StoredMatrix, Streams, View, Write, unfused,
};

/// The row index that stands for "no row" in the padding of a bucket.
pub const PADDING: u32 = u32::MAX;
/// The row index that stands for a row of zeros.
pub const BLANK: u32 = u32::MAX - 1;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{needed} {what} do not fit the limit of {limit}")]
    Capacity { what: &'static str, needed: usize, limit: usize },
    #[error("the forward pass for bucket {0} differs from the one that was captured")]
    UnstableGraph(usize),
    #[error("the model produced logits that are not numbers")]
    InvalidLogits,
    #[error("the device failed: {0}")]
    Device(String),
    #[error("cannot read the weights: {0}")]
    Read(std::io::Error),
    /// This machine has no card, or no driver for one.
    #[error("{0}")]
    NoGpu(String),
    /// What is missing from this machine, and how to get it.
    #[error("{0}")]
    Unavailable(String),
    #[error("the GPU has {free} free of {total}, and {needed} are needed for {what}")]
    OutOfMemory { what: String, needed: Bytes, free: Bytes, total: Bytes },
}

impl Error {
    pub(crate) fn check_capacity(what: &'static str, needed: usize, limit: usize) -> Result<()> {
        if needed <= limit { Ok(()) } else { Err(Self::Capacity { what, needed, limit }) }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    /// Nothing is rounded below f32.
    F32,
    /// On a GPU: weights, activations, keys and values in bf16, and sums in f32.
    Bf16,
    /// On the CPU: products in int8 with a scale per 64 inputs, and keys and values in f16.
    Int8,
    /// Bf16 on a GPU and int8 on the CPU, but for the weights that are [`Storage::Quantizable`].
    Int4,
    /// Likewise, on a GPU.
    Fp8,
}

impl Precision {
    /// The format that a weight of this storage and width is held in, if it is a quantised one.
    pub fn quantization(self, storage: Storage, inputs: usize) -> Option<Quantization> {
        let format = match (self, storage) {
            (Self::Bf16 | Self::Int4 | Self::Fp8, Storage::Quantized(stored)) => stored,
            (Self::Int4, Storage::Quantizable | Storage::Sensitive) => Quantization::Int4,
            (Self::Fp8, Storage::Quantizable | Storage::Sensitive) => Quantization::Fp8,
            _ => return None,
        };
        inputs.is_multiple_of(GROUP).then_some(format)
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    Cpu { threads: usize },
    Gpu,
}

/// Keys and values for `pages` pages of [`PAGE_TOKENS`] tokens, in every layer.
#[derive(Clone, Copy, Debug)]
pub struct CacheShape {
    pub layers: usize,
    pub pages: usize,
    pub heads: usize,
    pub head_size: usize,
}

impl CacheShape {
    /// The head size, filled up to whole vectors.
    pub(crate) fn channels(&self) -> usize {
        self.head_size.next_multiple_of(16)
    }

    pub fn values(&self) -> usize {
        self.layers * self.pages * self.heads * 2 * PAGE_TOKENS * self.channels()
    }
}

/// A device. Activations are row-major, with one row per token or time step.
pub trait Backend: Sized + 'static {
    /// Activations, in the device's working type.
    type Buffer;
    /// 32-bit words that the host stages before a step, or reads after it.
    type Table;
    /// Small f32 parameters: biases, gains, frequencies.
    type Vector;
    /// An `outputs x inputs` matrix, in whatever form the device multiplies fastest.
    type Weight;
    type Cache;
    /// A recorded forward pass.
    type Graph;

    /// The same device with activations in f32, for a model whose rounding would be heard.
    fn exact(self: &Rc<Self>) -> Result<Rc<Self>>;
    fn kind(&self) -> DeviceKind;
    fn precision(&self) -> Precision;
    fn stats(&self) -> &Arc<DeviceStats>;
    /// The device's own memory, if it has any.
    fn memory_info(&self) -> Result<Option<MemoryInfo>>;

    /// Its contents are undefined.
    fn buffer(&self, len: usize) -> Result<Self::Buffer>;
    fn table(&self, len: usize) -> Result<Self::Table>;
    fn vector(&self, values: &[f32]) -> Result<Self::Vector>;
    fn cache(&self, shape: CacheShape) -> Result<Self::Cache>;
    /// A matrix of zeros, to be filled by [`load`](Self::load).
    fn weight(&self, outputs: usize, inputs: usize, storage: Storage) -> Result<Self::Weight>;
    /// Sets whole rows from `first_output` on, so that several matrices can be fused. They stream in, and are
    /// converted on the way if the weight is held in another form.
    fn load(&self, weight: &mut Self::Weight, first_output: usize, rows: &StoredMatrix) -> Result<()>;

    fn write(&self, buffer: &mut Self::Buffer, values: &[f32]);
    /// Writes at rising offsets reach a GPU in one copy.
    fn write_table(&self, table: &mut Self::Table, offset: usize, words: &[u32]);
    /// Waits for the device, then copies out the start of `buffer`.
    fn read(&self, buffer: &Self::Buffer, values: &mut [f32]) -> Result<()>;
    fn read_table(&self, table: &Self::Table, words: &mut [u32]) -> Result<()>;

    /// Whether batches are padded to buckets and replayed. If not, a step computes its real rows only.
    fn uses_graphs(&self) -> bool;
    /// `forward` may also be run for real, on whatever is staged.
    fn capture(&self, forward: impl FnMut()) -> Result<Self::Graph>;
    /// Runs what `graph` recorded. A device that keeps recordings ignores `forward`; one that runs it again
    /// returns `false` if it did not do what was recorded.
    fn replay(&self, graph: &Self::Graph, forward: impl FnOnce()) -> Result<bool>;

    /// `out[r] = weight[rows[r]]`.
    fn embed(&self, weight: &Self::Weight, rows: &RowIndex<Self>, write: Write, out: Out<Self>);
    /// The sum of several [`embed`](Self::embed)s, which a GPU rounds once.
    fn embed_sum(&self, lookups: &[(&Self::Weight, &RowIndex<Self>)], write: Write, out: Out<Self>) {
        let View { buffer, offset, rows, width, stride } = out;
        for (index, (weight, indices)) in lookups.iter().enumerate() {
            let write = if index == 0 { write } else { Write::Add };
            self.embed(weight, indices, write, View { buffer, offset, rows, width, stride });
        }
    }
    /// `out[r] = x[rows[r]]`.
    fn gather(&self, x: In<Self>, rows: &RowIndex<Self>, write: Write, out: Out<Self>);
    fn norm(&self, x: In<Self>, norm: &Norm<Self>, out: Out<Self>);
    /// `out = activation(x * weight^T + bias)`.
    fn linear(&self, x: In<Self>, layer: &Linear<Self>, activation: Activation, write: Write, out: Out<Self>);
    /// Joins the two halves of each row of `x` into a row of `out`.
    fn gate(&self, x: In<Self>, gate: Gate, out: Out<Self>);
    /// [`norm`](Self::norm), then [`linear`](Self::linear). `spare` must have room for `x`, and is left undefined.
    fn normed_linear(
        &self,
        x: In<Self>,
        norm: &Norm<Self>,
        layer: &Linear<Self>,
        activation: Activation,
        spare: &mut Self::Buffer,
        out: Out<Self>,
    ) {
        unfused::normed_linear(self, x, norm, layer, activation, spare, out);
    }
    /// The same, then a SwiGLU [`gate`](Self::gate). The second spare must have room for twice `out`.
    fn normed_swiglu(
        &self,
        x: In<Self>,
        norm: &Norm<Self>,
        layer: &Linear<Self>,
        spares: [&mut Self::Buffer; 2],
        out: Out<Self>,
    ) {
        unfused::normed_swiglu(self, x, norm, layer, spares, out);
    }
    /// Adds to each row of `out` the weighted outputs of the experts that the router chooses for that row of `x`, by
    /// scores in f32. Rows that are padding in `layout` are left alone.
    fn experts(
        &self,
        x: In<Self>,
        experts: &Experts<Self>,
        layout: &Layout<Self>,
        routing: &mut Routing<Self>,
        out: Out<Self>,
    );
    /// Writes each stream's past and then its rows of `snake(x)`, where [`Past::segments`] says. The last of
    /// these rows become its past.
    fn carry(
        &self,
        x: In<Self>,
        snake: Option<&Snake<Self>>,
        streams: &Streams<Self>,
        past: &mut Past<Self>,
        out: Out<Self>,
    );
    /// Convolves each segment along its rows, with zeros beyond its ends.
    fn convolve(
        &self,
        x: In<Self>,
        conv: &Conv<Self>,
        segments: &Segments<Self>,
        fusion: Fusion<Self>,
        out: Out<Self>,
    );
    /// `out = snake(x * scale + shift)`, where `affine` has a row of `[scale | shift]` for each segment. Here and in the
    /// next two operations, each segment has some rows and is [in place](crate::Segment::in_place).
    fn modulate(
        &self,
        x: In<Self>,
        segments: &Segments<Self>,
        affine: In<Self>,
        snake: Option<&Snake<Self>>,
        out: Out<Self>,
    );
    /// Folds each channel's mean and variance over a segment into that segment's row of `affine`, so that
    /// [`modulate`](Self::modulate) does an instance norm before the scale and shift that the row held.
    fn fold_instance_norm(&self, x: In<Self>, segments: &Segments<Self>, epsilon: f32, affine: Out<Self>);
    /// The recurrence of a bidirectional LSTM over each segment. A row of `x` has the input's share of the gates,
    /// `[input | output | forget | cell]`, for the forward direction and then for the backward one. A row of `out` has
    /// the two hidden states. The weights are stored [`Exact`](Storage::Exact).
    fn lstm(&self, x: In<Self>, recurrent: &[Self::Weight; 2], segments: &Segments<Self>, out: Out<Self>);
    /// Takes rows of `[queries | keys | values]`, where there may be no queries. Rotates queries and keys in
    /// place, and stores keys and values where `layout` says.
    fn rotate_and_store(
        &self,
        qkv: Out<Self>,
        rotary: Option<&Rotary<Self>>,
        layout: &Layout<Self>,
        cache: &mut Self::Cache,
        layer: usize,
    );
    /// Scaled dot-product attention of each span's queries over its pages. Query heads share cached heads in
    /// equal groups. Rows outside every span are left as they were, and spans after the last row are ignored.
    fn attend(
        &self,
        queries: In<Self>,
        layout: &Layout<Self>,
        cache: &Self::Cache,
        layer: usize,
        out: Out<Self>,
    );
    /// [`rotate_and_store`](Self::rotate_and_store), then [`attend`](Self::attend). Rows of `qkv` outside every span are
    /// left undefined.
    fn rotate_and_attend(
        &self,
        qkv: Out<Self>,
        rotary: Option<&Rotary<Self>>,
        layout: &Layout<Self>,
        cache: &mut Self::Cache,
        layer: usize,
        out: Out<Self>,
    ) {
        unfused::rotate_and_attend(self, qkv, rotary, layout, cache, layer, out);
    }
    /// The softmax weights behind [`attend`](Self::attend) for one query head, a column for each key. Columns
    /// past the keys that a row sees are zero, and keys past the columns are left out.
    fn attention_weights(
        &self,
        queries: In<Self>,
        layout: &Layout<Self>,
        cache: &Self::Cache,
        layer: usize,
        head: usize,
        out: Out<Self>,
    );
    /// Draws a token from each row of `logits`, as staged in `sampler` for this pass.
    fn sample(&self, logits: In<Self>, sampler: &mut Sampler<Self>, pass: usize);
}
