//! A codec talker's processor: its voices, its frame budget, and the talker prefill that starts a stream.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use antiphon_actors::Failure;
use antiphon_actors::talker::{
    CodecLimits, CodecProcessor, Preamble, Speaker, SpeechParams, TalkerPrefill, TextFilter, TextInput,
    Voice, VoiceCloner, VoiceSettings,
};
use antiphon_text::{Pronunciations, SpeechFilter};
use anyhow::{Result, ensure};

use super::{CodecConfig, Draft, Sound, SpecialTokens, VoiceRules};
use crate::error::internal;
use crate::reading::Reader;
use crate::registry::families::qwen3::language::Language;
use crate::tokenizer::vocabulary::Vocabulary;

/// Speech that does not end is cut after 2 s and 0.8 s for each token, which is thrice the usual pace.
const BUDGET: [usize; 2] = [25, 10];
/// Random weights never end by themselves, and speak at the usual pace.
const RANDOM_BUDGET: [usize; 2] = [0, 4];
/// Instructions may take one part in this many of a slot, and a passage's frames at the usual pace one in that many.
const INSTRUCTIONS_SHARE: usize = 8;
const PASSAGE_SHARE: usize = 3;
/// A voice with a dialect speaks it in place of this language.
const DIALECTS_OF: &str = "zh";
/// The only voice of a model that names none.
const UNCONDITIONED: &str = "default";
/// The languages that Qwen3-TTS and Qwen3-Omni were trained to speak.
const SPOKEN_LANGUAGES: [&str; 10] = ["de", "en", "es", "fr", "it", "ja", "ko", "pt", "ru", "zh"];

/// What differs between the families of codec talkers.
#[derive(Default)]
pub struct TalkerSpec {
    pub name: &'static str,
    pub default_voice: &'static str,
    /// Each voice's native language, which no config holds.
    pub native_languages: &'static [(&'static str, &'static str)],
    /// What the user is taken to have said, if there is no conversation and a request gives no instructions.
    pub instructions: String,
    pub follows_instructions: bool,
    pub pronunciations: Pronunciations,
    /// Whether it can take the whole text in its prefill, as well as token by token.
    pub takes_full_text: bool,
    /// Absent if the model takes no language.
    pub languages: Option<Languages>,
    pub cloning: Option<Cloning>,
    /// The rows of a slot, which hold the talker prefill and the frames.
    pub slot_rows: usize,
    /// The rows of a slot that are kept for frames. A longer conversation loses its oldest rows from the
    /// prefill.
    pub reserved_frames: usize,
    pub max_frames: usize,
}

pub struct Cloning {
    pub rules: VoiceRules,
    pub cloner: Arc<dyn VoiceCloner>,
}

pub struct Languages {
    /// The code that says that a language follows.
    pub language_follows: u32,
    /// The codec id of each language, by its ISO 639-1 code.
    pub codes: BTreeMap<&'static str, u32>,
    /// The codec id of the dialect of each voice that has one.
    pub dialects: BTreeMap<String, u32>,
    /// The language of a request that names none.
    pub default_language: String,
}

impl Languages {
    /// The codec id of the language or dialect. Absent where the model is to detect it.
    fn code(&self, tag: &str, voice: &str) -> Result<Option<u32>, Failure> {
        let tag = if tag.trim().is_empty() { &self.default_language } else { tag };
        let language = Language::among(tag, "the voice", |code| self.codes.contains_key(code))?;
        let dialect = self.dialects.get(voice).filter(|_| language.is_none_or(|it| it.code == DIALECTS_OF));
        Ok(dialect.copied().or(language.map(|language| self.codes[language.code])))
    }
}

/// A token of text, and what is added to it.
type Pair = (u32, Sound);

pub struct Processor {
    limits: CodecLimits,
    spec: TalkerSpec,
    vocabulary: Vocabulary,
    special_tokens: SpecialTokens,
    header: Vec<u32>,
    voices: Vec<Voice>,
    /// The code of each voice. A model with none has one voice, which leaves the speaker to chance.
    speakers: Vec<u32>,
    /// The control codes for no language, for the start and the end of the language part, and for padding.
    control_codes: [u32; 4],
    start_code: u32,
    budget: [usize; 2],
}

