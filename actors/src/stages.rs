//! The entry point to the stage actors. Calls and REST routes both submit their requests here, and so share
//! batches.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use actix::{Actor, Addr};
use tokio::time::Instant;

use crate::asr::{Asr, AsrEvent, AsrProcessor, Transcribe, Transcript};
use crate::device::Lane;
use crate::encoder::{Encoder, EncoderProcessor, MultimodalItem, NO_ENCODER};
use crate::end_of_turn::{self, EndOfTurn};
use crate::ingest::Speech;
use crate::request::Control;
use crate::schedule::SchedulingState;
use crate::supervision::{StageOutput, fail_on_drop, supervise};
use crate::talker::{
    self, Codec, Phrases, Speaker, SpeechStream, SpeechStreamFactory, TalkerEvent, VoiceSettings,
};
use crate::thinker::{Conversation, RemoteThinkerActor, Think, Thinker, ThinkerEvent, Tool, Tools};
use crate::turn::{catch_panic, on_host};
use crate::{
    Budget, Delivery, Device, Devices, EncoderPlacement, Failure, InputPool, MetricRegistry, OutputSink,
    Priority, Processors, RequestHandle, TalkerProcessor, ThinkerPlacement,
};

const NO_RECOGNISER: Failure = Failure::NoStage("speech recogniser (--asr)");

/// A request on its way to a stage.
pub(crate) struct Submit<R, E> {
    pub request: R,
    pub scheduling: SchedulingState,
    pub sink: OutputSink<E>,
}

impl<R, E> actix::Message for Submit<R, E> {
    type Result = ();
}

/// The Thinker, or the actor that stands in for a remote one.
#[derive(Clone)]
enum ThinkerAddress {
    Local(Addr<Thinker>),
    Remote(Addr<RemoteThinkerActor>),
}

#[derive(Clone)]
pub struct Stages {
    asr: Option<Addr<Asr>>,
    end_of_turn: Option<Addr<EndOfTurn>>,
    encoder: Option<Addr<Encoder>>,
    thinker: Option<ThinkerAddress>,
    talker: Option<SpeechStreamFactory>,
    devices: Devices,
    input: Arc<InputPool>,
    processors: Processors,
    overruns: Arc<AtomicU64>,
}

impl Stages {
    /// Starts an actor for each processor, on the current arbiter.
    pub fn start(devices: Devices, processors: Processors, budget: &Budget) -> Self {
        let encoder = processors.encoder.as_ref().map(|placement| {
            let (limits, remote) = (placement.processor().limits(), placement.remote().cloned());
            supervise(|_| Encoder::new(limits, Lane::new(&devices.thinker, "encoder"), remote))
        });
        let thinker = processors.thinker.clone().map(|placement| match placement {
            ThinkerPlacement::Local(processor) => {
                let encoder_processor = processors.encoder.as_ref().map(EncoderPlacement::processor);
                let encoder = encoder_processor.cloned().zip(encoder.clone());
                let prefills_talker = matches!(processors.talker, Some(TalkerProcessor::Codec(_)));
                let thinker =
                    Thinker::new(processor, Lane::new(&devices.thinker, "thinker"), encoder, prefills_talker);
                ThinkerAddress::Local(supervise(|_| thinker))
            }
            ThinkerPlacement::Remote(remote) => {
                ThinkerAddress::Remote(supervise(|_| RemoteThinkerActor::new(remote)))
            }
        });
        let demand = match &thinker {
            Some(ThinkerAddress::Local(thinker)) => Some(thinker.clone().recipient()),
            Some(ThinkerAddress::Remote(_)) | None => None,
        };
        let asr = processors
            .asr
            .clone()
            .map(|processor| supervise(|_| Asr::new(processor, Lane::new(&devices.asr, "asr"))));
        let end_of_turn = processors.end_of_turn.as_ref().map(|processor| {
            supervise(|_| EndOfTurn::new(processor.limits(), Lane::new(&devices.asr, "end_of_turn")))
        });
        let overruns = Arc::default();
        let talker = processors.talker.clone().map(|processor| {
            let lane = Lane::new(&devices.talker, "talker");
            match processor {
                TalkerProcessor::Phrase(processor) => talker::start(
                    Phrases::new(processor, budget.phrases_in_preparation),
                    lane,
                    demand,
                    &overruns,
                ),
                TalkerProcessor::Codec(processor) => {
                    talker::start(Codec::new(processor, lane.yield_request()), lane, demand, &overruns)
                }
            }
        });
        let input = Arc::new(InputPool::new(devices.clone(), budget.ingest_threads));
        Self { asr, end_of_turn, encoder, thinker, talker, devices, input, processors, overruns }
    }

    pub fn processors(&self) -> &Processors {
        &self.processors
    }

    pub fn input_pool(&self) -> &Arc<InputPool> {
        &self.input
    }

    pub fn metrics(&self) -> &MetricRegistry {
        &self.devices.thinker.metrics().registry
    }

    /// The longest that any device has been at its present step. Nothing can take a step back, so one that never ends is fatal.
    pub fn step_age(&self) -> Duration {
        self.devices.each().map(Device::step_age).max().unwrap_or_default()
    }

