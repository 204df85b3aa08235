//! The engine as the protocol sees it.

use std::sync::Arc;

use antiphon_actors::Failure;
use antiphon_actors::asr::AsrParams;
use antiphon_actors::ingest::Speech;
use antiphon_actors::talker::{Speaker, VoiceSettings};
use antiphon_actors::thinker::{Part, Role, Sampling, Tool};
use antiphon_config::Limits;
use antiphon_protocol::engine::{Capabilities, EngineClient, ItemAudio, LoadMedia};
use antiphon_protocol::{Error, SessionObject, Transcription};

use crate::api::media::MediaLoader;
use crate::api::transcriptions::asr_params;
use crate::api::upload::FOR_CALLS;
use crate::engine::Engine;

impl EngineClient for Engine {
    fn model_name(&self) -> String {
        self.thinker_name()
    }

    fn default_instructions(&self) -> &str {
        &self.config.instructions
    }

    fn default_session(&self) -> Option<&SessionObject> {
        self.default_session.as_ref()
    }

    fn default_sampling(&self) -> Sampling {
        self.sampling
    }

    fn limits(&self) -> &Limits {
        &self.config.limits
    }

    fn capabilities(&self) -> Capabilities {
        let processors = self.stages.processors();
        Capabilities {
            has_asr: processors.asr.is_some(),
            has_talker: processors.can_speak(),
            takes_audio: processors.takes_audio(),
        }
    }

    fn default_voice(&self) -> &str {
        self.voices.session_default()
    }

    fn find_voice(&self, name: &str) -> Result<Speaker, String> {
        self.voices.find(name).map(|speaker| self.for_replies(speaker)).map_err(|unknown| unknown.to_string())
    }

    async fn load_voice(&self, name: &str) -> Result<Option<Speaker>, Error> {
        Ok(self.stored_speaker(name, None).await?.map(|speaker| self.for_replies(speaker)))
    }

    fn check_voice(&self, voice: &VoiceSettings) -> Result<(), Failure> {
        self.stages.check_voice(voice)
    }

    async fn check_tools(&self, tools: Arc<[Tool]>) -> Result<(), Failure> {
        self.stages.check_tools(tools).await
    }

    fn asr_params(&self, transcription: &Transcription) -> Result<AsrParams, Failure> {
        let Some(asr) = &self.stages.processors().asr else { return Ok(AsrParams::default()) };
        let Transcription { language, languages, prompt, keywords, .. } = transcription;
        asr_params(&**asr, (language.clone(), languages.clone()), (prompt, keywords))
    }

    fn uses_asr_context(&self) -> bool {
        self.config.asr.call_context
    }

    fn streams_prefill(&self) -> bool {
        self.config.turns.streaming_prefill
    }

    fn ignores_background(&self) -> bool {
        self.config.turns.ignore_background
    }

    fn media_loader(&self) -> impl LoadMedia {
        EventMedia { engine: self, loader: MediaLoader::new(self, &FOR_CALLS) }
    }
}

struct EventMedia<'a> {
    engine: &'a Engine,
    loader: MediaLoader<'a>,
}

impl LoadMedia for EventMedia<'_> {
    async fn load_image(
        &mut self,
        param: &str,
        kind: &str,
        role: Role,
        url: Option<String>,
    ) -> Result<Part, Error> {
        self.loader.image(param, kind, role, url.into()).await.map_err(|error| error.0)
    }

    async fn load_audio(&mut self, param: &str, role: Role, audio: ItemAudio) -> Result<Part, Error> {
        self.loader.audio(param, role, move |_| Ok(audio.decode()?)).await.map_err(|error| error.0)
    }

    async fn load_speech(&mut self, param: &str, audio: ItemAudio) -> Result<Speech, Error> {
        let mut detector = self.engine.silero.detector();
        let speech = FOR_CALLS.run(move |_| Ok(Speech::detect(audio.decode()?, &mut detector)));
        speech.await.map_err(|error| error.0.at(param))
    }
}
