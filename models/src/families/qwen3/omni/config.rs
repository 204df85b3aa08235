//! The parts of Qwen3-Omni's config.json and generation_config.json that matter here.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::registry::families::llm::Architecture;
use crate::registry::families::qwen3::codec::{CodecConfig, SpecialTokens, VocoderConfig};
use crate::registry::families::qwen3::multimodal::{AudioConfig, VisionConfig};

#[derive(Deserialize)]
pub struct OmniConfig {
    #[serde(flatten)]
    pub tokens: Tokens,
    pub thinker_config: ThinkerConfig,
    /// The models that only think or only caption have neither of these.
    pub talker_config: Option<TalkerConfig>,
    pub code2wav_config: Option<VocoderConfig>,
    pub enable_audio_output: Option<bool>,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Tokens {
    #[serde(flatten)]
    pub special_tokens: SpecialTokens,
    pub user_token_id: u32,
}

#[derive(Deserialize)]
pub struct ThinkerConfig {
    pub audio_config: AudioConfig,
    pub vision_config: VisionConfig,
    pub text_config: Architecture,
}

#[derive(Deserialize)]
pub struct TalkerConfig {
    pub text_config: Architecture,
    /// After how many of the thinker's layers the talker takes the hidden state of an audio or image row.
    pub accept_hidden_layer: usize,
    #[serde(flatten)]
    pub codes: CodecConfig,
}

#[derive(Deserialize)]
#[serde(default)]
pub struct Generation {
    pub talker_max_new_tokens: usize,
    pub talker_repetition_penalty: f32,
    pub talker_temperature: f32,
    pub talker_top_k: u32,
    pub talker_top_p: f32,
}

impl Default for Generation {
    fn default() -> Self {
        Self {
            talker_max_new_tokens: 4096,
            talker_repetition_penalty: 1.05,
            talker_temperature: 0.9,
            talker_top_k: 50,
            talker_top_p: 1.0,
        }
    }
}

impl OmniConfig {
    pub fn speech(&self) -> Result<(&TalkerConfig, &VocoderConfig)> {
        let parts = self.talker_config.as_ref().zip(self.code2wav_config.as_ref());
        parts
            .filter(|_| self.enable_audio_output != Some(false))
            .context("it has no talker: add --talker none, or a Piper voice")
    }

    /// Checks that the parts' configs agree with each other. The tensors' shapes check the rest.
    pub fn check(&self) -> Result<()> {
        let ThinkerConfig { audio_config, vision_config, text_config } = &self.thinker_config;
        audio_config.check(text_config)?;
        let (layers, stacked) =
            (text_config.num_hidden_layers, vision_config.injection_into(text_config)?.deepstack_layers);
        let Some((talker, vocoder)) = self.talker_config.as_ref().zip(self.code2wav_config.as_ref()) else {
            return Ok(());
        };
        ensure!(
            (stacked + 1..layers).contains(&talker.accept_hidden_layer),
            "accept_hidden_layer must come after the {stacked} deepstack layers and before the last of {layers}"
        );
        talker.codes.check(&talker.text_config, vocoder, [])
    }
}
