//! Mimi's transformer: pre-norm blocks with RoPE, a causal sliding window, and a learned scale on each branch.

use antiphon_kernels::Backend;
use anyhow::Result;
use candle_core::{Device, Tensor};

use super::super::conv::softmax;
use super::MimiConfig;
use crate::loading::checkpoint::Checkpoint;

struct LayerNorm {
    gain: Tensor,
    bias: Tensor,
    epsilon: f64,
}

/// Matrices are `[inputs, outputs]`, and the last of each branch has its scale folded in.
struct Block {
    attention_norm: LayerNorm,
    query_key_value: [Tensor; 3],
    output: Tensor,
    mlp_norm: LayerNorm,
    mlp: [Tensor; 2],
}

pub struct Transformer {
    blocks: Vec<Block>,
    heads: usize,
    head_dim: usize,
    rope_theta: f32,
    window: usize,
}

impl LayerNorm {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let centred = x.broadcast_sub(&x.mean_keepdim(1)?)?;
        let deviation = (centred.sqr()?.mean_keepdim(1)? + self.epsilon)?.sqrt()?;
        Ok(centred.broadcast_div(&deviation)?.broadcast_mul(&self.gain)?.broadcast_add(&self.bias)?)
    }
}

impl Transformer {
    pub fn load<B: Backend>(checkpoint: &Checkpoint<B>, name: &str, config: &MimiConfig) -> Result<Self> {
        let MimiConfig {
            hidden_size: width,
            intermediate_size: inner,
            num_attention_heads: heads,
            head_dim,
            ..
        } = *config;
        let block = |index: usize| {
            let tensor = |part: &str, shape: &[usize]| {
                checkpoint.tensor(&format!("{name}.layers.{index}.{part}"), shape)
            };
            let matrix = |part: &str, outputs, inputs| {
                anyhow::Ok(tensor(&format!("{part}.weight"), &[outputs, inputs])?.t()?)
            };
            let scaled = |part: &str, inputs, branch: &str| {
                let scale = tensor(&format!("{branch}_layer_scale.scale"), &[width])?;
                anyhow::Ok(matrix(part, width, inputs)?.broadcast_mul(&scale)?)
            };
            let norm = |part: &str| {
                let vector = |kind: &str| tensor(&format!("{part}_layernorm.{kind}"), &[width]);
                anyhow::Ok(LayerNorm {
                    gain: vector("weight")?,
                    bias: vector("bias")?,
                    epsilon: config.norm_eps,
                })
            };
            let projection = |part: &str| matrix(&format!("self_attn.{part}_proj"), heads * head_dim, width);
            Ok(Block {
                attention_norm: norm("input")?,
                query_key_value: [projection("q")?, projection("k")?, projection("v")?],
                output: scaled("self_attn.o_proj", heads * head_dim, "self_attn")?,
                mlp_norm: norm("post_attention")?,
                mlp: [matrix("mlp.fc1", inner, width)?, scaled("mlp.fc2", inner, "mlp")?],
            })
        };
        Ok(Self {
            blocks: (0..config.num_hidden_layers).map(block).collect::<Result<_>>()?,
            heads,
            head_dim,
            rope_theta: config.rope_theta,
            window: config.sliding_window,
        })
    }

    /// From and to `[steps, hidden_size]`.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let (steps, half) = (x.dim(0)?, self.head_dim / 2);
        let angles =
            table([steps, half], |step, pair| step as f32 / self.rope_theta.powf(pair as f32 / half as f32))?;
        let (cos, sin) = (angles.cos()?, angles.sin()?);
        let rotate = |x: Tensor| {
            let (low, high) = (x.narrow(2, 0, half)?, x.narrow(2, half, half)?);
            let first = (low.broadcast_mul(&cos)? - high.broadcast_mul(&sin)?)?;
            Tensor::cat(&[first, (high.broadcast_mul(&cos)? + low.broadcast_mul(&sin)?)?], 2)
        };
        let mask = table([steps, steps], |query, key| {
            if key <= query && query - key < self.window { 0.0 } else { f32::NEG_INFINITY }
        })?;
        let mut x = x.clone();
        for Block { attention_norm, query_key_value: [query, key, value], output, mlp_norm, mlp } in
            &self.blocks
        {
            let normed = attention_norm.forward(&x)?;
            // `[heads, steps, head_dim]`
            let project = |matrix: &Tensor| {
                normed
                    .matmul(matrix)?
                    .reshape((steps, self.heads, self.head_dim))?
                    .transpose(0, 1)?
                    .contiguous()
            };
            let queries = (rotate(project(query)?)? / (self.head_dim as f64).sqrt())?;
            let scores = queries.matmul(&rotate(project(key)?)?.t()?)?.broadcast_add(&mask)?;
            let attended = softmax(&scores, 2)?.matmul(&project(value)?)?;
            x = (x + attended.transpose(0, 1)?.flatten_from(1)?.matmul(output)?)?;
            x = (mlp_norm.forward(&x)?.matmul(&mlp[0])?.gelu_erf()?.matmul(&mlp[1])? + &x)?;
        }
        Ok(x)
    }
}

fn table([rows, columns]: [usize; 2], value: impl Fn(usize, usize) -> f32) -> Result<Tensor> {
    let values = (0..rows * columns).map(|index| value(index / columns, index % columns)).collect();
    Ok(Tensor::from_vec(values, (rows, columns), &Device::Cpu)?)
}
