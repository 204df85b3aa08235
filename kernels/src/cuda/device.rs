//! What the backends of one card share, whatever their precision.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;

use super::blas::Blas;
use super::compiler::{self, Compiler, File, Unit};
use super::context::Context;
use super::kernel::Module;
use super::libraries::Card;
use super::memory::{Memory, Real};
use super::staging::Staging;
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
    /// For use within one kernel. All run down one stream, so they can share it.
    pub scratch: Memory,
    /// Counters of finished blocks, which each kernel leaves at zero.
    pub arrivals: Memory,
}

impl Device {
    pub fn open(card: Card, kernel_cache: Option<PathBuf>) -> Result<Self> {
        let compiler = Compiler::new(&card, kernel_cache)?;
        let context = Rc::new(Context::open(&card)?);
        let blas = Blas::new(&context, &card)?;
        let unit = Unit { file: compiler::STAGING, real: Real::F32, channels: None };
        let scatter = Module::load(&context, &compiler, unit)?.kernel(c"scatter")?;
        Ok(Self {
            staging: RefCell::new(Staging::new(&context, scatter)?),
            scratch: Memory::new(&context, SCRATCH_BYTES_PER_MULTIPROCESSOR * card.multiprocessors.max(32))?,
            arrivals: Memory::zeroed(&context, 4 * ARRIVAL_COUNTERS)?,
            card,
            context,
            compiler,
            blas,
        })
    }

    pub fn module(&self, file: File, real: Real, channels: Option<usize>) -> Result<Module<'_>> {
        Module::load(&self.context, &self.compiler, Unit { file, real, channels })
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
