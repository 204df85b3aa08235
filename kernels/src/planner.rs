//! A stand-in for a GPU that computes nothing. It adds up what a model would allocate and launch, so that one far too
//! large for the machine at hand can still be planned and tested.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use crate::cuda::operations::MOST_TABLES;
use crate::cuda::{Form, attention, linear};
use crate::{
    Activation, Backend, CacheShape, Conv, DeviceKind, DeviceStats, ExpertShape, Experts, Fusion, Gate, In,
    Layout, Linear, MemoryInfo, Norm, Out, Past, Precision, Result, Rotary, Routing, RowIndex, Sampler,
    Segments, Snake, Storage, StoredMatrix, Streams, Write, unfused,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// As the CUDA backend launches them, with one for a cuBLAS product.
    pub launches: usize,
    /// Weights that are read, if no two rows choose the same expert.
    pub weight_bytes: usize,
}

/// Bytes of a card's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub weights: usize,
    pub caches: usize,
    /// Activations and tables.
    pub buffers: usize,
}

impl Usage {
    pub fn total(&self) -> usize {
        self.weights + self.caches + self.buffers
    }
}

/// What the planners of one card share, whatever their precision.
#[derive(Default)]
struct Card {
    total: usize,
    used: Cell<usize>,
    usage: Cell<Usage>,
    last_cache: Cell<Option<CacheShape>>,
    cost: Cell<Cost>,
    stats: Arc<DeviceStats>,
}

pub struct Planner {
    card: Rc<Card>,
    precision: Precision,
}

impl Planner {
    /// A card of `total` bytes, of which its context and libraries have `used`.
    pub fn new(precision: Precision, total: usize, used: usize) -> Self {
        Self { card: Card { total, used: used.into(), ..Card::default() }.into(), precision }
    }

    /// Of all operations since the last call.
    pub fn take_cost(&self) -> Cost {
        self.card.cost.take()
    }

    /// Of all allocations since the last call.
    pub fn take_usage(&self) -> Usage {
        self.card.usage.take()
    }

    pub fn last_cache(&self) -> Option<CacheShape> {
        self.card.last_cache.get()
    }

    fn memory(&self) -> MemoryInfo {
        let Card { total, ref used, .. } = *self.card;
        let value_bytes = if self.precision == Precision::F32 { 4 } else { 2 };
        MemoryInfo { free: total - used.get(), total, value_bytes }
    }

    fn allocate(&self, bytes: usize, kind: fn(&mut Usage) -> &mut usize) -> Result<()> {
        self.memory().require("a buffer", bytes)?;
        self.card.used.update(|used| used + bytes);
        let mut usage = self.card.usage.get();
        *kind(&mut usage) += bytes;
        self.card.usage.set(usage);
        Ok(())
    }

    fn launch(&self, launches: usize, weight_bytes: usize) {
        self.card.stats.launches.add(launches);
        self.card.cost.update(|so_far| Cost {
            launches: so_far.launches + launches,
            weight_bytes: so_far.weight_bytes + weight_bytes,
        });
    }

    /// Counts a product with its norm fused, if the CUDA backend would do it so.
    fn try_fused(&self, x: &In<Self>, norm: &Norm<Self>, weight: Form) -> bool {
        let is_fused = linear::fuses(norm) && is_skinny(x, weight, true);
        if is_fused {
            self.launch(1, weight.bytes());
        }
        is_fused
    }
}

fn is_skinny(x: &In<Planner>, weight: Form, is_fused: bool) -> bool {
    [x.offset, x.width, x.stride].iter().all(|size| size.is_multiple_of(8))
        && linear::is_skinny(weight, x.rows, is_fused, false)
}

impl Backend for Planner {
    type Buffer = ();
    type Table = ();
    type Vector = ();
    type Weight = Form;
    type Cache = ();
    type Graph = ();

    fn exact(self: &Rc<Self>) -> Result<Rc<Self>> {
        Ok(Rc::new(Self { card: Rc::clone(&self.card), precision: Precision::F32 }))
    }

    fn kind(&self) -> DeviceKind {
        DeviceKind::Gpu
    }

    fn precision(&self) -> Precision {
        self.precision
    }

    fn stats(&self) -> &Arc<DeviceStats> {
        &self.card.stats
    }

    fn memory_info(&self) -> Result<Option<MemoryInfo>> {
        Ok(Some(self.memory()))
    }

    fn buffer(&self, len: usize) -> Result<()> {
        self.allocate(len * self.memory().value_bytes, |usage| &mut usage.buffers)
    }

    fn table(&self, len: usize) -> Result<()> {
        self.allocate(4 * len, |usage| &mut usage.buffers)
    }

    fn vector(&self, values: &[f32]) -> Result<()> {
        self.allocate(size_of_val(values), |usage| &mut usage.weights)
    }

    fn cache(&self, shape: CacheShape) -> Result<()> {
        self.card.last_cache.set(Some(shape));
        self.allocate(shape.values() * self.memory().value_bytes, |usage| &mut usage.caches)
    }

    fn weight(&self, outputs: usize, inputs: usize, storage: Storage) -> Result<Form> {
        let form = Form::new(self.precision, outputs, inputs, storage);
        self.allocate(form.bytes(), |usage| &mut usage.weights).map(|()| form)
    }

    fn load(&self, _: &mut Form, _: usize, _: &StoredMatrix) -> Result<()> {
        Ok(())
    }

