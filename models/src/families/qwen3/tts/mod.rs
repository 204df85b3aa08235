//! Qwen3-TTS: Omni's talker with a text embedding of its own, and a vocoder in a second checkpoint.
//!
//! CustomVoice models have named voices, and Base models clone them.

mod cloning;
mod family;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use antiphon_actors::WIRE_RATE;
use antiphon_config::Config;
use antiphon_kernels::{Backend, SamplingParams, Storage};
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::Value;

use self::cloning::Cloner;
pub use self::family::Qwen3Tts;
use crate::loading::checkpoint::Checkpoint;
use crate::loading::pretrained::Pretrained;
use crate::reading::pronunciations;
use crate::registry::families::llm::{Architecture, chat_ml_stand_in};
use crate::registry::families::qwen3::codec::{
    self, Cloning, CodecConfig, CodecTalker, Languages, Parts, Processor, SpecialTokens, TalkerSpec,
    VocoderConfig, VoiceRules,
};
use crate::registry::families::qwen3::language::Language;
use crate::tokenizer::vocabulary::Vocabulary;

const VOCODER_FOLDER: &str = "speech_tokenizer/";
/// The reference implementation's minimum, which no config holds.
const MIN_FRAMES: usize = 2;

const NATIVE_LANGUAGES: [(&str, &str); 7] = [
    ("ryan", "en"),
    ("aiden", "en"),
    ("ono_anna", "ja"),
    ("sohee", "ko"),
    ("serena", "zh"),
    ("uncle_fu", "zh"),
    ("vivian", "zh"),
];

/// Read first, since other variants lack the rest.
#[derive(Deserialize)]
struct Variant {
    tts_model_type: String,
    tts_model_size: Option<String>,
    tokenizer_type: String,
}

#[derive(Deserialize)]
struct TtsConfig {
    #[serde(flatten)]
    special_tokens: SpecialTokens,
    talker_config: TalkerConfig,
}

