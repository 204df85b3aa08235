//! The FFT of real samples.

use std::sync::Arc;

pub use realfft::num_complex::Complex32;
pub use realfft::{ComplexToReal, RealToComplex};

/// A forward transform of `len` samples.
///
/// rustfft is generic, so every crate that plans a transform compiles all of its algorithms. The resampler has
/// already made this crate do so, and planning here spares the others.
pub fn real_fft(len: usize) -> Arc<dyn RealToComplex<f32>> {
    realfft::RealFftPlanner::new().plan_fft_forward(len)
}

/// Its inverse, which leaves the samples `len` times too large.
pub fn inverse_real_fft(len: usize) -> Arc<dyn ComplexToReal<f32>> {
    realfft::RealFftPlanner::new().plan_fft_inverse(len)
}
