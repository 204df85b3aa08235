//! A vocoder's codebooks, as one table in which a frame is the sum of a row for each group.

use antiphon_kernels::{Backend, Storage, StoredMatrix};
use anyhow::Result;

use super::VocoderConfig;
use crate::loading::checkpoint::Checkpoint;
use crate::nn::conv::matrix;

/// The least that a code is taken to have been used in training.
const MIN_USAGE: f32 = 1e-5;

/// Qwen3-Omni's frame is the mean of its rows.
pub fn averaged<B: Backend>(
    checkpoint: &Checkpoint<B>,
    name: &str,
    config: &VocoderConfig,
    width: usize,
) -> Result<B::Weight> {
    let groups = config.num_quantizers;
    let table = checkpoint
        .tensor(&format!("{name}.code_embedding.weight"), &[groups * config.codebook_size, width])?;
    Ok(matrix(checkpoint.backend, &(table / groups as f64)?, None)?.weight)
}

/// Qwen3-TTS stores the sums and counts of its training, at half the width, and projects the first group and the
/// sum of the rest. Projecting each row instead comes to the same.
pub fn projected<B: Backend>(
    checkpoint: &Checkpoint<B>,
    name: &str,
    config: &VocoderConfig,
    width: usize,
) -> Result<B::Weight> {
    let (b, size, narrow) = (checkpoint.backend, config.codebook_size, width / 2);
    let codebook = |group: usize| -> Result<Vec<f32>> {
        let (part, layer) = group.checked_sub(1).map_or(("first", 0), |layer| ("rest", layer));
        let tensor =
            |tensor: &str, shape| checkpoint.tensor(&format!("{name}.quantizer.rvq_{part}.{tensor}"), shape);
        let (shapes, stored) =
            (([size], [size, narrow], [width, narrow, 1]), format!("vq.layers.{layer}._codebook"));
        let usage = tensor(&format!("{stored}.cluster_usage"), &shapes.0[..])?.maximum(MIN_USAGE)?;
        let rows =
            tensor(&format!("{stored}.embedding_sum"), &shapes.1)?.broadcast_div(&usage.unsqueeze(1)?)?;
        let projection = tensor("output_proj.weight", &shapes.2)?.squeeze(2)?;
        Ok(rows.matmul(&projection.t()?)?.flatten_all()?.to_vec1()?)
    };
    let codebooks = (0..config.num_quantizers).map(codebook).collect::<Result<Vec<_>>>()?;
    let mut table = b.weight(codebooks.len() * size, width, Storage::Exact)?;
    b.load(&mut table, 0, &StoredMatrix::of_f32(codebooks.concat(), width))?;
    Ok(table)
}
