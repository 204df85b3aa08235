//! Qwen3-ASR's processor: it builds the prompt, and parses the language and the transcript from the output.

use std::sync::Arc;

use antiphon_actors::asr::{AsrLimits, AsrParams, AsrProcessor, Attempt, Detail, Preprocessed, Transcript};
use antiphon_actors::{Failure, Payload};
use anyhow::{Context, Result};

use crate::error::internal;
use crate::loading::pretrained::Pretrained;
use crate::registry::families::llm::chat_ml_stand_in;
use crate::registry::families::qwen3::language::Language;
use crate::registry::families::qwen3::multimodal::AudioProcessor;
use crate::rumble::without_rumble;
use crate::tokenizer::vocabulary::Vocabulary;
use crate::transcription::{clip_segment, confidence, prompt_tail};

/// The end of a longer prompt is kept.
const PROMPT_TOKENS: usize = 224;
/// About five words, or eight Chinese characters.
const ECHO_BYTES: usize = 24;
/// The model writes "language English", this, and then the transcript.
const TEXT_MARK: &str = "<asr_text>";
/// The languages that are written without spaces.
const UNSPACED: [&str; 4] = ["ja", "th", "yue", "zh"];

pub struct Processor {
    pub limits: AsrLimits,
    pub windows: AudioProcessor,
    /// With random weights, a transcript has a fixed length.
    pub is_random: bool,
    pub end_tokens: Vec<u32>,
    vocabulary: Vocabulary,
    text_mark: u32,
    /// What comes before a request's prompt, between that and the audio, and after the audio.
    template: [Vec<u32>; 3],
    /// For each language, the start of an answer that names it.
    language_prefixes: Vec<Vec<u32>>,
    default_language: Option<u32>,
}

fn number_of(tag: &str) -> Result<Option<u32>, Failure> {
    Ok(Language::among(tag, "the speech recogniser", |_| true)?.map(|language| language.number))
}

impl Processor {
    pub fn load(
        pretrained: &Pretrained,
        limits: AsrLimits,
        windows: AudioProcessor,
        language: &str,
    ) -> Result<Self> {
        let vocabulary = Vocabulary::load(pretrained, chat_ml_stand_in)?;
        let id = |token| vocabulary.id(token).with_context(|| format!("the tokenizer has no {token}"));
        let [_, _, im_end, text_mark] = ["<|audio_start|>", "<|audio_end|>", "<|im_end|>", TEXT_MARK].map(id);
        let [system, user, assistant] = [
            "<|im_start|>system\n",
            "<|im_end|>\n<|im_start|>user\n<|audio_start|>",
            "<|audio_end|><|im_end|>\n<|im_start|>assistant\n",
        ]
        .map(|text| vocabulary.encode(text));
        let language_prefix =
            |language: Language| vocabulary.encode(&format!("language {}{TEXT_MARK}", language.name));
        Ok(Self {
            limits,
            windows,
            is_random: pretrained.source.is_random(),
            end_tokens: [pretrained.end_tokens()?, vec![im_end?]].concat(),
            text_mark: text_mark?,
            template: [system?, user?, assistant?],
            language_prefixes: Language::all().map(language_prefix).collect::<Result<_>>()?,
            default_language: number_of(language).context("asr.language")?,
            vocabulary,
        })
    }

    /// The tokens before the audio, and those after it.
    pub fn prompt(&self, params: &AsrParams) -> [Vec<u32>; 2] {
        let [system, user, assistant] = &self.template;
        let language_prefix =
            params.language.map_or(&[][..], |number| &self.language_prefixes[number as usize]);
        [[&system[..], &params.prompt, user].concat(), [assistant, language_prefix].concat()]
    }

    /// Whether a transcript is the prompt or a stretch of it, as the model may write for noise. A term or two of a
    /// longer prompt is what that was given for.
    pub fn is_echo(&self, params: &AsrParams, text: &str) -> Result<bool> {
        let letters = |text: &str| text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let (prompt, text) = (letters(&self.vocabulary.decode(&params.prompt)?), letters(text));
        Ok(!text.is_empty() && prompt.contains(&text) && text.len() >= ECHO_BYTES.min(prompt.len()))
    }

    /// Takes each token that the model wrote about `samples`, with its log-probability.
    pub fn transcript(
        &self,
        params: &AsrParams,
        samples: usize,
        written: &[(u32, f32)],
    ) -> Result<Transcript> {
        let decode = |part: &[(u32, f32)]| {
            self.vocabulary.decode(&part.iter().map(|&(token, _)| token).collect::<Vec<_>>())
        };
        let forced = Language::all().find(|language| Some(language.number) == params.language);
        let (language, words) = match written.iter().position(|&(token, _)| token == self.text_mark) {
            Some(mark) if forced.is_none() => {
                let language_prefix = decode(&written[..mark])?;
                // Of several, as in "language Chinese,English", the first is the main one.
                let name = language_prefix.trim().trim_start_matches("language").split(',').next();
                (name.and_then(Language::find), &written[mark + 1..])
            }
            _ => (forced, written),
        };
        let text = decode(words)?.replace(char::REPLACEMENT_CHARACTER, "");
        if text.trim().is_empty() {
            return Ok(Transcript::default());
        }
        let space = if language.is_some_and(|language| UNSPACED.contains(&language.code)) { "" } else { " " };
        let clip = (params.detail > Detail::Text)
            .then(|| clip_segment(&self.vocabulary, words.iter().copied(), samples, 0.0));
        Ok(Transcript {
            text: format!("{space}{}", text.trim()),
            language: language.map(|language| language.code.into()),
            confidence: Some(confidence(&self.vocabulary, words.iter().copied())),
            segments: clip.into_iter().collect(),
        })
    }
}

impl AsrProcessor for Processor {
    fn limits(&self) -> AsrLimits {
        self.limits
    }

    fn encoder_rows(&self, samples: usize, _: Attempt) -> usize {
        self.windows.rows(samples)
    }

    fn preprocess(&self, samples: &[f32], _: Attempt) -> Result<Preprocessed, Failure> {
        let samples = without_rumble(samples).into_owned();
        let windows: Vec<_> =
            self.windows.preprocess(&samples).map_err(internal)?.into_iter().map(Arc::new).collect();
        Ok(Preprocessed { samples, features: Payload::new(windows) })
    }

    fn params(&self, language: Option<&str>, prompt: &str) -> Result<AsrParams, Failure> {
        let language = number_of(language.unwrap_or_default())?.or(self.default_language);
        let text = self.vocabulary.escape(prompt_tail(prompt));
        let mut prompt = self.vocabulary.encode(&text).map_err(internal)?;
        prompt.drain(..prompt.len().saturating_sub(PROMPT_TOKENS));
        Ok(AsrParams { language, prompt, ..AsrParams::default() })
    }
}
