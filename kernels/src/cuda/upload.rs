//! Weights on their way to the card, in the type that their checkpoint has.
//!
//! The host reads a file straight into one pinned buffer while the card copies from the others, and touches no value.
//! What the card holds in another form lands in scratch memory, for convert.cu. Random weights are made there too.

use std::ptr::null_mut;
use std::rc::Rc;

use cudarc::driver::sys::{CUdeviceptr, CUevent, CUevent_flags};

use super::arguments::int;
use super::context::{Context, call};
use super::kernel::{Grid, Kernel, Module};
use super::memory::{Memory, Pinned};
use super::weight::Weight;
use crate::weights::{GROUP, Values};
use crate::{Dtype, Error, Periodic, Quantization, Result, Scales, StoredMatrix};

const BUFFERS: usize = 4;
/// Long enough for the bus to reach its speed.
const BUFFER_BYTES: usize = 4 << 20;

/// As in convert.cu.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Stored {
    data: CUdeviceptr,
    scales: CUdeviceptr,
    dtype: i32,
    width: i32,
    row_bytes: i32,
    first_column: i32,
    /// The first row within its block, a block's rows and columns, and the blocks across.
    blocks: [i32; 4],
    start: i32,
    period: i32,
    centre: f32,
    spread: f32,
    is_kept: i32,
}

const PERIODIC: i32 = 5;

fn number_of(dtype: Dtype) -> i32 {
    match dtype {
        Dtype::F32 => 0,
        Dtype::F16 => 1,
        Dtype::Bf16 => 2,
        Dtype::Quantized(Quantization::Int4) => 3,
        Dtype::Quantized(Quantization::Fp8) => 4,
    }
}

struct Buffer {
    context: Rc<Context>,
    pinned: Pinned,
    /// Follows its last copy down the stream.
    copied: CUevent,
}

impl Buffer {
    fn new(context: &Rc<Context>) -> Result<Self> {
        let (pinned, mut copied) = (Pinned::new(context, BUFFER_BYTES)?, null_mut());
        // SAFETY: the pointer is to a local. `Drop` destroys the event.
        unsafe { call!(cuEventCreate(&mut copied, CUevent_flags::CU_EVENT_DISABLE_TIMING as u32))? };
        Ok(Self { context: Rc::clone(context), pinned, copied })
    }

