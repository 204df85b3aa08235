//! Audio and images on their way into a prompt: raw, preprocessed into multimodal items, then encoded.

use std::any::Any;
use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError};

use super::EncoderProcessor;
use crate::turn::catch_panic;
use crate::{Failure, Payload};

/// About what one row of a prompt holds: 80 ms of audio, or a square of 32 pixels.
const USUAL_ROW_SAMPLES: usize = 1280;
const USUAL_ROW_PIXELS: usize = 32 * 32;

pub enum Raw {
    /// Mono, at [`SPEECH_RATE`](crate::SPEECH_RATE).
    Audio(Vec<f32>),
    /// Three bytes a pixel, row by row from the top.
    Image { width: usize, height: usize, rgb: Vec<u8> },
}

/// One recording or one image. It is preprocessed once, however many prompts it is in, and then frees its
/// [`Raw`].
pub struct Media {
    is_image: bool,
    likely_rows: usize,
    raw: Mutex<Option<Raw>>,
    items: OnceLock<Result<Vec<Arc<MultimodalItem>>, Failure>>,
}

impl Media {
    pub fn new(raw: Raw) -> Arc<Self> {
        let (is_image, likely_rows) = match &raw {
            Raw::Audio(samples) => (false, samples.len() / USUAL_ROW_SAMPLES),
            Raw::Image { width, height, .. } => (true, width * height / USUAL_ROW_PIXELS),
        };
        Arc::new(Self { is_image, likely_rows, raw: Mutex::new(Some(raw)), items: OnceLock::new() })
    }

    pub fn is_image(&self) -> bool {
        self.is_image
    }

    /// Empty until it is preprocessed.
    pub fn items(&self) -> &[Arc<MultimodalItem>] {
        self.items.get().and_then(|items| items.as_deref().ok()).unwrap_or_default()
    }

    /// An estimate until it is preprocessed.
    pub fn rows(&self) -> usize {
        self.items.get().map_or(self.likely_rows, |_| self.items().iter().map(|item| item.rows).sum())
    }

    /// Splits it into items, unless that is done. It may be slow.
    pub fn preprocess(&self, processor: &dyn EncoderProcessor) -> Result<(), Failure> {
        let items = self.items.get_or_init(|| {
            let raw = self.raw.lock().unwrap_or_else(PoisonError::into_inner).take();
            let items = raw.map_or(Ok(Vec::new()), |raw| catch_panic(|| processor.preprocess(&raw)))?;
            Ok(items.into_iter().map(Arc::new).collect())
        });
        items.as_ref().map(drop).map_err(Failure::clone)
    }

    /// Whether preprocessing refused it.
    pub(crate) fn is_refused(&self) -> bool {
        self.items.get().is_some_and(Result::is_err)
    }
}

/// By identity: comparing contents would be slow.
impl PartialEq for Media {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl fmt::Debug for Media {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.is_image { "an image" } else { "audio" })
    }
}

/// What encodes independently of all else: one window of audio, or one image.
pub struct MultimodalItem {
    /// Items with the same fingerprint have the same embedding.
    pub fingerprint: u64,
    /// How many rows of the prompt it fills.
    pub rows: usize,
    /// The model's input, as its processor made it.
    pub payload: Payload,
    embedding: OnceLock<Arc<Embedding>>,
}

impl MultimodalItem {
    pub fn new(fingerprint: u64, rows: usize, input: impl Any + Send + Sync) -> Self {
        Self { fingerprint, rows, payload: Payload::new(input), embedding: OnceLock::new() }
    }

    pub fn embedding(&self) -> Option<&Embedding> {
        self.embedding.get().map(|embedding| &**embedding)
    }

    /// The first one stays.
    pub fn set_embedding(&self, embedding: impl Into<Arc<Embedding>>) {
        self.embedding.set(embedding.into()).ok();
    }
}

/// An item's rows, with no padding.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Embedding {
    pub values: Vec<f32>,
    /// What an image adds to the thinker's first layers.
    pub deepstack: Vec<f32>,
}

/// A hash under a key of this process, so that no caller can make content that passes for another's.
pub fn fingerprint(content: impl Hash) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(content)
}
