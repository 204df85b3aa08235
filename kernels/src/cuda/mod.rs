//! The CUDA backend, for NVIDIA cards from Ampere on.
//!
//! It links nothing: the driver, NVRTC and cuBLAS are found at run time, and the kernels in `cu/` are compiled
//! then. Sums are f32 in every precision. A row's result does not depend on what its batch mates hold, but its
//! last bits may depend on the bucket, by which a product chooses its kernel and attention its splits.

mod arguments;
pub(crate) mod attention;
mod blas;
mod compiler;
mod context;
mod device;
mod experts;
mod graph;
mod kernel;
mod libraries;
pub(crate) mod linear;
#[cfg(test)]
mod machine_code_tests;
mod memory;
pub(crate) mod operations;
mod sequences;
mod sources;
mod staging;
mod upload;
mod weight;

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Deref;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};

use self::arguments::{Epilogue, Matrix};
use self::attention::{Cache, HeadKernels};
use self::context::call;
use self::device::Device;
use self::graph::Graph;
pub use self::libraries::{Card, Version};
use self::memory::{Buffer, Memory, Real, Words};
use self::operations::Kernels;
pub use self::weight::Form;
use self::weight::{ProductKernels, Weight};
use crate::{
    Activation, Backend, CacheShape, Conv, DeviceKind, DeviceStats, Error, Experts, Fusion, Gate, In, Layout,
    Linear, MemoryInfo, Norm, Out, Past, Precision, Quantization, Result, Rotary, Routing, RowIndex, Sampler,
    Segments, Snake, Storage, StoredMatrix, Streams, View, Write, unfused,
};

#[derive(Clone, Debug)]
pub struct Options {
    pub precision: Precision,
    /// Leaves every dense product that is not quantised to cuBLAS, which fuses nothing.
    pub prefer_cublas: bool,
    /// Where compiled kernels are kept.
    pub kernel_cache: Option<PathBuf>,
    /// A folder whose files take the place of the built-in sources of the same names.
    pub kernel_sources: Option<PathBuf>,
}

pub struct Cuda {
    device: Rc<Device>,
    precision: Precision,
    real: Real,
    prefer_cublas: bool,
    kernels: Kernels,
    /// By the channels of a head. They are loaded with the first cache that needs them.
    head_kernels: RefCell<HashMap<usize, Rc<HeadKernels>>>,
    /// Likewise by the format of a weight.
    product_kernels: RefCell<HashMap<Option<Quantization>, Rc<ProductKernels>>>,
}

impl Cuda {
    pub fn open(card: Card, options: &Options) -> Result<Self> {
        if options.precision == Precision::Int8 {
            return Err(Error::Unavailable(
                "int8 is not available on a GPU: use bf16, f32, int4 or fp8".into(),
            ));
        }
        Self::on(Rc::new(Device::open(card, options)?), options.precision, options.prefer_cublas)
    }

    fn on(device: Rc<Device>, precision: Precision, prefer_cublas: bool) -> Result<Self> {
        let real = Real::of(precision);
        Ok(Self {
            kernels: Kernels::load(&device, real)?,
            device,
            precision,
            real,
            prefer_cublas,
            head_kernels: RefCell::default(),
            product_kernels: RefCell::default(),
        })
    }

    /// The same card with [`Options::prefer_cublas`], to compare the two.
    pub fn preferring_cublas(&self) -> Result<Self> {
        Self::on(Rc::clone(&self.device), self.precision, true)
    }

    pub fn card(&self) -> &Card {
        &self.device.card
    }

    pub fn nvrtc_version(&self) -> Version {
        self.device.compiler.version
    }

    pub fn cublas_version(&self) -> Version {
        self.device.blas.version
    }

    /// The driver's own copy, which is the yardstick for the kernels' bandwidth.
    pub fn copy(&self, from: &Buffer, to: &mut Buffer) {
        let (bytes, context) = (from.memory.bytes(), &self.device.context);
        let (from, to) = (from.memory.address(0, bytes), to.memory.address(0, bytes));
        self.device.flush();
        // SAFETY: both buffers are that long, and they are not the same one.
        context.note(unsafe { call!(cuMemcpyDtoDAsync_v2(to, from, bytes, context.stream)) });
    }

    /// Every operation passes a view through here first, which also sends whatever was staged for it.
    fn matrix(&self, view: &View<impl Deref<Target = Buffer>>) -> Matrix {
        self.device.flush();
        Matrix::new(view, self.real)
    }

    fn post(&self, target: &Memory, real: Real, first: usize, words: &[u32]) {
        self.device.staging.borrow_mut().post(target, real, first, words);
    }
}

