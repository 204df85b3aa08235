//! The layers of the networks that run on the host, over `[time, channels]` tensors.

use anyhow::Result;
use candle_core::Tensor;

use super::onnx::Onnx;

/// Copies of `x` shifted by each tap of a centred convolution.
fn taps(x: &Tensor, taps: usize, dilation: usize) -> Result<Vec<Tensor>> {
    let (len, padding) = (x.dim(0)?, taps / 2 * dilation);
    let padded = x.pad_with_zeros(0, padding, padding)?;
    Ok((0..taps).map(|tap| padded.narrow(0, tap * dilation, len)).collect::<Result<_, _>>()?)
}

pub struct Conv {
    /// `[taps * inputs, outputs]`
    matrix: Tensor,
    bias: Tensor,
    taps: usize,
}

impl Conv {
    pub fn load(onnx: &Onnx, layer: &str) -> Result<Self> {
        let (filter, bias) = (onnx.filter(layer)?, onnx.tensor(&format!("{layer}.bias"))?);
        Ok(Self { matrix: filter.matrix()?.t()?.contiguous()?, bias, taps: filter.weight.dim(2)? })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        Ok(Tensor::cat(&taps(x, self.taps, 1)?, 1)?.matmul(&self.matrix)?.broadcast_add(&self.bias)?)
    }
}

/// A convolution of each channel by itself.
pub struct Depthwise {
    /// `[taps, channels]`
    weight: Tensor,
    bias: Tensor,
    dilation: usize,
}

impl Depthwise {
    pub fn load(onnx: &Onnx, layer: &str) -> Result<Self> {
        let (filter, bias) = (onnx.filter(layer)?, onnx.tensor(&format!("{layer}.bias"))?);
        Ok(Self { weight: filter.matrix()?.t()?.contiguous()?, bias, dilation: filter.dilation })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut sum = self.bias.clone();
        for (tap, shifted) in taps(x, self.weight.dim(0)?, self.dilation)?.iter().enumerate() {
            sum = shifted.broadcast_mul(&self.weight.get(tap)?)?.broadcast_add(&sum)?;
        }
        Ok(sum)
    }
}

pub struct LayerNorm {
    gain: Vec<f32>,
    bias: Vec<f32>,
}

impl LayerNorm {
    pub fn load(onnx: &Onnx, layer: &str) -> Result<Self> {
        let vector = |part| anyhow::Ok(onnx.tensor(&format!("{layer}.{part}"))?.to_vec1()?);
        Ok(Self { gain: vector("gamma")?, bias: vector("beta")? })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        map_rows(x, |row| {
            let mean = row.iter().sum::<f32>() / row.len() as f32;
            let variance = row.iter().map(|value| (value - mean).powi(2)).sum::<f32>() / row.len() as f32;
            let scale = 1.0 / (variance + 1e-5).sqrt();
            for (value, (gain, bias)) in row.iter_mut().zip(self.gain.iter().zip(&self.bias)) {
                *value = (*value - mean) * scale * gain + bias;
            }
        })
    }
}

/// Changes each run of the last dimension in one pass, where tensor operations would make several.
pub fn map_rows(x: &Tensor, change: impl FnMut(&mut [f32])) -> Result<Tensor> {
    let mut values = x.flatten_all()?.to_vec1()?;
    values.chunks_mut(x.dim(candle_core::D::Minus1)?).for_each(change);
    Ok(Tensor::from_vec(values, x.shape(), x.device())?)
}

pub fn softmax(row: &mut [f32]) {
    let max = row.iter().copied().fold(f32::MIN, f32::max);
    row.iter_mut().for_each(|value| *value = (*value - max).exp());
    let total: f32 = row.iter().sum();
    row.iter_mut().for_each(|value| *value /= total);
}
