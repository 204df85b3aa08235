//! Whisper's special tokens, and the masks that say which tokens may come where.

use std::collections::BTreeMap;
use std::ops::Range;

use antiphon_actors::Failure;
use antiphon_kernels::{SamplingParams, TokenMask};
use anyhow::{Context, Result};
use serde::Deserialize;
use serde_json::Value;

use crate::language::code_of;
use crate::loading::pretrained::Pretrained;
use crate::tokenizer::stand_in;
use crate::tokenizer::vocabulary::Vocabulary;

/// English-only models have one token fewer than this.
const MULTILINGUAL_VOCABULARY: usize = 51_865;

/// How much likelier than the likely language another must seem, to be chosen. Whisper often takes a strong accent
/// for the speaker's first language, but is rarely this sure of it, and far surer of that language itself.
const LIKELY_LANGUAGE_ODDS: f32 = 10.0;

/// The decoder's input tokens, and how many of them are in the KV cache.
pub struct Sequence {
    pub tokens: Vec<u32>,
    pub cached: usize,
}

impl Sequence {
    pub fn new(tokens: Vec<u32>) -> Self {
        Self { tokens, cached: 0 }
    }
}

pub struct SpecialTokens {
    size: usize,
    /// With random weights, a transcript has a fixed length.
    pub is_random: bool,
    pub vocabulary: Vocabulary,
    pub start: u32,
    pub end: u32,
    pub previous: u32,
    pub transcribe: u32,
    pub translate: u32,
    /// The timestamps follow it, one for each frame of the window.
    pub no_timestamps: u32,
    pub no_speech: u32,
    /// Each language's token and code. Empty for an English-only model.
    pub languages: BTreeMap<u32, String>,
    pub language_mask: TokenMask,
    /// What is added to the likely language's logit.
    pub language_prior: Option<(u32, f32)>,
    pub first_text_mask: TokenMask,
    pub text_mask: TokenMask,
}

#[derive(Deserialize)]
struct Suppressed {
    suppress_tokens: Option<Vec<u32>>,
    begin_suppress_tokens: Option<Vec<u32>>,
}

impl SpecialTokens {
    pub fn load(pretrained: &Pretrained, size: usize) -> Result<Self> {
        let vocabulary = Vocabulary::load(pretrained, stand_in)?;
        let id = |name: &str| {
            vocabulary.id(&format!("<|{name}|>")).with_context(|| format!("the tokenizer has no <|{name}|>"))
        };
        let (start, end) = (id("startoftranscript")?, id("endoftext")?);
        let code = |token| Some((token, vocabulary.token(token)?.trim_matches(['<', '|', '>']).to_owned()));
        let languages: BTreeMap<_, _> = (start + 1..id("translate")?)
            .filter(|_| size >= MULTILINGUAL_VOCABULARY)
            .filter_map(code)
            .collect();

        let suppressed: Suppressed = pretrained.generation_config()?;
        let (never, not_first) = (
            suppressed.suppress_tokens.unwrap_or_default(),
            suppressed.begin_suppress_tokens.unwrap_or_default(),
        );
        let is_text = |token| {
            (token == end && !pretrained.source.is_random()) || (token < end && !never.contains(&token))
        };
        Ok(Self {
            size,
            is_random: pretrained.source.is_random(),
            start,
            end,
            previous: id("startofprev")?,
            transcribe: id("transcribe")?,
            translate: id("translate")?,
            no_timestamps: id("notimestamps")?,
            no_speech: id("nospeech").or_else(|_| id("nocaptions"))?,
            language_mask: TokenMask::new(size, |token| {
                token == end && languages.is_empty() || languages.contains_key(&token)
            }),
            language_prior: None,
            first_text_mask: TokenMask::new(size, |token| is_text(token) && !not_first.contains(&token)),
            text_mask: TokenMask::new(size, is_text),
            languages,
            vocabulary,
        })
    }

    /// The token for a language's tag or name. There is none for "" or "auto", nor for English in an English-only model.
    pub fn language(&self, tag: &str) -> Result<Option<u32>, Failure> {
        let code = code_of(tag);
        match self.languages.iter().find(|(_, known)| **known == code) {
            Some((&token, _)) => Ok(Some(token)),
            None if code.is_empty() || code == "auto" || (code == "en" && self.languages.is_empty()) => {
                Ok(None)
            }
            None => Err(Failure::Invalid(format!(
                "the speech recogniser has no language {code:?}: use an ISO 639-1 code such as \"en\""
            ))),
        }
    }

    /// As Whisper writes it: after a space, and with no control token.
    pub fn encode_text(&self, text: &str) -> Result<Vec<u32>> {
        let space = if text.is_empty() { "" } else { " " };
        self.vocabulary.encode(&format!("{space}{}", self.vocabulary.escape(text)))
    }

    /// For the token after the start: it detects the language, and reports how likely it is that nobody speaks.
    pub fn language_sampling(&self) -> SamplingParams<'_> {
        SamplingParams {
            probe: Some(self.no_speech),
            adjustments: self.language_prior.as_slice(),
            allowed: Some(&self.language_mask),
            ..SamplingParams::GREEDY
        }
    }

    /// Allows the timestamps of `frames`, and whatever `text` does.
    pub fn mask(&self, frames: Range<usize>, text: impl Fn(u32) -> bool) -> TokenMask {
        TokenMask::new(self.size, |token| {
            self.frame(token).map_or_else(|| text(token), |frame| frames.contains(&frame))
        })
    }

    /// The frame that a timestamp stands for.
    pub fn frame(&self, token: u32) -> Option<usize> {
        token.checked_sub(self.no_timestamps + 1).map(|frame| frame as usize)
    }

    pub fn favour_language(&mut self, tag: &str) -> Result<(), Failure> {
        self.language_prior = self.language(tag)?.map(|token| (token, LIKELY_LANGUAGE_ODDS.ln()));
        Ok(())
    }
}

/// A tokenizer for random weights, with the special tokens where the real one has them.
fn stand_in(config: &Value) -> Result<Value> {
    let size = stand_in::vocab_size(config["vocab_size"].as_u64())?;
    // The vocabulary ends with these, and then 1,501 timestamps. The languages come before them.
    let last = ["translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps"];
    let start = config["decoder_start_token_id"].as_u64().unwrap_or(0);
    let first = size.saturating_sub(1501 + last.len() as u64);
    let languages = (start + 2..first).map(|language| (language, format!("<|x{language}|>")));
    let opening = (start.saturating_sub(1)..).zip(["endoftext", "startoftranscript", "en"]);
    let named = opening.chain((first..).zip(last)).map(|(id, name)| (id, format!("<|{name}|>")));
    Ok(stand_in::tokenizer(size, languages.chain(named).collect(), &[]))
}