#[derive(Deserialize)]
struct TalkerConfig {
    #[serde(flatten)]
    stack: Architecture,
    #[serde(flatten)]
    codes: CodecConfig,
    text_vocab_size: usize,
    text_hidden_size: usize,
    codec_think_id: u32,
    /// The codec id of each language and dialect, by name.
    codec_language_id: BTreeMap<String, u32>,
    /// For each voice, a dialect's name or false.
    #[serde(default)]
    spk_is_dialect: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
struct SpeechTokenizer {
    output_sample_rate: u32,
    decoder_config: VocoderConfig,
}

#[derive(Deserialize)]
#[serde(default)]
struct Generation {
    do_sample: bool,
    repetition_penalty: f32,
    temperature: f32,
    top_k: u32,
    top_p: f32,
    subtalker_dosample: bool,
    subtalker_temperature: f32,
    subtalker_top_k: u32,
    subtalker_top_p: f32,
    max_new_tokens: usize,
}

impl Default for Generation {
    fn default() -> Self {
        Self {
            do_sample: true,
            repetition_penalty: 1.05,
            temperature: 0.9,
            top_k: 50,
            top_p: 1.0,
            subtalker_dosample: true,
            subtalker_temperature: 0.9,
            subtalker_top_k: 50,
            subtalker_top_p: 1.0,
            max_new_tokens: 8192,
        }
    }
}

impl Generation {
    fn sampling(&self) -> [SamplingParams<'static>; 2] {
        let params = |samples: bool, temperature, top_k, top_p| {
            if samples {
                SamplingParams { temperature, top_k, top_p, ..SamplingParams::GREEDY }
            } else {
                SamplingParams { top_k, top_p, ..SamplingParams::GREEDY }
            }
        };
        let first = params(self.do_sample, self.temperature, self.top_k, self.top_p);
        [
            SamplingParams { repetition_penalty: self.repetition_penalty, ..first },
            params(
                self.subtalker_dosample,
                self.subtalker_temperature,
                self.subtalker_top_k,
                self.subtalker_top_p,
            ),
        ]
    }
}

impl Variant {
    fn check(&self) -> Result<()> {
        let instead = "use a 12Hz CustomVoice or Base one, such as Qwen/Qwen3-TTS-12Hz-1.7B-CustomVoice";
        match (&*self.tokenizer_type, &*self.tts_model_type) {
            ("qwen3_tts_tokenizer_12hz", "custom_voice" | "base") => Ok(()),
            (_, "voice_design") => bail!("it is a VoiceDesign model, which has no named voices: {instead}"),
            (codec, kind) => bail!("it is a {kind:?} model for the codec {codec:?}: {instead}"),
        }
    }
}

impl TalkerConfig {
    fn languages(&self, default_language: String) -> Languages {
        let named = |language: Language| {
            Some((language.code, *self.codec_language_id.get(&language.name.to_lowercase())?))
        };
        let dialect = |(voice, dialect): (&String, &Value)| {
            Some((voice.clone(), *self.codec_language_id.get(dialect.as_str()?)?))
        };
        Languages {
            language_follows: self.codec_think_id,
            codes: Language::all().filter_map(named).collect(),
            dialects: self.spk_is_dialect.iter().filter_map(dialect).collect(),
            default_language,
        }
    }
}

pub fn load<B: Backend>(
    backend: &Rc<B>,
    pretrained: &Pretrained,
    settings: &Config,
) -> Result<(CodecTalker<B>, Processor)> {
    let variant: Variant = pretrained.config()?;
    variant.check()?;
    let TtsConfig { special_tokens, talker_config: config } = pretrained.config()?;
    let SpeechTokenizer { output_sample_rate, decoder_config: vocoder } =
        pretrained.source.json(&format!("{VOCODER_FOLDER}config.json"))?;
    ensure!(output_sample_rate == WIRE_RATE, "its vocoder's output_sample_rate must be {WIRE_RATE}");
    let language_codes = config.codec_language_id.values().copied().chain([config.codec_think_id]);
    config.codes.check(&config.stack, &vocoder, language_codes)?;
    let generation: Generation =
        pretrained.source.optional_json("generation_config.json")?.unwrap_or_default();
    let is_base = variant.tts_model_type == "base";
    // The smaller size and Base were not trained on instructions, and the reference gives them none.
    let follows_instructions = !is_base && variant.tts_model_size.as_deref() != Some("0b6");
    if !follows_instructions && settings.user_keys.contains("talker.instructions") {
        tracing::warn!("talker.instructions is set, but only Qwen3-TTS 1.7B CustomVoice follows it");
    }
    let vocabulary = Vocabulary::load(pretrained, chat_ml_stand_in)?;
    let checkpoint = Checkpoint::open(&**backend, &pretrained.source)?;
    let second = Checkpoint::open_part(&**backend, &pretrained.source, VOCODER_FOLDER, |_| true)
        .context("its vocoder")?;
    let cloning = || {
        let rules = VoiceRules {
            width: config.stack.hidden_size,
            groups: vocoder.num_quantizers,
            codebook_size: vocoder.codebook_size,
            slot_rows: settings.talker.context,
            vocabulary: vocabulary.clone(),
        };
        let cloner =
            Cloner::load(pretrained, [&checkpoint, &second], rules.clone(), vocoder.frame_samples())?;
        anyhow::Ok(Cloning { rules, cloner: Arc::new(cloner) })
    };
    let spec = TalkerSpec {
        name: "Qwen3-TTS",
        default_voice: "ryan",
        native_languages: &NATIVE_LANGUAGES,
        instructions: settings
            .talker
            .instructions
            .clone()
            .filter(|_| follows_instructions)
            .unwrap_or_default(),
        follows_instructions,
        pronunciations: pronunciations(&settings.talker)?,
        takes_full_text: true,
        languages: Some(config.languages(settings.talker.language.clone().unwrap_or_default())),
        cloning: is_base.then(cloning).transpose()?,
        slot_rows: settings.talker.context,
        reserved_frames: settings.talker.context / 3,
        max_frames: generation.max_new_tokens,
    };
    let (tokens, width) = (config.text_vocab_size, config.text_hidden_size);
    let parts = Parts {
        spec,
        vocabulary,
        special_tokens,
        codes: &config.codes,
        talker: &config.stack,
        text_embedding: checkpoint
            .linear("talker.model.text_embedding", tokens, width, Storage::Compact)?
            .into(),
        text_widths: [width, width],
        takes_states: false,
        sampling: generation.sampling(),
        min_frames: MIN_FRAMES,
        vocoder: (&vocoder, &second, "decoder"),
    };
    codec::load(backend, &checkpoint, parts, settings)
}