impl Backend for Cuda {
    type Buffer = Buffer;
    type Table = Words;
    type Vector = Words;
    type Weight = Weight;
    type Cache = Cache;
    type Graph = Graph;

    fn exact(self: &Rc<Self>) -> Result<Rc<Self>> {
        match self.real {
            Real::F32 => Ok(Rc::clone(self)),
            Real::Bf16 => Self::on(Rc::clone(&self.device), Precision::F32, self.prefer_cublas).map(Rc::new),
        }
    }

    fn kind(&self) -> DeviceKind {
        DeviceKind::Gpu
    }

    fn precision(&self) -> Precision {
        self.precision
    }

    fn stats(&self) -> &Arc<DeviceStats> {
        &self.device.context.stats
    }

    fn memory_info(&self) -> Result<Option<MemoryInfo>> {
        memory::memory_info(self.real).map(Some)
    }

    fn buffer(&self, len: usize) -> Result<Buffer> {
        Ok(Buffer { memory: Memory::new(&self.device.context, len * self.real.bytes())?, real: self.real })
    }

    fn table(&self, len: usize) -> Result<Words> {
        Memory::zeroed(&self.device.context, 4 * len).map(Words)
    }

    fn vector(&self, values: &[f32]) -> Result<Words> {
        let memory = Memory::new(&self.device.context, size_of_val(values))?;
        self.post(&memory, Real::F32, 0, cast_slice(values));
        Ok(Words(memory))
    }

    fn cache(&self, shape: CacheShape) -> Result<Cache> {
        Cache::new(self, shape)
    }

    fn weight(&self, outputs: usize, inputs: usize, storage: Storage) -> Result<Weight> {
        Weight::zeros(self, Form::new(self.precision, outputs, inputs, storage))
    }

    fn load(&self, weight: &mut Weight, first_output: usize, rows: &StoredMatrix) -> Result<()> {
        self.device.uploader.borrow_mut().load(&self.device.scratch, weight, first_output, rows)
    }

    fn write(&self, buffer: &mut Buffer, values: &[f32]) {
        self.post(&buffer.memory, buffer.real, 0, cast_slice(values));
    }

    fn write_table(&self, table: &mut Words, offset: usize, words: &[u32]) {
        self.post(&table.0, Real::F32, offset, words);
    }

    fn read(&self, buffer: &Buffer, values: &mut [f32]) -> Result<()> {
        self.device.staging.borrow_mut().fetch(&buffer.memory, buffer.real, cast_slice_mut(values))
    }

    fn read_table(&self, table: &Words, words: &mut [u32]) -> Result<()> {
        self.device.staging.borrow_mut().fetch(&table.0, Real::F32, words)
    }

    fn uses_graphs(&self) -> bool {
        true
    }

    fn capture(&self, mut forward: impl FnMut()) -> Result<Graph> {
        // cuBLAS loads a kernel when it first needs it, which it must not do during a capture.
        forward();
        self.device.finish()?;
        Graph::capture(&self.device.context, forward)
    }

    fn replay(&self, graph: &Graph, _: impl FnOnce()) -> Result<bool> {
        self.device.flush();
        graph.launch();
        Ok(true)
    }

    fn embed(&self, weight: &Weight, rows: &RowIndex<Self>, write: Write, out: Out<Self>) {
        operations::select_rows(self, weight.matrix(self.real), rows, write, self.matrix(&out));
    }

    fn embed_sum(&self, lookups: &[(&Weight, &RowIndex<Self>)], write: Write, out: Out<Self>) {
        operations::sum_rows(self, lookups, write, self.matrix(&out));
    }

    fn gather(&self, x: In<Self>, rows: &RowIndex<Self>, write: Write, out: Out<Self>) {
        operations::select_rows(self, self.matrix(&x), rows, write, self.matrix(&out));
    }

    fn norm(&self, x: In<Self>, norm: &Norm<Self>, out: Out<Self>) {
        operations::norm(self, self.matrix(&x), norm, self.matrix(&out));
    }

    fn linear(
        &self,
        x: In<Self>,
        layer: &Linear<Self>,
        activation: Activation,
        write: Write,
        out: Out<Self>,
    ) {
        let epilogue = Epilogue::new(layer.bias.as_ref(), activation, None, write, self.matrix(&out));
        linear::linear(self, self.matrix(&x), &layer.weight, epilogue);
    }

