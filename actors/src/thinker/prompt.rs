//! From messages to a prompt that fits the context.

use std::collections::HashMap;
use std::sync::Arc;

use super::guided_decoding::Guided;
use super::prefix_cache::common_prefix;
use super::{
    MEDIA_ROW, Message, Overflow, Part, PlacedItem, Role, Think, ThinkerProcessor, Tool, ToolChoice, Tools,
    is_media_row,
};
use crate::Failure;
use crate::encoder::{EncoderProcessor, NO_ENCODER, fingerprint};

/// No tokenizer averages this many bytes a token on real text, so longer input is refused untokenized.
pub const MAX_BYTES_PER_TOKEN: usize = 16;
/// What a row of audio or image weighs against text.
pub const USUAL_BYTES_PER_TOKEN: usize = 4;

pub struct Prompt {
    pub tokens: Vec<u32>,
    pub media: Vec<PlacedItem>,
    /// How many tokens depend on the instructions and the tools alone.
    pub instructions: usize,
    /// How many messages after the instructions were left out.
    pub dropped: usize,
    /// The most tokens that the reply may have.
    pub max_reply_tokens: usize,
    pub guided: Option<Guided>,
}

/// The part of a request that makes its prompt.
pub struct PromptInput {
    messages: Vec<Message>,
    tools: Tools,
    schema: Option<String>,
    overflow: Overflow,
    max_tokens: usize,
    prefill_only: bool,
}

impl PromptInput {
    pub fn take_from(request: &mut Think, processor: &dyn ThinkerProcessor) -> Self {
        Self {
            messages: std::mem::take(&mut request.messages),
            tools: std::mem::take(&mut request.tools),
            schema: request.schema.clone(),
            overflow: request.overflow,
            prefill_only: request.prefill_only,
            max_tokens: request
                .max_tokens
                .or(processor.limits().default_max_tokens)
                .unwrap_or(usize::MAX)
                .max(1),
        }
    }

    pub fn prepare(
        mut self,
        processor: &dyn ThinkerProcessor,
        encoder: Option<&dyn EncoderProcessor>,
    ) -> Result<Prompt, Failure> {
        check_choice(&self.tools)?;
        let pinned = pinned(&self.messages);
        let given = self.messages.len();
        let mut tokens = self.fit(processor, encoder, pinned)?;
        let media = place_media(&self.messages, &mut tokens)?;
        let Self { mut messages, tools, schema, max_tokens, prefill_only, .. } = self;
        let (dropped, max_reply_tokens) =
            (given - messages.len(), max_tokens.min(processor.limits().context - tokens.len()));
        let matcher =
            if prefill_only { None } else { processor.matcher(&messages, &tools, schema.as_deref())? };
        let guided = matcher.map(|matcher| Guided::start(matcher, max_reply_tokens)).transpose()?;

        messages.truncate(pinned);
        messages.push(Message::text(Role::User, ""));
        let instructions =
            processor.encode(&messages, &tools).map_or(0, |bare| common_prefix(&bare, &tokens));
        Ok(Prompt { tokens, media, instructions, dropped, max_reply_tokens, guided })
    }

    /// A full context loses its older half at once. Dropping a turn at a time would shift every position, and
    /// so recompute the whole cache, on every turn.
    fn fit(
        &mut self,
        processor: &dyn ThinkerProcessor,
        encoder: Option<&dyn EncoderProcessor>,
        pinned: usize,
    ) -> Result<Vec<u32>, Failure> {
        let context = processor.limits().context;
        let tool_bytes = tool_bytes(&self.tools);
        loop {
            let droppable = match self.overflow {
                Overflow::DropOldest => older_half(&self.messages[pinned..]),
                Overflow::Refuse => None,
            };
            let reserved_for_reply = droppable.map_or(1, |_| self.max_tokens.min(context / 4).max(1));
            if preprocess_media(&self.messages, encoder, context)?
                && tool_bytes + bytes(&self.messages) <= context * MAX_BYTES_PER_TOKEN
            {
                let tokens = processor.encode(&self.messages, &self.tools)?;
                if tokens.is_empty() {
                    return Err(Failure::Invalid("the messages make an empty prompt".into()));
                }
                if tokens.len() + reserved_for_reply <= context {
                    return Ok(tokens);
                }
            }
            let count = droppable.ok_or(Failure::ContextFull { limit: context })?;
            self.messages.drain(pinned..pinned + count);
        }
    }
}

