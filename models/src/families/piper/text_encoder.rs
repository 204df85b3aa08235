//! VITS's text encoder: from phoneme ids to each phoneme's distribution of latent frames.

use anyhow::Result;
use candle_core::{Device, Tensor};

use super::host_layers::{Conv, LayerNorm, map_rows, softmax};
use super::onnx::Onnx;

pub struct TextEncoder {
    embedding: Tensor,
    layers: Vec<Layer>,
    projection: Conv,
}

struct Layer {
    /// Queries, keys, values and output.
    attention: [Conv; 4],
    /// `[2 * window + 1, head size]`: what keys and values gain at each distance from the query.
    near_keys: Tensor,
    near_values: Tensor,
    feed_forward: [Conv; 2],
    norms: [LayerNorm; 2],
}

impl TextEncoder {
    pub fn load(onnx: &Onnx) -> Result<Self> {
        let layer = |index: usize| -> Result<Layer> {
            let name = |list: &str, part: &str| format!("enc_p.encoder.{list}.{index}{part}");
            let conv = |list, part| Conv::load(onnx, &name(list, part));
            let (attention, norm) =
                (|part| conv("attn_layers", part), |list| LayerNorm::load(onnx, &name(list, "")));
            Ok(Layer {
                attention: [
                    attention(".conv_q")?,
                    attention(".conv_k")?,
                    attention(".conv_v")?,
                    attention(".conv_o")?,
                ],
                near_keys: onnx.tensor(&name("attn_layers", ".emb_rel_k"))?.squeeze(0)?,
                near_values: onnx.tensor(&name("attn_layers", ".emb_rel_v"))?.squeeze(0)?,
                feed_forward: [conv("ffn_layers", ".conv_1")?, conv("ffn_layers", ".conv_2")?],
                norms: [norm("norm_layers_1")?, norm("norm_layers_2")?],
            })
        };
        let embedding = onnx.tensor("enc_p.emb.weight")?;
        let layers = onnx.count(|index| format!("enc_p.encoder.attn_layers.{index}.conv_q"));
        Ok(Self {
            embedding: (&embedding * (embedding.dim(1)? as f64).sqrt())?,
            layers: (0..layers).map(layer).collect::<Result<_>>()?,
            projection: Conv::load(onnx, "enc_p.proj")?,
        })
    }

    /// Returns the hidden states, and for each phoneme `[means | log standard deviations]`.
    pub fn forward(&self, ids: &[u32]) -> Result<(Tensor, Vec<Vec<f32>>)> {
        let mut x = self.embedding.index_select(&Tensor::new(ids, &Device::Cpu)?, 0)?;
        for layer in &self.layers {
            let [up, down] = &layer.feed_forward;
            x = layer.norms[0].forward(&(layer.attend(&x)? + &x)?)?;
            x = layer.norms[1].forward(&(down.forward(&up.forward(&x)?.relu()?)? + &x)?)?;
        }
        let statistics = self.projection.forward(&x)?.to_vec2()?;
        Ok((x, statistics))
    }
}

impl Layer {
    fn attend(&self, x: &Tensor) -> Result<Tensor> {
        let ((len, width), (distances, head_size)) = (x.dims2()?, self.near_keys.dims2()?);
        let (heads, [query, key, value, output]) = (width / head_size, &self.attention);
        let by_head = |conv: &Conv| {
            anyhow::Ok(conv.forward(x)?.reshape((len, heads, head_size))?.transpose(0, 1)?.contiguous()?)
        };
        let queries = (by_head(query)? / (head_size as f64).sqrt())?;

        // Rows are numbered by head, then by query.
        let near_scores = queries.flatten_to(1)?.matmul(&self.near_keys.t()?)?.to_vec2::<f32>()?;
        let (mut near_weights, mut row) = (vec![0.0; heads * len * distances], 0);
        let weights = map_rows(&queries.matmul(&by_head(key)?.t()?)?, |scores| {
            let key_at =
                |distance: usize| (row % len + distance).checked_sub(distances / 2).filter(|&key| key < len);
            let near = || (0..distances).filter_map(|distance| Some((distance, key_at(distance)?)));
            near().for_each(|(distance, key)| scores[key] += near_scores[row][distance]);
            softmax(scores);
            near().for_each(|(distance, key)| near_weights[row * distances + distance] = scores[key]);
            row += 1;
        })?;
        let near = Tensor::from_vec(near_weights, (heads * len, distances), x.device())?
            .matmul(&self.near_values)?;
        let mixed = (weights.matmul(&by_head(value)?)? + near.reshape((heads, len, head_size))?)?;
        output.forward(&mixed.transpose(0, 1)?.reshape((len, width))?)
    }
}
