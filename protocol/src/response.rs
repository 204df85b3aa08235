//! The response object of `response.created` and `response.done`.

use antiphon_actors::session::{Outcome, Refusal, Timings};
use antiphon_actors::thinker;
use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::item::Item;
use crate::{Error, ErrorObject, Format, MaxTokens, SessionObject};

pub use crate::settings::Modality;

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "object", rename = "realtime.response")]
pub struct Response {
    pub id: String,
    pub status: Status,
    pub status_details: Option<StatusDetails>,
    pub output: Vec<Item>,
    pub usage: Option<Usage>,
    /// Null for an out-of-band response.
    pub conversation_id: Option<String>,
    pub max_output_tokens: MaxTokens,
    pub audio: ResponseAudio,
    pub metadata: Value,
    pub output_modalities: Vec<Modality>,
    /// An extension of this server's, present once the response is done.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "in_milliseconds")]
    pub timings: Option<Timings>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ResponseAudio {
    pub output: ResponseAudioOutput,
}

#[derive(Clone, Debug, Serialize)]
pub struct ResponseAudioOutput {
    pub format: Format,
    pub voice: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(into = "&'static str")]
pub enum Status {
    InProgress,
    Completed,
    Incomplete,
    Cancelled,
    Failed,
}

impl From<Status> for &'static str {
    fn from(status: Status) -> Self {
        match status {
            Status::InProgress => "in_progress",
            Status::Completed => "completed",
            Status::Incomplete => "incomplete",
            Status::Cancelled => "cancelled",
            Status::Failed => "failed",
        }
    }
}

/// Why a response did not complete.
#[derive(Clone, Debug, Serialize)]
pub struct StatusDetails {
    #[serde(rename = "type")]
    pub status: Status,
    #[serde(flatten)]
    pub cause: Cause,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Reason(Reason),
    Error(ErrorObject),
}

impl Cause {
    /// The reason's name, or the error's code.
    pub fn code(&self) -> &'static str {
        match self {
            Self::Reason(reason) => (*reason).into(),
            Self::Error(error) => error.code,
        }
    }
}

/// Clients refuse a reason that OpenAI does not have, so every other cause is given as an error.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(into = "&'static str")]
pub enum Reason {
    MaxOutputTokens,
    TurnDetected,
    ClientCancelled,
}

impl From<Reason> for &'static str {
    fn from(reason: Reason) -> Self {
        match reason {
            Reason::MaxOutputTokens => "max_output_tokens",
            Reason::TurnDetected => "turn_detected",
            Reason::ClientCancelled => "client_cancelled",
        }
    }
}

/// Every token counts as text.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Usage {
    pub input_tokens: usize,
    pub output_tokens: usize,
    pub total_tokens: usize,
    pub input_token_details: InputTokens,
    pub output_token_details: Tokens,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct InputTokens {
    #[serde(flatten)]
    pub all: Tokens,
    pub cached_tokens: usize,
    pub cached_tokens_details: Tokens,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Tokens {
    pub text_tokens: usize,
    pub audio_tokens: usize,
}

impl From<thinker::Usage> for Usage {
    fn from(thinker::Usage { prompt_tokens, cached_tokens, reply_tokens }: thinker::Usage) -> Self {
        let text = |text_tokens| Tokens { text_tokens, audio_tokens: 0 };
        Self {
            input_tokens: prompt_tokens,
            output_tokens: reply_tokens,
            total_tokens: prompt_tokens + reply_tokens,
            input_token_details: InputTokens {
                all: text(prompt_tokens),
                cached_tokens,
                cached_tokens_details: text(cached_tokens),
            },
            output_token_details: text(reply_tokens),
        }
    }
}

impl Response {
    /// `session` holds the settings that the response is made with.
    pub(crate) fn new(id: String, session: &SessionObject) -> Self {
        Self {
            id,
            status: Status::InProgress,
            status_details: None,
            output: Vec::new(),
            usage: None,
            conversation_id: Some(session.id().replacen("sess", "conv", 1)),
            max_output_tokens: session.max_output_tokens().clone(),
            audio: ResponseAudio { output: session.response_audio() },
            metadata: Value::Null,
            output_modalities: Vec::new(),
            timings: None,
        }
    }

    pub(crate) fn finish(&mut self, outcome: Outcome, usage: thinker::Usage, timings: Timings) {
        let error = |error: Error| Some(Cause::Error(error.object()));
        let (status, cause) = match outcome {
            Outcome::Completed => (Status::Completed, None),
            Outcome::OutOfTokens => (Status::Incomplete, Some(Cause::Reason(Reason::MaxOutputTokens))),
            Outcome::Interrupted => (Status::Cancelled, Some(Cause::Reason(Reason::TurnDetected))),
            Outcome::Cancelled => (Status::Cancelled, Some(Cause::Reason(Reason::ClientCancelled))),
            Outcome::ShutDown => (Status::Incomplete, error(Refusal::Draining.into())),
            Outcome::Failed(failure) => (Status::Failed, error(failure.into())),
        };
        (self.status, self.status_details) = (status, cause.map(|cause| StatusDetails { status, cause }));
        (self.usage, self.timings) = (Some(usage.into()), Some(timings));
    }
}

fn in_milliseconds<S: Serializer>(timings: &Option<Timings>, serializer: S) -> Result<S::Ok, S::Error> {
    let reached = timings.iter().flat_map(|timings| timings.reached());
    serializer.collect_map(reached.map(|(name, after)| (format!("{name}_ms"), after.as_millis() as u64)))
}
