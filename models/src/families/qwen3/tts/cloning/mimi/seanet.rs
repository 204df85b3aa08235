//! Mimi's causal convolutions, from samples to the transformer's steps.
//!
//! A recording passes in pieces, since all 30 s of one would take 184 MB for each early tensor. Each convolution keeps
//! its last inputs, so the result is that of one pass.

use antiphon_kernels::Backend;
use anyhow::Result;
use candle_core::{Device, Tensor};

use super::super::conv::Conv;
use super::MimiConfig;
use crate::loading::checkpoint::Checkpoint;

/// Two seconds, which is enough rows for the last products to repay reading their weights.
const PIECE_FRAMES: usize = 25;

struct Stage {
    residual: [Conv; 2],
    downsample: Conv,
}

pub struct Seanet {
    first: Conv,
    stages: Vec<Stage>,
    last: Conv,
    piece_samples: usize,
}

impl Seanet {
    pub fn load<B: Backend>(checkpoint: &Checkpoint<B>, name: &str, config: &MimiConfig) -> Result<Self> {
        let conv =
            |layer: String, shape| Conv::load(checkpoint, &format!("{name}.layers.{layer}.conv"), shape);
        let (mut width, mut stages) = (config.num_filters, Vec::new());
        let first = conv("0".into(), [width, 1, config.kernel_size])?;
        // The activations between the layers have numbers too.
        for (index, &stride) in (1..).step_by(3).zip(config.upsampling_ratios.iter().rev()) {
            let narrow = width / config.compress;
            stages.push(Stage {
                residual: [
                    conv(format!("{index}.block.1"), [narrow, width, config.residual_kernel_size])?,
                    conv(format!("{index}.block.3"), [width, narrow, 1])?,
                ],
                downsample: conv(format!("{}", index + 2), [2 * width, width, 2 * stride])?.strided(stride),
            });
            width *= 2;
        }
        let last =
            conv(format!("{}", 3 * stages.len() + 2), [config.hidden_size, width, config.last_kernel_size])?;
        Ok(Self { first, stages, last, piece_samples: PIECE_FRAMES * config.frame_samples() })
    }

    /// `[steps, hidden_size]`
    pub fn forward(&self, samples: &[f32]) -> Result<Tensor> {
        let (mut pasts, mut pieces) = (Vec::new(), Vec::new());
        for piece in samples.chunks(self.piece_samples) {
            let mut earlier = std::mem::take(&mut pasts).into_iter();
            let mut convolve = |conv: &Conv, x: &Tensor| {
                let (len, channels) = x.dims2()?;
                let silence = || Tensor::zeros((conv.overhang(), channels), x.dtype(), x.device());
                let joined = Tensor::cat(&[&earlier.next().map_or_else(silence, Ok)?, x], 0)?;
                pasts.push(joined.narrow(0, len, conv.overhang())?.force_contiguous()?);
                // Only the last piece falls short.
                conv.forward(&joined.pad_with_zeros(0, 0, conv.shortfall(len))?)
            };
            let mut x = convolve(&self.first, &Tensor::from_slice(piece, (piece.len(), 1), &Device::Cpu)?)?;
            for Stage { residual: [narrow, widen], downsample } in &self.stages {
                let inner = convolve(narrow, &x.elu(1.0)?)?;
                let sum = (convolve(widen, &inner.elu(1.0)?)? + x)?;
                x = convolve(downsample, &sum.elu(1.0)?)?;
            }
            pieces.push(convolve(&self.last, &x.elu(1.0)?)?);
        }
        Ok(Tensor::cat(&pieces, 0)?)
    }
}