impl Processor {
    pub(super) fn new(
        limits: CodecLimits,
        spec: TalkerSpec,
        vocabulary: Vocabulary,
        (special_tokens, codes): (SpecialTokens, &CodecConfig),
        is_random: bool,
    ) -> Result<Self> {
        let header = vocabulary.encode("<|im_start|>assistant\n")?;
        ensure!(
            header.len() == 3 && header[0] == special_tokens.im_start_token_id,
            "the tokenizer does not fit the config's token ids"
        );
        ensure!(spec.cloning.is_some() || !codes.speaker_id.is_empty(), "the talker needs a named speaker");
        let mut speakers: Vec<_> = codes.speaker_id.iter().collect();
        speakers.sort_by_key(|(name, _)| *name != spec.default_voice);
        let voice = |&(name, _): &(&String, _)| {
            let has_dialect = spec.languages.as_ref().is_some_and(|all| all.dialects.contains_key(name));
            let native_languages =
                spec.native_languages.iter().find(|(voice, _)| voice == name).map_or("mul", |(_, code)| code);
            let language = if has_dialect { DIALECTS_OF } else { native_languages }.into();
            Voice { name: name.clone(), nicknames: Vec::new(), language }
        };
        let mut voices: Vec<_> = speakers.iter().map(voice).collect();
        if voices.is_empty() {
            voices.push(Voice { name: UNCONDITIONED.into(), nicknames: Vec::new(), language: "mul".into() });
        }
        let processor = Self {
            voices,
            speakers: speakers.iter().map(|&(_, &code)| code).collect(),
            control_codes: [
                codes.codec_nothink_id,
                codes.codec_think_bos_id,
                codes.codec_think_eos_id,
                codes.codec_pad_id,
            ],
            start_code: codes.codec_bos_id,
            budget: if is_random { RANDOM_BUDGET } else { BUDGET },
            limits,
            spec,
            vocabulary,
            special_tokens,
            header,
        };
        // A configured language or instructions that the model cannot take fail here, at start-up.
        processor.open(None, &VoiceSettings::default())?;
        Ok(processor)
    }

    pub(super) fn slot_rows(&self) -> usize {
        self.spec.slot_rows
    }

    /// The user turn that holds the instructions, if there are any.
    fn instruction_turn(&self, given: &str) -> Result<Vec<Pair>, Failure> {
        let is_followed = self.spec.follows_instructions && !given.is_empty();
        let instructions = if is_followed { given } else { &self.spec.instructions };
        if instructions.is_empty() {
            return Ok(Vec::new());
        }
        let turn = format!("<|im_start|>user\n{}<|im_end|>\n", self.vocabulary.escape(instructions));
        let tokens = self.vocabulary.encode(&turn).map_err(internal)?;
        match (tokens.len(), self.spec.slot_rows / INSTRUCTIONS_SHARE) {
            (count, limit) if count > limit => Err(Failure::Invalid(format!(
                "the voice's instructions take {count} tokens, and the limit is {limit}"
            ))),
            _ => Ok(tokens.into_iter().map(|token| (token, Sound::None)).collect()),
        }
    }

    /// The start of the assistant's turn, which names the language and the voice.
    fn assistant_header(&self, voice: &VoiceSettings, language: &str) -> Result<Vec<Pair>, Failure> {
        if voice.speed != 1.0 {
            return Err(Failure::Invalid(format!("{} has one pace: the speed must be 1", self.spec.name)));
        }
        let ([no_language, start, end, pad], index) = (self.control_codes, voice.voice.id().0);
        let mut codes = vec![no_language, start];
        if let Some(languages) = &self.spec.languages
            && let Some(code) = languages.code(language, &self.voices[index].name)?
        {
            codes = vec![languages.language_follows, start, code];
        }
        codes.push(end);
        let speaker = match &voice.voice {
            Speaker::Cloned(cloned) => Some(Sound::Speaker(cloned.embedding[..].into())),
            _ => self.speakers.get(index).copied().map(Sound::Code),
        };
        let SpecialTokens { tts_pad_token_id, tts_bos_token_id, .. } = self.special_tokens;
        let header = self.header.iter().map(|&token| (token, Sound::None));
        let sounds = codes.into_iter().map(Sound::Code).chain(speaker).map(|sound| (tts_pad_token_id, sound));
        Ok(header.chain(sounds).chain([(tts_bos_token_id, Sound::Code(pad))]).collect())
    }

