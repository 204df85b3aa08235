//! Whisper's control tokens, and which tokens may come where.

use std::collections::BTreeMap;

use antiphon_kernels::TokenMask;
use anyhow::{Context, Result};
use serde::Deserialize;

use crate::models::source::Source;
use crate::models::vocabulary::Vocabulary;

/// English-only models have one token fewer than this.
const MULTILINGUAL_VOCABULARY: usize = 51_865;

pub struct Tokens {
    pub vocabulary: Vocabulary,
    pub start: u32,
    pub end: u32,
    pub previous: u32,
    pub transcribe: u32,
    pub no_timestamps: u32,
    pub no_speech: u32,
    /// Each language's token and code. Empty for an English-only model.
    pub languages: BTreeMap<u32, String>,
    pub language_mask: TokenMask,
    pub first_text_mask: TokenMask,
    pub text_mask: TokenMask,
}

#[derive(Deserialize)]
struct Suppressed {
    suppress_tokens: Option<Vec<u32>>,
    begin_suppress_tokens: Option<Vec<u32>>,
}

impl Tokens {
    pub fn load(source: &Source, size: usize) -> Result<Self> {
        let vocabulary = Vocabulary::load(source)?;
        let id = |name: &str| {
            vocabulary.id(&format!("<|{name}|>")).with_context(|| format!("the tokenizer has no <|{name}|>"))
        };
        let (start, end) = (id("startoftranscript")?, id("endoftext")?);
        let code = |token| Some((token, vocabulary.token(token)?.trim_matches(['<', '|', '>']).to_owned()));
        let languages: BTreeMap<_, _> = (start + 1..id("translate")?)
            .filter(|_| size >= MULTILINGUAL_VOCABULARY)
            .filter_map(code)
            .collect();

        let suppressed: Suppressed = match source.optional_json("generation_config.json")? {
            Some(suppressed) => suppressed,
            None => source.json("config.json")?,
        };
        let (never, not_first) = (
            suppressed.suppress_tokens.unwrap_or_default(),
            suppressed.begin_suppress_tokens.unwrap_or_default(),
        );
        let is_text = |token| token == end || (token < end && !never.contains(&token));
        Ok(Self {
            start,
            end,
            previous: id("startofprev")?,
            transcribe: id("transcribe")?,
            no_timestamps: id("notimestamps")?,
            no_speech: id("nospeech").or_else(|_| id("nocaptions"))?,
            language_mask: TokenMask::new(size, |token| {
                token == end && languages.is_empty() || languages.contains_key(&token)
            }),
            first_text_mask: TokenMask::new(size, |token| is_text(token) && !not_first.contains(&token)),
            text_mask: TokenMask::new(size, is_text),
            languages,
            vocabulary,
        })
    }
}
