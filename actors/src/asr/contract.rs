//! What the Asr actor needs from a speech recogniser.

use std::sync::Arc;

use super::{Detail, Transcript};
use crate::{Failure, Payload};

/// The part of a recogniser that runs on the host.
pub trait AsrProcessor: Send + Sync {
    fn limits(&self) -> AsrLimits;
    /// The encoder rows that a clip takes up, out of [`AsrLimits::encoder_rows`].
    fn encoder_rows(&self, samples: usize, attempt: Attempt) -> usize;
    /// All the work on one clip that needs no device, such as its spectrogram.
    fn preprocess(&self, samples: &[f32], attempt: Attempt) -> Result<Preprocessed, Failure>;
    /// Checks a request's language and prompt, and puts them in the model's terms.
    fn params(&self, language: Option<&str>, prompt: &str) -> Result<AsrParams, Failure>;
}

/// The part of a recogniser that runs on the device. A clip's result must not depend on its batch mates.
pub trait AsrModel {
    /// Starts to encode `audio`, one clip into each admission's slot. Any unfinished encoding is abandoned.
    fn admit(&mut self, audio: &PackedAudio, admissions: &[Admission]) -> Result<(), Failure>;
    /// Does a short step of the encoding, and says whether it is finished.
    fn encode(&mut self) -> Result<bool, Failure>;
    /// Does a short step of decoding in each slot, which usually adds one token.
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
    /// The most that [`AsrParams`] may ask for.
    pub finest_detail: Detail,
    pub translates: bool,
}

/// What a request asks of the recogniser. The actor reads only `detail`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AsrParams {
    /// The processor's id for the language. Without one, the model detects it.
    pub language: Option<u32>,
    /// Tokens of text that bias the transcript.
    pub prompt: Vec<u32>,
    /// Whether the prompt is a call's context, which nobody asked for. The model must then keep its words out of
    /// speech that does not have them.
    pub is_context: bool,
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

/// A clip is admitted at most twice. What differs the second time, if anything, is up to the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    First,
    /// After [`Decoded::NeedsRetry`].
    Retry,
}

pub struct Preprocessed {
    /// As the model is to hear them.
    pub samples: Vec<f32>,
    pub features: Payload,
}

pub struct Admission {
    pub slot: usize,
    /// From [`AsrProcessor::preprocess`].
    pub features: Payload,
    /// The same allocation for all the clips of one call or upload, by which a model may tell callers apart.
    pub params: Arc<AsrParams>,
    pub attempt: Attempt,
    /// The middle of each pause between the clip's utterances, in samples.
    pub pauses: Vec<usize>,
    /// Text that the transcript may repeat, for speculative decoding.
    pub draft: Arc<str>,
}

/// Where a clip stands after a step of decoding.
pub enum Decoded {
    Continuing,
    /// The model wants the clip admitted again. Asking for that on a retry fails the request.
    NeedsRetry,
    /// The model wants two clips, parted at this sample, as where the language changes.
    NeedsSplit(usize),
    /// The model could not follow the clip to its end. A long clip is split in two, and a short one keeps this text.
    Truncated(Transcript),
    Finished(Transcript),
    /// Fails this clip's request alone, as when its logits are not numbers.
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
