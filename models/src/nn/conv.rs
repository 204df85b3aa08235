//! PyTorch's convolution weights, rearranged for signals that have one row per time step.

use antiphon_kernels::{Backend, Conv, Linear, Storage, StoredMatrix};
use anyhow::Result;
use candle_core::Tensor;

/// A layer whose weight was rearranged on the host. It keeps at least 16 bits.
pub fn matrix<B: Backend>(backend: &B, values: &Tensor, bias: Option<&Tensor>) -> Result<Linear<B>> {
    load(backend, values, bias, Storage::Fine { taps: 1 })
}

/// The same, in any storage.
pub fn load<B: Backend>(
    backend: &B,
    values: &Tensor,
    bias: Option<&Tensor>,
    storage: Storage,
) -> Result<Linear<B>> {
    let mut weight = backend.weight(values.dim(0)?, values.dim(1)?, storage)?;
    backend.load(&mut weight, 0, &StoredMatrix::of_f32(values.flatten_all()?.to_vec1()?, values.dim(1)?))?;
    let bias = bias.map(Tensor::to_vec1).transpose()?;
    Ok(Linear { weight, bias: bias.map(|bias| backend.vector(&bias)).transpose()? })
}

/// A convolution's weights, still on the host.
pub struct ConvWeights {
    /// `[outputs, inputs, taps]`
    pub weight: Tensor,
    pub bias: Option<Tensor>,
    pub dilation: usize,
}

impl ConvWeights {
    /// `[outputs, taps * inputs]`
    pub fn matrix(&self) -> Result<Tensor> {
        Ok(self.weight.transpose(1, 2)?.contiguous()?.flatten_from(1)?)
    }

    /// For a convolution that should read the mean of `count` signals, and is given their sum.
    pub fn after_mean(self, count: usize) -> Result<Self> {
        Ok(Self { weight: (self.weight / count as f64)?, ..self })
    }

    pub fn linear<B: Backend>(&self, backend: &B) -> Result<Linear<B>> {
        load(backend, &self.matrix()?, self.bias.as_ref(), Storage::Fine { taps: self.weight.dim(2)? })
    }

    /// A convolution with "same" padding, so that each output is centred on its input.
    pub fn centred<B: Backend>(&self, backend: &B, stride: usize) -> Result<Conv<B>> {
        let (taps, dilation) = (self.weight.dim(2)?, self.dilation);
        Ok(Conv { kernel: self.linear(backend)?, taps, dilation, stride, padding: taps / 2 * dilation })
    }

    /// The same with stride 1, stored as [`Storage::Winograd`].
    pub fn winograd<B: Backend>(&self, backend: &B) -> Result<Conv<B>> {
        let (taps, dilation) = (self.weight.dim(2)?, self.dilation);
        let kernel = load(backend, &self.matrix()?, self.bias.as_ref(), Storage::Winograd { taps })?;
        Ok(Conv { kernel, taps, dilation, stride: 1, padding: taps / 2 * dilation })
    }

    /// Reads the weight as a transposed convolution's, `[inputs, outputs, kernel]`. Output row `i` of the result
    /// holds time steps `i * stride..(i + 1) * stride`, before any trimming.
    pub fn transposed<B: Backend>(&self, backend: &B, stride: usize) -> Result<Conv<B>> {
        let (inputs, outputs, kernel) = self.weight.dims3()?;
        let taps = kernel.div_ceil(stride);
        // Kernel index `age * stride + phase` carries the input of `age` rows ago to that phase.
        let by_age = self
            .weight
            .pad_with_zeros(2, 0, taps * stride - kernel)?
            .reshape((inputs, outputs, taps, stride))?;
        let weight = by_age.flip(&[2])?.permute((3, 1, 0, 2))?.reshape((stride * outputs, inputs, taps))?;
        let bias = self.bias.as_ref().map(|bias| bias.repeat(stride)).transpose()?;
        let kernel = Self { weight, bias, dilation: 1 }.linear(backend)?;
        Ok(Conv { kernel, taps, dilation: 1, stride: 1, padding: taps - 1 })
    }
}
