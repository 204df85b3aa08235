//! The CPU backend.
//!
//! A row's result is the same, bit for bit, whatever shares its batch, however a prompt is cut into chunks
//! and however many threads run. It may differ between instruction sets.

mod arena;
mod attention;
mod cache;
mod carry;
mod conv;
mod experts;
mod host;
mod int16;
mod linear;
mod lstm;
mod math;
mod memory;
mod modulation;
mod pool;
mod quantized;
mod rowwise;
mod sample;
mod simd;
mod tile;
mod weight;
mod winograd;

use std::cell::RefCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use self::arena::Arena;
use self::cache::Cache;
pub use self::host::keep_host_libraries_single_threaded;
use self::memory::{Aligned, Rows, RowsMut};
use self::pool::Pool;
use self::quantized::{Format, Group};
pub use self::simd::Isa;
use self::simd::Kernel;
use self::tile::Epilogue;
use self::weight::Weight;
use crate::{
    Activation, BLANK, Backend, CacheShape, Conv, DeviceKind, DeviceStats, Error, Experts, Fusion, Gate, In,
    Layout, Linear, MemoryInfo, Norm, Out, PADDING, Past, Precision, Quantization, Result, Rotary, Routing,
    RowIndex, Sampler, Segments, Snake, Storage, StoredMatrix, Streams, View, Write,
};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub precision: Precision,
    pub threads: usize,
    pub isa: Isa,
    /// Behave as a device with graphs does, to test that path: pad every batch to its bucket, fill the padding
    /// with NaN, and refuse a forward pass that differs from the captured one.
    pub padded: bool,
    /// Work in f32, on weights that are rounded as a GPU of this precision rounds them.
    pub reference: bool,
}

impl Options {
    /// All cores, and the fastest instruction set.
    pub fn new(precision: Precision) -> Self {
        let threads = std::thread::available_parallelism().map_or(1, usize::from);
        Self { precision, threads, isa: Isa::fastest(), padded: false, reference: false }
    }

    fn has_integer_products(&self) -> bool {
        matches!(self.precision, Precision::Int8 | Precision::Int4) && !self.reference
    }
}

pub struct Cpu {
    options: Options,
    pool: Pool,
    arena: Arena,
    /// The input of the current quantised product.
    quantized: RefCell<Vec<Group>>,
    /// The current product's blocks of rows.
    blocks: RefCell<Vec<linear::Band>>,
    /// During a capture or replay, a hash of all that a real graph would freeze.
    recording: RefCell<Option<DefaultHasher>>,
    stats: Arc<DeviceStats>,
}

impl Cpu {
    pub fn new(options: Options) -> Result<Self> {
        let pool = Pool::new(options.threads).map_err(|error| Error::Device(error.to_string()))?;
        Ok(Self {
            options,
            pool,
            arena: Arena::default(),
            quantized: RefCell::default(),
            blocks: RefCell::default(),
            recording: RefCell::default(),
            stats: Arc::default(),
        })
    }

    fn trace(&self, forward: impl FnOnce()) -> u64 {
        self.recording.replace(Some(DefaultHasher::new()));
        forward();
        self.recording.take().map_or(0, |hasher| hasher.finish())
    }

    fn run(&self, tasks: usize, kernel: &impl Kernel) {
        let isa = self.options.isa;
        self.pool.run(tasks, &|task, scratch| isa.run(kernel, task, scratch));
    }

    fn record(&self, arguments: impl Hash) {
        if let Some(hasher) = &mut *self.recording.borrow_mut() {
            arguments.hash(hasher);
        }
    }

    /// Notes an operation that a graph cannot hold, so that no replay can match its capture.
    fn record_host_access(&self) {
        if self.recording.borrow().is_some() {
            self.record(std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()));
        }
    }

    fn input<'a>(&self, view: In<'a, Self>) -> Rows<'a> {
        self.record((view.buffer.as_ptr(), view.extent(), view.width));
        Rows::of(view)
    }

    fn output<'a>(&self, view: Out<'a, Self>) -> RowsMut<'a> {
        self.record((view.buffer.as_ptr(), view.extent(), view.width));
        RowsMut::of(view)
    }

    /// The rows of segments that are in place.
    fn sequences(&self, segments: &Segments<Self>) -> Vec<Range<usize>> {
        self.record(segments.table.as_ptr());
        let entries = segments.table.as_chunks().0.iter();
        let all = entries.map(|&[first, rows, _, _]| first as usize..first as usize + rows as usize);
        let sequences: Vec<_> = all.take_while(|rows| !rows.is_empty()).collect();
        assert!(sequences.is_sorted_by(|one, next| one.end <= next.start), "segments overlap");
        sequences
    }

    /// Writes the rows that `index` names, whose values `source(row)` gives.
    fn select_rows<I: Iterator<Item = f32>>(
        &self,
        index: &RowIndex<Self>,
        write: Write,
        out: Out<Self>,
        source: impl Fn(usize) -> I,
    ) {
        self.record((index.table.as_ptr(), write, out.buffer.as_ptr(), out.extent()));
        let View { buffer, offset, rows, width, stride } = out;
        for (row, &index) in index.table[..rows].iter().enumerate() {
            let out = &mut buffer[offset + row * stride..][..width];
            if write == Write::Replace {
                out.fill(0.0);
            }
            match index {
                PADDING => out.fill(f32::NAN),
                BLANK => {}
                _ => out.iter_mut().zip(source(index as usize)).for_each(|(out, value)| *out += value),
            }
        }
    }
}

