//! A server of simulated stages, what can be said to it, and requests as the REST routes make them.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Arbiter, System};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;

use super::caller::Caller;
use super::simulated::{self, Kind, Log, Loudness, Step, level_of, reply_to};
use super::simulated_omni;
use crate::asr::Transcribe;
use crate::ingest::{FrontEnd, InputSettings, MemoryLimit, Speech, TurnRules};
use crate::session::{CallLimits, ReplySettings, Settings};
use crate::talker::{CodecLimits, TalkerEvent, VoiceSettings};
use crate::thinker::{Message, Overflow, Role, Sampling, Think, ThinkerEvent, ThinkerLimits, Usage};
use crate::turn_taking::SemanticDetector;
use crate::{
    Budget, Call, ComputeDevice, Delivery, Device, Failure, OutputSink, Priority, Processors, RequestHandle,
    SPEECH_RATE, Stages, WIRE_RATE,
};

pub const LIMITS: ThinkerLimits = ThinkerLimits {
    max_batch: 8,
    prefill_chunk: 16,
    context: 512,
    page_tokens: 4,
    pages: 512,
    default_max_tokens: None,
};
pub const CODEC: CodecLimits = CodecLimits {
    max_batch: 8,
    slots: 8,
    prefill_chunk: 32,
    step_frames: 64,
    chunk_frames: 8,
    prime_frames: 16,
    sample_rate: WIRE_RATE,
    frame_samples: 1920,
};
pub const CALL: CallLimits = CallLimits { turn_seconds: 600, items: 4096, history_bytes: 1 << 20 };
pub const STEP: Duration = ms(10);
pub const INSTRUCTIONS: &str = "you are a brief and helpful voice on the phone";
/// Virtual time after which a test has hung.
pub const PATIENCE: Duration = Duration::from_secs(120);

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn two_cores() -> Budget {
    Budget::new(ComputeDevice::Cpu { threads: 2 }, 2)
}

/// Runs a test on a clock that moves only when every actor is idle.
pub fn simulate(test: impl Future<Output = ()>) {
    let runtime =
        || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    System::with_tokio_rt(runtime).block_on(test);
}

/// Runs the futures side by side, and returns their results in order.
pub async fn together<T: 'static>(
    futures: impl IntoIterator<Item = impl Future<Output = T> + 'static>,
) -> Vec<T> {
    let (tasks, mut results): (Vec<_>, _) = (futures.into_iter().map(actix::spawn).collect(), Vec::new());
    for task in tasks {
        results.push(task.await.unwrap());
    }
    results
}

pub fn settings() -> Settings {
    let reply = ReplySettings {
        instructions: INSTRUCTIONS.into(),
        tools: Default::default(),
        sampling: Sampling::default(),
        max_tokens: None,
        overflow: Overflow::DropOldest,
        voice: Some(VoiceSettings { repeatable: true, ..VoiceSettings::default() }),
    };
    Settings {
        input: InputSettings { turns: Some(TurnRules::default()), ..InputSettings::default() },
        idle_timeout: None,
        answer_turns: true,
        interruptible: true,
        hints: Default::default(),
        vocabulary: None,
        reply,
    }
}

pub fn text_settings() -> Settings {
    Settings { reply: ReplySettings { voice: None, ..settings().reply }, ..settings() }
}

/// The prompt of a call whose turns alternate, the caller's first.
pub fn prompt(turns: &[&str]) -> String {
    let roles = ["<User>", "<Assistant>"].into_iter().cycle();
    let turns: String = roles.zip(turns).map(|(role, text)| format!("{role} {} ", text.trim())).collect();
    format!("<System> {INSTRUCTIONS} {turns}<Assistant>")
}

/// The right reply to the first question of a call.
pub fn answer(question: &str) -> String {
    reply_to(&prompt(&[question]))
}

