//! What the Talker actor needs from a model that speaks phrase by phrase.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::time::Duration;

use super::Speaker;
use crate::{Failure, Payload};

/// The part of a phrase talker that runs on the host.
pub trait PhraseProcessor: Send + Sync {
    /// At least one. A [`VoiceId`] is an index into this list, and is checked before it reaches the other
    /// methods.
    fn voices(&self) -> &[Voice];
    /// Whether [`prepare`](Self::prepare) takes a [`Speaker::Blend`].
    fn blends(&self) -> bool {
        false
    }
    fn limits(&self, voice: VoiceId) -> PhraseLimits;
    fn phraser(&self, voice: &VoiceSettings) -> Box<dyn Phraser>;
    /// Decides how a phrase will sound, and so how long it is. Any randomness comes from `seed`. Phrases of
    /// different streams may be prepared at the same time.
    fn prepare(&self, spoken: &str, voice: &VoiceSettings, seed: u64) -> Result<PreparedPhrase, Failure>;
}

/// Cuts one reply into phrases as its text comes in.
pub trait Phraser {
    /// Refuses a full text that the voice cannot read. A streamed reply is not checked, so that its call goes on.
    fn check(&self, _text: &str) -> Result<(), Failure> {
        Ok(())
    }
    fn push(&mut self, text: &str) -> Vec<Phrase>;
    /// For all the text that there will be.
    fn push_all(&mut self, text: &str) -> Vec<Phrase> {
        self.push(text)
    }
    /// Cuts a phrase short, if it can be, for a player that is about to run dry.
    fn hurry(&mut self) -> Vec<Phrase> {
        Vec::new()
    }
    fn finish(&mut self) -> Vec<Phrase>;
}

/// The part of a phrase talker that runs on the device. One step may mix voices.
pub trait PhraseModel {
    /// One result for each chunk, of which the first is the most urgent. Its samples must not depend on its batch
    /// mates, nor on how its phrase is cut into chunks.
    fn render(&mut self, chunks: &[Chunk]) -> Result<Vec<Rendered>, Failure>;
}

/// What a step made of a chunk. A model that can only render whole phrases does so over several steps.
pub enum Rendered {
    Chunk(Vec<f32>),
    /// The model wants the chunk again. It forgets a phrase whose payload is dropped.
    Unfinished,
    Phrase(PhraseAudio),
}

#[derive(Debug, PartialEq)]
pub struct PhraseAudio {
    pub samples: Vec<f32>,
    /// For each whitespace-separated word of the spoken text, the sample at which it ends.
    pub word_ends: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Voice {
    pub name: String,
    /// Shorter ways to ask for it, which other voices may share.
    pub nicknames: Vec<String>,
    /// A tag such as `en-US`.
    pub language: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct VoiceId(pub usize);

#[derive(Clone, Copy, Debug)]
pub struct PhraseLimits {
    pub max_batch: usize,
    pub sample_rate: u32,
    pub frame_samples: usize,
    /// The most frames in one step, over all its chunks.
    pub step_frames: usize,
    /// For a model that renders whole phrases, about how long its longest takes. Zero for any other.
    pub head_start: Duration,
}

impl PhraseLimits {
    pub(crate) fn duration_of(&self, frames: usize) -> Duration {
        Duration::from_secs_f64((frames * self.frame_samples) as f64 / f64::from(self.sample_rate))
    }

    pub(crate) fn frames_in(&self, duration: Duration) -> usize {
        (duration.as_secs_f64() * f64::from(self.sample_rate) / self.frame_samples as f64).ceil() as usize
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct VoiceSettings {
    pub voice: Speaker,
    /// 1 is the voice's own pace.
    pub speed: f32,
    /// Asked for by `temperature: 0`. A voice that adds noise then adds none, and one that samples has a fixed seed.
    pub repeatable: bool,
    pub seed: Option<u64>,
}

impl VoiceSettings {
    pub(super) fn seed_or_any(&self) -> u64 {
        self.seed.or(self.repeatable.then_some(0)).unwrap_or_else(|| RandomState::new().hash_one(()))
    }
}

impl Default for VoiceSettings {
    fn default() -> Self {
        Self { voice: Speaker::default(), speed: 1.0, repeatable: false, seed: None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Phrase {
    /// A reply's phrases, joined, are its text.
    pub written: String,
    /// What to say for it, which may be nothing.
    pub spoken: String,
}

/// A phrase that is ready to render. Its chunks are rendered in order.
#[derive(Clone)]
pub struct PreparedPhrase {
    /// The Talker lowers this if it is far too many for the text. A model that renders whole phrases estimates it.
    pub frames: usize,
    /// What the model renders, as its processor made it.
    pub payload: Payload,
}

pub struct Chunk {
    pub phrase: PreparedPhrase,
    pub frames: Range<usize>,
}
