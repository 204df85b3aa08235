//! Where one provider departs from OpenAI's chat protocol, as learnt from its answers.

use std::collections::{BTreeSet, HashMap, VecDeque};

use serde_json::{Value, json};

/// The fields that a reply can do without. A refusal of any other is the caller's to see.
const OPTIONAL_FIELDS: [&str; 12] = [
    "max_tokens",
    "temperature",
    "top_p",
    "top_k",
    "repetition_penalty",
    "frequency_penalty",
    "presence_penalty",
    "seed",
    "ignore_eos",
    "stream_options",
    "parallel_tool_calls",
    "reasoning_effort",
];
/// How providers say that they do not take a field at all, and not only that its value is out of range.
const REFUSAL_PHRASES: [&str; 8] = [
    "unsupported",
    "not supported",
    "does not support",
    "unrecognized",
    "unknown name",
    "unknown parameter",
    "extra inputs",
    "cannot both",
];
/// How vLLM, llama.cpp, SGLang, OpenAI, Anthropic, Gemini, Groq and Antiphon say that a prompt is too long.
const CONTEXT_OVERFLOW_PHRASES: [&str; 9] = [
    "context length",
    "context_length",
    "context size",
    "context window",
    "maximum model length",
    "maximum allowed length",
    "prompt is too long",
    "maximum number of tokens",
    "reduce the length",
];
/// What Gemini documents for a call whose signature is not known, as in a history that a client has replayed.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";
const MAX_REMEMBERED_BYTES: usize = 32 << 20;

/// A request tries these out, and they are kept for later ones only once they have worked.
#[derive(Clone, Default)]
pub struct Workarounds {
    /// `max_tokens` is then sent as `max_completion_tokens`, and any other is left out.
    pub refused_fields: BTreeSet<&'static str>,
    /// For a server that ignores `tool_choice`.
    pub asks_for_call_as_json: bool,
}

#[derive(Default)]
pub struct Quirks {
    pub workarounds: Workarounds,
    /// Whether it reasons unless told not to, which a caller would hear as silence.
    pub reasons_by_default: bool,
    pub signs_calls: bool,
    /// The `extra_content` of recent tool calls, by the ids that they were given here.
    extra_content: HashMap<String, String>,
    oldest_first: VecDeque<String>,
    remembered_bytes: usize,
}

impl Quirks {
    pub fn assume_ollama(&mut self) {
        (self.workarounds.asks_for_call_as_json, self.reasons_by_default) = (true, true);
    }

    pub fn remember(&mut self, id: &str, extra_content: &Value) {
        let text = extra_content.to_string();
        self.signs_calls |= !extra_content["google"].is_null();
        self.remembered_bytes += id.len() + text.len();
        self.extra_content.insert(id.into(), text);
        self.oldest_first.push_back(id.into());
        while self.remembered_bytes > MAX_REMEMBERED_BYTES
            && let Some(id) = self.oldest_first.pop_front()
        {
            self.remembered_bytes -= id.len() + self.extra_content.remove(&id).map_or(0, |text| text.len());
        }
    }

    pub fn extra_content(&self, id: &str) -> Option<Value> {
        let remembered = self.extra_content.get(id).and_then(|text| text.parse().ok());
        remembered
            .or_else(|| self.signs_calls.then(|| json!({"google": {"thought_signature": NO_SIGNATURE}})))
    }
}

/// The field of `request` that `error` says the server does not take.
pub fn refused_field(error: &Value, request: &Value) -> Option<&'static str> {
    let said = error.to_string().to_lowercase();
    let mut sent = OPTIONAL_FIELDS.into_iter().filter(|&field| request.get(field).is_some());
    // Ollama's errors have its own name for this one.
    if request.get("reasoning_effort").is_some()
        && ["think value", "thinking"].iter().any(|name| said.contains(name))
    {
        return Some("reasoning_effort");
    }
    let named = match error["error"]["param"].as_str() {
        Some(param) => sent.find(|&field| field == param),
        None => sent.rfind(|field| said.contains(field)),
    };
    named.filter(|_| REFUSAL_PHRASES.iter().any(|phrase| said.contains(phrase)))
}

pub fn is_context_overflow(error: &Value) -> bool {
    let said = error.to_string().to_lowercase();
    CONTEXT_OVERFLOW_PHRASES.iter().any(|words| said.contains(words))
}
