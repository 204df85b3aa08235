//! The paged cache, and the launches that write and read it.

use std::rc::Rc;

use cudarc::driver::sys::CUdeviceptr;

use super::Cuda;
use super::arguments::{self, CHUNK, Matrix, int, optional};
use super::compiler::Unit;
use super::device::Device;
use super::kernel::{ByAlignment, Grid, Kernel};
use super::memory::{Memory, Real};
use crate::{CacheShape, Error, Layout, Mask, PAGE_TOKENS, Result, Rotary};

/// A wider head's sums would not fit the registers.
const WIDEST_HEAD: usize = 128;
// As in attention.cu and rotate.cu.
const THREADS: usize = 128;
const LEAST_SPLIT: usize = 128;
const HEAD_LANES: usize = 8;
const NARROW_QUERIES: usize = 16;
const WIDE_QUERIES: usize = 64;

/// The kernels for one precision and width of head.
pub struct HeadKernels {
    rotation: ByAlignment<RotationKernels>,
    narrow: Kernel,
    wide: Kernel,
    weights: Kernel,
    /// The values in a row of shared memory.
    stride: usize,
}

struct RotationKernels {
    and_store: Kernel,
    and_attend: Kernel,
}

/// Whether rotation and attention are one launch for spans of up to this many keys.
pub fn is_fused(keys_per_span: usize) -> bool {
    keys_per_span <= PAGE_TOKENS
}

impl HeadKernels {
    fn load(device: &Device, real: Real, channels: usize) -> Result<Self> {
        let unit = |file| Unit::new(file, real).with("CHANNELS", channels);
        let attention = device.module(unit("attention.cu"))?;
        let (stride, keys) = (channels + 16 / real.bytes(), 128 / real.bytes());
        let tiled = |name, queries: usize| {
            attention.kernel(name)?.with_shared_memory((queries + 2 * keys) * stride * real.bytes())
        };
        Ok(Self {
            rotation: device.by_alignment(unit("rotate.cu"), |module| {
                let and_store = module.kernel(c"rotate_and_store")?;
                Ok(RotationKernels { and_store, and_attend: module.kernel(c"rotate_and_attend")? })
            })?,
            narrow: tiled(c"attend_narrow", NARROW_QUERIES)?,
            wide: tiled(c"attend_wide", WIDE_QUERIES)?,
            weights: attention.kernel(c"attention_weights")?,
            stride,
        })
    }
}

