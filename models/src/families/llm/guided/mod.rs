//! Guided decoding: the grammar matcher for replies that may hold tool calls or that must fit a JSON schema.
//!
//! Free text has no token mask, and is only watched for markup. At the start of a call, however malformed, the
//! reply is rewritten to the model's own form, and a grammar constrains it until the arguments end. Tokens that
//! the grammar forces are appended without being sampled. A call that is not wanted is taken back, and the model
//! is told to answer in words. Throughout, `tokens_left` is how many more tokens the reply may have.

mod call;
mod closing;
mod constraint;
mod draft;
mod expansion;
mod grammar;
mod matcher;
mod review;
mod schema;
#[cfg(test)]
mod tests;

use antiphon_actors::thinker::{Message, Tools};

pub use self::grammar::GrammarCompiler;
pub use self::matcher::ReplyMatcher;
use crate::tokenizer::vocabulary::Vocabulary;

/// What all the guided replies of one model share.
pub struct Guidance {
    pub grammars: GrammarCompiler,
    pub vocabulary: Vocabulary,
    /// What the chat template writes before and after a user's message that comes between two of the assistant's.
    pub user_turn: Option<(String, String)>,
    /// Whether arguments are held to what the conversation supports.
    pub grounds_arguments: bool,
    /// Whether the tools are explained in the instructions, for want of a place in the chat template.
    pub is_prompted: bool,
}

/// Whether a reply needs guided decoding. A model that sees earlier tool calls may imitate them, even with no
/// tools to call.
pub fn is_needed(messages: &[Message], tools: &Tools, schema: Option<&str>) -> bool {
    schema.is_some()
        || !tools.shown().is_empty()
        || messages.iter().flat_map(Message::tool_calls).next().is_some()
}