/// A request with the same prompt as the first question of a call.
pub fn request(question: &str) -> Think {
    let messages = [(Role::System, INSTRUCTIONS), (Role::User, question)];
    Think { messages: messages.map(|(role, text)| Message::text(role, text)).into(), ..Think::default() }
}

/// Each word takes 160 ms.
pub fn samples(words: &str, rate: u32) -> Vec<f32> {
    words.split_whitespace().flat_map(|word| vec![level_of(word); rate as usize * 160 / 1000]).collect()
}

pub fn speech(words: &str) -> Vec<u8> {
    samples(words, WIRE_RATE)
        .into_iter()
        .flat_map(|sample| ((sample * 32768.0) as i16).to_le_bytes())
        .collect()
}

pub fn silence(milliseconds: usize) -> Vec<u8> {
    vec![0; milliseconds * WIRE_RATE as usize / 500]
}

/// The client's end of one request to a stage.
pub struct Pending<E> {
    events: UnboundedReceiver<Delivery<E>>,
    _handle: RequestHandle,
}

async fn next<E>(events: &mut UnboundedReceiver<Delivery<E>>) -> E {
    tokio::time::timeout(PATIENCE, events.recv())
        .await
        .expect("an event in time")
        .expect("a last event")
        .event
}

impl Pending<ThinkerEvent> {
    pub async fn finish(mut self) -> Result<(String, Usage), Failure> {
        let mut reply = String::new();
        loop {
            match next(&mut self.events).await {
                ThinkerEvent::Started { .. } | ThinkerEvent::FeedItem(_) => {}
                ThinkerEvent::ToolCall { delta, .. } => reply += &format!("[{delta:?}]"),
                ThinkerEvent::Text { text, .. } => reply += &text,
                ThinkerEvent::Ended { usage, .. } => return Ok((reply, usage)),
                ThinkerEvent::Failed(failure) => return Err(failure),
            }
        }
    }

    pub async fn text(self) -> String {
        self.finish().await.unwrap().0
    }
}

struct Room(usize);

impl MemoryLimit for Room {
    fn resize(&mut self, bytes: usize) -> bool {
        bytes <= self.0
    }
}

pub struct Server {
    pub stages: Stages,
    pub log: Rc<Log>,
}

impl Server {
    pub fn start(limits: ThinkerLimits) -> Self {
        Self::start_with(limits, |_| {})
    }

    pub fn start_with(limits: ThinkerLimits, change: impl FnOnce(&mut Processors)) -> Self {
        Self::assemble(limits, None, two_cores(), change)
    }

    /// With an encoder, and the codec as its talker.
    pub fn omni(limits: ThinkerLimits, codec: CodecLimits, change: impl FnOnce(&mut Processors)) -> Self {
        Self::assemble(limits, Some(codec), two_cores(), change)
    }

    pub fn assemble(
        limits: ThinkerLimits,
        codec: Option<CodecLimits>,
        budget: Budget,
        change: impl FnOnce(&mut Processors),
    ) -> Self {
        let (log, vocabulary) = Default::default();
        let (mut models, mut processors) = simulated::stages(limits, &vocabulary, &log);
        if let Some(codec) = codec {
            simulated_omni::add(&mut models, &mut processors, codec, &vocabulary, &log);
        }
        change(&mut processors);
        Self {
            stages: Stages::start(
                Device::simulated(models, STEP, Duration::default).into(),
                processors,
                &budget,
            ),
            log,
        }
    }

    pub fn call(&self, settings: Settings) -> Caller {
        self.call_within(settings, usize::MAX)
    }

    /// `room` is the bytes that the memory limit has for its buffered audio.
    pub fn call_within(&self, settings: Settings, room: usize) -> Caller {
        let reply = settings.reply.clone();
        let call = Call::open(
            self.stages.clone(),
            settings,
            CALL,
            Box::new(Room(room)),
            FrontEnd { voice_detector: Box::new(Loudness), echo_suppressor: None, noise_suppressor: None },
            Arc::new(SemanticDetector::new(self.stages.clone())),
            &Arbiter::current(),
        )
        .unwrap();
        Caller { call, reply, events: Vec::new() }
    }

