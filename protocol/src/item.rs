//! A conversation item as the server sends it.
//!
//! Clients are strict about these shapes: a field that does not apply is left out rather than null, except that
//! audio content always has a `transcript`.

use antiphon_actors::session::{self as actor, Content};
use antiphon_actors::thinker::{self, ToolCall, ToolResult};
use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub struct Item {
    #[serde(flatten)]
    pub body: ItemBody,
    pub id: String,
    object: &'static str,
    pub status: ItemStatus,
}

#[derive(Clone, Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ItemBody {
    Message { role: Role, content: Vec<ItemContent> },
    FunctionCall { call_id: String, name: String, arguments: String },
    FunctionCallOutput { call_id: String, output: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    System,
    User,
    Assistant,
}

/// Audio and images are never sent back. A transcript is null until the audio has been transcribed.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ItemContent {
    InputText { text: Option<String> },
    InputAudio { transcript: Option<String> },
    InputImage,
    OutputText { text: Option<String> },
    OutputAudio { transcript: Option<String> },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ItemStatus {
    InProgress,
    Completed,
    Incomplete,
}

impl Item {
    /// The item as a response announces it, before it has any content.
    pub(crate) fn in_progress(mut self) -> Self {
        if let ItemBody::Message { content, .. } = &mut self.body {
            content.clear();
        }
        Self { status: ItemStatus::InProgress, ..self }
    }
}

impl From<actor::Item> for Item {
    fn from(actor::Item { id, content, complete }: actor::Item) -> Self {
        let body = match content {
            Content::Message { role, spoken, text, images } => message(role, spoken, text, images),
            Content::ToolCall(ToolCall { id, name, arguments }) => {
                ItemBody::FunctionCall { call_id: id, name, arguments }
            }
            Content::ToolResult(ToolResult { call_id, output }) => {
                ItemBody::FunctionCallOutput { call_id, output }
            }
        };
        let status = if complete { ItemStatus::Completed } else { ItemStatus::Incomplete };
        Self { body, id, object: "realtime.item", status }
    }
}

fn message(role: thinker::Role, spoken: bool, text: Option<String>, images: usize) -> ItemBody {
    let role = match role {
        thinker::Role::System => Role::System,
        thinker::Role::User => Role::User,
        thinker::Role::Assistant => Role::Assistant,
    };
    let is_only_images = !spoken && images > 0 && text.as_deref().is_none_or(str::is_empty);
    let first = match (role == Role::Assistant, spoken) {
        (false, false) => ItemContent::InputText { text },
        (false, true) => ItemContent::InputAudio { transcript: text },
        (true, false) => ItemContent::OutputText { text },
        (true, true) => ItemContent::OutputAudio { transcript: text },
    };
    let first = (!is_only_images).then_some(first);
    let content = first.into_iter().chain(std::iter::repeat_n(ItemContent::InputImage, images)).collect();
    ItemBody::Message { role, content }
}
