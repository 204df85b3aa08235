//! What was said, and when.

use std::ops::Range;

/// How much a transcript tells. Each includes those before it, and costs more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    #[default]
    Text,
    /// A segment for each clip.
    Tokens,
    /// Segments of about a sentence, with their times.
    Segments,
    Words,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transcript {
    pub text: String,
    /// An ISO 639-1 code, unless nothing was said.
    pub language: Option<String>,
    /// The probability that the recogniser gives to these very words, if it tells.
    pub confidence: Option<f32>,
    /// In order, and together the whole text. There are none at [`Detail::Text`].
    pub segments: Vec<Segment>,
}

/// A model counts times from the start of the clip, and the Asr actor from the start of the speech.
#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    pub seconds: Range<f64>,
    pub clip_start_seconds: f64,
    /// The model's estimate for the whole clip.
    pub no_speech_probability: f32,
    pub tokens: Vec<Token>,
    pub words: Vec<Word>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Token {
    pub id: u32,
    /// The characters that this token completes.
    pub text: String,
    pub log_probability: f32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Word {
    /// Without the space and punctuation around it.
    pub text: String,
    pub seconds: Range<f64>,
}

/// A transcription ends with `Done`.
#[derive(Debug)]
pub enum AsrEvent {
    /// The next clip. It will not be revised: the deltas, joined, are the whole transcript.
    Delta(Transcript),
    Done(Transcript),
}

impl Segment {
    pub fn text(&self) -> String {
        self.tokens.iter().map(|token| &*token.text).collect()
    }
}

impl Transcript {
    /// Makes the transcript of a clip that starts at `seconds` a part of the whole.
    pub(super) fn shift_to(&mut self, seconds: f64, is_first: bool) {
        // Each part brings its own leading space, where its script has spaces.
        self.text = if is_first { self.text.trim() } else { self.text.trim_end() }.to_owned();
        let delay = |times: &mut Range<f64>| *times = times.start + seconds..times.end + seconds;
        for segment in &mut self.segments {
            segment.clip_start_seconds = seconds;
            delay(&mut segment.seconds);
            segment.words.iter_mut().for_each(|word| delay(&mut word.seconds));
        }
    }

    /// The language is that of the longest part.
    pub(super) fn join(parts: Vec<Self>) -> Self {
        Self {
            text: parts.iter().map(|part| &*part.text).collect(),
            language: parts.iter().max_by_key(|part| part.text.len()).and_then(|part| part.language.clone()),
            confidence: parts.iter().map(|part| part.confidence).product(),
            segments: parts.into_iter().flat_map(|part| part.segments).collect(),
        }
    }
}