    pub fn think(&self, request: Think, priority: Priority) -> Pending<ThinkerEvent> {
        let (sink, events) = OutputSink::channel();
        Pending { events, _handle: self.stages.think(request, priority, sink).unwrap() }
    }

    pub fn transcribe(&self, words: &str) -> impl Future<Output = Result<String, Failure>> + use<> {
        self.transcribe_as(Priority::Upload, words)
    }

    pub fn transcribe_as(
        &self,
        priority: Priority,
        words: &str,
    ) -> impl Future<Output = Result<String, Failure>> + use<> {
        let (speech, (sink, mut events)) =
            (Speech::detect(samples(words, SPEECH_RATE), &mut Loudness), OutputSink::channel());
        let handle = self.stages.transcribe(Transcribe::new(speech, Default::default()), priority, sink);
        async move {
            let _handle = handle?;
            Ok(next(&mut events).await?.text)
        }
    }

    pub fn speak(
        &self,
        text: &str,
        voice: VoiceSettings,
    ) -> impl Future<Output = Result<Vec<f32>, Failure>> + use<> {
        let (sink, mut events) = OutputSink::channel();
        let speech_stream = self.stages.speak(voice, Priority::Upload, sink).inspect(|speech_stream| {
            speech_stream.say(text.into());
            speech_stream.finish();
        });
        async move {
            let (_stream, mut audio) = (speech_stream?, Vec::new());
            loop {
                match next(&mut events).await {
                    TalkerEvent::Phrase { .. } | TalkerEvent::Word { .. } => {}
                    TalkerEvent::Audio(samples) => audio.extend(samples),
                    TalkerEvent::Ended => return Ok(audio),
                    TalkerEvent::Failed(failure) => return Err(failure),
                }
            }
        }
    }

    /// The sum of the gauges or counters with this name, and with the label that follows it, if one does.
    pub fn metric(&self, series: &str) -> f64 {
        let (name, label) = series.split_once(' ').unwrap_or((series, ""));
        let families = self.stages.metrics().0.gather();
        let family = families.iter().find(|family| family.name() == format!("antiphon_{name}")).expect(name);
        let chosen = family
            .get_metric()
            .iter()
            .filter(|metric| label.is_empty() || metric.get_label()[0].value() == label);
        chosen.map(|metric| metric.get_gauge().get_value() + metric.get_counter().get_value()).sum()
    }

    pub fn steps(&self, kind: Kind) -> Vec<Step> {
        self.log.steps.borrow().iter().filter(|step| step.kind == kind).copied().collect()
    }

    /// How many steps of the thinker and the talker have ended after `time`.
    pub fn reply_steps_after(&self, time: Instant) -> usize {
        [Kind::Think, Kind::Render, Kind::Speak]
            .into_iter()
            .flat_map(|kind| self.steps(kind))
            .filter(|step| step.at > time)
            .count()
    }

    /// The sum of what the steps of this kind held: rows of a prompt, frames or samples.
    pub fn total(&self, kind: Kind) -> usize {
        self.steps(kind).iter().map(|step| step.tokens).sum()
    }

    /// The text that the codec's latest stream was fed before its end, after which it must have had only pads.
    pub fn last_token_feed(&self) -> String {
        let fed = self.log.fed.borrow().last().cloned().expect("a stream");
        let end = fed.iter().position(|word| word == "<End>").expect("the end of the text");
        assert!(fed[end + 1..].iter().all(|word| word == "<Pad>"), "{fed:?}");
        fed[..end].iter().map(|word| format!("{word} ")).collect()
    }

    pub fn last_prompt(&self) -> String {
        self.log.prompts.borrow().last().cloned().expect("a prompt")
    }
}
