//! What the Encoder actor needs from a model that turns audio and images into rows of a prompt.

use std::sync::Arc;

use super::{Embedding, MultimodalItem, Raw};
use crate::{Failure, Priority, RemoteFuture};

/// The part of an encoder that runs on the host.
pub trait EncoderProcessor: Send + Sync {
    fn limits(&self) -> EncoderLimits;
    /// Every encoder takes images.
    fn takes_audio(&self) -> bool {
        true
    }
    /// Splits `raw` into items, in order. It may be slow, and refuses what is too long or too short.
    fn preprocess(&self, raw: &Raw) -> Result<Vec<MultimodalItem>, Failure>;
}

/// The part of an encoder that runs on the device. An item's result must not depend on its batch mates.
pub trait EncoderModel {
    /// One step may mix audio and images.
    fn encode(&mut self, items: &[&MultimodalItem]) -> Result<Vec<Embedding>, Failure>;
}

/// The client of a disaggregated encoder. That server forms its own batches, so each item travels alone.
pub trait RemoteEncoder: Send + Sync {
    fn encode(&self, item: Arc<MultimodalItem>, priority: Priority) -> RemoteFuture<'_, Embedding>;
}

#[derive(Clone, Copy, Debug)]
pub struct EncoderLimits {
    pub max_batch: usize,
    /// The most rows in one step. A larger item has a step to itself.
    pub step_rows: usize,
    /// The most host memory that a row's embedding takes.
    pub row_bytes: usize,
}
