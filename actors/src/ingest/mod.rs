//! The Ingest actor: one caller's input, from bytes on the wire to turns of speech.
//!
//! It answers each message with a [`Report`] of what that message caused, and a client's command is done only
//! when its Session has dealt with the report. So a call has one piece of input in flight, and a commit can never
//! overtake the audio before it.

mod rules;
mod speech;
mod turns;

use std::time::Duration;

use actix::{Actor, ActorContext, AsyncContext, Context, Handler, Message, Recipient, Supervised};
use tokio::sync::oneshot;

pub(crate) use self::rules::Completeness;
pub use self::rules::{Eagerness, TurnRules};
pub use self::speech::Speech;
pub(crate) use self::speech::quietest_middle;
use self::turns::Turns;
pub(crate) use self::turns::{PauseId, TurnEvent};
use crate::session::{HangUp, Refusal};
use crate::{AudioFormat, RateError, Resampler, SPEECH_RATE, faults};

/// The samples that a voice detector judges at a time.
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

/// One stream's voice detector. It may carry state from frame to frame.
pub trait VoiceDetector: Send {
    fn speech_probability(&mut self, frame: &[f32; FRAME]) -> f32;
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct InputSettings {
    pub format: AudioFormat,
    /// Without rules, the client ends each turn itself.
    pub turns: Option<TurnRules>,
    /// Whether a turn's words are reported while it is still being spoken.
    pub interim_transcripts: bool,
}

pub(crate) enum Input {
    /// Cut anywhere.
    Append(Vec<u8>),
    Commit,
    Clear,
    Configure(InputSettings),
}

type Done = oneshot::Sender<Result<(), Refusal>>;

#[derive(Message)]
#[rtype("()")]
pub(crate) struct Request(pub Input, pub Done);

/// The Session's answer to [`TurnEvent::Paused`].
#[derive(Message)]
#[rtype("()")]
pub(crate) struct Verdict(pub PauseId, pub Completeness);

#[derive(Message)]
#[rtype("()")]
pub(crate) struct Report {
    pub events: Vec<TurnEvent>,
    /// Frames that wait for a verdict.
    pub held_frames: usize,
    /// All the audio judged so far.
    pub clock_ms: u64,
    /// For the Session to pass on, if a request caused this.
    pub answer: Option<(Done, Result<(), Refusal>)>,
}

/// A caller's audio, from its bytes to its turns.
pub(crate) struct Listener {
    format: AudioFormat,
    /// The start of a sample, when an append ended inside one.
    odd_bytes: Vec<u8>,
    /// The caller's samples since the last turn ended.
    appended: usize,
    resampler: Resampler,
    /// Resampled audio that is short of a frame, or waits for a verdict.
    unjudged: Vec<f32>,
    detector: Box<dyn VoiceDetector>,
    turns: Turns,
    longest_turn_seconds: u32,
}

impl Listener {
    pub fn new(
        detector: Box<dyn VoiceDetector>,
        settings: InputSettings,
        longest_turn_seconds: u32,
    ) -> Result<Self, RateError> {
        let (format, mut turns) = (settings.format, Turns::new(settings.turns, longest_turn_seconds));
        turns.keep_looking = settings.interim_transcripts;
        let resampler = Resampler::new(format.rate(), SPEECH_RATE)?;
        Ok(Self {
            format,
            odd_bytes: Vec::new(),
            appended: 0,
            resampler,
            unjudged: Vec::new(),
            detector,
            turns,
            longest_turn_seconds,
        })
    }

    fn carry_out(&mut self, input: Input) -> Result<Option<TurnEvent>, Refusal> {
        match input {
            Input::Append(_) if self.turns.is_full() => Err(Refusal::BufferFull(self.longest_turn_seconds)),
            Input::Append(bytes) => {
                self.append(bytes);
                Ok(None)
            }
            Input::Commit if self.appended * 1000 < SHORTEST_COMMIT_MS * self.format.rate() as usize => {
                Err(Refusal::EmptyBuffer)
            }
            Input::Commit => {
                faults::reach("ingest", "actor");
                Ok(Some(TurnEvent::Committed(self.take())))
            }
            Input::Clear => {
                self.take();
                Ok(Some(TurnEvent::Cleared))
            }
            Input::Configure(InputSettings { format, turns, interim_transcripts }) => {
                self.set_format(format)?;
                self.turns.keep_looking = interim_transcripts;
                Ok(self.turns.set_rules(turns))
            }
        }
    }

    fn append(&mut self, mut bytes: Vec<u8>) {
        bytes.splice(..0, self.odd_bytes.drain(..));
        self.odd_bytes = bytes.split_off(bytes.len() - bytes.len() % self.format.sample_bytes());
        let samples = self.format.decode(&bytes);
        self.appended += samples.len();
        self.unjudged.extend(self.resampler.push(&samples));
    }

    fn set_format(&mut self, format: AudioFormat) -> Result<(), RateError> {
        if format != self.format {
            let mut old = std::mem::replace(&mut self.resampler, Resampler::new(format.rate(), SPEECH_RATE)?);
            self.unjudged.extend(old.finish());
            self.appended = self.appended * format.rate() as usize / self.format.rate() as usize;
            (self.format, self.odd_bytes) = (format, Vec::new());
        }
        Ok(())
    }

    fn judge_frames(&mut self, events: &mut Vec<TurnEvent>) {
        let mut judged = 0;
        for frame in self.unjudged.as_chunks().0 {
            if self.turns.awaits_verdict() {
                break;
            }
            self.turns.push(frame, self.detector.speech_probability(frame), events);
            judged += FRAME;
        }
        self.unjudged.drain(..judged);
        if matches!(events.last(), Some(TurnEvent::Stopped { .. })) {
            self.appended = 0;
        }
    }

    /// Empties the buffer, down to what the resampler holds.
    fn take(&mut self) -> Speech {
        self.unjudged.extend(self.resampler.finish());
        (self.odd_bytes, self.appended) = (Vec::new(), 0);
        self.turns.take(&std::mem::take(&mut self.unjudged))
    }
}

pub(crate) struct Ingest {
    pub listener: Listener,
    pub session: Recipient<Report>,
    pub hang_up: Recipient<HangUp>,
}

impl Ingest {
    /// Judges what audio it can, and reports that after `first`.
    fn report(&mut self, first: Option<TurnEvent>, answer: Option<(Done, Result<(), Refusal>)>) {
        let mut events = Vec::from_iter(first);
        self.listener.judge_frames(&mut events);
        let (held_frames, clock_ms) = (self.listener.unjudged.len() / FRAME, self.listener.turns.time_ms(0));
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
        match self.listener.carry_out(input) {
            Ok(event) => self.report(event, Some((done, Ok(())))),
            Err(refusal) => self.report(None, Some((done, Err(refusal)))),
        }
    }
}

impl Handler<Verdict> for Ingest {
    type Result = ();

    fn handle(&mut self, Verdict(pause, words): Verdict, context: &mut Context<Self>) {
        if let Some(wait) = self.listener.turns.judge(pause, words) {
            context.run_later(wait + STALLED_INPUT, move |ingest, _| {
                if let Some(stopped) = ingest.listener.turns.give_up_on(pause) {
                    ingest.report(Some(stopped), None);
                }
            });
            self.report(None, None);
        }
    }
}
