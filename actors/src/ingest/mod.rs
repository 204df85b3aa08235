//! The Ingest actor: one caller's input, from bytes on the wire to the speech events that drive turn-taking.
//!
//! It sends the Session a [`Report`] of what a message caused, and a client's command is done only when the Session
//! has dealt with that report. So a call has one input in flight, and a commit can never overtake the audio before it.

mod caller_level;
mod endpointing;
mod input_buffer;
mod playback;
mod rules;
mod speech;
mod turn_buffer;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use actix::{
    Actor, ActorContext, Addr, ArbiterHandle, AsyncContext, Context, Handler, Message, Recipient, Supervised,
};
use tokio::sync::oneshot;
use tokio::time::Instant;

pub(crate) use self::endpointing::{PauseId, SpeechEvent};
pub(crate) use self::input_buffer::InputBuffer;
pub(crate) use self::playback::Playback;
pub use self::rules::{Eagerness, TurnRules};
pub use self::speech::Speech;
pub(crate) use self::speech::quietest_middle;
use crate::session::{HangUp, Refusal};
use crate::supervision::supervise_on;
use crate::turn_taking::Completeness;
use crate::{AudioFormat, InputShare, SPEECH_RATE};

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

/// One call's part of a limit on memory that all calls share.
pub trait MemoryLimit: Send {
    /// Holds this many bytes in place of what it held, or returns `false`. It can always hold less.
    fn resize(&mut self, bytes: usize) -> bool;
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
    /// Whether a quiet server hears and prefills a turn while it is still being spoken.
    pub streaming_prefill: bool,
    pub reduces_noise: bool,
}

impl InputSettings {
    fn wants_interim_audio(&self) -> bool {
        self.interim_transcripts || (self.streaming_prefill && self.turns.is_some())
    }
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
struct Request(Input, Done);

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
    /// How long ago the input that caused this arrived.
    pub delay: Duration,
    /// For the Session to pass on, if a request caused this.
    pub answer: Option<(Done, Result<(), Refusal>)>,
}

#[derive(Clone)]
pub(crate) struct IngestHandle {
    pub address: Addr<Ingest>,
    pub share: InputShare,
    clock_ms: Arc<AtomicU64>,
}

impl IngestHandle {
    /// Returns once the Session has dealt with whatever the input caused.
    pub async fn request(&self, input: Input) -> Result<(), Refusal> {
        let (done, answer) = oneshot::channel();
        self.address.do_send(Request(input, done));
        answer.await.unwrap_or(Err(Refusal::Closed))
    }

    /// How much audio the endpointer has had in all.
    pub fn clock_ms(&self) -> u64 {
        self.clock_ms.load(Relaxed)
    }
}

pub(crate) struct Ingest {
    buffer: InputBuffer,
    share: InputShare,
    clock_ms: Arc<AtomicU64>,
    /// As last reported.
    held_frames: usize,
    session: Recipient<Report>,
    hang_up: Recipient<HangUp>,
}

impl Ingest {
    pub fn start<S>(
        thread: &ArbiterHandle,
        buffer: InputBuffer,
        share: InputShare,
        session: &Addr<S>,
    ) -> IngestHandle
    where
        S: Actor<Context = Context<S>> + Handler<Report> + Handler<HangUp>,
    {
        let (clock_ms, hang_up, session) =
            (Arc::default(), session.clone().recipient(), session.clone().recipient());
        let ingest = Self {
            buffer,
            share: share.clone(),
            clock_ms: Arc::clone(&clock_ms),
            held_frames: 0,
            session,
            hang_up,
        };
        IngestHandle { address: supervise_on(thread, ingest), share, clock_ms }
    }

    /// Processes what audio it can, and returns its events after `first`.
    fn process(&mut self, first: Option<SpeechEvent>) -> Vec<SpeechEvent> {
        let mut events = Vec::from_iter(first);
        self.buffer.process_frames(&mut events);
        self.clock_ms.store(self.buffer.endpointer.time_ms(0), Relaxed);
        events
    }

    fn report(&mut self, events: Vec<SpeechEvent>, answer: Option<(Done, Result<(), Refusal>)>) {
        let held_frames = self.buffer.held_frames();
        let is_news =
            std::mem::replace(&mut self.held_frames, held_frames) != held_frames || !events.is_empty();
        if is_news {
            let delay = answer.as_ref().map_or(Duration::ZERO, |_| self.share.delay());
            self.session.do_send(Report { events, held_frames, delay, answer });
        } else if let Some((done, result)) = answer {
            done.send(result).ok();
        }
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
        let (began, audio) = (Instant::now(), self.buffer.duration_of(&input));
        let (events, result) = match self.buffer.apply(input) {
            Ok(event) => (self.process(event), Ok(())),
            Err(refusal) => (self.process(None), Err(refusal)),
        };
        match audio {
            Some(audio) => self.share.note_audio(audio, began.elapsed()),
            None => self.share.charge(began.elapsed()),
        }
        self.report(events, Some((done, result)));
    }
}

impl Handler<EndOfTurnWait> for Ingest {
    type Result = ();

    fn handle(&mut self, EndOfTurnWait(pause, completeness): EndOfTurnWait, context: &mut Context<Self>) {
        if let Some(wait) = self.buffer.endpointer.set_prediction(pause, completeness) {
            context.run_later(wait + STALLED_INPUT, move |ingest, _| {
                if let Some(stopped) = ingest.buffer.endpointer.time_out(pause) {
                    let events = ingest.process(Some(stopped));
                    ingest.report(events, None);
                }
            });
            let events = self.process(None);
            self.report(events, None);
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