    fn normed_linear(
        &self,
        x: In<Self>,
        norm: &Norm<Self>,
        layer: &Linear<Self>,
        activation: Activation,
        spare: &mut Buffer,
        out: Out<Self>,
    ) {
        let epilogue =
            Epilogue::new(layer.bias.as_ref(), activation, None, Write::Replace, self.matrix(&out));
        if !linear::try_fused(self, self.matrix(&x), norm, &layer.weight, false, epilogue) {
            unfused::normed_linear(self, x, norm, layer, activation, spare, out);
        }
    }

    fn normed_swiglu(
        &self,
        x: In<Self>,
        norm: &Norm<Self>,
        layer: &Linear<Self>,
        spares: [&mut Buffer; 2],
        out: Out<Self>,
    ) {
        let epilogue = Epilogue::new(None, Activation::None, None, Write::Replace, self.matrix(&out));
        if layer.bias.is_some()
            || !linear::try_fused(self, self.matrix(&x), norm, &layer.weight, true, epilogue)
        {
            unfused::normed_swiglu(self, x, norm, layer, spares, out);
        }
    }

    fn gate(&self, x: In<Self>, gate: Gate, out: Out<Self>) {
        operations::gate(self, self.matrix(&x), gate, self.matrix(&out));
    }

    fn experts(
        &self,
        x: In<Self>,
        experts: &Experts<Self>,
        layout: &Layout<Self>,
        routing: &mut Routing<Self>,
        out: Out<Self>,
    ) {
        experts::experts(self, self.matrix(&x), experts, layout, routing, self.matrix(&out));
    }

    fn carry(
        &self,
        x: In<Self>,
        snake: Option<&Snake<Self>>,
        streams: &Streams<Self>,
        past: &mut Past<Self>,
        out: Out<Self>,
    ) {
        operations::carry(self, self.matrix(&x), snake, streams, past, self.matrix(&out));
    }

    fn convolve(
        &self,
        x: In<Self>,
        conv: &Conv<Self>,
        segments: &Segments<Self>,
        fusion: Fusion<Self>,
        out: Out<Self>,
    ) {
        let (bias, residual) = (conv.kernel.bias.as_ref(), fusion.residual.map(|view| self.matrix(&view)));
        let epilogue = Epilogue::new(bias, fusion.activation, residual, fusion.write, self.matrix(&out));
        operations::convolve(self, self.matrix(&x), conv, segments, fusion.leak, epilogue);
    }

    fn modulate(
        &self,
        x: In<Self>,
        segments: &Segments<Self>,
        affine: In<Self>,
        snake: Option<&Snake<Self>>,
        out: Out<Self>,
    ) {
        sequences::modulate(self, self.matrix(&x), segments, self.matrix(&affine), snake, self.matrix(&out));
    }

    fn fold_instance_norm(&self, x: In<Self>, segments: &Segments<Self>, epsilon: f32, affine: Out<Self>) {
        sequences::fold_instance_norm(self, self.matrix(&x), segments, epsilon, self.matrix(&affine));
    }

    fn lstm(&self, x: In<Self>, recurrent: &[Self::Weight; 2], segments: &Segments<Self>, out: Out<Self>) {
        sequences::lstm(self, self.matrix(&x), recurrent, segments, self.matrix(&out));
    }

    fn rotate_and_store(
        &self,
        qkv: Out<Self>,
        rotary: Option<&Rotary<Self>>,
        layout: &Layout<Self>,
        cache: &mut Cache,
        layer: usize,
    ) {
        cache.rotate_and_store(self, self.matrix(&qkv), rotary, layout, layer);
    }

    fn attend(&self, queries: In<Self>, layout: &Layout<Self>, cache: &Cache, layer: usize, out: Out<Self>) {
        cache.attend(self, self.matrix(&queries), layout, layer, self.matrix(&out));
    }

    fn rotate_and_attend(
        &self,
        qkv: Out<Self>,
        rotary: Option<&Rotary<Self>>,
        layout: &Layout<Self>,
        cache: &mut Cache,
        layer: usize,
        out: Out<Self>,
    ) {
        if attention::is_fused(layout.limits.keys_per_span) {
            cache.rotate_and_attend(self, self.matrix(&qkv), rotary, layout, layer, self.matrix(&out));
        } else {
            unfused::rotate_and_attend(self, qkv, rotary, layout, cache, layer, out);
        }
    }

    fn attention_weights(
        &self,
        queries: In<Self>,
        layout: &Layout<Self>,
        cache: &Cache,
        layer: usize,
        head: usize,
        out: Out<Self>,
    ) {
        cache.weigh(self, self.matrix(&queries), layout, layer, head, self.matrix(&out));
    }

    fn sample(&self, logits: In<Self>, sampler: &mut Sampler<Self>, pass: usize) {
        operations::sample(self, self.matrix(&logits), sampler, pass);
    }
}
