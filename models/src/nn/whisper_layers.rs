//! Reads Whisper's layers from a checkpoint. Qwen's audio encoder and Smart Turn name their tensors alike.

use antiphon_kernels::{Activation, Backend, Conv, Norm, NormKind, Storage};
use anyhow::Result;

use super::block::{Attention, Block, Dimensions, FeedForward, Network};
use super::conv::ConvWeights;
use crate::loading::checkpoint::{Bias, Checkpoint};

/// The two convolutions that open an `encoder`. The second halves the frame rate.
pub fn convs<B: Backend>(
    checkpoint: &Checkpoint<B>,
    encoder: &str,
    bands: usize,
    width: usize,
) -> Result<[Conv<B>; 2]> {
    let conv = |name: &str, inputs, stride| {
        let weight = checkpoint.tensor(&format!("{encoder}.{name}.weight"), &[width, inputs, 3])?;
        let bias = Some(checkpoint.tensor(&format!("{encoder}.{name}.bias"), &[width])?);
        ConvWeights { weight, bias, dilation: 1 }.centred(checkpoint.backend, stride)
    };
    Ok([conv("conv1", bands, 1)?, conv("conv2", width, 2)?])
}

pub fn norm<B: Backend>(checkpoint: &Checkpoint<B>, layer: &str, width: usize) -> Result<Norm<B>> {
    checkpoint.norm(layer, width, NormKind::Layer, 1e-5)
}

pub fn block<B: Backend>(
    checkpoint: &Checkpoint<B>,
    layer: &str,
    dimensions: Dimensions,
    bias: Bias,
) -> Result<Block<B>> {
    let Dimensions { width, feed_forward, .. } = dimensions;
    let linear = |part: &str, outputs, inputs| {
        checkpoint.fused(&[(format!("{layer}.{part}"), outputs)], inputs, Storage::Compact, bias)
    };
    let (up, down) = (linear("fc1", feed_forward, width)?, linear("fc2", width, feed_forward)?);
    Ok(Block {
        attention: attention(checkpoint, &format!("{layer}.self_attn"), &["q", "k", "v"], width, bias)?,
        rotary: None,
        cross_attention: None,
        feed_forward: FeedForward {
            norm: norm(checkpoint, &format!("{layer}.final_layer_norm"), width)?,
            network: Network::Plain { up, activation: Activation::Gelu, down },
        },
    })
}

pub fn attention<B: Backend>(
    checkpoint: &Checkpoint<B>,
    name: &str,
    inputs: &[&str],
    width: usize,
    bias: Bias,
) -> Result<Attention<B>> {
    let projections = |parts: &[&str]| {
        let layers: Vec<_> = parts.iter().map(|part| (format!("{name}.{part}_proj"), width)).collect();
        checkpoint.fused(&layers, width, Storage::Compact, bias)
    };
    let norm = norm(checkpoint, &format!("{name}_layer_norm"), width)?;
    Ok(Attention { norm, input: projections(inputs)?, output: projections(&["out"])? })
}
