//! Loads a mixture of experts, as Qwen's checkpoints store it: three matrices for each expert.

use antiphon_kernels::{Backend, ExpertShape, Experts, Storage, StoredMatrix};
use anyhow::Result;

use crate::loading::checkpoint::Checkpoint;

/// All of a layer's experts are held in the format of its first.
pub fn load<B: Backend>(
    checkpoint: &Checkpoint<B>,
    name: &str,
    shape: ExpertShape,
    storage: Storage,
) -> Result<Experts<B>> {
    let (b, ExpertShape { routed, shared, width, inner, .. }) = (checkpoint.backend, shape);
    let matrix =
        |layer: &str, shape: [usize; 2]| checkpoint.matrix(&format!("{name}.{layer}.weight"), &shape);
    let matrices = |expert: &str, inner| -> Result<[StoredMatrix; 3]> {
        let part = |part: &str, shape| matrix(&format!("{expert}.{part}_proj"), shape);
        Ok([part("gate", [inner, width])?, part("up", [inner, width])?, part("down", [width, inner])?])
    };
    let (router, _) = (matrix("gate", [routed, width])?, matrices("experts.0", inner)?);
    let [gate, up, down] = ["gate", "up", "down"].map(|part| format!("{name}.experts.0.{part}_proj"));
    let storage = [checkpoint.storage(&[gate, up], storage), checkpoint.storage(&[down], storage)];
    let mut experts = Experts::new(b, shape, storage)?;
    experts.load_router(b, 0, &router)?;
    for expert in 0..routed {
        experts.load(b, expert, &matrices(&format!("experts.{expert}"), inner)?)?;
    }
    if shared > 0 {
        experts.load_router(b, routed, &matrix("shared_expert_gate", [1, width])?)?;
        let [gate, up, down] = matrices("shared_expert", shared * inner)?;
        for share in 0..shared {
            let own = || share * inner..(share + 1) * inner;
            let parts = [gate.part(own(), 0..width), up.part(own(), 0..width), down.part(0..width, own())];
            experts.load(b, routed + share, &parts)?;
        }
    }
    Ok(experts)
}
