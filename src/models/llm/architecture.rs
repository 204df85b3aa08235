//! Llama, Qwen2 and Qwen3 checkpoints, read into the shared decoder.

use std::f32::consts::TAU;

use antiphon_kernels::{Backend, Gate, NormKind, Rotary, Storage};
use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use crate::models::block::{Attention, Block, Dimensions, FeedForward};
use crate::models::checkpoint::Checkpoint;
use crate::models::decoder::Weights;

pub const FAMILIES: [&str; 3] = ["llama", "qwen2", "qwen3"];

#[derive(Deserialize)]
pub struct Architecture {
    model_type: String,
    vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    hidden_act: Option<String>,
    rms_norm_eps: f32,
    max_position_embeddings: usize,
    #[serde(default)]
    tie_word_embeddings: bool,
    #[serde(default)]
    use_sliding_window: bool,
    sliding_window: Option<usize>,
    rope_theta: Option<f32>,
    rope_scaling: Option<Rope>,
    /// The newer spelling of the two above.
    rope_parameters: Option<Rope>,
}

#[derive(Clone, Default, Deserialize)]
struct Rope {
    rope_type: Option<String>,
    #[serde(rename = "type")]
    older_type: Option<String>,
    rope_theta: Option<f32>,
    factor: Option<f32>,
    low_freq_factor: Option<f32>,
    high_freq_factor: Option<f32>,
    original_max_position_embeddings: Option<f32>,
}

impl Architecture {
    /// A sliding window is never reached, because the context stops at it.
    pub fn longest_context(&self) -> usize {
        self.sliding_window
            .filter(|_| self.use_sliding_window)
            .unwrap_or(usize::MAX)
            .min(self.max_position_embeddings)
    }

    fn dimensions(&self) -> Result<Dimensions> {
        let (width, heads) = (self.hidden_size, self.num_attention_heads);
        let key_heads = self.num_key_value_heads.unwrap_or(heads);
        ensure!(
            heads > 0 && heads.is_multiple_of(key_heads),
            "num_key_value_heads must divide num_attention_heads"
        );
        let head_size = self.head_dim.unwrap_or(width / heads);
        ensure!(head_size > 0 && head_size.is_multiple_of(2), "head_dim must be even");
        ensure!(width > 0 && self.intermediate_size > 0, "hidden_size and intermediate_size must not be 0");
        Ok(Dimensions { width, heads, key_heads, head_size, feed_forward: self.intermediate_size })
    }

    pub(super) fn frequencies(&self, head_size: usize) -> Result<Vec<f32>> {
        let rope = self.rope_parameters.as_ref().or(self.rope_scaling.as_ref()).cloned().unwrap_or_default();
        let base = rope.rope_theta.or(self.rope_theta).unwrap_or(10_000.0);
        let plain = (0..head_size / 2).map(|pair| 1.0 / base.powf(2.0 * pair as f32 / head_size as f32));
        let band = rope.low_freq_factor.zip(rope.high_freq_factor).zip(rope.original_max_position_embeddings);
        Ok(match (rope.rope_type.or(rope.older_type).as_deref(), rope.factor, band) {
            (None | Some("default"), ..) => plain.collect(),
            (Some("linear"), Some(factor), _) => plain.map(|frequency| frequency / factor).collect(),
            (Some("llama3"), Some(factor), Some(((low, high), trained))) => {
                // Slow pairs are stretched, fast ones kept, and those between blended.
                let kept =
                    |frequency: f32| ((trained * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                plain
                    .map(|frequency| frequency * (kept(frequency) + (1.0 - kept(frequency)) / factor))
                    .collect()
            }
            (Some(other), ..) => {
                bail!("rope type {other:?} is not supported, or lacks its settings (linear and llama3 are)")
            }
        })
    }

    pub fn load<B: Backend>(&self, checkpoint: &Checkpoint<B>) -> Result<Weights<B>> {
        let activation = self.hidden_act.as_deref().unwrap_or("silu");
        ensure!(activation == "silu", "hidden_act {activation:?} is not supported");
        let dimensions @ Dimensions { width, head_size, feed_forward, .. } = self.dimensions()?;
        let frequencies = self.frequencies(head_size)?;
        let norm = |layer: &str, width| checkpoint.norm(layer, width, NormKind::Rms, self.rms_norm_eps);
        let linear =
            |layer: &str, outputs, inputs| checkpoint.linear(layer, outputs, inputs, Storage::Compact);

        let block = |layer: usize| -> Result<Block<B>> {
            let name = |part: &str| format!("model.layers.{layer}.{part}");
            let qkv = [("q", dimensions.queries()), ("k", dimensions.keys()), ("v", dimensions.keys())]
                .map(|(part, outputs)| (name(&format!("self_attn.{part}_proj")), outputs));
            let gate_up = ["mlp.gate_proj", "mlp.up_proj"].map(|part| (name(part), feed_forward));
            let head_norms = match &*self.model_type {
                "qwen3" => Some([
                    norm(&name("self_attn.q_norm"), head_size)?,
                    norm(&name("self_attn.k_norm"), head_size)?,
                ]),
                _ => None,
            };
            Ok(Block {
                attention: Attention {
                    norm: norm(&name("input_layernorm"), width)?,
                    input: checkpoint.fused(&qkv, width, Storage::Compact)?,
                    output: linear(&name("self_attn.o_proj"), width, dimensions.queries())?,
                },
                rotary: Some(Rotary { frequencies: checkpoint.backend.vector(&frequencies)?, head_norms }),
                cross_attention: None,
                feed_forward: FeedForward {
                    norm: norm(&name("post_attention_layernorm"), width)?,
                    up: checkpoint.fused(&gate_up, width, Storage::Compact)?,
                    gate: Some(Gate::SwiGlu),
                    down: linear(&name("mlp.down_proj"), width, feed_forward)?,
                },
            })
        };
        Ok(Weights {
            dimensions,
            vocabulary: self.vocab_size,
            embedding: linear("model.embed_tokens", self.vocab_size, width)?,
            positions: None,
            blocks: (0..self.num_hidden_layers).map(block).collect::<Result<_>>()?,
            norm: norm("model.norm", width)?,
            head: (!self.tie_word_embeddings)
                .then(|| linear("lm_head", self.vocab_size, width))
                .transpose()?,
        })
    }
}
