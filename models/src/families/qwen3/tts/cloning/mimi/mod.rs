//! The codec's encoder, which is Mimi's: causal convolutions down to 25 Hz, a transformer with a sliding window, a
//! halving to the frame rate, and two residual quantisers.

mod quantizer;
mod seanet;
#[cfg(test)]
mod tests;
mod transformer;

use antiphon_kernels::Backend;
use anyhow::{Result, ensure};
use candle_core::Tensor;
use serde::Deserialize;

use self::quantizer::Quantizer;
use self::seanet::Seanet;
use self::transformer::Transformer;
use super::conv::Conv;
use crate::loading::checkpoint::Checkpoint;

/// The transformer's steps in a frame.
const FRAME_STEPS: usize = 2;

#[derive(Deserialize)]
pub struct MimiConfig {
    pub sampling_rate: u32,
    pub codebook_size: usize,
    num_filters: usize,
    kernel_size: usize,
    last_kernel_size: usize,
    residual_kernel_size: usize,
    num_residual_layers: usize,
    compress: usize,
    /// The decoder's. The encoder takes them in reverse.
    upsampling_ratios: Vec<usize>,
    use_causal_conv: bool,
    use_conv_shortcut: bool,
    pad_mode: String,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    head_dim: usize,
    hidden_act: String,
    norm_eps: f64,
    rope_theta: f32,
    sliding_window: usize,
    vector_quantization_hidden_dimension: usize,
    num_semantic_quantizers: usize,
}

impl MimiConfig {
    pub fn frame_samples(&self) -> usize {
        FRAME_STEPS * self.upsampling_ratios.iter().product::<usize>()
    }

    fn check(&self, groups: usize) -> Result<()> {
        ensure!(
            (self.use_causal_conv, self.use_conv_shortcut, self.num_residual_layers) == (true, false, 1)
                && (&*self.pad_mode, &*self.hidden_act) == ("constant", "gelu"),
            "it must have causal convolutions with constant padding, one residual layer with no shortcut, and GELU"
        );
        let kernels = [self.kernel_size, self.last_kernel_size, self.residual_kernel_size];
        let others = [self.compress, self.sliding_window, self.frame_samples(), self.num_semantic_quantizers];
        ensure!(
            !kernels.contains(&0) && !others.contains(&0) && self.num_semantic_quantizers < groups,
            "its sizes must be above 0, and a frame must have semantic and acoustic codes"
        );
        Ok(())
    }
}

pub struct Mimi {
    pub config: MimiConfig,
    seanet: Seanet,
    transformer: Transformer,
    downsample: Conv,
    /// The semantic and the acoustic one, which both start from the frame's latent.
    quantizers: [Quantizer; 2],
}

impl Mimi {
    /// Only the first `groups` codebooks are read. `prefix` is empty, or ends in a dot.
    pub fn load<B: Backend>(
        checkpoint: &Checkpoint<B>,
        prefix: &str,
        config: MimiConfig,
        groups: usize,
    ) -> Result<Self> {
        config.check(groups)?;
        let (width, semantic) = (config.hidden_size, config.num_semantic_quantizers);
        let quantizer = |kind: &str, codebooks| {
            let name = format!("{prefix}quantizer.{kind}_residual_vector_quantizer");
            Quantizer::load(checkpoint, &name, &config, codebooks)
        };
        let downsample =
            Conv::unbiased(checkpoint, &format!("{prefix}downsample.conv"), [width, width, 2 * FRAME_STEPS])?;
        Ok(Self {
            seanet: Seanet::load(checkpoint, &format!("{prefix}encoder"), &config)?,
            transformer: Transformer::load(checkpoint, &format!("{prefix}encoder_transformer"), &config)?,
            downsample: downsample.strided(FRAME_STEPS),
            quantizers: [quantizer("semantic", semantic)?, quantizer("acoustic", groups - semantic)?],
            config,
        })
    }

    /// The codes of each frame, of which the last may be partly filled.
    pub fn encode(&self, samples: &[f32]) -> Result<Vec<Vec<u32>>> {
        let steps = self.transformer.forward(&self.seanet.forward(samples)?)?;
        // Only this convolution pads by repeating its ends.
        let padded =
            steps.pad_with_same(0, self.downsample.overhang(), self.downsample.shortfall(steps.dim(0)?))?;
        let latents = self.downsample.forward(&padded)?;
        let [semantic, acoustic] = &self.quantizers;
        Ok(Tensor::stack(&[semantic.encode(&latents)?, acoustic.encode(&latents)?].concat(), 1)?.to_vec2()?)
    }
}
