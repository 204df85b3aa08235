//! The launches that need no cache: grids and arguments for rows.cu, convolve.cu and sample.cu.

use cudarc::driver::sys::CUdeviceptr;

use super::Cuda;
use super::arguments::{self, CHUNK, Epilogue, Matrix, int, optional};
use super::compiler::Unit;
use super::device::Device;
use super::kernel::{ByAlignment, Grid, Kernel};
use super::memory::Real;
use super::weight::Weight;
use super::{experts, sequences};
use crate::sampling::{RESULT_WORDS, row_words};
use crate::{
    Conv, Error, Gate, Norm, Past, Result, RowIndex, Sampler, Segments, Snake, Streams, View, Write,
};

/// As in rows.cu.
pub const MOST_TABLES: usize = 16;
/// A block's 1,024 threads hold two chunks each.
const WIDEST_NORM: usize = 1024 * 2 * CHUNK;

pub struct Kernels {
    rows: ByAlignment<RowKernels>,
    convolve_wide: Kernel,
    convolve_long: Kernel,
    sample: Kernel,
    pub experts: ByAlignment<experts::Kernels>,
    pub sequences: sequences::Kernels,
}

struct RowKernels {
    select: Kernel,
    sum: Kernel,
    gate: Kernel,
    finish_product: Kernel,
    norm: Kernel,
    carry: Kernel,
}

