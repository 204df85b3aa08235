//! From a session object to the settings of the actors. This is where its values are checked.

use std::sync::Arc;

use antiphon_actors::AudioFormat;
use antiphon_actors::ingest::InputSettings;
use antiphon_actors::session::{ReplySettings, Settings};
use antiphon_actors::talker::VoiceSettings;
use antiphon_actors::thinker::{Overflow, Sampling, Tools};

use super::turn_detection::TurnDetection;
use super::vocabulary::vocabulary;
use super::{MaxTokens, Modality, SessionObject, is_streaming_asr};
use crate::engine::EngineClient;
use crate::json::within;
use crate::{Error, Transcription, tools};

impl SessionObject {
    pub fn settings(&self, engine: &impl EngineClient) -> Result<Settings, Error> {
        let transcription = self.audio.input.transcription.clone().unwrap_or_default();
        let detection = self.audio.input.turn_detection.as_ref();
        let conversational = detection.filter(|_| !self.is_transcription_only());
        // A transcription may be of a meeting, where every voice counts.
        let ignores_background = engine.ignores_background() && !self.is_transcription_only();
        let format = self.input_format()?;
        Ok(Settings {
            input: InputSettings {
                format: self.track.map_or(format, |track| AudioFormat::Pcm16 { rate: track.input_rate }),
                turns: detection.map(|detection| detection.rules(ignores_background)).transpose()?,
                interim_transcripts: self.is_transcription_only() || is_streaming_asr(&transcription.model),
                streaming_prefill: engine.streams_prefill() && !self.is_transcription_only(),
                reduces_noise: self.audio.input.noise_reduction.is_some(),
            },
            answer_turns: conversational.is_some_and(|detection| detection.create_response),
            interruptible: self.is_interruptible(),
            idle_timeout: conversational.and_then(TurnDetection::idle_timeout),
            hints: Arc::new(engine.asr_params(&transcription)?),
            vocabulary: self.vocabulary(&transcription).filter(|_| engine.uses_asr_context()),
            reply: self.reply_settings(engine)?,
        })
    }

    /// A prompt of the client's own takes its place. A plain chat has none, and is spared the work.
    fn vocabulary(&self, transcription: &Transcription) -> Option<String> {
        if !transcription.prompt.trim().is_empty() || !transcription.keywords.is_empty() {
            return None;
        }
        let terms = vocabulary(&self.tools.enums, &self.instructions);
        (!terms.is_empty() || !self.tools.offered.is_empty()).then_some(terms)
    }

    /// Also compiles the tools' grammar, which is slow.
    pub async fn checked_settings(&self, engine: &impl EngineClient) -> Result<Settings, Error> {
        let settings = self.settings(engine)?;
        let checked = engine.check_tools(Arc::clone(&settings.reply.tools.offered)).await;
        checked.map(|()| settings).map_err(|failure| Error::from(failure).at("session.tools"))
    }

    pub(crate) fn reply_settings(&self, engine: &impl EngineClient) -> Result<ReplySettings, Error> {
        let output = &self.audio.output;
        self.output_format()?;
        within("audio.output.speed", Some(output.speed), 0.25..=1.5)?;
        let max_tokens = match self.max_output_tokens {
            MaxTokens::Limit(tokens) => usize::try_from(tokens.get()).ok(),
            MaxTokens::Infinite => None,
            MaxTokens::Invalid(_) => {
                return Err(Error::invalid(
                    "max_output_tokens",
                    "expected a positive whole number or \"inf\"",
                ));
            }
        };
        let temperature = within("temperature", self.temperature, 0.0..=2.0)?;
        let (defaults, seed) = (engine.default_sampling(), self.seed.map(i64::cast_unsigned));
        let voice = self.loaded_voice.clone().map_or_else(|| engine.find_voice(self.voice_name()), Ok);
        let voice = VoiceSettings {
            voice: voice.map_err(|unknown| Error::invalid("audio.output.voice", unknown))?,
            speed: output.speed as f32,
            repeatable: temperature == Some(0.0),
            seed,
        };
        let voice = self.output_modalities.contains(&Modality::Audio).then_some(voice);
        let checked = voice.as_ref().map_or(Ok(()), |voice| engine.check_voice(voice));
        checked.map_err(|failure| Error::from(failure).at("audio.output"))?;
        Ok(ReplySettings {
            instructions: self.instructions.clone(),
            tools: Tools {
                offered: Arc::clone(&self.tools.offered),
                choice: tools::choice("tool_choice", self.tool_choice.clone())?,
                single_tool_call: self.parallel_tool_calls == Some(false),
            },
            sampling: Sampling {
                temperature: temperature.map_or(defaults.temperature, |given| given as f32),
                seed,
                ..defaults
            },
            max_tokens,
            overflow: if self.truncation == "disabled" { Overflow::Refuse } else { Overflow::DropOldest },
            voice,
        })
    }
}
