//! What a session needs from the server around it. Tests implement these with no model and no thread.

use std::sync::Arc;

use antiphon_actors::asr::AsrParams;
use antiphon_actors::ingest::Speech;
use antiphon_actors::session::{Command, Event, Refusal};
use antiphon_actors::talker::{Speaker, VoiceSettings};
use antiphon_actors::thinker::{Part, Role, Sampling, Tool};
use antiphon_actors::{AudioFormat, Call, Failure, Permit, Resampler, SPEECH_RATE};
use antiphon_config::Limits;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::response::Response;
use crate::{Error, SessionObject, Transcription};

/// The loaded models and the server's settings, as far as checking a client's events needs them.
pub trait EngineClient: 'static {
    fn model_name(&self) -> String;
    fn default_instructions(&self) -> &str;
    /// The session that the operator has given every call to start from, if there is one.
    fn default_session(&self) -> Option<&SessionObject> {
        None
    }
    fn default_sampling(&self) -> Sampling;
    fn limits(&self) -> &Limits;
    fn capabilities(&self) -> Capabilities;
    fn default_voice(&self) -> &str;
    /// The error says which voices there are.
    fn find_voice(&self, name: &str) -> Result<Speaker, String>;
    /// A voice that has to be read from storage, if `name` is one. [`find_voice`](Self::find_voice) has the others.
    fn load_voice(&self, name: &str) -> impl Future<Output = Result<Option<Speaker>, Error>>;
    fn check_voice(&self, voice: &VoiceSettings) -> Result<(), Failure>;
    /// Compiles their grammar, which is slow.
    fn check_tools(&self, tools: Arc<[Tool]>) -> impl Future<Output = Result<(), Failure>>;
    fn asr_params(&self, transcription: &Transcription) -> Result<AsrParams, Failure>;
    /// Whether a call with no transcription prompt gives the recogniser its context.
    fn uses_asr_context(&self) -> bool;
    /// Whether talk that is far quieter than the caller's counts as silence.
    fn ignores_background(&self) -> bool;
    /// Whether a turn may be heard and prefilled while it is still being spoken.
    fn streams_prefill(&self) -> bool;
    /// A loader for the media of one event, which share its limits.
    fn media_loader(&self) -> impl LoadMedia;
}

#[derive(Clone, Copy, Debug)]
pub struct Capabilities {
    pub has_asr: bool,
    pub has_talker: bool,
    /// Whether the thinker takes audio itself, and not only its transcript.
    pub takes_audio: bool,
}

impl Capabilities {
    /// Whether a spoken turn is answered without ever being transcribed.
    pub(crate) fn skips_asr(self) -> bool {
        self.takes_audio && !self.has_asr
    }
}

/// Decodes the media in items, off the session's thread. `param` is where the event has them, for errors to name.
pub trait LoadMedia {
    /// `kind` is the type of the content part.
    fn load_image(
        &mut self,
        param: &str,
        kind: &str,
        role: Role,
        url: Option<String>,
    ) -> impl Future<Output = Result<Part, Error>>;
    /// For a thinker that takes audio.
    fn load_audio(
        &mut self,
        param: &str,
        role: Role,
        audio: ItemAudio,
    ) -> impl Future<Output = Result<Part, Error>>;
    /// For ASR, which is given only what voice activity detection keeps.
    fn load_speech(&mut self, param: &str, audio: ItemAudio) -> impl Future<Output = Result<Speech, Error>>;
}

/// The audio in an item, still in the session's input format.
pub struct ItemAudio {
    pub(crate) bytes: Vec<u8>,
    pub(crate) format: AudioFormat,
    pub(crate) max_seconds: u32,
}

impl ItemAudio {
    /// Mono samples at [`SPEECH_RATE`]. It is slow.
    pub fn decode(self) -> Result<Vec<f32>, Error> {
        let Self { bytes, format, max_seconds } = self;
        let max_bytes = (max_seconds * format.rate()) as usize * format.sample_bytes();
        if bytes.len() > max_bytes {
            return Err(Error::over_size("the item's audio", max_bytes, "turn_seconds"));
        }
        let mut resampler = Resampler::new(format.rate(), SPEECH_RATE).map_err(Error::internal)?;
        Ok([resampler.push(&format.decode(&bytes)), resampler.finish()].concat())
    }
}

/// The actors of one conversation.
pub trait Pipeline {
    /// Resolves once the command has been carried out, with the events that it caused at once already queued.
    fn send(&self, command: Command) -> LocalBoxFuture<'static, Result<(), Refusal>>;
    /// It must be cancel safe. The events end when the conversation has drained or crashed.
    fn recv(&mut self) -> impl Future<Output = Option<(Event, Permit)>>;
}

impl Pipeline for Call {
    fn send(&self, command: Command) -> LocalBoxFuture<'static, Result<(), Refusal>> {
        let commands = self.commands();
        async move { commands.send(command).await }.boxed_local()
    }

    fn recv(&mut self) -> impl Future<Output = Option<(Event, Permit)>> {
        self.next_event()
    }
}

/// Is told what happens in a session, for metrics and logs.
pub trait Observer {
    fn event_refused(&self, error: &Error);
    /// It is called whether or not the client wants transcripts.
    fn turn_transcribed(&self, item_id: &str, seconds: f64, failed: bool);
    fn response_done(&self, response: &Response);
}
