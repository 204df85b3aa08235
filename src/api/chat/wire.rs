//! The objects of a chat response, as OpenAI defines them.

use antiphon_actors::session::fresh_id;
use antiphon_actors::thinker::Usage;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::openapi::schema::literal;

literal!(CompletionObject = "chat.completion");
literal!(ChunkObject = "chat.completion.chunk");
literal!(Assistant = "assistant");
literal!(FunctionType = "function");

// What the objects of one completion share.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Header {
    pub id: String,
    pub created: i64,
    pub model: String,
}

#[derive(Serialize, JsonSchema)]
pub struct ChatCompletion {
    object: CompletionObject,
    #[serde(flatten)]
    header: Header,
    choices: [Choice; 1],
    usage: ChatUsage,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct Choice {
    index: usize,
    message: AssistantMessage,
    logprobs: (),
    finish_reason: WireFinishReason,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct AssistantMessage {
    role: Assistant,
    content: Option<String>,
    refusal: (),
    #[serde(skip_serializing_if = "Option::is_none")]
    audio: Option<ChatAudio>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<WireCall>,
}

#[derive(Clone, Copy, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum WireFinishReason {
    Stop,
    Length,
    ToolCalls,
}

/// In a stream these come one at a time, and `id` only with the first.
#[derive(Default, Serialize, JsonSchema)]
pub struct ChatAudio {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("contentEncoding" = "base64"))]
    pub data: Option<String>,
    /// Until when a later message can cite the id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transcript: Option<String>,
}

// Requests have these too, in the assistant's earlier messages.
#[derive(Deserialize, Serialize, JsonSchema)]
#[schemars(rename = "ToolCall")]
pub struct WireCall {
    pub id: String,
    #[serde(skip_deserializing)]
    #[schemars(!skip_deserializing)]
    r#type: FunctionType,
    pub function: WireFunction,
}

#[derive(Deserialize, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct WireFunction {
    pub name: String,
    /// JSON.
    pub arguments: String,
}

#[derive(Serialize, JsonSchema)]
struct ChatUsage {
    prompt_tokens: usize,
    completion_tokens: usize,
    total_tokens: usize,
    prompt_tokens_details: PromptTokensDetails,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct PromptTokensDetails {
    cached_tokens: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct ChatChunk {
    object: ChunkObject,
    #[serde(flatten)]
    header: Header,
    #[schemars(length(max = 1))]
    choices: Vec<ChunkChoice>,
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<ChatUsage>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct ChunkChoice {
    index: usize,
    delta: Delta,
    finish_reason: Option<WireFinishReason>,
}

#[derive(Default, Serialize, JsonSchema)]
#[schemars(inline)]
pub struct Delta {
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<Assistant>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("nullable" = true))]
    content: Option<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    audio: Option<ChatAudio>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<WireCallDelta>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct WireCallDelta {
    index: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    r#type: Option<FunctionType>,
    function: FunctionDelta,
}

#[derive(Serialize, JsonSchema)]
#[schemars(inline)]
struct FunctionDelta {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    arguments: String,
}

impl ChatCompletion {
    pub fn new(
        header: Header,
        (content, audio): (Option<String>, Option<ChatAudio>),
        tool_calls: Vec<WireCall>,
        finish_reason: WireFinishReason,
        usage: Usage,
    ) -> Self {
        let message = AssistantMessage { role: Assistant, content, refusal: (), audio, tool_calls };
        let choices = [Choice { index: 0, message, logprobs: (), finish_reason }];
        Self { object: CompletionObject, header, choices, usage: usage.into() }
    }
}

impl WireCall {
    /// With a new id, and no arguments yet.
    pub fn new(name: String, id: Option<String>) -> Self {
        let function = WireFunction { name, arguments: String::new() };
        Self { id: id.unwrap_or_else(|| fresh_id("call")), r#type: FunctionType, function }
    }
}

impl From<Usage> for ChatUsage {
    fn from(Usage { prompt_tokens, cached_tokens, reply_tokens }: Usage) -> Self {
        Self {
            prompt_tokens,
            completion_tokens: reply_tokens,
            total_tokens: prompt_tokens + reply_tokens,
            prompt_tokens_details: PromptTokensDetails { cached_tokens },
        }
    }
}

impl ChatChunk {
    pub fn of_delta(header: Header, delta: Delta, finish_reason: Option<WireFinishReason>) -> Self {
        let choices = vec![ChunkChoice { index: 0, delta, finish_reason }];
        Self { object: ChunkObject, header, choices, usage: None }
    }

    pub fn of_usage(header: Header, usage: Usage) -> Self {
        Self { object: ChunkObject, header, choices: Vec::new(), usage: Some(usage.into()) }
    }
}

impl Delta {
    /// The first of a stream. A spoken reply's content is null, since its text comes as a transcript.
    pub fn opening(is_spoken: bool) -> Self {
        Self { role: Some(Assistant), content: Some((!is_spoken).then(String::new)), ..Self::default() }
    }

    pub fn text(text: String) -> Self {
        Self { content: Some(Some(text)), ..Self::default() }
    }

    pub fn audio(audio: ChatAudio) -> Self {
        Self { audio: Some(audio), ..Self::default() }
    }

    pub fn tool_call(index: usize, WireCall { id, r#type, function }: WireCall) -> Self {
        let function = FunctionDelta { name: Some(function.name), arguments: function.arguments };
        let tool_calls = vec![WireCallDelta { index, id: Some(id), r#type: Some(r#type), function }];
        Self { tool_calls, ..Self::default() }
    }

    pub fn arguments(index: usize, arguments: String) -> Self {
        let function = FunctionDelta { name: None, arguments };
        Self {
            tool_calls: vec![WireCallDelta { index, id: None, r#type: None, function }],
            ..Self::default()
        }
    }
}
