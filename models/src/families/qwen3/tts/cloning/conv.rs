//! The encoders' convolution, on the host, over `[time, channels]` tensors.

use antiphon_kernels::Backend;
use anyhow::Result;
use candle_core::Tensor;

use crate::loading::checkpoint::Checkpoint;
use crate::nn::conv::ConvWeights;

pub struct Conv {
    /// `[taps * inputs, outputs]`
    matrix: Tensor,
    bias: Option<Tensor>,
    taps: usize,
    dilation: usize,
    stride: usize,
}

impl Conv {
    /// `shape` is `[outputs, inputs, taps]`.
    pub fn load<B: Backend>(checkpoint: &Checkpoint<B>, name: &str, shape: [usize; 3]) -> Result<Self> {
        let bias = checkpoint.tensor(&format!("{name}.bias"), &shape[..1])?;
        Ok(Self { bias: Some(bias), ..Self::unbiased(checkpoint, name, shape)? })
    }

    pub fn unbiased<B: Backend>(checkpoint: &Checkpoint<B>, name: &str, shape: [usize; 3]) -> Result<Self> {
        let weight = checkpoint.tensor(&format!("{name}.weight"), &shape)?;
        let matrix = ConvWeights { weight, bias: None, dilation: 1 }.matrix()?.t()?;
        Ok(Self { matrix, bias: None, taps: shape[2], dilation: 1, stride: 1 })
    }

    pub fn dilated(self, dilation: usize) -> Self {
        Self { dilation, ..self }
    }

    /// The stride must divide the taps. It is then a shorter convolution, over rows that join `stride` steps.
    pub fn strided(self, stride: usize) -> Self {
        Self { taps: self.taps / stride, stride, ..self }
    }

    /// How many more steps it reads than its outputs stand for.
    pub fn overhang(&self) -> usize {
        (self.taps - 1) * self.dilation * self.stride
    }

    /// The steps that `len` is short of whole strides.
    pub fn shortfall(&self, len: usize) -> usize {
        len.next_multiple_of(self.stride) - len
    }

    /// `x` has its padding, and a whole number of strides.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (steps, channels) = x.dims2()?;
        let rows = x.reshape((steps / self.stride, self.stride * channels))?;
        let len = (steps - self.overhang()) / self.stride;
        let taps = (0..self.taps).map(|tap| rows.narrow(0, tap * self.dilation, len));
        let out = Tensor::cat(&taps.collect::<Result<Vec<_>, _>>()?, 1)?.matmul(&self.matrix)?;
        Ok(match &self.bias {
            Some(bias) => out.broadcast_add(bias)?,
            None => out,
        })
    }
}

/// Normalises the exponentials of `x` along a dimension.
pub fn softmax(x: &Tensor, dimension: usize) -> Result<Tensor> {
    let raised = x.broadcast_sub(&x.max_keepdim(dimension)?)?.exp()?;
    Ok(raised.broadcast_div(&raised.sum_keepdim(dimension)?)?)
}
