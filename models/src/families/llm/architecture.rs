//! Llama, Qwen2, Qwen3 and Qwen3-MoE checkpoints, and the stacks like them inside larger models.

use std::f32::consts::TAU;
use std::rc::Rc;

use antiphon_kernels::{Backend, ExpertShape, Linear, Norm, NormKind, Rotary, Storage};
use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::experts;
use crate::loading::checkpoint::{Bias, Checkpoint};
use crate::nn::block::{Attention, Block, Dimensions, FeedForward, Network};
use crate::nn::conv::matrix;
use crate::nn::decoder::Weights;

/// The differences between decoder blocks that config.json does not state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BlockVariant {
    Llama,
    /// With QK-norm: a norm on each head's queries and keys.
    Qwen3,
    /// With LayerScale: a learned scale on each residual branch.
    Vocoder,
}

pub struct Stack<B: Backend> {
    pub dimensions: Dimensions,
    pub blocks: Vec<Block<B>>,
    pub norm: Norm<B>,
}

/// A decoder's config.json. Configs hold null for what they leave unset, so most fields are optional.
#[derive(Deserialize)]
pub struct Architecture {
    model_type: Option<String>,
    /// A vocoder has none.
    #[serde(default)]
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    num_attention_heads: usize,
    num_key_value_heads: Option<usize>,
    head_dim: Option<usize>,
    hidden_act: Option<String>,
    rms_norm_eps: f32,
    max_position_embeddings: usize,
    tie_word_embeddings: Option<bool>,
    use_sliding_window: Option<bool>,
    pub sliding_window: Option<usize>,
    rope_theta: Option<f32>,
    rope_scaling: Option<Rope>,
    /// The newer spelling of the two above.
    rope_parameters: Option<Rope>,
    num_experts: Option<usize>,
    /// The newer spelling of the one above.
    num_local_experts: Option<usize>,
    num_experts_per_tok: Option<usize>,
    norm_topk_prob: Option<bool>,
    moe_intermediate_size: Option<usize>,
    shared_expert_intermediate_size: Option<usize>,
    decoder_sparse_step: Option<usize>,
    mlp_only_layers: Option<Vec<usize>>,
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
    /// How many pairs turn with time, with the row and with the column.
    mrope_section: Option<[usize; 3]>,
}

impl Architecture {
    /// Whether it is dense, with under three billion weights.
    pub fn is_small(&self) -> bool {
        let layer = (4 * self.hidden_size + 3 * self.intermediate_size) * self.hidden_size;
        let is_dense = self.num_experts.or(self.num_local_experts).is_none();
        is_dense && layer * self.num_hidden_layers + self.vocab_size * self.hidden_size < 3_000_000_000
    }

    /// Every Qwen3-Omni is tuned for chat, though some quantised copies have lost the template's file.
    pub fn is_omni(&self) -> bool {
        self.model_type.as_deref() == Some("qwen3_omni_moe_text")
    }

    pub fn is_smollm2_1_7b(&self) -> bool {
        (self.hidden_size, self.num_hidden_layers, self.vocab_size) == (2048, 24, 49_152)
    }

    /// Applies the `tie_word_embeddings` of the enclosing config, which takes precedence.
    pub fn tied(self, outer: Option<bool>) -> Self {
        Self { tie_word_embeddings: outer.or(self.tie_word_embeddings), ..self }
    }

    /// A sliding window is never reached, because the context stops at it.
    pub fn longest_context(&self) -> usize {
        self.sliding_window
            .filter(|_| self.use_sliding_window == Some(true))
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
        Ok(Dimensions {
            width,
            heads,
            key_heads,
            head_size,
            feed_forward: self.intermediate_size,
            experts: self.expert_shape()?,
        })
    }

    /// A shared expert is cut into several as small as the others, so that one operation runs them all.
    fn expert_shape(&self) -> Result<Option<ExpertShape>> {
        let Some(routed) = self.num_experts.or(self.num_local_experts).filter(|&count| count > 0) else {
            return Ok(None);
        };
        let (inner, chosen) =
            (self.moe_intermediate_size.unwrap_or(0), self.num_experts_per_tok.unwrap_or(0));
        let shared = self.shared_expert_intermediate_size.unwrap_or(0);
        ensure!(inner > 0 && chosen > 0, "experts need a moe_intermediate_size and a num_experts_per_tok");
        ensure!(
            shared.is_multiple_of(inner),
            "moe_intermediate_size must divide shared_expert_intermediate_size"
        );
        let (rescaled, width) = (self.norm_topk_prob == Some(true), self.hidden_size);
        Ok(Some(ExpertShape { routed, chosen, rescaled, shared: shared / inner, width, inner }))
    }

    fn is_routed(&self, layer: usize) -> bool {
        (layer + 1).is_multiple_of(self.decoder_sparse_step.unwrap_or(1))
            && !self.mlp_only_layers.iter().flatten().any(|&dense| dense == layer)
    }

    fn rope(&self) -> Rope {
        self.rope_parameters.as_ref().or(self.rope_scaling.as_ref()).cloned().unwrap_or_default()
    }

    /// With M-RoPE the pairs go to time, row and column in turn, until only time has any left.
    fn along_axes(&self, frequencies: Vec<f32>) -> Vec<f32> {
        let Some(sections) = self.rope().mrope_section else { return frequencies };
        let axis_of = |pair: usize| if pair < 3 * sections[pair % 3] { pair % 3 } else { 0 };
        let along = |axis| {
            frequencies
                .iter()
                .enumerate()
                .map(move |(pair, &own)| if axis_of(pair) == axis { own } else { 0.0 })
        };
        (0..3).flat_map(along).collect()
    }

