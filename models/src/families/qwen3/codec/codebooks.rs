//! A vocoder's codebooks, as one table in which a frame is the sum of a row for each group.

use antiphon_kernels::{Backend, Storage, StoredMatrix};
use anyhow::Result;
use candle_core::Tensor;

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

/// The rows of a codebook that is stored as the `sums` and the counts of its training.
pub fn centroids<B: Backend>(
    checkpoint: &Checkpoint<B>,
    name: &str,
    sums: &str,
    shape: [usize; 2],
) -> Result<Tensor> {
    let usage = checkpoint.tensor(&format!("{name}.cluster_usage"), &shape[..1])?.maximum(MIN_USAGE)?;
    Ok(checkpoint.tensor(&format!("{name}.{sums}"), &shape)?.broadcast_div(&usage.unsqueeze(1)?)?)
}

/// Qwen3-TTS stores its codebooks at half the width, and projects the first group and the sum of the rest.
/// Projecting each row instead comes to the same.
pub fn projected<B: Backend>(
    checkpoint: &Checkpoint<B>,
    name: &str,
    config: &VocoderConfig,
    width: usize,
) -> Result<B::Weight> {
    let (b, size, narrow) = (checkpoint.backend, config.codebook_size, width / 2);
    let codebook = |group: usize| -> Result<Vec<f32>> {
        let (part, layer) = group.checked_sub(1).map_or(("first", 0), |layer| ("rest", layer));
        let quantizer = format!("{name}.quantizer.rvq_{part}");
        let stored = format!("{quantizer}.vq.layers.{layer}._codebook");
        let rows = centroids(checkpoint, &stored, "embedding_sum", [size, narrow])?;
        let projection =
            checkpoint.tensor(&format!("{quantizer}.output_proj.weight"), &[width, narrow, 1])?.squeeze(2)?;
        Ok(rows.matmul(&projection.t()?)?.flatten_all()?.to_vec1()?)
    };
    let codebooks = (0..config.num_quantizers).map(codebook).collect::<Result<Vec<_>>>()?;
    let mut table = b.weight(codebooks.len() * size, width, Storage::Exact)?;
    b.load(&mut table, 0, &StoredMatrix::of_f32(codebooks.concat(), width))?;
    Ok(table)
}
