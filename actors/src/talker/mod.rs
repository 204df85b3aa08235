//! The Talker actor: text in as it is written, audio out as it is needed.
//!
//! A live reply stays a little ahead of its player, and tells the thinker when the text will run out. How text
//! becomes audio is up to a [`Strategy`]: phrase by phrase, or a token for each frame of a codec.

mod codec;
mod contract;
mod phrases;
mod playback;
mod speaker;
mod speech_stream;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use actix::{Actor, AsyncContext, Context, Handler, Recipient, SpawnHandle, Supervised};
use tokio::time::Instant;

pub(crate) use self::codec::Codec;
pub use self::codec::contract::{
    CodecLimits, CodecModel, CodecProcessor, DecodeChunk, DecodedAudio, Preamble, PrefillChunk,
    TalkerPrefill, TextFilter, TextInput,
};
pub use self::contract::{
    Chunk, Phrase, PhraseAudio, PhraseLimits, PhraseModel, PhraseProcessor, Phraser, PreparedPhrase,
    Rendered, Voice, VoiceId, VoiceSettings,
};
pub(crate) use self::phrases::Phrases;
use self::playback::{OutputSpec, Playback};
pub use self::speaker::{ClonedVoice, Speaker, VoiceCloner, VoiceContext};
pub use self::speech_stream::{FeedItem, SpeechParams, SpeechStream, TalkerEvent};
use self::speech_stream::{Push, SpeechInput};
use crate::backpressure::Backpressure;
use crate::device::{Batch, Lane, StepOutput};
use crate::request::Control;
use crate::schedule::{SchedulingState, Urgency};
use crate::stages::{Submit, submit};
use crate::supervision::supervise;
use crate::thinker::Demand;
use crate::turn::catch_panic;
use crate::{Failure, Models, OutputSink, TurnId, WIRE_RATE};

/// Audio that may be on its way to one client.
const MAX_UNREAD_SAMPLES: usize = 4 * WIRE_RATE as usize;
/// Wider than any voice can use. Durations are divided by the speed, and must stay finite.
const SPEEDS: RangeInclusive<f32> = 0.1..=10.0;

/// Opens a stream in a Talker, whatever its strategy.
pub(crate) type SpeechStreamFactory =
    Arc<dyn Fn(VoiceSettings, SchedulingState, OutputSink<TalkerEvent>) -> SpeechStream + Send + Sync>;

/// One reply being spoken.
pub(crate) trait Stream: Unpin {
    fn playback(&mut self) -> &mut Playback;
    /// All the model code that a stream runs is in here, where a panic is caught.
    fn push(&mut self, input: SpeechInput) -> Result<(), Failure>;
    /// When it will want its next step, if it has work for one.
    fn due(&self, now: Instant) -> Option<Instant>;
    /// Sends whatever needs no step. Returns whether the reply is over.
    fn flush(&mut self) -> bool;
    /// Absent before there is anything to say, when the thinker already treats the turn as urgent. It is
    /// reported even after the last text, since the thinker may have tool calls still to write.
    fn demand(&self, now: Instant) -> Option<Demand>;
}

type Streams<S> = BTreeMap<TurnId, <S as Strategy>::Stream>;

/// How one kind of model is fed and batched.
pub(crate) trait Strategy: Sized + Unpin + 'static {
    type Stream: Stream;
    type Plan: Batch;
    type StepResult: Send;

    /// Absent if there is no such voice.
    fn output(&self, voice: VoiceId) -> Option<OutputSpec>;
    fn open(&self, voice: VoiceSettings, playback: Playback) -> Self::Stream;
    /// Does what comes before each plan. Returns when it must be called again, if nothing else happens.
    fn before_plan(
        talker: &mut Talker<Self>,
        now: Instant,
        context: &mut Context<Talker<Self>>,
    ) -> Option<Instant>;
    fn plan(&self, streams: &Streams<Self>, now: Instant) -> Option<(Urgency, Self::Plan)>;
    /// Called in place of `plan` while a step is out.
    fn while_stepping(&self, _: &Streams<Self>) {}
    fn step(models: &mut Models, plan: &Self::Plan) -> Result<Self::StepResult, Failure>;
    fn accept(talker: &mut Talker<Self>, plan: Self::Plan, result: Result<Self::StepResult, Failure>);
    /// Forgets all that it knew of earlier streams.
    fn clear(&mut self);
}

pub(crate) struct Talker<S: Strategy> {
    strategy: S,
    lane: Lane,
    thinker: Option<Recipient<Demand>>,
    streams: Streams<S>,
    timer: SpawnHandle,
    overruns: Arc<AtomicU64>,
}

