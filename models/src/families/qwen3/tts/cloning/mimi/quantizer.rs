//! A residual vector quantiser: each codebook takes what those before it have left of a frame's latent.

use antiphon_kernels::Backend;
use anyhow::Result;
use candle_core::Tensor;

use super::super::conv::Conv;
use super::MimiConfig;
use crate::loading::checkpoint::Checkpoint;
use crate::registry::families::qwen3::codec::centroids;

pub struct Quantizer {
    projection: Conv,
    /// Each `[codebook_size, width]`, with half the squared length of each row.
    codebooks: Vec<(Tensor, Tensor)>,
}

impl Quantizer {
    pub fn load<B: Backend>(
        checkpoint: &Checkpoint<B>,
        name: &str,
        config: &MimiConfig,
        codebooks: usize,
    ) -> Result<Self> {
        let width = config.vector_quantization_hidden_dimension;
        let codebook = |index: usize| {
            let stored = format!("{name}.layers.{index}.codebook");
            let rows = centroids(checkpoint, &stored, "embed_sum", [config.codebook_size, width])?;
            let half_squares = (rows.sqr()?.sum(1)? / 2.0)?;
            Ok((rows, half_squares))
        };
        Ok(Self {
            projection: Conv::unbiased(
                checkpoint,
                &format!("{name}.input_proj"),
                [width, config.hidden_size, 1],
            )?,
            codebooks: (0..codebooks).map(codebook).collect::<Result<_>>()?,
        })
    }

    /// For each codebook, the code of each frame.
    pub fn encode(&self, latents: &Tensor) -> Result<Vec<Tensor>> {
        let mut residual = self.projection.forward(latents)?;
        let nearest = |(rows, half_squares): &(Tensor, Tensor)| {
            // The squared distance, less the part that all rows share, and halved.
            let codes = half_squares.broadcast_sub(&residual.matmul(&rows.t()?)?)?.argmin(1)?;
            residual = (&residual - rows.index_select(&codes, 0)?)?;
            Ok(codes)
        };
        self.codebooks.iter().map(nearest).collect()
    }
}