    pub(super) fn frequencies(&self, head_size: usize) -> Result<Vec<f32>> {
        let rope = self.rope();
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

    /// The block variant of a text-only model, by its `model_type`.
    pub fn block_variant(&self) -> BlockVariant {
        if self.model_type.as_ref().is_some_and(|family| family.starts_with("qwen3")) {
            BlockVariant::Qwen3
        } else {
            BlockVariant::Llama
        }
    }

    fn table<B: Backend>(&self, checkpoint: &Checkpoint<B>, name: &str) -> Result<Linear<B>> {
        checkpoint.linear(name, self.vocab_size, self.hidden_size, Storage::Compact)
    }

    pub fn embedding<B: Backend>(&self, checkpoint: &Checkpoint<B>, prefix: &str) -> Result<Rc<Linear<B>>> {
        self.table(checkpoint, &format!("{prefix}model.embed_tokens")).map(Rc::new)
    }

    /// A language model whose tensors' names start with `prefix`. `storage` is that of its blocks' matrices.
    pub fn load<B: Backend>(
        &self,
        checkpoint: &Checkpoint<B>,
        prefix: &str,
        block_variant: BlockVariant,
        storage: Storage,
    ) -> Result<Weights<B>> {
        self.load_around(self.embedding(checkpoint, prefix)?, checkpoint, prefix, block_variant, storage)
    }

    /// The same, with an embedding that is loaded already.
    pub fn load_around<B: Backend>(
        &self,
        embedding: Rc<Linear<B>>,
        checkpoint: &Checkpoint<B>,
        prefix: &str,
        block_variant: BlockVariant,
        storage: Storage,
    ) -> Result<Weights<B>> {
        let Stack { dimensions, blocks, norm } =
            self.stack(checkpoint, &format!("{prefix}model"), block_variant, storage)?;
        let is_tied = self.tie_word_embeddings == Some(true);
        let head = (!is_tied).then(|| self.table(checkpoint, &format!("{prefix}lm_head"))).transpose()?;
        Ok(Weights {
            dimensions,
            vocabulary: self.vocab_size,
            embedding,
            injection: None,
            positions: None,
            blocks,
            norm,
            head,
        })
    }

    pub fn stack<B: Backend>(
        &self,
        checkpoint: &Checkpoint<B>,
        name: &str,
        block_variant: BlockVariant,
        storage: Storage,
    ) -> Result<Stack<B>> {
        let activation = self.hidden_act.as_deref().unwrap_or("silu");
        ensure!(activation == "silu", "hidden_act {activation:?} is not supported");
        let dimensions @ Dimensions { width, head_size, feed_forward, .. } = self.dimensions()?;
        let frequencies = self.along_axes(self.frequencies(head_size)?);
        let norm = |layer: &str, width| checkpoint.norm(layer, width, NormKind::Rms, self.rms_norm_eps);

        let block = |layer: usize| -> Result<Block<B>> {
            let name = |part: &str| format!("{name}.layers.{layer}.{part}");
            // Massive activations arise in the first feed-forward networks, and the last one cancels them.
            let (is_early, is_last) = (layer < 2, layer + 1 == self.num_hidden_layers);
            let sensitive_if = |is_sensitive: bool| match storage {
                Storage::Quantizable if is_sensitive => Storage::Sensitive,
                other => other,
            };
            let end_of = |branch: &str, part: &str, inputs| {
                let layer = name(&format!("{branch}.{part}_proj"));
                if block_variant != BlockVariant::Vocoder {
                    return checkpoint.linear(
                        &layer,
                        width,
                        inputs,
                        sensitive_if(part == "down" && (is_early || is_last)),
                    );
                }
                let scale = checkpoint.tensor(&name(&format!("{branch}_layer_scale.scale")), &[width])?;
                let weight = checkpoint.tensor(&format!("{layer}.weight"), &[width, inputs])?;
                matrix(checkpoint.backend, &weight.broadcast_mul(&scale.unsqueeze(1)?)?, None)
            };
            let qkv = [("q", dimensions.queries()), ("k", dimensions.keys()), ("v", dimensions.keys())]
                .map(|(part, outputs)| (name(&format!("self_attn.{part}_proj")), outputs));
            let attention = Attention {
                norm: norm(&name("input_layernorm"), width)?,
                input: checkpoint.fused(&qkv, width, storage, Bias::IfStored)?,
                output: end_of("self_attn", "o", dimensions.queries())?,
            };
            let head_norm = |part: &str| norm(&name(&format!("self_attn.{part}_norm")), head_size);
            let head_norms = if block_variant == BlockVariant::Qwen3 {
                Some([head_norm("q")?, head_norm("k")?])
            } else {
                None
            };
            let network = match dimensions.experts.filter(|_| self.is_routed(layer)) {
                Some(shape) => Network::Routed(experts::load(checkpoint, &name("mlp"), shape, storage)?),
                None => {
                    let gate_up = ["mlp.gate_proj", "mlp.up_proj"].map(|part| (name(part), feed_forward));
                    Network::Gated {
                        up: checkpoint.fused(&gate_up, width, sensitive_if(is_last), Bias::IfStored)?,
                        down: end_of("mlp", "down", feed_forward)?,
                    }
                }
            };
            Ok(Block {
                attention,
                rotary: Some(Rotary { frequencies: checkpoint.backend.vector(&frequencies)?, head_norms }),
                cross_attention: None,
                feed_forward: FeedForward { norm: norm(&name("post_attention_layernorm"), width)?, network },
            })
        };
        let blocks = (0..self.num_hidden_layers).map(block).collect::<Result<_>>()?;
        Ok(Stack { dimensions, blocks, norm: norm(&format!("{name}.norm"), width)? })
    }
}
