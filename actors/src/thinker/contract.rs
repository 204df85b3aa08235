//! What the Thinker actor needs from a language model.

use std::sync::Arc;

use super::{FinishReason, Message, Think, ToolCallDelta, Tools, Usage};
use crate::encoder::MultimodalItem;
use crate::talker::TalkerPrefill;
use crate::{Failure, RemoteFuture};

/// The placeholder token for each row of audio or image in a prompt.
pub const MEDIA_ROW: u32 = 1 << 31;

/// By the time that a model sees such a token, its other bits are a hash of the row's content.
pub fn is_media_row(token: u32) -> bool {
    token & MEDIA_ROW != 0
}

/// The part of a language model that runs on the host.
pub trait ThinkerProcessor: Send + Sync {
    fn limits(&self) -> ThinkerLimits;
    /// The tokens of `messages` and `tools` in the model's chat template, up to the opening of its reply.
    /// Nothing in either may become a control token. All media are preprocessed by now, and each row of each
    /// item is one [`MEDIA_ROW`], in order.
    fn encode(&self, messages: &[Message], tools: &Tools) -> Result<Vec<u32>, Failure>;
    /// The grammar matcher for a reply to that prompt, unless it can only be plain text. Its text must fit
    /// `schema`.
    fn matcher(
        &self,
        messages: &[Message],
        tools: &Tools,
        schema: Option<&str>,
    ) -> Result<Option<Box<dyn GrammarMatcher>>, Failure>;
    fn is_eos(&self, token: u32) -> bool;
    fn detokenizer(&self) -> Box<dyn Detokenizer>;
}

/// Turns one reply's tokens into text as they come.
pub trait Detokenizer {
    /// The text that `token` completes, which is none in the middle of a character.
    fn push(&mut self, token: u32) -> String;
}

/// Holds one reply to a grammar, and tells its text from its tool calls. It may be slow, so it runs on the
/// host's pool. `tokens_left` is how many more tokens the reply may have.
pub trait GrammarMatcher: Send {
    /// The mask for the next token, which allows at least one. Absent if any will do.
    fn allowed(&mut self, tokens_left: usize) -> Result<Option<TokenBitmask>, Failure>;
    /// Takes the sampled token. With no tokens left after it, the reply must end.
    fn accept_token(&mut self, token: SampledToken, tokens_left: usize) -> Result<ReplyDelta, Failure>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SampledToken {
    pub id: u32,
    /// Among the tokens that were allowed, at temperature 1.
    pub log_probability: f32,
}

/// One bit for each token of the vocabulary, from the lowest bit of the first word.
pub type TokenBitmask = Arc<[u32]>;

/// What one token adds to a reply, in this order.
#[derive(Debug, Default)]
pub struct ReplyDelta {
    pub text: String,
    pub tool_calls: Vec<ToolCallDelta>,
    pub finish_reason: Option<FinishReason>,
    pub rewrite: Option<Rewrite>,
}

/// A grammar matcher's change to the tokens of its sequence. It is how a matcher jumps over tokens that its grammar
/// forces, and how it backtracks out of what it has not sent.
#[derive(Debug, PartialEq)]
pub struct Rewrite {
    /// How many of the reply's latest tokens go.
    pub discard: usize,
    /// They are computed together, as a prompt's are.
    pub append: Vec<u32>,
    pub kind: RewriteKind,
}

/// What the appended tokens are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RewriteKind {
    /// More of the reply. They count against its limit.
    #[default]
    Reply,
    /// A note to the model in the middle of its reply.
    Note,
    /// A whole prompt, which replaces the sequence. This many of its tokens depend on the instructions alone.
    Prompt { instructions: usize },
}

impl Rewrite {
    /// How many more tokens the reply may have after it, given how many it might before.
    pub fn tokens_left(&self, before: usize) -> usize {
        (before + self.discard).saturating_sub(if self.kind == RewriteKind::Reply {
            self.append.len()
        } else {
            0
        })
    }
}

/// The part of a language model that runs on the device. A sequence's result must not depend on its batch
/// mates.
pub trait ThinkerModel {
    /// Puts every sequence's tokens in the KV cache. Returns the next token of each that has a `choice`, in
    /// order. A sequence whose logits are not numbers has none, and fails alone.
    fn step(&mut self, batch: &[ScheduledSequence]) -> Result<Vec<Option<SampledToken>>, Failure>;

    /// What this model's own talker is to read before it speaks the reply. It is asked straight after the step
    /// that puts the last of a spoken `prompt` in `pages`.
    fn talker_prefill(
        &mut self,
        _prompt: &[u32],
        _media: &[PlacedItem],
        _pages: &[u32],
    ) -> Result<Option<TalkerPrefill>, Failure> {
        Ok(None)
    }
}

/// A language model on another server, which has its own template, cache and batches.
pub trait RemoteThinker: Send + Sync {
    /// The tokens that a call's history is kept within.
    fn context(&self) -> usize;
    /// Whether to send it speculative turns, whose replies are thrown away if the caller goes on.
    fn speculates(&self) -> bool;
    /// Done once the server has accepted the request.
    fn start_reply<'a>(&'a self, request: &'a Think) -> RemoteFuture<'a, Box<dyn RemoteReply>>;
}

/// Dropping it stops the other server's work.
pub trait RemoteReply {
    /// No text comes after a tool call. Not to be called after a finish reason or an error.
    fn next(&mut self) -> RemoteFuture<'_, (ReplyDelta, Usage)>;
}

#[derive(Clone, Copy, Debug)]
pub struct ThinkerLimits {
    pub max_batch: usize,
    /// The most prompt tokens in one step.
    pub prefill_chunk: usize,
    pub context: usize,
    pub page_tokens: usize,
    /// The cache's pages are numbered from 1 to this, and hold at least one whole context.
    pub pages: u32,
    /// For a request that sets no limit. A reply that reaches it counts as complete, not as cut off.
    pub default_max_tokens: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// 0 is greedy.
    pub temperature: f32,
    /// 0 keeps every token.
    pub top_k: u32,
    pub top_p: f32,
    /// Like the next two, it applies to the tokens of the reply so far.
    pub repetition_penalty: f32,
    pub frequency_penalty: f32,
    pub presence_penalty: f32,
    pub seed: Option<u64>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            temperature: 0.0,
            top_k: 0,
            top_p: 1.0,
            repetition_penalty: 1.0,
            frequency_penalty: 0.0,
            presence_penalty: 0.0,
            seed: None,
        }
    }
}

/// One sequence's part of a step.
pub struct ScheduledSequence {
    pub tokens: Vec<u32>,
    /// How many tokens before these are in `pages` already.
    pub start: usize,
    pub pages: Vec<u32>,
    /// All those of the prompt, in order. Any that overlaps `tokens` is encoded.
    pub media: Arc<[PlacedItem]>,
    /// How to sample the next token. Absent while more of the prompt is to come.
    pub choice: Option<SamplingInput>,
}

/// A multimodal item, and the position in the prompt of its first row.
#[derive(Clone)]
pub struct PlacedItem {
    pub start: usize,
    pub item: Arc<MultimodalItem>,
}

pub struct SamplingInput {
    pub sampling: Sampling,
    /// The random number, in `[0, 1)`.
    pub uniform: f32,
    /// The tokens to penalise, each with what to add to its logit.
    pub penalties: Vec<(u32, f32)>,
    pub allowed: Option<TokenBitmask>,
}

/// How many of a reply's latest tokens its penalties look at.
pub const PENALTY_WINDOW: usize = 1024;