impl Backend for Cpu {
    type Buffer = Aligned<f32>;
    type Table = Vec<u32>;
    type Vector = Vec<f32>;
    type Weight = Weight;
    type Cache = Cache;
    type Graph = u64;

    fn exact(self: &Rc<Self>) -> Result<Rc<Self>> {
        Ok(Rc::clone(self))
    }

    fn kind(&self) -> DeviceKind {
        DeviceKind::Cpu { threads: self.options.threads }
    }

    fn precision(&self) -> Precision {
        self.options.precision
    }

    fn stats(&self) -> &Arc<DeviceStats> {
        &self.stats
    }

    fn memory_info(&self) -> Result<Option<MemoryInfo>> {
        Ok(None)
    }

    fn buffer(&self, len: usize) -> Result<Self::Buffer> {
        self.record_host_access();
        let mut buffer = Aligned::zeros(len);
        if self.options.padded {
            buffer.fill(f32::NAN);
        }
        Ok(buffer)
    }

    fn table(&self, len: usize) -> Result<Self::Table> {
        self.record_host_access();
        Ok(vec![0; len])
    }

    fn vector(&self, values: &[f32]) -> Result<Self::Vector> {
        self.record_host_access();
        Ok(values.to_vec())
    }

    fn cache(&self, shape: CacheShape) -> Result<Cache> {
        self.record_host_access();
        Ok(Cache::new(shape, self.options.has_integer_products()))
    }

    fn weight(&self, outputs: usize, inputs: usize, storage: Storage) -> Result<Weight> {
        self.record_host_access();
        let quantization = self.options.precision.quantization(storage, inputs);
        let zeros = |storage, format| Weight::zeros(self, outputs, inputs, storage, format);
        if !self.options.has_integer_products() {
            return Ok(Weight { rounding: quantization, ..zeros(Storage::Exact, Format::Int8) });
        }
        let is_int4 = quantization == Some(Quantization::Int4) && storage != Storage::Sensitive;
        Ok(zeros(storage, if is_int4 { Format::Int4 } else { Format::Int8 }))
    }

    fn load(&self, weight: &mut Weight, first_output: usize, rows: &StoredMatrix) -> Result<()> {
        self.record_host_access();
        weight.load(self, first_output, rows)
    }

    fn write(&self, buffer: &mut Self::Buffer, values: &[f32]) {
        self.record_host_access();
        buffer[..values.len()].copy_from_slice(values);
    }

    fn write_table(&self, table: &mut Self::Table, offset: usize, words: &[u32]) {
        self.record_host_access();
        table[offset..][..words.len()].copy_from_slice(words);
    }

    fn read(&self, buffer: &Self::Buffer, values: &mut [f32]) -> Result<()> {
        self.record_host_access();
        values.copy_from_slice(&buffer[..values.len()]);
        Ok(())
    }

    fn read_table(&self, table: &Self::Table, words: &mut [u32]) -> Result<()> {
        self.record_host_access();
        words.copy_from_slice(&table[..words.len()]);
        Ok(())
    }

    fn uses_graphs(&self) -> bool {
        self.options.padded
    }

    fn capture(&self, forward: impl FnMut()) -> Result<u64> {
        Ok(self.trace(forward))
    }

    fn replay(&self, graph: &u64, forward: impl FnOnce()) -> Result<bool> {
        Ok(self.trace(forward) == *graph)
    }

    fn embed(&self, weight: &Weight, rows: &RowIndex<Self>, write: Write, out: Out<Self>) {
        self.record(("embed", weight.address()));
        assert_eq!(out.width, weight.inputs);
        self.select_rows(rows, write, out, |row| {
            assert!(row < weight.outputs, "row {row} is outside the embedding");
            (0..weight.inputs).map(move |input| weight.get(row, input))
        });
    }

    fn gather(&self, x: In<Self>, rows: &RowIndex<Self>, write: Write, out: Out<Self>) {
        self.record("gather");
        assert_eq!(out.width, x.width);
        let x = self.input(x);
        self.select_rows(rows, write, out, |row| x.row(row).iter().copied());
    }

    fn norm(&self, x: In<Self>, norm: &Norm<Self>, out: Out<Self>) {
        self.record(("norm", norm.gain.as_ptr()));
        rowwise::norm(self, self.input(x), norm, self.output(out));
    }

