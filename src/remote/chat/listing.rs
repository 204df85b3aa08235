//! What a server's `/v1/models` tells of it.

use serde_json::Value;

/// Parts of the names of models that do not chat, and that servers list beside those that do.
const OTHER_KINDS: [&str; 16] = [
    "embed",
    "bge-",
    "minilm",
    "e5-",
    "gte-",
    "rerank",
    "whisper",
    "transcribe",
    "tts",
    "piper",
    "dall-e",
    "image",
    "moderation",
    "guard",
    "babbage",
    "davinci",
];

pub struct Listing(pub Value);

impl Listing {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.models().filter_map(|model| model["id"].as_str())
    }

    /// The first whose name does not show it to be of another kind. A server's only model is taken whatever its name.
    pub fn first_chat_model(&self) -> Option<&str> {
        let chats = |name: &&str| !OTHER_KINDS.iter().any(|kind| name.to_lowercase().contains(kind));
        self.names().find(chats).or_else(|| self.names().next().filter(|_| self.names().count() == 1))
    }

    /// Ollama gives a model's namespace as its owner, and its own is called `library`.
    pub fn is_ollama(&self) -> bool {
        self.models().any(|model| model["owned_by"] == "library" || model["owned_by"] == "ollama")
    }

    fn models(&self) -> impl Iterator<Item = &Value> {
        self.0["data"].as_array().into_iter().flatten()
    }
}
