//! A model's tokenizer.json: as it is, built from the older pair of files, or a stand-in for random weights.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use crate::loading::source::{Interrupted, Source, read_json};
use antiphon_config::read_text;

/// How Qwen cuts text before it merges: contractions, words, single digits, punctuation, and kinds of space.
const QWEN_SPLIT: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

pub fn load(source: &Source) -> Result<Value> {
    const FILES: [&str; 2] = ["tokenizer.json", "vocab.json"];
    match source.any_of(&FILES) {
        Ok(("tokenizer.json", path)) => read_json(&path),
        Ok((_, path)) => from_pair(source, read_json(&path)?),
        Err(cause) if source.is_random() && !cause.is::<Interrupted>() => {
            stand_in(&source.json("config.json")?)
        }
        Err(cause) => Err(cause),
    }
}

/// The pair does not say how text is cut, so only Qwen's is read.
fn from_pair(source: &Source, vocabulary: Map<String, Value>) -> Result<Value> {
    let config: Value = source.json("tokenizer_config.json")?;
    let class = config["tokenizer_class"].as_str().unwrap_or("Qwen2Tokenizer");
    anyhow::ensure!(class.starts_with("Qwen"), "a {class} needs its tokenizer.json");
    let merges = read_text(&source.file("merges.txt")?)?;
    let merges = merges.lines().filter(|line| !line.is_empty() && !line.starts_with("#version"));
    let added = config["added_tokens_decoder"]
        .as_object()
        .context("tokenizer_config.json has no added_tokens_decoder")?;
    let added = added.iter().map(|(id, token)| {
        let content = token["content"].as_str().context("an added token has no content")?;
        Ok((id.parse()?, (content.to_owned(), token["special"] == true)))
    });
    Ok(byte_level(vocabulary, merges.collect(), added.collect::<Result<_>>()?))
}

/// With no merges, a word that the vocabulary has is one token, and any other is its bytes.
fn byte_level(
    mut vocabulary: Map<String, Value>,
    merges: Vec<&str>,
    added: BTreeMap<u64, (String, bool)>,
) -> Value {
    // Otherwise they would be numbered from the vocabulary's end, whatever their ids say.
    vocabulary.extend(added.iter().map(|(&id, (content, _))| (content.clone(), id.into())));
    let added = added.iter().map(|(id, (content, special))| {
        json!({"id": id, "content": content, "special": special,
               "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
    });
    let bytes =
        json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    let split =
        json!({"type": "Split", "pattern": {"Regex": QWEN_SPLIT}, "behavior": "Isolated", "invert": false});
    json!({
        "added_tokens": added.collect::<Value>(),
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, bytes]},
        "decoder": bytes,
        "model": {"type": "BPE", "vocab": vocabulary, "ignore_merges": merges.is_empty(), "merges": merges},
    })
}

/// The first 256 ids are bytes, control tokens are where the config has them or else last, and the rest are made-up
/// words.
fn stand_in(config: &Value) -> Result<Value> {
    let thinker = config.get("thinker_config").unwrap_or(config);
    let size = thinker.get("text_config").unwrap_or(thinker)["vocab_size"]
        .as_u64()
        .or(config["talker_config"]["text_vocab_size"].as_u64())
        .context("config.json has no vocab_size")?;
    anyhow::ensure!(size < 1 << 22, "a vocab_size of {size} is too large");
    let id = |key: &str| config[key].as_u64().or(thinker[key].as_u64());
    let mut names: BTreeMap<u64, String> = BTreeMap::new();
    if config["model_type"] == "whisper" {
        // Whisper ends with these, and then 1,501 timestamps. Its languages come before them.
        let last = ["translate", "transcribe", "startoflm", "startofprev", "nospeech", "notimestamps"];
        let (start, first) =
            (id("decoder_start_token_id").unwrap_or(0), size.saturating_sub(1501 + last.len() as u64));
        names.extend((start + 2..first).map(|language| (language, format!("<|x{language}|>"))));
        let all = (start.saturating_sub(1)..)
            .zip(["endoftext", "startoftranscript", "en"])
            .chain((first..).zip(last));
        names.extend(all.map(|(id, name)| (id, format!("<|{name}|>"))));
    } else {
        let controls = [
            ("im_start", "<|im_start|>"),
            ("im_end", "<|im_end|>"),
            ("audio_start", "<|audio_start|>"),
            ("audio", "<|audio_pad|>"),
            ("audio_end", "<|audio_end|>"),
            ("vision_start", "<|vision_start|>"),
            ("image", "<|image_pad|>"),
            ("vision_end", "<|vision_end|>"),
            ("asr_text", "<asr_text>"),
        ];
        let given = controls.map(|(key, _)| id(&format!("{key}_token_id")));
        let mut spare = (0..size).rev().filter(|&id| !given.contains(&Some(id)));
        for (id, (_, name)) in given.into_iter().zip(controls) {
            names.extend(id.or_else(|| spare.next()).map(|id| (id, name.into())));
        }
    }
    let roles = ["system", "user", "assistant"].map(|role| (id(&format!("{role}_token_id")), role));
    let mut alphabet: Vec<_> =
        tokenizers::pre_tokenizers::byte_level::ByteLevel::alphabet().into_iter().collect();
    alphabet.sort_unstable();
    let spelling = |id: u64| match (alphabet.get(id as usize), roles.iter().find(|role| role.0 == Some(id))) {
        (Some(byte), _) => byte.to_string(),
        (_, Some((_, role))) => (*role).to_owned(),
        _ => made_up_word(id),
    };
    let vocabulary =
        (0..size).filter(|id| !names.contains_key(id)).map(|id| (spelling(id), id.into())).collect();
    Ok(byte_level(vocabulary, Vec::new(), names.into_iter().map(|(id, name)| (id, (name, true))).collect()))
}

/// A space, then the id's digits as syllables. Some end a clause, so that a voice finds places to pause.
fn made_up_word(id: u64) -> String {
    const CONSONANTS: &[u8; 12] = b"bdfgklmnprst";
    let digits = std::iter::successors(Some(id as usize), |rest| (*rest >= 60).then_some(rest / 60));
    let letters = digits.flat_map(|rest| [CONSONANTS[rest % 12], b"aeiou"[rest % 60 / 12]]).map(char::from);
    format!("\u{120}{}{}", letters.collect::<String>(), if id.is_multiple_of(7) { "," } else { "" })
}