    /// Only a conversation may lose its oldest rows to make room for the frames.
    fn finish(&self, draft: Draft, is_conversation: bool) -> Result<TalkerPrefill, Failure> {
        let surplus = (draft.rows() + self.spec.reserved_frames).saturating_sub(self.spec.slot_rows);
        if surplus > 0 && !is_conversation {
            return Err(Failure::Invalid("the text has too many tokens for its length to be speech".into()));
        }
        Ok(draft.without_first(surplus))
    }
}

impl CodecProcessor for Processor {
    fn voices(&self) -> &[Voice] {
        &self.voices
    }

    fn cloner(&self) -> Option<Arc<dyn VoiceCloner>> {
        self.spec.cloning.as_ref().map(|cloning| Arc::clone(&cloning.cloner))
    }

    fn limits(&self) -> CodecLimits {
        self.limits
    }

    fn text_filter(&self) -> Box<dyn TextFilter> {
        // A fine-tuned checkpoint may name more.
        let named = self.spec.languages.iter().flat_map(|languages| languages.codes.keys().copied());
        let languages: Vec<&str> = named.chain(SPOKEN_LANGUAGES).collect();
        Box::new(Reader(SpeechFilter::new(&languages, self.spec.pronunciations.clone())))
    }

    fn tokens(&self, text: &str) -> Result<Vec<u32>, Failure> {
        self.vocabulary.encode(&self.vocabulary.escape(text)).map_err(internal)
    }

    fn open(&self, prefill: Option<&TalkerPrefill>, voice: &VoiceSettings) -> Result<TalkerPrefill, Failure> {
        self.preamble(voice)?;
        let instruction_turn = if prefill.is_none() { self.instruction_turn("")? } else { Vec::new() };
        let mut draft = Draft::after(prefill)?;
        draft.extend([instruction_turn, self.assistant_header(voice, "")?].concat());
        self.finish(draft.spoken_by(&voice.voice), prefill.is_some())
    }

    fn preamble(&self, voice: &VoiceSettings) -> Result<Preamble, Failure> {
        match (&voice.voice, &self.spec.cloning) {
            (Speaker::Cloned(cloned), Some(cloning)) => cloning.rules.preamble(cloned),
            (Speaker::Cloned(_), None) => {
                Err(Failure::Invalid(format!("{} cannot clone voices", self.spec.name)))
            }
            _ => Ok(Preamble::default()),
        }
    }

    fn overlay(&self, prefill: &TalkerPrefill, text: &[TextInput]) -> Result<TalkerPrefill, Failure> {
        let mut draft = Draft::after(Some(prefill))?;
        draft.extend_with_sample(self.start_code, text.iter().map(|&input| self.special_tokens.token(input)));
        self.finish(draft, false)
    }

    fn open_full_text(
        &self,
        tokens: &[u32],
        SpeechParams { language, instructions, temperature }: &SpeechParams,
        voice: &VoiceSettings,
    ) -> Result<Option<TalkerPrefill>, Failure> {
        if temperature.is_some_and(|temperature| !(0.0..=2.0).contains(&temperature)) {
            return Err(Failure::Invalid("the temperature must be from 0 to 2".into()));
        }
        if !self.spec.takes_full_text {
            return Ok(None);
        }
        let ([.., pad], transcript) = (self.control_codes, self.preamble(voice)?.tokens);
        let SpecialTokens { tts_pad_token_id, tts_eos_token_id, .. } = self.special_tokens;
        let mut draft = Draft::default().spoken_by(&voice.voice);
        draft
            .extend([self.instruction_turn(instructions)?, self.assistant_header(voice, language)?].concat());
        let text = transcript.iter().chain(tokens).chain([&tts_eos_token_id]);
        draft.extend(text.map(|&token| (token, Sound::Code(pad))));
        draft.extend_with_sample(self.start_code, std::iter::repeat(tts_pad_token_id));
        self.finish(draft, false).map(Some)
    }

    fn longest_passage(&self) -> Duration {
        let samples = self.spec.slot_rows / PASSAGE_SHARE * self.limits.frame_samples;
        Duration::from_secs_f64(samples as f64 / f64::from(self.limits.sample_rate))
    }

    fn frame_budget(&self, prefill_rows: usize, tokens: usize) -> usize {
        (self.budget[0] + self.budget[1] * tokens)
            .min(self.spec.max_frames)
            .min(self.spec.slot_rows.saturating_sub(prefill_rows))
    }
}
