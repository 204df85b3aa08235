//! The door to the stage actors. Calls and REST routes both come through it, and so share batches.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use actix::{Actor, Addr};
use tokio::time::Instant;

use crate::asr::{Asr, AsrProcessor, Heard, Transcribe, Transcript};
use crate::device::Lane;
use crate::encoder::{Encoder, EncoderProcessor, MultimodalItem, NO_ENCODER, RemoteEncoder};
use crate::flow::Control;
use crate::schedule::SchedulingState;
use crate::supervision::{Answer, always_answered, supervise};
use crate::talker::{
    self, Codec, CodecProcessor, PhraseProcessor, Phrases, SpeechStream, SpeechStreamFactory, TalkerEvent,
    Voice, VoiceSettings,
};
use crate::thinker::{
    Conversation, RemoteThinker, RemoteThinkerActor, Think, Thinker, ThinkerEvent, ThinkerProcessor, Tool,
    Tools,
};
use crate::turn::{contain, on_host};
use crate::{Delivery, Device, Failure, MetricRegistry, OutputSink, Priority, RequestHandle};

const NO_RECOGNISER: Failure = Failure::NoStage("speech recogniser (--asr)");

/// The half of each model that works on the host: its limits, its tokenizer, its phonemes.
#[derive(Clone, Default)]
pub struct Processors {
    pub asr: Option<Arc<dyn AsrProcessor>>,
    pub encoder: Option<Arc<dyn EncoderProcessor>>,
    /// Encodes the pieces that `encoder` cuts, in place of a model on the device.
    pub remote_encoder: Option<Arc<dyn RemoteEncoder>>,
    pub thinker: Option<Arc<dyn ThinkerProcessor>>,
    /// Thinks where there is no `thinker`.
    pub remote_thinker: Option<Arc<dyn RemoteThinker>>,
    pub talker: Option<Arc<dyn PhraseProcessor>>,
    /// Speaks where there is no `talker`.
    pub codec: Option<Arc<dyn CodecProcessor>>,
}

impl Processors {
    /// Those of whichever talker there is.
    pub fn voices(&self) -> &[Voice] {
        let of_codec = self.codec.as_ref().map_or(&[][..], |processor| processor.voices());
        self.talker.as_ref().map_or(of_codec, |processor| processor.voices())
    }

    /// Whether the thinker hears speech itself, and not its transcript.
    pub fn takes_audio(&self) -> bool {
        self.encoder.as_ref().is_some_and(|processor| processor.takes_audio())
    }

    pub fn can_speak(&self) -> bool {
        !self.voices().is_empty()
    }
}

/// A request on its way to a stage.
pub(crate) struct Submit<R, E> {
    pub request: R,
    pub scheduling: SchedulingState,
    pub sink: OutputSink<E>,
}

impl<R, E> actix::Message for Submit<R, E> {
    type Result = ();
}

#[derive(Clone)]
pub struct Stages {
    asr: Option<Addr<Asr>>,
    encoder: Option<Addr<Encoder>>,
    thinker: Option<Addr<Thinker>>,
    relay: Option<Addr<RemoteThinkerActor>>,
    talker: Option<SpeechStreamFactory>,
    device: Arc<Device>,
    processors: Processors,
    overruns: Arc<AtomicU64>,
}

impl Stages {
    /// Starts an actor for each front, on the current arbiter.
    pub fn start(device: Device, processors: Processors) -> Self {
        let device = Arc::new(device);
        let lane = |stage| Lane::new(&device, stage);
        let codec = processors.codec.clone().filter(|_| processors.talker.is_none());
        let encoder = processors.encoder.as_ref().map(|processor| {
            supervise(|_| {
                Encoder::new(processor.limits(), lane("encoder"), processors.remote_encoder.clone())
            })
        });
        let thinker = processors.thinker.clone().map(|processor| {
            let encoder = processors.encoder.clone().zip(encoder.clone());
            supervise(|_| Thinker::new(processor, lane("thinker"), encoder, codec.is_some()))
        });
        let relay = processors
            .remote_thinker
            .clone()
            .filter(|_| thinker.is_none())
            .map(|remote| supervise(|_| RemoteThinkerActor::new(remote)));
        let demand = thinker.clone().map(Addr::recipient);
        let asr = processors.asr.clone().map(|processor| supervise(|_| Asr::new(processor, lane("asr"))));
        let overruns = Arc::default();
        let talker = match codec {
            Some(processor) => Some(talker::start(Codec::new(processor), lane("talker"), demand, &overruns)),
            None => processors
                .talker
                .clone()
                .map(|processor| talker::start(Phrases::new(processor), lane("talker"), demand, &overruns)),
        };
        Self { asr, encoder, thinker, relay, talker, device, processors, overruns }
    }

    pub fn processors(&self) -> &Processors {
        &self.processors
    }

    pub fn metrics(&self) -> &MetricRegistry {
        &self.device.metrics().registry
    }

    /// How long the device has been at its present step. Nothing can take a step back, so one that never ends is fatal.
    pub fn step_age(&self) -> Duration {
        self.device.step_age()
    }

    /// How often speech has been cut off for lasting far longer than its text.
    pub fn speech_overruns(&self) -> u64 {
        self.overruns.load(Ordering::Relaxed)
    }

    /// The host half of the recogniser, for checking a request before its audio is decoded.
    pub fn recogniser(&self) -> Result<&dyn AsrProcessor, Failure> {
        self.processors.asr.as_deref().ok_or(NO_RECOGNISER)
    }

