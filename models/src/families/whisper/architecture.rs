//! Whisper checkpoints of any size, read into the shared blocks.

use antiphon_kernels::{Backend, Conv, Linear, Norm, Storage};
use anyhow::Result;
use serde::Deserialize;

use super::FULL_WINDOW;
use crate::loading::checkpoint::{Bias, Checkpoint};
use crate::loading::pretrained::Pretrained;
use crate::nn::block::{Block, Dimensions};
use crate::nn::decoder::Weights;
use crate::nn::whisper_layers::{attention, block, convs, norm};

#[derive(Deserialize)]
pub struct Architecture {
    pub vocab_size: usize,
    pub num_mel_bins: usize,
    pub max_target_positions: usize,
    d_model: usize,
    encoder_layers: usize,
    encoder_attention_heads: usize,
    encoder_ffn_dim: usize,
    decoder_layers: usize,
    decoder_attention_heads: usize,
    decoder_ffn_dim: usize,
}

pub struct EncoderWeights<B: Backend> {
    pub dimensions: Dimensions,
    pub bands: usize,
    pub convs: [Conv<B>; 2],
    pub positions: B::Weight,
    pub blocks: Vec<Block<B>>,
    pub norm: Norm<B>,
    /// For each decoder layer, the keys and values that its cross-attention reads.
    pub memories: Vec<Linear<B>>,
}

impl Architecture {
    pub fn encoder<B: Backend>(&self, checkpoint: &Checkpoint<B>) -> Result<EncoderWeights<B>> {
        let (width, dimensions) = (
            self.d_model,
            Dimensions::even(self.d_model, self.encoder_attention_heads, self.encoder_ffn_dim)?,
        );
        let block =
            |layer| block(checkpoint, &format!("model.encoder.layers.{layer}"), dimensions, Bias::IfStored);
        let memory = |layer| {
            let parts = ["k", "v"]
                .map(|part| (format!("model.decoder.layers.{layer}.encoder_attn.{part}_proj"), width));
            checkpoint.fused(&parts, width, Storage::Compact, Bias::IfStored)
        };
        Ok(EncoderWeights {
            dimensions,
            bands: self.num_mel_bins,
            convs: convs(checkpoint, "model.encoder", self.num_mel_bins, width)?,
            positions: checkpoint
                .linear("model.encoder.embed_positions", FULL_WINDOW, width, Storage::Exact)?
                .weight,
            blocks: (0..self.encoder_layers).map(block).collect::<Result<_>>()?,
            norm: norm(checkpoint, "model.encoder.layer_norm", width)?,
            memories: (0..self.decoder_layers).map(memory).collect::<Result<_>>()?,
        })
    }

    pub fn decoder<B: Backend>(&self, checkpoint: &Checkpoint<B>) -> Result<Weights<B>> {
        let (width, dimensions) = (
            self.d_model,
            Dimensions::even(self.d_model, self.decoder_attention_heads, self.decoder_ffn_dim)?,
        );
        let block = |layer| {
            let name = format!("model.decoder.layers.{layer}");
            let cross =
                attention(checkpoint, &format!("{name}.encoder_attn"), &["q"], width, Bias::IfStored)?;
            Ok(Block {
                cross_attention: Some(cross),
                ..block(checkpoint, &name, dimensions, Bias::IfStored)?
            })
        };
        let positions = checkpoint.linear(
            "model.decoder.embed_positions",
            self.max_target_positions,
            width,
            Storage::Exact,
        )?;
        Ok(Weights {
            dimensions,
            vocabulary: self.vocab_size,
            embedding: checkpoint
                .linear("model.decoder.embed_tokens", self.vocab_size, width, Storage::Compact)?
                .into(),
            injection: None,
            positions: Some(positions.weight),
            blocks: (0..self.decoder_layers).map(block).collect::<Result<_>>()?,
            norm: norm(checkpoint, "model.decoder.layer_norm", width)?,
            head: None,
        })
    }

    /// Turbo and the distilled models were given their shallow decoders by training on transcripts alone. Asked to
    /// translate, they transcribe.
    pub fn has_full_decoder(&self) -> bool {
        self.decoder_layers >= self.encoder_layers
    }

    /// The `(layer, head)` of each cross-attention that follows the speech. Some fine-tuned models name none.
    pub fn alignment_heads(&self, pretrained: &Pretrained) -> Result<Vec<(usize, usize)>> {
        #[derive(Deserialize)]
        struct Generation {
            alignment_heads: Option<Vec<(usize, usize)>>,
        }
        let heads = pretrained.generation_config::<Generation>()?.alignment_heads.unwrap_or_default();
        // A distilled model may still name the heads of its teacher.
        let exists = |&(layer, head): &_| layer < self.decoder_layers && head < self.decoder_attention_heads;
        Ok(if heads.iter().all(exists) { heads } else { Vec::new() })
    }
}