    fn write(&self, _: &mut (), _: &[f32]) {}

    fn write_table(&self, _: &mut (), _: usize, _: &[u32]) {}

    fn read(&self, _: &(), values: &mut [f32]) -> Result<()> {
        values.fill(0.0);
        Ok(())
    }

    fn read_table(&self, _: &(), words: &mut [u32]) -> Result<()> {
        words.fill(0);
        Ok(())
    }

    fn uses_graphs(&self) -> bool {
        true
    }

    fn capture(&self, mut forward: impl FnMut()) -> Result<()> {
        forward();
        Ok(())
    }

    fn replay(&self, _: &(), forward: impl FnOnce()) -> Result<bool> {
        forward();
        Ok(true)
    }

    fn embed(&self, _: &Form, _: &RowIndex<Self>, _: Write, _: Out<Self>) {
        self.launch(1, 0);
    }

    fn embed_sum(&self, lookups: &[(&Form, &RowIndex<Self>)], _: Write, _: Out<Self>) {
        self.launch(lookups.len().div_ceil(MOST_TABLES), 0);
    }

    fn gather(&self, _: In<Self>, _: &RowIndex<Self>, _: Write, _: Out<Self>) {
        self.launch(1, 0);
    }

    fn norm(&self, _: In<Self>, _: &Norm<Self>, _: Out<Self>) {
        self.launch(1, 0);
    }

    fn linear(&self, x: In<Self>, layer: &Linear<Self>, activation: Activation, _: Write, _: Out<Self>) {
        let around_cublas =
            [layer.weight.quantization().is_some(), layer.bias.is_some() || activation != Activation::None];
        let more =
            around_cublas.into_iter().filter(|&is_needed| is_needed && !is_skinny(&x, layer.weight, false));
        self.launch(1 + more.count(), layer.weight.bytes());
    }

    fn gate(&self, _: In<Self>, _: Gate, _: Out<Self>) {
        self.launch(1, 0);
    }

    fn normed_linear(
        &self,
        x: In<Self>,
        norm: &Norm<Self>,
        layer: &Linear<Self>,
        activation: Activation,
        spare: &mut (),
        out: Out<Self>,
    ) {
        if !self.try_fused(&x, norm, layer.weight) {
            unfused::normed_linear(self, x, norm, layer, activation, spare, out);
        }
    }

    fn normed_swiglu(
        &self,
        x: In<Self>,
        norm: &Norm<Self>,
        layer: &Linear<Self>,
        spares: [&mut (); 2],
        out: Out<Self>,
    ) {
        if layer.bias.is_some() || !self.try_fused(&x, norm, layer.weight) {
            unfused::normed_swiglu(self, x, norm, layer, spares, out);
        }
    }

    fn experts(
        &self,
        x: In<Self>,
        experts: &Experts<Self>,
        _: &Layout<Self>,
        _: &mut Routing<Self>,
        _: Out<Self>,
    ) {
        let shape @ ExpertShape { routed, chosen, shared, .. } = experts.shape;
        let each = (experts.up.bytes() + experts.down.bytes()) / shape.count();
        self.launch(5, experts.router.bytes() + (routed.min(x.rows * chosen) + shared) * each);
    }

    fn carry(
        &self,
        _: In<Self>,
        _: Option<&Snake<Self>>,
        _: &Streams<Self>,
        _: &mut Past<Self>,
        _: Out<Self>,
    ) {
        self.launch(1, 0);
    }

    fn convolve(&self, _: In<Self>, conv: &Conv<Self>, _: &Segments<Self>, _: Fusion<Self>, _: Out<Self>) {
        self.launch(1, conv.kernel.weight.bytes());
    }

    fn modulate(&self, _: In<Self>, _: &Segments<Self>, _: In<Self>, _: Option<&Snake<Self>>, _: Out<Self>) {
        self.launch(1, 0);
    }

    fn fold_instance_norm(&self, _: In<Self>, _: &Segments<Self>, _: f32, _: Out<Self>) {
        self.launch(1, 0);
    }

    fn lstm(&self, _: In<Self>, recurrent: &[Self::Weight; 2], _: &Segments<Self>, _: Out<Self>) {
        self.launch(1, recurrent.iter().map(|weight| weight.bytes()).sum());
    }

    fn rotate_and_store(
        &self,
        _: Out<Self>,
        _: Option<&Rotary<Self>>,
        _: &Layout<Self>,
        _: &mut (),
        _: usize,
    ) {
        self.launch(1, 0);
    }

    fn attend(&self, _: In<Self>, _: &Layout<Self>, _: &(), _: usize, _: Out<Self>) {
        self.launch(1, 0);
    }

    fn rotate_and_attend(
        &self,
        _: Out<Self>,
        _: Option<&Rotary<Self>>,
        layout: &Layout<Self>,
        _: &mut (),
        _: usize,
        _: Out<Self>,
    ) {
        self.launch(if attention::is_fused(layout.limits.keys_per_span) { 1 } else { 2 }, 0);
    }

    fn attention_weights(&self, _: In<Self>, _: &Layout<Self>, _: &(), _: usize, _: usize, _: Out<Self>) {
        self.launch(1, 0);
    }

    fn sample(&self, _: In<Self>, _: &mut Sampler<Self>, _: usize) {
        self.launch(1, 0);
    }
}