    fn linear(
        &self,
        x: In<Self>,
        layer: &Linear<Self>,
        activation: Activation,
        write: Write,
        out: Out<Self>,
    ) {
        self.record(("linear", layer.weight.address(), activation, write));
        let (bias, out) = (layer.bias.as_deref(), self.output(out));
        linear::linear(
            self,
            self.input(x),
            &layer.weight,
            Epilogue { bias, activation, residual: None, write, out },
        );
    }

    fn gate(&self, x: In<Self>, gate: Gate, out: Out<Self>) {
        self.record(("gate", gate));
        rowwise::gate(self, self.input(x), gate, self.output(out));
    }

    fn experts(
        &self,
        x: In<Self>,
        experts: &Experts<Self>,
        layout: &Layout<Self>,
        routing: &mut Routing<Self>,
        out: Out<Self>,
    ) {
        self.record(("experts", experts.up.address(), layout.rows.as_ptr(), routing.counts.as_ptr()));
        experts::experts(self, self.input(x), experts, layout, routing, self.output(out));
    }

    fn carry(
        &self,
        x: In<Self>,
        snake: Option<&Snake<Self>>,
        streams: &Streams<Self>,
        past: &mut Past<Self>,
        out: Out<Self>,
    ) {
        self.record((
            "carry",
            snake.map(|snake| snake.gain.as_ptr()),
            streams.table.as_ptr(),
            past.buffer.as_ptr(),
        ));
        carry::carry(self, self.input(x), snake, streams.table.as_chunks().0, past, self.output(out));
    }

    fn convolve(
        &self,
        x: In<Self>,
        conv: &Conv<Self>,
        segments: &Segments<Self>,
        fusion: Fusion<Self>,
        out: Out<Self>,
    ) {
        let Fusion { leak, activation, residual, write } = fusion;
        self.record(("convolve", segments.table.as_ptr(), leak.to_bits(), activation, write));
        self.record((conv.kernel.weight.address(), conv.taps, conv.dilation, conv.stride, conv.padding));
        let (bias, residual) = (conv.kernel.bias.as_deref(), residual.map(|residual| self.input(residual)));
        let epilogue = Epilogue { bias, activation, residual, write, out: self.output(out) };
        let &Conv { ref kernel, taps: count, dilation, stride, padding } = conv;
        let (taps, segments) =
            (conv::Taps { count, dilation, stride, padding }, segments.table.as_chunks().0);
        conv::convolve(self, self.input(x), &kernel.weight, taps, segments, leak, epilogue);
    }

    fn modulate(
        &self,
        x: In<Self>,
        segments: &Segments<Self>,
        affine: In<Self>,
        snake: Option<&Snake<Self>>,
        out: Out<Self>,
    ) {
        self.record(("modulate", snake.map(|snake| snake.gain.as_ptr())));
        let (x, affine) = (self.input(x), self.input(affine));
        modulation::modulate(self, x, &self.sequences(segments), affine, snake, self.output(out));
    }

    fn fold_instance_norm(&self, x: In<Self>, segments: &Segments<Self>, epsilon: f32, affine: Out<Self>) {
        self.record(("fold_instance_norm", epsilon.to_bits()));
        let (x, affine) = (self.input(x), self.output(affine));
        modulation::fold_instance_norm(self, x, &self.sequences(segments), epsilon, affine);
    }

    fn lstm(&self, x: In<Self>, recurrent: &[Weight; 2], segments: &Segments<Self>, out: Out<Self>) {
        self.record(("lstm", recurrent.each_ref().map(Weight::address)));
        lstm::lstm(self, self.input(x), recurrent, self.sequences(segments), self.output(out));
    }

    fn rotate_and_store(
        &self,
        qkv: Out<Self>,
        rotary: Option<&Rotary<Self>>,
        layout: &Layout<Self>,
        cache: &mut Cache,
        layer: usize,
    ) {
        let frequencies = rotary.map(|rotary| rotary.frequencies.as_ptr());
        self.record(("rotate_and_store", frequencies, layout.rows.as_ptr(), cache.address(), layer));
        cache.rotate_and_store(self, &self.output(qkv), rotary, layout.rows.as_chunks().0, layer);
    }

    fn attend(&self, queries: In<Self>, layout: &Layout<Self>, cache: &Cache, layer: usize, out: Out<Self>) {
        self.record(("attend", layout.spans.as_ptr(), layout.mask, cache.address(), layer));
        attention::attend(self, self.input(queries), layout, cache, layer, None, self.output(out));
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
        self.record(("attention_weights", layout.spans.as_ptr(), layout.mask, cache.address(), layer, head));
        attention::attend(self, self.input(queries), layout, cache, layer, Some(head), self.output(out));
    }

    fn sample(&self, logits: In<Self>, sampler: &mut Sampler<Self>, pass: usize) {
        self.record(("sample", sampler.settings.as_ptr(), pass));
        sample::sample(self, self.input(logits), sampler, pass);
    }
}