pub struct Cache {
    memory: Memory,
    real: Real,
    shape: CacheShape,
    kernels: Rc<HeadKernels>,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct CacheLayer {
    data: CUdeviceptr,
    pages: i32,
    heads: i32,
    head_size: i32,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Spans {
    spans: CUdeviceptr,
    pages: CUdeviceptr,
    count: i32,
    causal: i32,
    window: i32,
}

impl Spans {
    fn new(layout: &Layout<Cuda>) -> Self {
        let count = layout.limits.spans;
        let (spans, pages) = (layout.spans.address(4 * count), layout.pages.address(layout.pages.len()));
        Self {
            spans,
            pages,
            count: int(count),
            causal: (layout.mask != Mask::Full).into(),
            window: int(layout.mask.window()),
        }
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Rotation {
    frequencies: CUdeviceptr,
    norms: [arguments::Norm; 2],
    axes: i32,
}

impl Cache {
    pub(super) fn new(cuda: &Cuda, shape: CacheShape) -> Result<Self> {
        Error::check_capacity("channels of an attention head", shape.head_size, WIDEST_HEAD)?;
        assert!(shape.pages > 0 && shape.head_size.is_multiple_of(2));
        let (real, channels, context) = (cuda.real, shape.channels(), &cuda.device.context);
        let loaded = cuda.head_kernels.borrow().get(&channels).cloned();
        let kernels =
            loaded.map_or_else(|| HeadKernels::load(&cuda.device, real, channels).map(Rc::new), Ok)?;
        cuda.head_kernels.borrow_mut().insert(channels, Rc::clone(&kernels));
        // Only the channels that fill a head are read without having been written.
        let allocate = if channels == shape.head_size { Memory::new } else { Memory::zeroed };
        Ok(Self { memory: allocate(context, shape.values() * real.bytes())?, real, shape, kernels })
    }

    fn layer(&self, cuda: &Cuda, layer: usize) -> CacheLayer {
        assert_eq!(self.real, cuda.real, "cache of another precision");
        let CacheShape { pages, heads, head_size, .. } = self.shape;
        let bytes = CacheShape { layers: 1, ..self.shape }.values() * self.real.bytes();
        let data = self.memory.address(layer * bytes, bytes);
        CacheLayer { data, pages: int(pages), heads: int(heads), head_size: int(head_size) }
    }

    /// How many of the query heads share each cached head.
    fn group(&self, queries: Matrix) -> usize {
        let cached = self.shape.heads * self.shape.head_size;
        assert!((queries.width as usize).is_multiple_of(cached));
        queries.width as usize / cached
    }

    fn rotation(&self, qkv: Matrix, rotary: Option<&Rotary<Cuda>>) -> Rotation {
        let (width, size) = (qkv.width as usize, self.shape.head_size);
        assert!(width >= 2 * self.shape.heads * size && width.is_multiple_of(size));
        let norms = rotary.and_then(|rotary| rotary.head_norms.as_ref());
        // All the lanes of a warp must take the same way through the norm.
        assert!(norms.is_none_or(|[query, key]| query.kind == key.kind));
        let axes = rotary.map_or(0, |rotary| if rotary.frequencies.len() > size { 3 } else { 1 });
        Rotation {
            axes: int(axes),
            frequencies: optional(rotary.map(|rotary| &rotary.frequencies), axes * size / 2),
            norms: norms
                .map(|norms| norms.each_ref().map(|norm| arguments::Norm::new(norm, size)))
                .unwrap_or_default(),
        }
    }

    fn rotation_kernels(&self, matrices: &[Matrix]) -> &RotationKernels {
        // Each half of a head is read in chunks.
        let has_whole_halves = self.shape.head_size.is_multiple_of(2 * CHUNK);
        if has_whole_halves { self.kernels.rotation.pick(matrices) } else { &self.kernels.rotation.any }
    }

    pub(super) fn rotate_and_store(
        &self,
        cuda: &Cuda,
        qkv: Matrix,
        rotary: Option<&Rotary<Cuda>>,
        layout: &Layout<Cuda>,
        layer: usize,
    ) {
        let (rows, heads) = (qkv.rows as usize, qkv.width as usize / self.shape.head_size);
        let (grid, places) = (Grid::covering(rows * heads * HEAD_LANES), layout.rows.address(4 * rows));
        let (rotation, cache) = (self.rotation(qkv, rotary), self.layer(cuda, layer));
        // SAFETY: the arguments are bounded, and the kernel keeps slots within the cache.
        unsafe { self.rotation_kernels(&[qkv]).and_store.launch(grid, &[&qkv, &rotation, &places, &cache]) };
    }

    /// Only for a layout that [`is_fused`].
    pub(super) fn rotate_and_attend(
        &self,
        cuda: &Cuda,
        qkv: Matrix,
        rotary: Option<&Rotary<Cuda>>,
        layout: &Layout<Cuda>,
        layer: usize,
        out: Matrix,
    ) {
        let (rows, CacheShape { heads, head_size, .. }) = (qkv.rows as usize, self.shape);
        assert_eq!((qkv.rows, qkv.width as usize), (out.rows, (self.group(out) + 2) * heads * head_size));
        let (grid, places) =
            (Grid::new([layout.limits.spans.min(rows), heads, 1], THREADS), layout.rows.address(4 * rows));
        let (rotation, spans, cache) =
            (self.rotation(qkv, rotary), Spans::new(layout), self.layer(cuda, layer));
        let kernel = &self.rotation_kernels(&[qkv, out]).and_attend;
        // SAFETY: the arguments are bounded. The kernel keeps rows within the matrices, and slots and pages within the
        // cache.
        unsafe { kernel.launch(grid, &[&qkv, &rotation, &places, &spans, &cache, &out]) };
    }

    pub(super) fn attend(
        &self,
        cuda: &Cuda,
        queries: Matrix,
        layout: &Layout<Cuda>,
        layer: usize,
        out: Matrix,
    ) {
        assert_eq!((queries.rows, queries.width), (out.rows, out.width));
        let (device, rows, group, heads) =
            (&cuda.device, out.rows as usize, self.group(queries), self.shape.heads);
        // Either kernel is right for any batch. One that could be a row to a span is taken for decoding.
        let is_narrow = rows <= layout.limits.spans;
        let (kernel, tile) = if is_narrow {
            (&self.kernels.narrow, NARROW_QUERIES)
        } else {
            (&self.kernels.wide, WIDE_QUERIES)
        };
        // Each span may end in a partial tile.
        let most_tiles = (rows * group / tile + layout.limits.spans).min(rows * group.div_ceil(tile));
        let likely_tiles = if is_narrow { most_tiles } else { (rows * group).div_ceil(tile) };

        let blocks_to_fill_card = device.card.multiprocessors * if is_narrow { 4 } else { 2 };
        let split_bytes = most_tiles * heads * tile * self.kernels.stride * 4;
        let splits = (blocks_to_fill_card / (likely_tiles * heads).max(1))
            .min(layout.limits.keys_per_span.div_ceil(LEAST_SPLIT))
            .min(device.scratch.bytes() / split_bytes.max(1));
        let (splits, shared) = if splits > 1 && 4 * most_tiles * heads <= device.arrivals.bytes() {
            let partials = device.scratch.address(0, splits * split_bytes);
            (splits, [partials, device.arrivals.address(0, 4 * most_tiles * heads)])
        } else {
            (1, [0; 2])
        };
        let (grid, cache) = (Grid::new([most_tiles, heads, splits], THREADS), self.layer(cuda, layer));
        // SAFETY: the arguments are bounded. A layout lists a page for every key of its spans, and the kernel
        // keeps rows within the matrices and pages within the cache.
        unsafe { kernel.launch(grid, &[&queries, &Spans::new(layout), &cache, &shared, &out]) };
    }

    pub(super) fn weigh(
        &self,
        cuda: &Cuda,
        queries: Matrix,
        layout: &Layout<Cuda>,
        layer: usize,
        head: usize,
        out: Matrix,
    ) {
        assert!(queries.rows == out.rows && head < self.group(queries) * self.shape.heads);
        let (grid, cache) = (Grid::new([out.rows as usize, 1, 1], THREADS), self.layer(cuda, layer));
        // SAFETY: as in `attend`, with a block for each row of both matrices.
        unsafe {
            self.kernels.weights.launch(grid, &[&queries, &Spans::new(layout), &cache, &int(head), &out])
        };
    }
}
