//! What the Asr actor needs from a speech recogniser.

use std::sync::Arc;

use super::{Detail, Transcript};
use crate::Failure;

/// The recogniser's host half.
pub trait AsrProcessor: Send + Sync {
    fn limits(&self) -> AsrLimits;
    /// The encoder rows that a clip takes up, out of [`AsrLimits::encoder_rows`].
    fn encoder_rows(&self, samples: usize, effort: Effort) -> usize;
    /// Checks a request's language and prompt, and puts them in the model's terms.
    fn hints(&self, language: Option<&str>, prompt: &str) -> Result<Hints, Failure>;
}

/// The recogniser's device half. A clip's result must not depend on its batch mates.
pub trait AsrModel {
    /// Starts to encode `audio`, one clip into each admission's slot. Any unfinished encoding is abandoned.
    fn admit(&mut self, audio: &PackedAudio, admissions: &[Admission]) -> Result<(), Failure>;
    /// Does a short step of the encoding, and says whether it is finished.
    fn encode(&mut self) -> Result<bool, Failure>;
    /// Advances the transcript in each slot by a token, or by a short step of its timing.
    fn decode(&mut self, slots: &[usize]) -> Result<Vec<Decoded>, Failure>;
}

#[derive(Clone, Copy, Debug)]
pub struct AsrLimits {
    pub max_batch: usize,
    /// Clips between admission and their last token. Those beyond `max_batch` are kept for live calls.
    pub slots: usize,
    pub longest_clip_samples: usize,
    /// What one encoding holds: at least the longest clip.
    pub encoder_rows: usize,
    /// The most that [`Hints`] may ask for.
    pub finest_detail: Detail,
    pub translates: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hints {
    /// The model's number for the language. Without one it is detected.
    pub language: Option<u32>,
    pub prompt: Vec<u32>,
    pub task: Task,
    pub detail: Detail,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Task {
    #[default]
    Transcribe,
    /// Into English.
    Translate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// The model may take shortcuts, and ask for a [`Decoded::Retry`] if they fail.
    Quick,
    Thorough,
}

pub struct Admission {
    pub slot: usize,
    /// The same allocation for all the clips of one call or upload, by which a model may tell callers apart.
    pub hints: Arc<Hints>,
    pub effort: Effort,
}

pub enum Decoded {
    Continuing,
    Retry,
    /// The model looped or ran out of room even so, and this is as far as it got.
    Unfinished(Transcript),
    Finished(Transcript),
    /// This clip alone, as when its logits are not numbers.
    Failed(Failure),
}

/// Clips end to end, with no padding. It is the only form in which audio reaches a model, even one clip.
#[derive(Default)]
pub struct PackedAudio {
    samples: Vec<f32>,
    ends: Vec<usize>,
}

impl PackedAudio {
    pub fn clips(&self) -> impl Iterator<Item = &[f32]> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, &end)| &self.samples[start..end])
    }
}

impl<'a> FromIterator<&'a [f32]> for PackedAudio {
    fn from_iter<I: IntoIterator<Item = &'a [f32]>>(clips: I) -> Self {
        let mut packed = Self::default();
        for clip in clips {
            packed.samples.extend(clip);
            packed.ends.push(packed.samples.len());
        }
        packed
    }
}