/// Starts the actor on the current arbiter.
pub(crate) fn start(
    strategy: impl Strategy,
    lane: Lane,
    thinker: Option<Recipient<Demand>>,
    overruns: &Arc<AtomicU64>,
) -> SpeechStreamFactory {
    let talker = supervise(|_| Talker {
        strategy,
        lane,
        thinker,
        streams: BTreeMap::new(),
        timer: SpawnHandle::default(),
        overruns: Arc::clone(overruns),
    });
    Arc::new(move |voice, scheduling, sink| SpeechStream {
        handle: submit(&talker, voice, scheduling, sink),
        talker: talker.clone().recipient(),
    })
}

impl<S: Strategy> Talker<S> {
    /// Changes a stream, if it is still there, and deals with what follows from that.
    fn update(&mut self, turn: TurnId, change: impl FnOnce(&mut S::Stream)) {
        let Some(stream) = self.streams.get_mut(&turn) else { return };
        change(stream);
        let over = stream.flush();
        if let (Some(thinker), Some(demand)) = (&self.thinker, stream.demand(Instant::now())) {
            thinker.do_send(demand);
        }
        if over {
            stream.playback().end();
            self.streams.remove(&turn);
        }
    }

    fn fail(&mut self, turn: TurnId, failure: Failure) {
        if let Some(mut stream) = self.streams.remove(&turn) {
            stream.playback().sink.send(TalkerEvent::Failed(failure));
        }
    }

    fn count_overrun(&self, overran: bool) {
        self.overruns.fetch_add(overran.into(), Ordering::Relaxed);
    }

    fn replan(&mut self, context: &mut Context<Self>) {
        let now = Instant::now();
        self.streams.values_mut().for_each(|stream| stream.playback().note_reading(now));
        let wake_at = S::before_plan(self, now, context);
        self.lane.set_queue_depth(self.streams.len());
        if !self.lane.reclaim() {
            return self.strategy.while_stepping(&self.streams);
        }
        match self.strategy.plan(&self.streams, now) {
            Some((urgency, plan)) => self.lane.offer(urgency, plan, context.address().recipient(), S::step),
            None => self.lane.idle(),
        }
        context.cancel_future(self.timer);
        let due = self.streams.values().filter_map(|stream| stream.due(now));
        if let Some(at) = due.chain(wake_at).filter(|&at| at > now).min() {
            self.timer = context.notify_later(Control::Wake, at - now);
        }
    }
}

impl<S: Strategy> Actor for Talker<S> {
    type Context = Context<Self>;
}

impl<S: Strategy> Supervised for Talker<S> {
    fn restarting(&mut self, context: &mut Context<Self>) {
        self.streams.clear();
        self.strategy.clear();
        self.replan(context);
    }
}

impl<S: Strategy> Handler<Submit<VoiceSettings, TalkerEvent>> for Talker<S> {
    type Result = ();

    fn handle(&mut self, message: Submit<VoiceSettings, TalkerEvent>, context: &mut Context<Self>) {
        let Submit { request: voice, scheduling, sink } = message;
        if !SPEEDS.contains(&voice.speed) {
            let reason = format!("the speed must be from {} to {}", SPEEDS.start(), SPEEDS.end());
            return sink.send(TalkerEvent::Failed(Failure::Invalid(reason)));
        }
        let Some(output) = self.strategy.output(voice.voice.id()) else {
            return sink.send(TalkerEvent::Failed(Failure::Invalid("there is no such voice".into())));
        };
        let backpressure = Backpressure::new(MAX_UNREAD_SAMPLES, context.address().recipient());
        if let Some(playback) = Playback::open(sink, scheduling, backpressure, output, self.lane.metrics()) {
            self.streams.insert(playback.sink.turn, self.strategy.open(voice, playback));
        }
    }
}

impl<S: Strategy> Handler<Push> for Talker<S> {
    type Result = ();

    fn handle(&mut self, Push(turn, input): Push, context: &mut Context<Self>) {
        let Some(stream) = self.streams.get_mut(&turn) else { return };
        match catch_panic(|| stream.push(input)) {
            Ok(()) => self.update(turn, |_| {}),
            Err(failure) => self.fail(turn, failure),
        }
        self.replan(context);
    }
}

impl<S: Strategy> Handler<Control> for Talker<S> {
    type Result = ();

    fn handle(&mut self, control: Control, context: &mut Context<Self>) {
        match control {
            Control::Cancel(turn) => _ = self.streams.remove(&turn),
            Control::Confirm(turn) => self.update(turn, |stream| stream.playback().confirm(Instant::now())),
            Control::Wake => {}
        }
        self.replan(context);
    }
}

impl<S: Strategy> Handler<StepOutput<S::Plan, S::StepResult>> for Talker<S> {
    type Result = ();

    fn handle(&mut self, output: StepOutput<S::Plan, S::StepResult>, context: &mut Context<Self>) {
        self.lane.acknowledge(&output);
        let StepOutput { urgency, plan, result, .. } = output;
        for stream in self.streams.values_mut() {
            stream.playback().scheduling.note_step(&urgency, Instant::now());
        }
        S::accept(self, plan, result);
        self.replan(context);
    }
}
