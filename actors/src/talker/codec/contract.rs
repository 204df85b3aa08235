//! What the Talker actor needs from a model that takes a token of text for each frame of a codec.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::talker::{SpeechParams, Voice, VoiceCloner, VoiceSettings};
use crate::{Failure, Payload};

/// The part of a codec talker that runs on the host.
pub trait CodecProcessor: Send + Sync {
    /// At least one. A voice is checked before it reaches [`open`](Self::open).
    fn voices(&self) -> &[Voice];
    /// Present if [`open`](Self::open) takes a cloned speaker.
    fn cloner(&self) -> Option<Arc<dyn VoiceCloner>> {
        None
    }
    fn limits(&self) -> CodecLimits;
    /// The tokens of plain text, none of which may be a control token.
    fn tokens(&self, text: &str) -> Result<Vec<u32>, Failure>;
    /// For one reply's plain text. The thinker's own tokens are not filtered.
    fn text_filter(&self) -> Box<dyn TextFilter>;
    /// The whole prefill of a stream, which starts with the thinker's `prefill` if there is one. It must be
    /// quick, and refuses settings that the model cannot follow.
    fn open(&self, prefill: Option<&TalkerPrefill>, voice: &VoiceSettings) -> Result<TalkerPrefill, Failure>;
    /// What the voice puts before each of its passages.
    fn preamble(&self, _: &VoiceSettings) -> Result<Preamble, Failure> {
        Ok(Preamble::default())
    }
    /// Ends what [`open`](Self::open) gave with a row for each frame of the preamble, under that much `text`.
    fn overlay(&self, _: &TalkerPrefill, _text: &[TextInput]) -> Result<TalkerPrefill, Failure> {
        Err(Failure::Internal("the talker has no preambles".into()))
    }
    /// A prefill that holds all the `tokens` to be spoken, if the model can read ahead.
    fn open_full_text(
        &self,
        _tokens: &[u32],
        _: &SpeechParams,
        _: &VoiceSettings,
    ) -> Result<Option<TalkerPrefill>, Failure> {
        Ok(None)
    }
    /// Plain text that would take longer to say is cut into passages, each with a prefill of its own.
    fn longest_passage(&self) -> Duration {
        Duration::MAX
    }
    /// The most frames that a stream may have, by the rows of its prefill and its tokens so far.
    fn frame_budget(&self, prefill_rows: usize, tokens: usize) -> usize;
}

/// Keeps back what is not meant to be heard, such as markup, and respells what would be misread.
pub trait TextFilter: Send {
    /// Refuses a full text that the voice cannot read. A streamed reply is not checked, so that its call goes on.
    fn check(&self, _text: &str) -> Result<(), Failure> {
        Ok(())
    }
    /// Takes the next character, or nothing at the end, and gives those that are now known to be spoken.
    fn push(&mut self, written: Option<char>) -> String;
}

/// The part of a codec talker that runs on the device, and keeps all its state by slot. A stream's result
/// must not depend on its batch mates, nor on how its prefill and its frames are cut into steps.
pub trait CodecModel {
    /// A slot keeps its rows for later streams. Those before `rows` are there already.
    fn prefill(&mut self, prefills: &[PrefillChunk]) -> Result<(), Failure>;
    /// Passes frames of the preamble, which are the chunk's `rows`, through the slot's vocoder. Frame 0 starts it afresh.
    fn prime(&mut self, chunk: &PrefillChunk) -> Result<(), Failure>;
    /// Asks `should_yield` after each frame, and if so gives the audio of the frames so far.
    fn decode(
        &mut self,
        chunks: &[DecodeChunk],
        should_yield: &dyn Fn() -> bool,
    ) -> Result<Vec<DecodedAudio>, Failure>;
}

#[derive(Clone, Copy, Debug)]
pub struct CodecLimits {
    pub max_batch: usize,
    /// Streams that can be under way at once.
    pub slots: usize,
    /// The most rows in one step of prefill, over all its streams.
    pub prefill_chunk: usize,
    /// The most frames in one step, over all its streams.
    pub step_frames: usize,
    /// The most frames of one stream in one step.
    pub chunk_frames: usize,
    /// The most frames of a preamble in one step. It is 0 if no voice has one.
    pub prime_frames: usize,
    pub sample_rate: u32,
    pub frame_samples: usize,
}

/// The recording that a voice cloned in context continues. Other voices' are empty.
#[derive(Default)]
pub struct Preamble {
    /// Its transcript, which a streamed text follows.
    pub tokens: Vec<u32>,
    /// Each takes a token like any frame, but in the prefill, and is not heard.
    pub frames: usize,
}

/// The rows that a talker reads before it speaks.
#[derive(Clone)]
pub struct TalkerPrefill {
    /// One for each row. Equal prefixes of keys mean equal rows.
    pub keys: Vec<u64>,
    /// The rows themselves, as the thinker or the processor made them.
    pub payload: Payload,
}

impl fmt::Debug for TalkerPrefill {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "a talker prefill of {} rows", self.keys.len())
    }
}

/// One stream's rows in a step of prefill.
pub struct PrefillChunk {
    pub slot: usize,
    pub prefill: Arc<TalkerPrefill>,
    pub rows: Range<usize>,
}

/// One stream's frames in a step.
pub struct DecodeChunk {
    pub slot: usize,
    pub prefill: Arc<TalkerPrefill>,
    /// 0 starts the slot afresh, after the rows of `prefill` and the preamble.
    pub first_frame: usize,
    /// One for each frame wanted.
    pub text: Vec<TextInput>,
    /// In place of the model's own, for every code.
    pub temperature: Option<f32>,
    pub seed: u64,
}

/// Frame `i` takes token `i`, counting the preamble's of both. After the last token comes `End`, once, and then `Pad`. If the full text is in
/// the prefill, every frame takes `Pad`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextInput {
    Token(u32),
    End,
    Pad,
}

pub struct DecodedAudio {
    /// A first chunk may have fewer than its frames' worth.
    pub samples: Vec<f32>,
    /// As many as were wanted, unless it `ended` or the step yielded.
    pub frames: usize,
    /// Whether the codec came to its own end.
    pub ended: bool,
    /// Whether it ended because its logits were not numbers.
    pub failed: bool,
}
