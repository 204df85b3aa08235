//! The Ingest actor: one caller's input, from bytes on the wire to the speech events that drive turn-taking.
//!
//! It answers each message with a [`Report`] of what that message caused, and a client's command is done only
//! when its Session has dealt with the report. So a call has one input in flight, and a commit can never
//! overtake the audio before it.

mod caller_level;
mod endpointing;
mod input_buffer;
mod playback;
mod rules;
mod speech;
mod turn_buffer;

use std::time::Duration;

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, Message, Recipient, Supervised};
use tokio::sync::oneshot;

pub(crate) use self::endpointing::{PauseId, SpeechEvent};
pub(crate) use self::input_buffer::InputBuffer;
pub(crate) use self::playback::Playback;
pub use self::rules::{Eagerness, TurnRules};
pub use self::speech::Speech;
pub(crate) use self::speech::quietest_middle;
use crate::session::{HangUp, Refusal};
use crate::turn_taking::Completeness;
use crate::{AudioFormat, SPEECH_RATE};

/// The samples that a voice detector scores at a time.
pub const FRAME: usize = 512;
const FRAME_MS: u64 = FRAME as u64 * 1000 / SPEECH_RATE as u64;
pub(crate) const SHORTEST_COMMIT_MS: usize = 100;
/// A client may stop sending before a long wait is over. The turn then ends by the clock, this much later.
const STALLED_INPUT: Duration = Duration::from_millis(1500);

pub(crate) const fn frames_in(milliseconds: u32) -> usize {
    (milliseconds as u64).div_ceil(FRAME_MS) as usize
}

fn duration_of(frames: usize) -> Duration {
    Duration::from_millis(frames as u64 * FRAME_MS)
}

/// One stream's voice activity detector (VAD). It may carry state from frame to frame.
pub trait VoiceDetector: Send {
    fn speech_probability(&mut self, frame: &[f32; FRAME]) -> f32;
}

/// Keeps the assistant's voice out of one stream. It may carry state from frame to frame.
pub trait EchoSuppressor: Send {
    /// Takes the echo out of `frame`, given what the client is playing as if with no delay. Returns `true` for a
    /// frame that it has left alone, but that may be nothing but echo.
    fn process(&mut self, frame: &mut [f32; FRAME], reference: &[f32; FRAME]) -> bool;
}

/// Lowers the noise in one stream at [`SPEECH_RATE`]. It may hold samples back, but it moves none in time.
pub trait NoiseSuppressor: Send {
    fn push(&mut self, samples: &[f32]) -> Vec<f32>;
    /// Returns what it held back. The next push starts a new stream.
    fn finish(&mut self) -> Vec<f32>;
}

/// The models that listen to one call's input, frame by frame.
pub struct FrontEnd {
    pub voice_detector: Box<dyn VoiceDetector>,
    pub echo_suppressor: Option<Box<dyn EchoSuppressor>>,
    pub noise_suppressor: Option<Box<dyn NoiseSuppressor>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct InputSettings {
    pub format: AudioFormat,
    /// Without rules, the client commits each turn itself, as with push-to-talk.
    pub turns: Option<TurnRules>,
    /// Whether transcript deltas are sent while a turn is still being spoken.
    pub interim_transcripts: bool,
    pub reduces_noise: bool,
}

pub(crate) enum Input {
    /// Audio in the input format, which may be split at any byte.
    Append(Vec<u8>),
    Commit,
    Clear,
    Configure(InputSettings),
}

type Done = oneshot::Sender<Result<(), Refusal>>;

#[derive(Message)]
#[rtype("()")]
pub(crate) struct Request(pub Input, pub Done);

/// The Session's answer to [`SpeechEvent::Paused`]: the prediction that sets how long the pause may last.
#[derive(Message)]
#[rtype("()")]
pub(crate) struct EndOfTurnWait(pub PauseId, pub Completeness);

#[derive(Message)]
#[rtype("()")]
pub(crate) struct Report {
    pub events: Vec<SpeechEvent>,
    /// Frames that are held back until that answer comes.
    pub held_frames: usize,
    /// How much audio the endpointer has had in all.
    pub clock_ms: u64,
    /// For the Session to pass on, if a request caused this.
    pub answer: Option<(Done, Result<(), Refusal>)>,
}

pub(crate) struct Ingest {
    pub buffer: InputBuffer,
    pub session: Recipient<Report>,
    pub hang_up: Recipient<HangUp>,
}

impl Ingest {
    /// Processes what audio it can, and reports its events after `first`.
    fn report(&mut self, first: Option<SpeechEvent>, answer: Option<(Done, Result<(), Refusal>)>) {
        let mut events = Vec::from_iter(first);
        self.buffer.process_frames(&mut events);
        let (held_frames, clock_ms) = (self.buffer.held_frames(), self.buffer.endpointer.time_ms(0));
        self.session.do_send(Report { events, held_frames, clock_ms, answer });
    }
}

impl Actor for Ingest {
    type Context = Context<Self>;
}

impl Supervised for Ingest {
    /// A call that can no longer hear is over.
    fn restarting(&mut self, context: &mut Context<Self>) {
        self.hang_up.do_send(HangUp);
        context.stop();
    }
}

impl Handler<Request> for Ingest {
    type Result = ();

    fn handle(&mut self, Request(input, done): Request, _: &mut Context<Self>) {
        match self.buffer.apply(input) {
            Ok(event) => self.report(event, Some((done, Ok(())))),
            Err(refusal) => self.report(None, Some((done, Err(refusal)))),
        }
    }
}

impl Handler<EndOfTurnWait> for Ingest {
    type Result = ();

    fn handle(&mut self, EndOfTurnWait(pause, completeness): EndOfTurnWait, context: &mut Context<Self>) {
        if let Some(wait) = self.buffer.endpointer.set_prediction(pause, completeness) {
            context.run_later(wait + STALLED_INPUT, move |ingest, _| {
                if let Some(stopped) = ingest.buffer.endpointer.time_out(pause) {
                    ingest.report(Some(stopped), None);
                }
            });
            self.report(None, None);
        }
    }
}

impl Message for Playback {
    type Result = ();
}

impl Handler<Playback> for Ingest {
    type Result = ();

    fn handle(&mut self, playback: Playback, _: &mut Context<Self>) {
        self.buffer.note_playback(playback);
    }
}
