//! What a disaggregated encoder and the replicas that use it share: a wire format, and a fingerprint of the model.

use antiphon_actors::encoder::{Embedding, MultimodalItem};
use antiphon_kernels::Backend;
use anyhow::Result;
use serde_json::Value;

use crate::loading::checkpoint::Checkpoint;
use crate::loading::pretrained::Pretrained;

/// A family's wire format for multimodal items and their embeddings. Unpacking refuses a message that comes from
/// another model, or that does not fit this one.
pub trait Transport: Send + Sync {
    fn pack_item(&self, item: &MultimodalItem) -> Result<Vec<u8>>;
    fn unpack_item(&self, message: &[u8]) -> Result<MultimodalItem>;
    /// Packs the embedding of an item that has been encoded.
    fn pack_embedding(&self, item: &MultimodalItem) -> Result<Vec<u8>>;
    fn unpack_embedding(&self, item: &MultimodalItem, message: &[u8]) -> Result<Embedding>;
    /// The most bytes that the packed embedding of `item` can take.
    fn max_embedding_bytes(&self, item: &MultimodalItem) -> usize;
}

/// A hash of a model's configs and of every tensor in `encoders`, on which both sides must agree.
pub fn fingerprint<B: Backend>(model: &Pretrained, encoders: &Checkpoint<B>) -> Result<String> {
    let preprocessor = model.source.optional_json("preprocessor_config.json")?.unwrap_or_default();
    let mut hasher = blake3::Hasher::new();
    for mut config in [model.config::<Value>()?, preprocessor] {
        config.sort_all_objects();
        hasher.update(config.to_string().as_bytes());
    }
    encoders.digest(&mut hasher)?;
    let fingerprint = hasher.finalize().to_hex()[..32].to_owned();
    tracing::info!("the encoder's fingerprint is {fingerprint}");
    Ok(fingerprint)
}
