//! The grids and arguments for sequences.cu.

use cudarc::driver::sys::CUdeviceptr;

use super::Cuda;
use super::arguments::{CHUNK, Matrix, optional};
use super::compiler::Unit;
use super::device::Device;
use super::kernel::{Grid, Kernel};
use super::memory::Real;
use super::weight::Weight;
use crate::{Error, Result, Segments, Snake};

/// As in sequences.cu.
const WIDEST_LSTM: usize = 1024;

pub struct Kernels {
    fold_instance_norm: Kernel,
    modulate: Kernel,
    lstm: Kernel,
}

impl Kernels {
    pub fn load(device: &Device, real: Real) -> Result<Self> {
        let module = device.module(Unit::new("sequences.cu", real))?;
        Ok(Self {
            fold_instance_norm: module.kernel(c"fold_instance_norm")?,
            modulate: module.kernel(c"modulate")?,
            lstm: module.kernel(c"lstm")?,
        })
    }
}

/// The table of `segments`, which has an entry for each row of `affine`.
fn table(x: Matrix, segments: &Segments<Cuda>, affine: Matrix) -> CUdeviceptr {
    assert_eq!(affine.width, 2 * x.width);
    segments.table.address(4 * (affine.rows as usize).max(1))
}

pub fn fold_instance_norm(cuda: &Cuda, x: Matrix, segments: &Segments<Cuda>, epsilon: f32, affine: Matrix) {
    let grid = Grid::new([(x.width as usize).div_ceil(CHUNK), affine.rows as usize, 1], 256);
    let (kernel, table) = (&cuda.kernels.sequences.fold_instance_norm, table(x, segments, affine));
    // SAFETY: the arguments are bounded, and the kernel keeps each segment within `x`.
    unsafe { kernel.launch(grid, &[&x, &table, &epsilon, &affine]) };
}

pub fn modulate(
    cuda: &Cuda,
    x: Matrix,
    segments: &Segments<Cuda>,
    affine: Matrix,
    snake: Option<&Snake<Cuda>>,
    out: Matrix,
) {
    assert_eq!((x.rows, x.width), (out.rows, out.width));
    let (frequency, gain) = snake.map(|snake| (&snake.frequency, &snake.gain)).unzip();
    let [frequency, gain] = [frequency, gain].map(|vector| optional(vector, x.width as usize));
    let grid = Grid::covering(if affine.rows == 0 { 0 } else { out.chunks() });
    let (kernel, table) = (&cuda.kernels.sequences.modulate, table(x, segments, affine));
    // SAFETY: the arguments are bounded, and their shapes agree.
    unsafe { kernel.launch(grid, &[&x, &table, &affine, &frequency, &gain, &out]) };
}

pub fn lstm(cuda: &Cuda, x: Matrix, recurrent: &[Weight; 2], segments: &Segments<Cuda>, out: Matrix) {
    let ([forward, backward], hidden) =
        (recurrent.each_ref().map(|weight| weight.matrix(cuda.real)), out.width / 2);
    assert_eq!((x.rows, x.width), (out.rows, 8 * hidden));
    assert_eq!([forward, backward].map(|weight| (weight.rows, weight.width)), [(4 * hidden, hidden); 2]);
    if let refusal @ Err(_) = Error::check_capacity("units of an LSTM", hidden as usize, WIDEST_LSTM) {
        return cuda.device.context.note(refusal);
    }
    let words = segments.table.len();
    let grid = Grid::new([2, words / 4, 1], (4 * hidden as usize).next_multiple_of(32).min(1024));
    let (kernel, table) = (&cuda.kernels.sequences.lstm, segments.table.address(words));
    // SAFETY: the arguments are bounded, their shapes agree, and the kernel keeps each segment within them.
    unsafe { kernel.launch(grid, &[&x, &forward, &backward, &table, &out]) };
}
