//! A session whose engine accepts nearly everything, and whose pipeline does only what the test says.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use antiphon_actors::asr::AsrParams;
use antiphon_actors::ingest::Speech;
use antiphon_actors::session::{Command, Event, Refusal};
use antiphon_actors::talker::{Speaker, VoiceSettings};
use antiphon_actors::thinker::{Part, Role, Sampling, Tool};
use antiphon_actors::{Failure, Permit};
use antiphon_config::{Config, Limits};
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::engine::{Capabilities, EngineClient, ItemAudio, LoadMedia, Observer, Pipeline};
use crate::response::Response;
use crate::{Error, Input, Output, Session, SessionObject, Track, Transcription};

pub struct FakeEngine(Limits);

impl EngineClient for FakeEngine {
    fn model_name(&self) -> String {
        "fake".into()
    }

    fn default_instructions(&self) -> &str {
        "Be brief."
    }

    fn default_sampling(&self) -> Sampling {
        Sampling::default()
    }

    fn limits(&self) -> &Limits {
        &self.0
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { has_asr: true, has_talker: true, takes_audio: false }
    }

    fn default_voice(&self) -> &str {
        "alloy"
    }

    fn find_voice(&self, name: &str) -> Result<Speaker, String> {
        if name == "alloy" { Ok(Speaker::default()) } else { Err("no such voice".into()) }
    }

    async fn load_voice(&self, _: &str) -> Result<Option<Speaker>, Error> {
        Ok(None)
    }

    fn check_voice(&self, _: &VoiceSettings) -> Result<(), Failure> {
        Ok(())
    }

    async fn check_tools(&self, _: Arc<[Tool]>) -> Result<(), Failure> {
        Ok(())
    }

    fn asr_params(&self, _: &Transcription) -> Result<AsrParams, Failure> {
        Ok(AsrParams::default())
    }

    fn streams_prefill(&self) -> bool {
        true
    }

    fn ignores_background(&self) -> bool {
        true
    }

    fn uses_asr_context(&self) -> bool {
        true
    }

    fn media_loader(&self) -> impl LoadMedia {
        SpeechOnly
    }
}

struct SpeechOnly;

impl LoadMedia for SpeechOnly {
    async fn load_image(
        &mut self,
        param: &str,
        kind: &str,
        _: Role,
        _: Option<String>,
    ) -> Result<Part, Error> {
        Err(Error::unsupported(param, kind))
    }

    async fn load_audio(&mut self, param: &str, _: Role, _: ItemAudio) -> Result<Part, Error> {
        Err(Error::unsupported(param, "audio"))
    }

    async fn load_speech(&mut self, _: &str, audio: ItemAudio) -> Result<Speech, Error> {
        audio.decode().map(|_| Speech::default())
    }
}

/// The means to answer one command.
pub type Answer = oneshot::Sender<Result<(), Refusal>>;
type Commands = Rc<RefCell<VecDeque<(Command, Answer)>>>;

pub struct FakePipeline {
    commands: Commands,
    events: mpsc::UnboundedReceiver<Event>,
}

impl Pipeline for FakePipeline {
    fn send(&self, command: Command) -> LocalBoxFuture<'static, Result<(), Refusal>> {
        let (answer, result) = oneshot::channel();
        self.commands.borrow_mut().push_back((command, answer));
        result.map(Result::unwrap).boxed_local()
    }

    async fn recv(&mut self) -> Option<(Event, Permit)> {
        self.events.recv().await.map(|event| (event, Permit::default()))
    }
}

/// What the observer was told, a line each.
#[derive(Clone, Default)]
pub struct Observed(pub Rc<RefCell<Vec<String>>>);

impl Observer for Observed {
    fn event_refused(&self, error: &Error) {
        self.0.borrow_mut().push(format!("refused {}", error.code()));
    }

    fn turn_transcribed(&self, item_id: &str, _: f64, failed: bool) {
        self.0.borrow_mut().push(format!("transcribed {item_id} {failed}"));
    }

    fn response_done(&self, response: &Response) {
        self.0.borrow_mut().push(format!("done {:?}", response.status));
    }
}

pub struct Harness {
    pub session: Session<FakeEngine, FakePipeline>,
    pub observed: Observed,
    commands: Commands,
    events: Option<mpsc::UnboundedSender<Event>>,
}

impl Harness {
    /// A session that has sent `session.created`.
    pub fn new() -> Self {
        Self::on(None)
    }

    pub fn on(track: Option<Track>) -> Self {
        let engine = Arc::new(FakeEngine(Config::layered("tiny", "").unwrap().limits));
        let (commands, observed) = (Commands::default(), Observed::default());
        let ((sender, events), object) = (mpsc::unbounded_channel(), SessionObject::new(&*engine).on(track));
        let pipeline = FakePipeline { commands: Rc::clone(&commands), events };
        let session = Session::new(engine, object, pipeline, Box::new(observed.clone()));
        let mut harness = Self { session, observed, commands, events: Some(sender) };
        assert_eq!(types(&harness.outputs()), ["session.created"]);
        harness
    }

    pub fn send(&mut self, event: Value) {
        self.session.push(Input::Json(event.to_string().into()));
    }

    /// Sends an event whose command succeeds, and returns that command.
    pub fn execute(&mut self, event: Value) -> Command {
        self.send(event);
        let (command, answer) = self.command();
        answer.send(Ok(())).unwrap();
        assert_eq!(types(&self.outputs()).last().unwrap(), "ready");
        command
    }

    /// The one command that the session is waiting on.
    pub fn command(&mut self) -> (Command, Answer) {
        assert_eq!(types(&self.outputs()), [""; 0]);
        let mut commands = self.commands.borrow_mut();
        assert_eq!(commands.len(), 1);
        commands.pop_front().unwrap()
    }

    pub fn emit(&self, events: impl IntoIterator<Item = Event>) {
        events.into_iter().for_each(|event| self.events.as_ref().unwrap().send(event).unwrap());
    }

    pub fn crash_pipeline(&mut self) {
        self.events = None;
    }

    /// All that can be had without waiting. The last call of `next` is cancelled, as a transport's often is.
    pub fn outputs(&mut self) -> Vec<Output> {
        std::iter::from_fn(|| self.session.next().now_or_never()?.map(|(output, _)| output)).collect()
    }
}

pub fn to_json(output: &Output) -> Value {
    match output {
        Output::Event(event) => serde_json::to_value(event).unwrap(),
        Output::Audio(_) => serde_json::json!({"type": "audio"}),
        Output::Ready => serde_json::json!({"type": "ready"}),
    }
}

pub fn types(outputs: &[Output]) -> Vec<String> {
    outputs.iter().map(|output| to_json(output)["type"].as_str().unwrap().to_owned()).collect()
}
