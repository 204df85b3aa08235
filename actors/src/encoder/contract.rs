//! What the Encoder actor needs from a model that turns sound and pictures into rows of a prompt.

use std::sync::Arc;

use super::{Embedding, MultimodalItem, Raw};
use crate::{Failure, Priority, RemoteFuture};

/// The encoder's host half.
pub trait EncoderProcessor: Send + Sync {
    fn limits(&self) -> EncoderLimits;
    /// All take images.
    fn takes_audio(&self) -> bool {
        true
    }
    /// The pieces of `raw`, in order. It may be slow, and refuses what is too long or too short.
    fn preprocess(&self, raw: &Raw) -> Result<Vec<MultimodalItem>, Failure>;
}

/// The encoder's device half. A piece's result must not depend on its batch mates.
pub trait EncoderModel {
    /// One step may mix audio and images.
    fn encode(&mut self, items: &[&MultimodalItem]) -> Result<Vec<Embedding>, Failure>;
}

/// The device half, on another server. That forms its own batches, so each piece travels alone.
pub trait RemoteEncoder: Send + Sync {
    fn encode(&self, item: Arc<MultimodalItem>, priority: Priority) -> RemoteFuture<'_, Embedding>;
}

#[derive(Clone, Copy, Debug)]
pub struct EncoderLimits {
    pub max_batch: usize,
    /// The most rows in one step. A piece with more has a step to itself.
    pub step_rows: usize,
    /// The most host memory that a row's embedding takes.
    pub row_bytes: usize,
}
