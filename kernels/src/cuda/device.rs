//! What the backends of one card share, whatever their precision.

use std::cell::RefCell;
use std::rc::Rc;

use super::Options;
use super::blas::Blas;
use super::compiler::{Compiler, Unit};
use super::context::Context;
use super::kernel::{ByAlignment, Module};
use super::libraries::Card;
use super::memory::{Memory, Real};
use super::staging::Staging;
use super::upload::Uploader;
use crate::Result;

/// Sampling from 152,000 tokens takes 1.8 MB for each row, so this is a row for every second multiprocessor.
const SCRATCH_BYTES_PER_MULTIPROCESSOR: usize = 1 << 20;
/// More than the blocks of any launch that is worth splitting.
const ARRIVAL_COUNTERS: usize = 1 << 14;

pub struct Device {
    pub card: Card,
    pub context: Rc<Context>,
    pub compiler: Compiler,
    pub blas: Blas,
    pub staging: RefCell<Staging>,
    pub uploader: RefCell<Uploader>,
    /// For use within one operation. All run down one stream, so they can share it.
    pub scratch: Memory,
    /// Counters of finished blocks, which each kernel leaves at zero.
    pub arrivals: Memory,
}

impl Device {
    pub fn open(card: Card, options: &Options) -> Result<Self> {
        let compiler = Compiler::new(&card, options)?;
        let context = Rc::new(Context::open(&card)?);
        let blas = Blas::new(&context, &card)?;
        let module = |file| Module::load(&context, &compiler, Unit::new(file, Real::F32));
        Ok(Self {
            staging: RefCell::new(Staging::new(&context, module("staging.cu")?.kernel(c"scatter")?)?),
            uploader: RefCell::new(Uploader::new(&context, &module("convert.cu")?)?),
            scratch: Memory::new(&context, SCRATCH_BYTES_PER_MULTIPROCESSOR * card.multiprocessors.max(32))?,
            arrivals: Memory::zeroed(&context, 4 * ARRIVAL_COUNTERS)?,
            card,
            context,
            compiler,
            blas,
        })
    }

    pub fn module(&self, unit: Unit) -> Result<Module<'_>> {
        Module::load(&self.context, &self.compiler, unit)
    }

    pub fn by_alignment<K>(
        &self,
        unit: Unit,
        kernels: impl Fn(Module) -> Result<K>,
    ) -> Result<ByAlignment<K>> {
        let load = |aligned| kernels(self.module(Unit { aligned, ..unit })?);
        Ok(ByAlignment { any: load(false)?, aligned: load(true)? })
    }

    /// Sends what the host has written, ahead of the work that is queued next.
    pub fn flush(&self) {
        self.staging.borrow_mut().flush();
    }

    /// Waits for all queued work, and returns its first failure.
    pub fn finish(&self) -> Result<()> {
        self.staging.borrow_mut().wait();
        self.context.take_failure()
    }
}
