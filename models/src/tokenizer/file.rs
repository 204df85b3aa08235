//! A model's tokenizer.json: as it is, built from the older pair of files, or a stand-in for random weights.

use std::collections::BTreeMap;

use antiphon_config::read_text;
use antiphon_hub::Absent;
use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use crate::loading::pretrained::Pretrained;
use crate::loading::source::{Source, read_json};
use crate::tokenizer::stand_in::StandIn;

/// How the `Qwen2Tokenizer` class splits text before it merges: contractions, words, single digits,
/// punctuation, and kinds of space.
const SPLIT_PATTERN: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

/// `stand_in` is used only for random weights that come with no tokenizer.
pub fn load(model: &Pretrained, stand_in: StandIn) -> Result<Value> {
    const FILES: [&str; 2] = ["tokenizer.json", "vocab.json"];
    let source = &model.source;
    match source.any_of(&FILES) {
        Ok(("tokenizer.json", path)) => read_json(&path),
        Ok((_, path)) => from_pair(source, read_json(&path)?),
        Err(cause) if source.is_random() && cause.is::<Absent>() => stand_in(&model.config()?),
        Err(cause) => Err(cause),
    }
}

/// Builds one from vocab.json and merges.txt. They do not say how text is split, so only the class above is
/// accepted.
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
pub(super) fn byte_level(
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
    let split = json!({"type": "Split", "pattern": {"Regex": SPLIT_PATTERN}, "behavior": "Isolated", "invert": false});
    json!({
        "added_tokens": added.collect::<Value>(),
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, bytes]},
        "decoder": bytes,
        "model": {"type": "BPE", "vocab": vocabulary, "ignore_merges": merges.is_empty(), "merges": merges},
    })
}