/// Says whether all media fit `context` rows. The newest go first, so that those which cannot fit are never
/// preprocessed.
fn preprocess_media(
    messages: &[Message],
    encoder: Option<&dyn EncoderProcessor>,
    context: usize,
) -> Result<bool, Failure> {
    let mut rows = 0;
    for media in messages.iter().flat_map(Message::media).rev() {
        media.preprocess(encoder.ok_or(NO_ENCODER)?)?;
        rows += media.rows();
        if rows > context {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Finds each item's rows in `tokens`, and gives them keys by which the prefix cache tells contents apart.
fn place_media(messages: &[Message], tokens: &mut [u32]) -> Result<Vec<PlacedItem>, Failure> {
    let misplaced = || Failure::Internal("the chat template has no place for the audio and images".into());
    let (mut placed, mut next) = (Vec::new(), 0);
    for item in messages.iter().flat_map(Message::media).flat_map(|media| media.items()) {
        let start = next + tokens[next..].iter().take_while(|&&token| !is_media_row(token)).count();
        next = start + item.rows;
        let rows = tokens.get_mut(start..next).filter(|rows| rows.iter().copied().all(is_media_row));
        for (row, token) in rows.ok_or_else(misplaced)?.iter_mut().enumerate() {
            *token = MEDIA_ROW | fingerprint((item.fingerprint, row)) as u32;
        }
        placed.push(PlacedItem { start, item: Arc::clone(item) });
    }
    if tokens[next..].iter().copied().any(is_media_row) { Err(misplaced()) } else { Ok(placed) }
}

pub fn check_choice(Tools { offered, choice, .. }: &Tools) -> Result<(), Failure> {
    match choice {
        ToolChoice::Required if offered.is_empty() => {
            Err(Failure::Invalid("tool_choice requires a call, and there are no tools".into()))
        }
        ToolChoice::Named(name) if offered.iter().all(|tool| tool.name != *name) => {
            Err(Failure::Invalid(format!("tool_choice names {name:?}, which is not among the tools")))
        }
        _ => Ok(()),
    }
}

/// How many messages at the start are instructions, which are never dropped.
pub fn pinned(messages: &[Message]) -> usize {
    usize::from(messages.first().is_some_and(|first| first.role == Role::System))
}

pub fn tool_bytes(tools: &Tools) -> usize {
    let size = |tool: &Tool| tool.name.len() + tool.description.len() + tool.parameters.len();
    tools.shown().iter().map(size).sum()
}

pub fn bytes(messages: &[Message]) -> usize {
    let size = |part: &Part| match part {
        Part::Text(text) => text.len(),
        Part::Media(media) => media.rows() * USUAL_BYTES_PER_TOKEN,
        Part::ToolCall(call) => call.name.len() + call.arguments.len(),
        Part::ToolResult(result) => result.output.len(),
    };
    messages.iter().flat_map(|message| &message.parts).map(|part| size(part) + 1).sum()
}

/// How many messages to drop: at least one, never the last, and never a tool call without its result. What
/// remains starts with the user where it can.
pub fn older_half(history: &[Message]) -> Option<usize> {
    // Ids can repeat, so a tool call's result is the first that follows it.
    let (mut unanswered, mut answered_at) = (HashMap::new(), vec![0; history.len()]);
    for (index, message) in history.iter().enumerate() {
        unanswered.extend(message.tool_calls().map(|call| (&call.id, index)));
        for asked in message.tool_results().filter_map(|result| unanswered.remove(&result.call_id)) {
            answered_at[asked] = index;
        }
    }
    let (half, mut passed, mut last_result, mut latest_cut) = (bytes(history) / 2, 0, 0, None);
    for (count, pair) in (1..).zip(history.windows(2)) {
        passed += bytes(&pair[..1]);
        last_result = last_result.max(answered_at[count - 1]);
        if last_result < count {
            latest_cut = Some(count);
            if passed >= half && pair[1].role == Role::User {
                break;
            }
        }
    }
    latest_cut
}