    /// The host half of the encoder, for refusing a recording or an image as soon as it comes.
    pub fn encoder(&self) -> Result<&Arc<dyn EncoderProcessor>, Failure> {
        self.processors.encoder.as_ref().filter(|_| self.thinker.is_some()).ok_or(NO_ENCODER)
    }

    /// For the thinker of another server. Delivers one event, once every piece has its embedding.
    pub fn encode(
        &self,
        pieces: Vec<Arc<MultimodalItem>>,
        priority: Priority,
        sink: OutputSink<Result<(), Failure>>,
    ) -> Result<RequestHandle, Failure> {
        let encoder = self.encoder.as_ref().ok_or(NO_ENCODER)?;
        Ok(submit(encoder, pieces, SchedulingState::new(priority, Instant::now()), sink))
    }

    /// Delivers one event: the transcript, or why there is none.
    pub fn transcribe(
        &self,
        request: Transcribe,
        priority: Priority,
        sink: OutputSink<Result<Transcript, Failure>>,
    ) -> Result<RequestHandle, Failure> {
        self.transcribe_since(request, SchedulingState::new(priority, Instant::now()), sink)
    }

    pub(crate) fn transcribe_since(
        &self,
        request: Transcribe,
        scheduling: SchedulingState,
        sink: OutputSink<Result<Transcript, Failure>>,
    ) -> Result<RequestHandle, Failure> {
        let whole_only = OutputSink::new(sink.turn, move |delivery: Delivery<_>| match delivery.event {
            Ok(Heard::Part(_)) => {}
            Ok(Heard::Whole(transcript)) => sink.send(Ok(transcript)),
            Err(failure) => sink.send(Err(failure)),
        });
        Ok(submit(self.asr.as_ref().ok_or(NO_RECOGNISER)?, request, scheduling, whole_only))
    }

    /// Also delivers each clip's part, as soon as those before it are done. Text is too small to need credit.
    pub fn transcribe_in_parts(
        &self,
        request: Transcribe,
        priority: Priority,
        sink: OutputSink<Result<Heard, Failure>>,
    ) -> Result<RequestHandle, Failure> {
        let asr = self.asr.as_ref().ok_or(NO_RECOGNISER)?;
        Ok(submit(asr, request, SchedulingState::new(priority, Instant::now()), sink))
    }

    pub fn think(
        &self,
        request: Think,
        priority: Priority,
        sink: OutputSink<ThinkerEvent>,
    ) -> Result<RequestHandle, Failure> {
        self.think_since(request, SchedulingState::new(priority, Instant::now()), sink)
    }

    /// Refuses now the tools that a reply would be refused for. Without a thinker there will be no reply.
    pub async fn check_tools(&self, offered: Arc<[Tool]>) -> Result<(), Failure> {
        let Some(processor) = self.processors.thinker.clone() else { return Ok(()) };
        on_host(move || processor.matcher(&[], &Tools { offered, ..Tools::default() }, None).map(drop)).await
    }

    pub(crate) fn think_since(
        &self,
        request: Think,
        scheduling: SchedulingState,
        sink: OutputSink<ThinkerEvent>,
    ) -> Result<RequestHandle, Failure> {
        match (&self.thinker, &self.relay) {
            (Some(thinker), _) => Ok(submit(thinker, request, scheduling, sink)),
            (None, Some(relay)) => Ok(submit(relay, request, scheduling, sink)),
            (None, None) => Err(Failure::NoStage("language model (--thinker)")),
        }
    }

    /// Refuses now the settings that every stream would be refused for.
    pub fn check_voice(&self, voice: &VoiceSettings) -> Result<(), Failure> {
        let codec = self.processors.codec.as_ref().filter(|_| self.processors.talker.is_none());
        codec.map_or(Ok(()), |processor| contain(|| processor.open(None, voice).map(drop)))
    }

    /// Opens a stream of speech. If the same turn is in the thinker, that is paced to its playback.
    pub fn speak(
        &self,
        voice: VoiceSettings,
        priority: Priority,
        sink: OutputSink<TalkerEvent>,
    ) -> Result<SpeechStream, Failure> {
        self.speak_since(voice, SchedulingState::new(priority, Instant::now()), sink)
    }

    pub(crate) fn speak_since(
        &self,
        voice: VoiceSettings,
        scheduling: SchedulingState,
        sink: OutputSink<TalkerEvent>,
    ) -> Result<SpeechStream, Failure> {
        let talker = self.talker.as_ref().ok_or(Failure::NoStage("voice (--talker)"))?;
        Ok(talker(voice, scheduling, sink))
    }

    pub(crate) fn conversation(&self) -> Option<Conversation> {
        let relay = || self.relay.clone().map(Addr::recipient);
        self.thinker.clone().map(Addr::recipient).or_else(relay).map(Conversation::new)
    }
}

pub(crate) fn submit<A, R, E>(
    stage: &Addr<A>,
    request: R,
    scheduling: SchedulingState,
    sink: OutputSink<E>,
) -> RequestHandle
where
    A: Actor<Context = actix::Context<A>> + actix::Handler<Submit<R, E>> + actix::Handler<Control>,
    R: Send + 'static,
    E: Answer,
{
    let turn = sink.turn;
    stage.do_send(Submit { request, scheduling, sink: always_answered(sink) });
    RequestHandle { turn, stage: stage.clone().recipient() }
}
