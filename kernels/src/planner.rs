//! A stand-in for a GPU in bf16 that computes nothing. It adds up what a model would allocate and launch, so
//! that one far too large for the machine at hand can still be planned and tested.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use crate::{
    Activation, Backend, CacheShape, Conv, DeviceKind, DeviceStats, ExpertShape, Experts, Fusion, Gate, In,
    Layout, Linear, MemoryInfo, Norm, Out, Past, Result, Rotary, Routing, RowIndex, Sampler, Segments, Snake,
    Storage, Streams, Write,
};

const VALUE_BYTES: usize = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// As the CUDA backend launches them, with one for a cuBLAS product.
    pub launches: usize,
    /// Weights that are read, if no two rows choose the same expert.
    pub weight_bytes: usize,
}

pub struct Planner {
    total: usize,
    used: Cell<usize>,
    cost: Cell<Cost>,
    stats: Arc<DeviceStats>,
}

impl Planner {
    /// A card of `total` bytes, of which its context and libraries have `used`.
    pub fn new(total: usize, used: usize) -> Self {
        Self { total, used: used.into(), cost: Cell::default(), stats: Arc::default() }
    }

    /// Of all operations since the last call.
    pub fn take_cost(&self) -> Cost {
        self.cost.take()
    }

    fn allocate(&self, bytes: usize) -> Result<usize> {
        self.memory_info()?.map_or(Ok(()), |memory| memory.require("a buffer", bytes))?;
        self.used.set(self.used.get() + bytes);
        Ok(bytes)
    }

    fn launch(&self, launches: usize, weight_bytes: usize) {
        let so_far = self.cost.get();
        self.cost.set(Cost {
            launches: so_far.launches + launches,
            weight_bytes: so_far.weight_bytes + weight_bytes,
        });
    }
}

/// Everything is just its size in bytes.
impl Backend for Planner {
    type Buffer = usize;
    type Table = usize;
    type Vector = usize;
    type Weight = usize;
    type Cache = usize;
    type Graph = ();

    fn exact(self: &Rc<Self>) -> Result<Rc<Self>> {
        Ok(Rc::clone(self))
    }

    fn kind(&self) -> DeviceKind {
        DeviceKind::Gpu
    }

    fn stats(&self) -> &Arc<DeviceStats> {
        &self.stats
    }

    fn memory_info(&self) -> Result<Option<MemoryInfo>> {
        Ok(Some(MemoryInfo {
            free: self.total - self.used.get(),
            total: self.total,
            value_bytes: VALUE_BYTES,
        }))
    }

    fn buffer(&self, len: usize) -> Result<usize> {
        self.allocate(len * VALUE_BYTES)
    }

    fn table(&self, len: usize) -> Result<usize> {
        self.allocate(4 * len)
    }

    fn vector(&self, values: &[f32]) -> Result<usize> {
        self.allocate(size_of_val(values))
    }

    fn cache(&self, shape: CacheShape) -> Result<usize> {
        self.buffer(shape.values())
    }

    fn weight(&self, outputs: usize, inputs: usize, _: Storage) -> Result<usize> {
        self.buffer(outputs * inputs.next_multiple_of(8))
    }

    fn load_rows(&self, _: &mut usize, _: usize, _: &[f32]) {}

    fn write(&self, _: &mut usize, _: &[f32]) {}

    fn write_table(&self, _: &mut usize, _: usize, _: &[u32]) {}

    fn read(&self, _: &usize, values: &mut [f32]) -> Result<()> {
        values.fill(0.0);
        Ok(())
    }

    fn read_table(&self, _: &usize, words: &mut [u32]) -> Result<()> {
        words.fill(0);
        Ok(())
    }

    fn uses_graphs(&self) -> bool {
        true
    }

    fn capture(&self, _: impl FnMut()) -> Result<()> {
        Ok(())
    }

    fn replay(&self, _: &(), forward: impl FnOnce()) -> Result<bool> {
        forward();
        Ok(true)
    }

    fn embed(&self, _: &usize, _: &RowIndex<Self>, _: Write, _: Out<Self>) {
        self.launch(1, 0);
    }

    fn gather(&self, _: In<Self>, _: &RowIndex<Self>, _: Write, _: Out<Self>) {
        self.launch(1, 0);
    }

    fn norm(&self, _: In<Self>, _: &Norm<Self>, _: Out<Self>) {
        self.launch(1, 0);
    }

    fn linear(&self, _: In<Self>, layer: &Linear<Self>, activation: Activation, _: Write, _: Out<Self>) {
        self.launch(1 + usize::from(layer.bias.is_some() || activation != Activation::None), layer.weight);
    }

    fn gate(&self, _: In<Self>, _: Gate, _: Out<Self>) {
        self.launch(1, 0);
    }

    fn experts(
        &self,
        x: In<Self>,
        _: In<Self>,
        experts: &Experts<Self>,
        _: &Layout<Self>,
        _: &mut Routing<Self>,
        _: Out<Self>,
    ) {
        let ExpertShape { routed, chosen, shared, width, inner, .. } = experts.shape;
        self.launch(5, (routed.min(x.rows * chosen) + shared) * 3 * width * inner * VALUE_BYTES);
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
        self.launch(1, conv.kernel.weight);
    }

    fn rotate_and_store(
        &self,
        _: Out<Self>,
        _: Option<&Rotary<Self>>,
        _: &Layout<Self>,
        _: &mut usize,
        _: usize,
    ) {
        self.launch(1, 0);
    }

    fn attend(&self, _: In<Self>, _: &Layout<Self>, _: &usize, _: usize, _: Out<Self>) {
        self.launch(1, 0);
    }

    fn attention_weights(&self, _: In<Self>, _: &Layout<Self>, _: &usize, _: usize, _: usize, _: Out<Self>) {
        self.launch(1, 0);
    }

    fn sample(&self, _: In<Self>, _: &mut Sampler<Self>, _: usize) {
        self.launch(1, 0);
    }
}
