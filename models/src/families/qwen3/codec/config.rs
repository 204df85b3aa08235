//! What the configs of Qwen3-Omni's talker and of Qwen3-TTS have in common.

use std::collections::BTreeMap;

use antiphon_actors::talker::TextInput;
use anyhow::{Result, ensure};
use serde::Deserialize;

use super::VocoderConfig;
use crate::registry::families::llm::Architecture;

/// The text tokens that control the talker and are not spoken.
#[derive(Clone, Copy, Deserialize)]
pub struct SpecialTokens {
    pub im_start_token_id: u32,
    pub tts_pad_token_id: u32,
    pub tts_bos_token_id: u32,
    pub tts_eos_token_id: u32,
}

impl SpecialTokens {
    pub fn token(&self, input: TextInput) -> u32 {
        match input {
            TextInput::Token(token) => token,
            TextInput::End => self.tts_eos_token_id,
            TextInput::Pad => self.tts_pad_token_id,
        }
    }
}

/// The codebooks of a frame, and the codec ids that control the talker.
#[derive(Deserialize)]
pub struct CodecConfig {
    pub code_predictor_config: Architecture,
    pub num_code_groups: usize,
    #[serde(alias = "spk_id", default)]
    pub speaker_id: BTreeMap<String, u32>,
    pub codec_pad_id: u32,
    pub codec_bos_id: u32,
    pub codec_eos_token_id: u32,
    pub codec_nothink_id: u32,
    pub codec_think_bos_id: u32,
    pub codec_think_eos_id: u32,
}

impl CodecConfig {
    /// Checks that the talker, the code predictor and the vocoder agree. `others` are any further codec ids
    /// that the talker is given.
    pub fn check(
        &self,
        talker: &Architecture,
        vocoder: &VocoderConfig,
        others: impl IntoIterator<Item = u32>,
    ) -> Result<()> {
        ensure!(
            self.num_code_groups > 1
                && (self.num_code_groups, self.code_predictor_config.vocab_size)
                    == (vocoder.num_quantizers, vocoder.codebook_size),
            "the talker and the vocoder must have the same groups of codes"
        );
        let control_codes = [
            self.codec_pad_id,
            self.codec_bos_id,
            self.codec_eos_token_id,
            self.codec_nothink_id,
            self.codec_think_bos_id,
            self.codec_think_eos_id,
        ];
        let mut all = self.speaker_id.values().copied().chain(control_codes).chain(others);
        ensure!(
            all.all(|code| (code as usize) < talker.vocab_size),
            "the talker needs codec ids within its vocab_size"
        );
        Ok(())
    }
}
