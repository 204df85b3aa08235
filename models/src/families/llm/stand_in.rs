//! The control tokens of a ChatML model that runs on random weights with no tokenizer of its own.

use anyhow::Result;
use serde_json::Value;

use crate::tokenizer::stand_in;

/// The key of each token's id in config.json, less `_token_id`, and the token.
const CONTROL_TOKENS: [(&str, &str); 9] = [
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

/// Control tokens have the ids that the config gives, or else the last ones. The config may be that of a larger
/// model, with the language model's nested in it.
pub fn chat_ml_stand_in(config: &Value) -> Result<Value> {
    let thinker = config.get("thinker_config").unwrap_or(config);
    let size = thinker.get("text_config").unwrap_or(thinker)["vocab_size"].as_u64();
    let size = stand_in::vocab_size(size.or(config["talker_config"]["text_vocab_size"].as_u64()))?;
    let id = |name: &str| {
        let key = format!("{name}_token_id");
        config[&key].as_u64().or(thinker[&key].as_u64())
    };
    let given = CONTROL_TOKENS.map(|(name, _)| id(name));
    let mut spare = (0..size).rev().filter(|&id| !given.contains(&Some(id)));
    let numbered = given.into_iter().zip(CONTROL_TOKENS);
    let control_tokens =
        numbered.filter_map(|(id, (_, token))| Some((id.or_else(|| spare.next())?, token.into())));
    let roles: Vec<_> =
        ["system", "user", "assistant"].into_iter().filter_map(|role| Some((id(role)?, role))).collect();
    Ok(stand_in::tokenizer(size, control_tokens.collect(), &roles))
}
