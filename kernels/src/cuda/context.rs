//! The card's context and the one stream that all work goes down, in order.
//!
//! It holds raw handles and so is not `Send`: the thread that opens it, where it is current, is the only one to
//! use it. Calls that only queue work return nothing; their first failure is kept for the next read.

use std::cell::RefCell;
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{CUdevice, CUmodule, CUresult, CUstream, CUstream_flags};

use super::Card;
use super::memory::Memory;
use crate::{DeviceStats, Error, Result};

/// Makes a driver call, and names it if it fails. It is as unsafe as the call.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        $crate::cuda::context::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    };
}
pub(super) use call;

pub fn check(what: &str, status: CUresult) -> Result<()> {
    status.result().map_err(|error| {
        let meaning = error.error_string().map(|text| text.to_string_lossy()).unwrap_or_default();
        Error::Device(format!("{what} returned {status:?} ({meaning})"))
    })
}

pub struct Context {
    device: CUdevice,
    pub stream: CUstream,
    pub stats: Arc<DeviceStats>,
    failure: RefCell<Option<Error>>,
    /// During a capture, the memory that it has touched: a graph does not keep its own buffers alive.
    pub captured: RefCell<Option<Vec<Memory>>>,
    /// Loaded for as long as any graph might run them.
    pub modules: RefCell<Vec<CUmodule>>,
}

impl Context {
    pub fn open(card: &Card) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the pointer is to a local. `Drop` releases the context.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut handle, card.handle))? };
        let mut context = Self {
            device: card.handle,
            stream: null_mut(),
            stats: Arc::default(),
            failure: RefCell::default(),
            captured: RefCell::default(),
            modules: RefCell::default(),
        };
        // A blocking stream would wait for the legacy one, which a capture forbids.
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the context was just retained, and the pointer is to a field.
        unsafe {
            call!(cuCtxSetCurrent(handle))?;
            call!(cuStreamCreate(&mut context.stream, flags))?;
        }
        Ok(context)
    }

    pub fn is_capturing(&self) -> bool {
        self.captured.borrow().is_some()
    }

    /// Keeps a failure for [`take_failure`](Self::take_failure), unless an earlier one is waiting.
    pub fn note(&self, result: Result<()>) {
        if let Err(error) = result {
            self.failure.borrow_mut().get_or_insert(error);
        }
    }

    pub fn take_failure(&self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    /// Waits for all queued work. If that work faulted, the driver fails every call from then on.
    pub fn wait(&self) {
        self.stats.synchronizations.add(1);
        // SAFETY: the stream lives as long as `self`.
        let result = unsafe { call!(cuStreamSynchronize(self.stream)) };
        if let (Err(error), false) = (&result, self.is_capturing()) {
            self.stats.lost.get_or_init(|| error.to_string());
        }
        self.note(result);
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: all that used these handles held the context, and is gone. Failures here have no remedy.
        unsafe {
            if !self.stream.is_null() {
                call!(cuStreamSynchronize(self.stream)).ok();
                call!(cuStreamDestroy_v2(self.stream)).ok();
            }
            for module in self.modules.take() {
                call!(cuModuleUnload(module)).ok();
            }
            call!(cuDevicePrimaryCtxRelease_v2(self.device)).ok();
        }
    }
}
