//! The Ingest actor: one caller's input, from bytes on the wire to turns of speech.
//!
//! It answers each message with what that message caused, and its Session waits for the answer. So a call has
//! one piece of input in flight, and a commit can never overtake the audio before it.

mod speech;
mod turns;

use actix::{Actor, Context, Handler, Message};

pub use self::speech::Speech;
pub(crate) use self::speech::quietest_middle;
pub(crate) use self::turns::TurnEvent;
pub use self::turns::TurnRules;
use self::turns::Turns;
use crate::session::Refusal;
use crate::{RateError, Resampler, SPEECH_RATE, WIRE_RATE, from_pcm16};

/// The samples that a voice detector judges at a time.
pub const FRAME: usize = 512;
const FRAME_MS: u64 = FRAME as u64 * 1000 / SPEECH_RATE as u64;
pub(crate) const LONGEST_TURN_SECONDS: u32 = 600;
pub(crate) const SHORTEST_COMMIT_MS: usize = 100;

const fn frames_in(milliseconds: u32) -> usize {
    (milliseconds as u64).div_ceil(FRAME_MS) as usize
}

/// One stream's voice detector. It may carry state from frame to frame.
pub trait VoiceDetector: Send {
    fn speech_probability(&mut self, frame: &[f32; FRAME]) -> f32;
}

#[derive(Message)]
#[rtype("Result<Outcome, Refusal>")]
pub(crate) enum Input {
    /// Little-endian 16-bit samples at [`WIRE_RATE`], cut anywhere.
    Append(Vec<u8>),
    Commit,
    Clear,
    Rules(Option<TurnRules>),
}

pub(crate) enum Outcome {
    Detected(Vec<TurnEvent>),
    Committed(Speech),
    Cleared,
}

pub(crate) struct Ingest {
    /// The first half of a sample, when an append ended inside one.
    odd_byte: Option<u8>,
    /// Wire samples since the last turn ended.
    appended: usize,
    resampler: Resampler,
    /// Resampled audio short of a frame.
    partial_frame: Vec<f32>,
    detector: Box<dyn VoiceDetector>,
    turns: Turns,
}

impl Ingest {
    pub fn new(detector: Box<dyn VoiceDetector>, rules: Option<TurnRules>) -> Result<Self, RateError> {
        let (resampler, turns) = (Resampler::new(WIRE_RATE, SPEECH_RATE)?, Turns::new(rules));
        Ok(Self { odd_byte: None, appended: 0, resampler, partial_frame: Vec::new(), detector, turns })
    }

    fn append(&mut self, mut bytes: Vec<u8>) -> Vec<TurnEvent> {
        bytes.splice(..0, self.odd_byte.take());
        self.odd_byte = bytes.as_chunks::<2>().1.first().copied();
        let samples = from_pcm16(&bytes);
        self.appended += samples.len();
        self.partial_frame.extend(self.resampler.push(&samples));
        self.judge_frames()
    }

    fn judge_frames(&mut self) -> Vec<TurnEvent> {
        let frames = self.partial_frame.as_chunks().0;
        let events =
            frames.iter().filter_map(|frame| self.turns.push(frame, self.detector.speech_probability(frame)));
        let events: Vec<_> = events.collect();
        if matches!(events.last(), Some(TurnEvent::Stopped { .. })) {
            self.appended = 0;
        }
        self.partial_frame.drain(..frames.len() * FRAME);
        events
    }

    /// Empties the buffer, down to what the resampler holds.
    fn take(&mut self) -> Speech {
        self.partial_frame.extend(self.resampler.finish());
        (self.odd_byte, self.appended) = (None, 0);
        self.turns.take(&std::mem::take(&mut self.partial_frame))
    }
}

impl Actor for Ingest {
    type Context = Context<Self>;
}

impl Handler<Input> for Ingest {
    type Result = Result<Outcome, Refusal>;

    fn handle(&mut self, input: Input, _: &mut Context<Self>) -> Self::Result {
        match input {
            Input::Append(_) if self.turns.is_full() => Err(Refusal::BufferFull),
            Input::Append(bytes) => Ok(Outcome::Detected(self.append(bytes))),
            Input::Commit if self.appended * 1000 < SHORTEST_COMMIT_MS * WIRE_RATE as usize => {
                Err(Refusal::EmptyBuffer)
            }
            Input::Commit => Ok(Outcome::Committed(self.take())),
            Input::Clear => {
                self.take();
                Ok(Outcome::Cleared)
            }
            Input::Rules(rules) => {
                self.turns.set_rules(rules);
                Ok(Outcome::Detected(Vec::new()))
            }
        }
    }
}