impl Kernels {
    pub fn load(device: &Device, real: Real) -> Result<Self> {
        let convolve = device.module(Unit::new("convolve.cu", real))?;
        Ok(Self {
            rows: device.by_alignment(Unit::new("rows.cu", real), |module| {
                Ok(RowKernels {
                    select: module.kernel(c"select_rows")?,
                    sum: module.kernel(c"sum_rows")?,
                    gate: module.kernel(c"gate")?,
                    finish_product: module.kernel(c"finish_product")?,
                    norm: module.kernel(c"norm_rows")?,
                    carry: module.kernel(c"carry")?,
                })
            })?,
            convolve_wide: convolve.kernel(c"convolve_wide")?,
            convolve_long: convolve.kernel(c"convolve_long")?,
            experts: device.by_alignment(Unit::new("experts.cu", real), experts::Kernels::of)?,
            sequences: sequences::Kernels::load(device, real)?,
            sample: device.module(Unit::new("sample.cu", real))?.kernel(c"sample")?,
        })
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Convolution {
    x: Matrix,
    weight: Matrix,
    segments: CUdeviceptr,
    segment_count: i32,
    taps: i32,
    dilation: i32,
    stride: i32,
    padding: i32,
    leak: f32,
}

pub fn select_rows(cuda: &Cuda, source: Matrix, rows: &RowIndex<Cuda>, write: Write, out: Matrix) {
    assert_eq!(source.width, out.width);
    let (index, add) = (rows.table.address(out.rows as usize), i32::from(write == Write::Add));
    let kernel = &cuda.kernels.rows.pick(&[source, out]).select;
    // SAFETY: the arguments are bounded, and the kernel checks each index against the source.
    unsafe { kernel.launch(Grid::covering(out.chunks()), &[&source, &index, &add, &out]) };
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Lookup {
    table: Matrix,
    index: CUdeviceptr,
}

pub fn sum_rows(cuda: &Cuda, lookups: &[(&Weight, &RowIndex<Cuda>)], write: Write, out: Matrix) {
    for (part, lookups) in lookups.chunks(MOST_TABLES).enumerate() {
        let each: [_; MOST_TABLES] = std::array::from_fn(|place| {
            let (weight, rows) = lookups.get(place).unwrap_or(&lookups[0]);
            let table = weight.matrix(cuda.real);
            assert_eq!(table.width, out.width);
            let table = if place < lookups.len() { table } else { Matrix { rows: 0, ..table } };
            Lookup { table, index: rows.table.address(out.rows as usize) }
        });
        // The tables are as wide as `out`, so they are aligned if it is.
        let (kernel, add) = (&cuda.kernels.rows.pick(&[out]).sum, i32::from(part > 0 || write == Write::Add));
        // SAFETY: the arguments are bounded, and the kernel checks each index against its table.
        unsafe { kernel.launch(Grid::covering(out.chunks()), &[&each, &add, &out]) };
    }
}

pub fn gate(cuda: &Cuda, x: Matrix, gate: Gate, out: Matrix) {
    assert_eq!((x.rows, x.width), (out.rows, 2 * out.width));
    // SAFETY: the matrices are bounded, and their shapes agree.
    unsafe {
        cuda.kernels
            .rows
            .pick(&[x, out])
            .gate
            .launch(Grid::covering(out.chunks()), &[&x, &(gate as i32), &out])
    };
}

pub fn norm(cuda: &Cuda, x: Matrix, norm: &Norm<Cuda>, out: Matrix) {
    assert_eq!((x.rows, x.width), (out.rows, out.width));
    let width = x.width as usize;
    if let refusal @ Err(_) = Error::check_capacity("channels of a norm", width, WIDEST_NORM) {
        return cuda.device.context.note(refusal);
    }
    let grid = Grid::new([x.rows as usize, 1, 1], width.div_ceil(2 * CHUNK).next_multiple_of(32));
    // SAFETY: the arguments are bounded, and their shapes agree.
    unsafe {
        cuda.kernels.rows.pick(&[x, out]).norm.launch(grid, &[&x, &arguments::Norm::new(norm, width), &out])
    };
}

/// Applies `epilogue` to the product that is in its output.
pub fn finish_product(cuda: &Cuda, epilogue: Epilogue) {
    let kernel = &cuda.kernels.rows.pick(&[epilogue.out]).finish_product;
    // SAFETY: the epilogue is bounded.
    unsafe { kernel.launch(Grid::covering(epilogue.out.chunks()), &[&epilogue]) };
}

/// A plain product, as a convolution of one tap over all the rows.
pub fn pointwise(cuda: &Cuda, x: Matrix, weight: Matrix, epilogue: Epilogue) {
    assert_eq!((x.rows, x.width), (epilogue.out.rows, weight.width));
    let [segment_count, taps, dilation, stride, padding] = [0, 1, 1, 1, 0];
    let convolution =
        Convolution { x, weight, segments: 0, segment_count, taps, dilation, stride, padding, leak: 1.0 };
    launch_convolution(cuda, convolution, epilogue);
}

pub fn convolve(
    cuda: &Cuda,
    x: Matrix,
    conv: &Conv<Cuda>,
    segments: &Segments<Cuda>,
    leak: f32,
    epilogue: Epilogue,
) {
    let weight = conv.kernel.weight.matrix(cuda.real);
    assert_eq!(weight.width, int(conv.taps) * x.width);
    let [segment_count, taps, dilation, stride, padding] =
        [segments.table.len() / 4, conv.taps, conv.dilation, conv.stride, conv.padding].map(int);
    let segments = segments.table.address(segments.table.len());
    let convolution =
        Convolution { x, weight, segments, segment_count, taps, dilation, stride, padding, leak };
    launch_convolution(cuda, convolution, epilogue);
}

fn launch_convolution(cuda: &Cuda, convolution: Convolution, epilogue: Epilogue) {
    assert_eq!(convolution.weight.rows, epilogue.out.width);
    let (rows, outputs) = (epilogue.out.rows as usize, epilogue.out.width as usize);
    // Narrow tiles wherever wide ones would be half empty.
    let (kernel, tile_rows, tile_columns) = match outputs {
        ..=32 | 65..=96 => (&cuda.kernels.convolve_long, 128, 32),
        _ => (&cuda.kernels.convolve_wide, 64, 64),
    };
    // Each segment may end in a partial tile.
    let row_tiles = rows.div_ceil(tile_rows) + (convolution.segment_count as usize).saturating_sub(1);
    let grid = Grid::new([row_tiles.min(rows), outputs.div_ceil(tile_columns), 1], 128);
    // SAFETY: the arguments are bounded, and the kernel keeps each segment within both matrices.
    unsafe { kernel.launch(grid, &[&convolution, &epilogue]) };
}

pub fn carry(
    cuda: &Cuda,
    x: Matrix,
    snake: Option<&Snake<Cuda>>,
    streams: &Streams<Cuda>,
    past: &Past<Cuda>,
    out: Matrix,
) {
    assert_eq!([x.width, out.width], [int(past.width); 2]);
    let (frequency, gain) = snake.map(|snake| (&snake.frequency, &snake.gain)).unzip();
    let [frequency, gain] = [frequency, gain].map(|vector| optional(vector, past.width));
    let (count, kept) =
        (streams.table.len() / 4, cuda.matrix(&View::new(&past.buffer, past.places * past.rows, past.width)));
    let (table, grid) = (streams.table.address(4 * count.max(1)), Grid::covering(out.chunks()));
    // SAFETY: the arguments are bounded, and the kernel checks each stream's rows and places.
    unsafe {
        cuda.kernels
            .rows
            .pick(&[x, kept, out])
            .carry
            .launch(grid, &[&x, &frequency, &gain, &table, &int(count), &kept, &int(past.rows), &out])
    };
}

#[derive(Clone, Copy)]
#[repr(C)]
struct SamplerPass {
    settings: CUdeviceptr,
    results: CUdeviceptr,
    chosen: CUdeviceptr,
    passes: i32,
    entry_words: i32,
    mask_words: i32,
}

pub fn sample(cuda: &Cuda, logits: Matrix, sampler: &Sampler<Cuda>, pass: usize) {
    let (rows, vocabulary, scratch) = (logits.rows as usize, logits.width as usize, &cuda.device.scratch);
    assert!(vocabulary <= sampler.vocabulary && pass < sampler.passes);
    let most_tokens = scratch.bytes() / 12 / CHUNK * CHUNK;
    if let refusal @ Err(_) = Error::check_capacity("tokens of a vocabulary", vocabulary, most_tokens) {
        return cuda.device.context.note(refusal);
    }
    let (words, row_bytes) = (row_words(sampler.vocabulary), 12 * vocabulary.next_multiple_of(CHUNK));
    let at_a_time = scratch.bytes() / row_bytes;
    for first in (0..rows).step_by(at_a_time) {
        let count = at_a_time.min(rows - first);
        let skipped = first * logits.stride as usize * cuda.real.bytes();
        let logits = Matrix { data: logits.data + skipped as u64, rows: int(count), ..logits };
        let (entry, entries) = (first * sampler.passes + pass, (count - 1) * sampler.passes + 1);
        let tables = SamplerPass {
            settings: sampler.settings.0.address(4 * entry * words, 4 * entries * words),
            results: sampler.results.0.address(4 * entry * RESULT_WORDS, 4 * entries * RESULT_WORDS),
            chosen: sampler.chosen.table.0.address(4 * first, 4 * count),
            passes: int(sampler.passes),
            entry_words: int(words),
            mask_words: int(sampler.vocabulary.div_ceil(32)),
        };
        let (grid, scratch) = (Grid::new([count, 1, 1], 1024), scratch.address(0, count * row_bytes));
        // SAFETY: these rows lie within the logits, and the rest is bounded for as many.
        unsafe { cuda.kernels.sample.launch(grid, &[&logits, &tables, &scratch]) };
    }
}
