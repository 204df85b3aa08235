//! A tokenizer for a model that runs on random weights and has none of its own, so that a config.json is enough to
//! measure it. The family says where its control tokens are.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::file::byte_level;

/// A family's way to make a stand-in tokenizer.json from its config.json, by [`tokenizer`].
pub type StandIn = fn(&Value) -> Result<Value>;

/// Checks the size of a vocabulary, as config.json gives it, before anything is allocated for it.
pub fn vocab_size(size: Option<u64>) -> Result<u64> {
    let size = size.context("config.json has no vocab_size")?;
    ensure!(size < 1 << 22, "a vocab_size of {size} is too large");
    Ok(size)
}

/// A tokenizer.json of `size` tokens. The first 256 are bytes, `control_tokens` and `words` have the ids given, and
/// the rest are made-up words.
pub fn tokenizer(size: u64, control_tokens: BTreeMap<u64, String>, words: &[(u64, &str)]) -> Value {
    let mut alphabet: Vec<_> =
        tokenizers::pre_tokenizers::byte_level::ByteLevel::alphabet().into_iter().collect();
    alphabet.sort_unstable();
    let spelling = |id: u64| match (alphabet.get(id as usize), words.iter().find(|word| word.0 == id)) {
        (Some(byte), _) => byte.to_string(),
        (_, Some((_, word))) => (*word).to_owned(),
        _ => made_up_word(id),
    };
    let plain = (0..size).filter(|id| !control_tokens.contains_key(id));
    let vocabulary = plain.map(|id| (spelling(id), id.into())).collect();
    byte_level(
        vocabulary,
        Vec::new(),
        control_tokens.into_iter().map(|(id, name)| (id, (name, true))).collect(),
    )
}

/// A space, then the id's digits as syllables. Some end a clause, so that a voice finds places to pause.
fn made_up_word(id: u64) -> String {
    const CONSONANTS: &[u8; 12] = b"bdfgklmnprst";
    let digits = std::iter::successors(Some(id as usize), |rest| (*rest >= 60).then_some(rest / 60));
    let letters = digits.flat_map(|rest| [CONSONANTS[rest % 12], b"aeiou"[rest % 60 / 12]]).map(char::from);
    format!("\u{120}{}{}", letters.collect::<String>(), if id.is_multiple_of(7) { "," } else { "" })
}