    /// Queues a copy of what `fill` writes.
    ///
    /// # Safety
    /// `target` must have room for `bytes`, and stay allocated until the stream has come this far.
    unsafe fn send(
        &mut self,
        target: CUdeviceptr,
        bytes: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<()> {
        assert!(bytes <= BUFFER_BYTES);
        let stream = self.context.stream;
        self.context.stats.uploads.add(1);
        // SAFETY: once the event has passed, the card has read the pinned memory, which is initialised and long enough.
        unsafe {
            call!(cuEventSynchronize(self.copied))?;
            fill(std::slice::from_raw_parts_mut(self.pinned.start, bytes))?;
            call!(cuMemcpyHtoDAsync_v2(target, self.pinned.start.cast(), bytes, stream))?;
            call!(cuEventRecord(self.copied, stream))
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the event is this value's own. The driver lets one that is still queued pass.
        unsafe { call!(cuEventDestroy_v2(self.copied)).ok() };
    }
}

pub struct Uploader {
    context: Rc<Context>,
    convert: Kernel,
    quantize: Kernel,
    /// The first is the one that has been idle longest.
    buffers: Vec<Buffer>,
    /// The last table of random weights, and its copy on the card.
    table: Option<(&'static [f32], Memory)>,
}

impl Uploader {
    pub fn new(context: &Rc<Context>, module: &Module) -> Result<Self> {
        Ok(Self {
            context: Rc::clone(context),
            convert: module.kernel(c"convert")?,
            quantize: module.kernel(c"quantize")?,
            buffers: (0..BUFFERS).map(|_| Buffer::new(context)).collect::<Result<_>>()?,
            table: None,
        })
    }

    pub fn load(
        &mut self,
        scratch: &Memory,
        weight: &Weight,
        first_output: usize,
        rows: &StoredMatrix,
    ) -> Result<()> {
        let form = weight.form;
        assert_eq!(rows.shape()[1], form.inputs);
        if self.context.is_capturing() {
            return Err(Error::Device("weights were loaded during a capture".into()));
        }
        let (row_bytes, is_direct) = match &rows.values {
            Values::Bytes { dtype, scales, .. } => {
                let (values, blocks) =
                    (dtype.row_bytes(rows.width), scales.as_ref().map(|scales| scales.block[1]));
                let is_direct = blocks.is_none()
                    && *dtype == form.dtype
                    && [values, dtype.row_bytes(form.inputs)] == [form.row_bytes(); 2];
                // With its scales, and room to align them.
                (values + blocks.map_or(0, |columns| 4 * rows.width.div_ceil(columns) + 4), is_direct)
            }
            // They take no room. This only keeps a launch's indices within 32 bits.
            Values::Periodic(_) => (rows.width.div_ceil(16), false),
        };
        Error::check_capacity("bytes of a weight's row", row_bytes, BUFFER_BYTES)?;
        for (first, part) in rows.parts(BUFFER_BYTES / row_bytes.max(1)) {
            let (first, count) = (first_output + first, part.rows.len());
            let target = weight.rows(first..first + count);
            if is_direct {
                // SAFETY: the target has these rows, and waits for the stream before it is freed.
                unsafe {
                    self.next_buffer().send(target.data, count * row_bytes, |bytes| part.read_rows(bytes))?
                };
                continue;
            }
            let stored = match &part.values {
                Values::Bytes { dtype, scales, .. } => {
                    self.send_stored(scratch, &part, *dtype, scales.as_ref())?
                }
                Values::Periodic(periodic) => self.periodic(&part, periodic)?,
            };
            let stored = Stored {
                width: int(part.width),
                first_column: int(part.columns.start),
                is_kept: form.quantization().is_some_and(|format| part.is_in(format)).into(),
                ..stored
            };
            let kernel = if form.quantization().is_some() { &self.quantize } else { &self.convert };
            let grid = Grid::covering(count * form.inputs.div_ceil(GROUP));
            // SAFETY: `stored` has as many rows as the target, and its columns. Both are bounded.
            unsafe { kernel.launch(grid, &[&stored, &number_of(form.dtype), &target]) };
        }
        Ok(())
    }

    fn next_buffer(&mut self) -> &mut Buffer {
        self.buffers.rotate_left(1);
        &mut self.buffers[BUFFERS - 1]
    }

    /// Sends the rows of `part` to `scratch`, with the scales of their blocks after them.
    fn send_stored(
        &mut self,
        scratch: &Memory,
        part: &StoredMatrix,
        dtype: Dtype,
        scales: Option<&Scales>,
    ) -> Result<Stored> {
        let (rows, row_bytes) = (&part.rows, dtype.row_bytes(part.width));
        let (blocks, own_scales) =
            scales.map_or(([0; 4], &[][..]), |Scales { values, block: [height, width] }| {
                let across = part.width.div_ceil(*width);
                let own = &values[rows.start / height * across..rows.end.div_ceil(*height) * across];
                ([rows.start % height, *height, *width, across].map(int), own)
            });
        let (value_bytes, scale_bytes) = (rows.len() * row_bytes, bytemuck::cast_slice(own_scales));
        let scales_start = if scales.is_some() { value_bytes.next_multiple_of(4) } else { value_bytes };
        let bytes = scales_start + scale_bytes.len();
        let fill = |buffer: &mut [u8]| {
            buffer[scales_start..].copy_from_slice(scale_bytes);
            part.read_rows(&mut buffer[..value_bytes])
        };
        let data = scratch.address(0, bytes);
        // SAFETY: the scratch memory is that long, and the stream is done with its last use before this copy starts.
        unsafe { self.next_buffer().send(data, bytes, fill)? };
        let scales = scales.map_or(0, |_| data + scales_start as u64);
        Ok(Stored {
            data,
            scales,
            dtype: number_of(dtype),
            row_bytes: int(row_bytes),
            blocks,
            ..Stored::default()
        })
    }

    fn periodic(
        &mut self,
        part: &StoredMatrix,
        &Periodic { table, start, centre, spread }: &Periodic,
    ) -> Result<Stored> {
        let memory = match self.table.take().filter(|(last, _)| std::ptr::eq(*last, table)) {
            Some((_, memory)) => memory,
            None => self.send_table(bytemuck::cast_slice(table))?,
        };
        let data = self.table.insert((table, memory)).1.address(0, size_of_val(table));
        let [start, period] = [(start + part.rows.start * part.width) % table.len(), table.len()].map(int);
        Ok(Stored { data, dtype: PERIODIC, start, period, centre, spread, ..Stored::default() })
    }

    fn send_table(&mut self, table: &[u8]) -> Result<Memory> {
        let memory = Memory::new(&self.context, table.len())?;
        for (part, offset) in table.chunks(BUFFER_BYTES).zip((0..).step_by(BUFFER_BYTES)) {
            let fill = |buffer: &mut [u8]| {
                buffer.copy_from_slice(part);
                Ok(())
            };
            // SAFETY: the address is bounded, and the memory waits for the stream before it is freed.
            unsafe { self.next_buffer().send(memory.address(offset, part.len()), part.len(), fill)? };
        }
        Ok(memory)
    }
}
