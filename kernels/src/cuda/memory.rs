//! Allocations on the card, and the typed arrays that the backend hands out.

use std::cell::Cell;
use std::rc::Rc;

use cudarc::driver::sys::{self, CUdeviceptr, CUresult};

use super::context::{Context, call, check};
use crate::{MemoryInfo, Precision, Result};

/// The type of activations, weights and cached keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Real {
    F32,
    Bf16,
}

impl Real {
    pub fn of(precision: Precision) -> Self {
        if precision == Precision::F32 { Self::F32 } else { Self::Bf16 }
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::Bf16 => 2,
        }
    }
}

struct Allocation {
    context: Rc<Context>,
    address: CUdeviceptr,
    bytes: usize,
    /// The journal that last wrote here, and the byte at which that write ended.
    posted: Cell<(u64, usize)>,
}

/// Freed when its owner, and every graph and journal that uses it, has let go.
#[derive(Clone)]
pub struct Memory(Rc<Allocation>);

impl Memory {
    /// Its contents are undefined.
    pub fn new(context: &Rc<Context>, bytes: usize) -> Result<Self> {
        let mut address = 0;
        context.stats.allocations.add(1);
        // SAFETY: the pointer is to a local. The driver refuses an empty allocation.
        match unsafe { sys::cuMemAlloc_v2(&mut address, bytes.max(1)) } {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                return Err(memory_info(Real::F32)?.refuse("a buffer", bytes));
            }
            status => check("cuMemAlloc_v2", status)?,
        }
        Ok(Self(Rc::new(Allocation { context: Rc::clone(context), address, bytes, posted: Cell::default() })))
    }

    pub fn zeroed(context: &Rc<Context>, bytes: usize) -> Result<Self> {
        let memory = Self::new(context, bytes)?;
        // SAFETY: the allocation is that long, and waits for the stream before it is freed.
        unsafe { call!(cuMemsetD8Async(memory.0.address, 0, bytes.max(1), context.stream))? };
        Ok(memory)
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes
    }

    /// The only way to an address. It proves the bounds, and lets a capture keep the memory alive.
    pub fn address(&self, offset: usize, bytes: usize) -> CUdeviceptr {
        assert!(offset + bytes <= self.0.bytes, "{bytes} bytes at {offset} lie outside {}", self.0.bytes);
        if let Some(captured) = &mut *self.0.context.captured.borrow_mut() {
            captured.push(self.clone());
        }
        self.0.address + offset as u64
    }

    pub fn posted(&self) -> &Cell<(u64, usize)> {
        &self.0.posted
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.context.wait();
        // SAFETY: nothing holds the allocation, and no queued work is left that could use it.
        self.context.note(unsafe { call!(cuMemFree_v2(self.address)) });
    }
}

/// Host memory that the card copies from and to while the host goes on.
pub struct Pinned {
    context: Rc<Context>,
    pub start: *mut u8,
}

impl Pinned {
    pub fn new(context: &Rc<Context>, bytes: usize) -> Result<Self> {
        let mut start = std::ptr::null_mut();
        // SAFETY: the pointer is to a local, and then to that many bytes. `Drop` frees them.
        unsafe {
            call!(cuMemHostAlloc(&mut start, bytes, 0))?;
            start.cast::<u8>().write_bytes(0, bytes);
        }
        Ok(Self { context: Rc::clone(context), start: start.cast() })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.context.wait();
        // SAFETY: no queued copy is left that could touch the memory.
        unsafe { call!(cuMemFreeHost(self.start.cast())).ok() };
    }
}

/// Of the context that is current on this thread.
pub fn memory_info(real: Real) -> Result<MemoryInfo> {
    let mut info = MemoryInfo { free: 0, total: 0, value_bytes: real.bytes() };
    // SAFETY: both pointers are to fields of a local.
    unsafe { call!(cuMemGetInfo_v2(&mut info.free, &mut info.total))? };
    Ok(info)
}

pub struct Buffer {
    pub(super) memory: Memory,
    pub(super) real: Real,
}

/// A table's words, or a vector's f32 values.
pub struct Words(pub(super) Memory);

impl Words {
    pub(super) fn len(&self) -> usize {
        self.0.bytes() / 4
    }

    /// For a kernel that touches the first `words`.
    pub(super) fn address(&self, words: usize) -> CUdeviceptr {
        self.0.address(0, 4 * words)
    }
}
