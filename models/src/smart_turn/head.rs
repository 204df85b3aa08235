//! Smart Turn's attention pooling and classifier, which are small enough for the host.

use antiphon_kernels::Backend;
use anyhow::Result;
use candle_core::{Device, Tensor};

use super::{FRAMES, POOL_WIDTH, WIDTH};
use crate::loading::checkpoint::Checkpoint;

/// A weight and a bias.
type Layer = (Tensor, Tensor);

pub struct Head {
    attention: Layer,
    norm: Layer,
    classifier: [Layer; 3],
}

impl Head {
    pub fn load(checkpoint: &Checkpoint<impl Backend>) -> Result<Self> {
        let layer = |name: &str, shape: &[usize]| -> Result<Layer> {
            let weight = checkpoint.tensor(&format!("inner.{name}.weight"), shape)?;
            Ok((weight, checkpoint.tensor(&format!("inner.{name}.bias"), &shape[..1])?))
        };
        Ok(Self {
            attention: layer("pool_attention.2", &[1, POOL_WIDTH])?,
            norm: layer("classifier.1", &[256])?,
            classifier: [
                layer("classifier.0", &[256, WIDTH])?,
                layer("classifier.4", &[64, 256])?,
                layer("classifier.6", &[1, 64])?,
            ],
        })
    }

    /// From one clip's `[FRAMES, WIDTH]` states and their `[FRAMES, POOL_WIDTH]` keys for pooling.
    pub fn probability(&self, states: &[f32], keys: &[f32]) -> Result<f32> {
        let linear = |x: &Tensor, (weight, bias): &Layer| x.matmul(&weight.t()?)?.broadcast_add(bias);
        let scores = linear(&Tensor::from_slice(keys, (FRAMES, POOL_WIDTH), &Device::Cpu)?, &self.attention)?;
        let weights = scores.broadcast_sub(&scores.max_all()?)?.exp()?;
        let weights = weights.broadcast_div(&weights.sum_all()?)?.reshape((1, FRAMES))?;
        let pooled = weights.matmul(&Tensor::from_slice(states, (FRAMES, WIDTH), &Device::Cpu)?)?;

        let ([first, second, last], (gain, bias)) = (&self.classifier, &self.norm);
        let x = linear(&pooled, first)?;
        let centred = x.broadcast_sub(&x.mean_all()?)?;
        let deviation = (centred.sqr()?.mean_all()? + 1e-5)?.sqrt()?;
        let x = centred.broadcast_div(&deviation)?.broadcast_mul(gain)?.broadcast_add(bias)?.gelu_erf()?;
        let logit: f32 = linear(&linear(&x, second)?.gelu_erf()?, last)?.sum_all()?.to_scalar()?;
        Ok(1.0 / (1.0 + (-logit).exp()))
    }
}