    /// Whether the thinker and its encoders are this server's own, and every device is quiet.
    pub(crate) fn has_time_to_prefill(&self) -> bool {
        self.processors.local_thinker().is_some()
            && self.processors.encoder.as_ref().is_none_or(|placement| placement.remote().is_none())
            && self.devices.each().all(Device::is_quiet)
    }

    /// How often speech has been cut off for lasting far longer than its text.
    pub fn speech_overruns(&self) -> u64 {
        self.overruns.load(Ordering::Relaxed)
    }

    /// The recogniser's processor, for checking a request before its audio is decoded.
    pub fn recogniser(&self) -> Result<&dyn AsrProcessor, Failure> {
        self.processors.asr.as_deref().ok_or(NO_RECOGNISER)
    }

    /// The encoder's processor, for refusing a recording or an image as soon as it comes.
    pub fn encoder(&self) -> Result<&Arc<dyn EncoderProcessor>, Failure> {
        let encoder = self.processors.local_thinker().and(self.processors.encoder.as_ref());
        encoder.map(EncoderPlacement::processor).ok_or(NO_ENCODER)
    }

    /// Serves a disaggregated encoder. Delivers one event, once every item has its embedding.
    pub fn encode(
        &self,
        items: Vec<Arc<MultimodalItem>>,
        priority: Priority,
        sink: OutputSink<Result<(), Failure>>,
    ) -> Result<RequestHandle, Failure> {
        let encoder = self.encoder.as_ref().ok_or(NO_ENCODER)?;
        Ok(submit(encoder, items, SchedulingState::new(priority, Instant::now()), sink))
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
        let done_only = OutputSink::new(sink.turn, move |delivery: Delivery<_>| match delivery.event {
            Ok(AsrEvent::Delta(_)) => {}
            Ok(AsrEvent::Done(transcript)) => sink.send(Ok(transcript)),
            Err(failure) => sink.send(Err(failure)),
        });
        Ok(submit(self.asr.as_ref().ok_or(NO_RECOGNISER)?, request, scheduling, done_only))
    }

    /// Also delivers each clip's text as a delta, as soon as those before it are done. Text is too small to
    /// need backpressure.
    pub fn transcribe_in_parts(
        &self,
        request: Transcribe,
        priority: Priority,
        sink: OutputSink<Result<AsrEvent, Failure>>,
    ) -> Result<RequestHandle, Failure> {
        let asr = self.asr.as_ref().ok_or(NO_RECOGNISER)?;
        Ok(submit(asr, request, SchedulingState::new(priority, Instant::now()), sink))
    }

    /// The probability that a turn is over, from its audio up to a pause. Dropping the future cancels the request.
    pub(crate) async fn score_end_of_turn(
        &self,
        speech: Speech,
        scheduling: SchedulingState,
    ) -> Result<f32, Failure> {
        let (stage, processor) = self
            .end_of_turn
            .as_ref()
            .zip(self.processors.end_of_turn.clone())
            .ok_or(end_of_turn::NO_MODEL)?;
        let features = on_host(move || processor.preprocess(speech.samples())).await?;
        let (sink, mut score) = OutputSink::channel();
        let _handle = submit(stage, Arc::from(features), scheduling, sink);
        score.recv().await.ok_or(end_of_turn::NO_MODEL)?.event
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
        let Some(processor) = self.processors.local_thinker().cloned() else { return Ok(()) };
        on_host(move || processor.matcher(&[], &Tools { offered, ..Tools::default() }, None).map(drop)).await
    }

    pub(crate) fn think_since(
        &self,
        request: Think,
        scheduling: SchedulingState,
        sink: OutputSink<ThinkerEvent>,
    ) -> Result<RequestHandle, Failure> {
        Ok(match self.thinker.as_ref().ok_or(Failure::NoStage("language model (--thinker)"))? {
            ThinkerAddress::Local(thinker) => submit(thinker, request, scheduling, sink),
            ThinkerAddress::Remote(thinker) => submit(thinker, request, scheduling, sink),
        })
    }

    /// Refuses now the settings that every stream would be refused for.
    pub fn check_voice(&self, voice: &VoiceSettings) -> Result<(), Failure> {
        self.check_speaker(&voice.voice)?;
        let Some(TalkerProcessor::Codec(processor)) = &self.processors.talker else { return Ok(()) };
        catch_panic(|| processor.open(None, voice).map(drop))
    }

    fn check_speaker(&self, speaker: &Speaker) -> Result<(), Failure> {
        self.processors.talker.as_ref().map_or(Ok(()), |talker| talker.check_speaker(speaker))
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
        self.check_speaker(&voice.voice)?;
        Ok(talker(voice, scheduling, sink))
    }

    pub(crate) fn conversation(&self) -> Option<Conversation> {
        Some(Conversation::new(match self.thinker.clone()? {
            ThinkerAddress::Local(thinker) => thinker.recipient(),
            ThinkerAddress::Remote(thinker) => thinker.recipient(),
        }))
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
    E: StageOutput,
{
    let turn = sink.turn;
    stage.do_send(Submit { request, scheduling, sink: fail_on_drop(sink) });
    RequestHandle { turn, stage: stage.clone().recipient() }
}
