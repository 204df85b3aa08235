//! From messages to a prompt that fits the context.

use super::cache::common_prefix;
use super::{Message, Overflow, Role, ThinkerFront};
use crate::Failure;

/// No tokenizer averages this many bytes a token on real text, so longer input is refused untokenized.
const MOST_BYTES_PER_TOKEN: usize = 16;

pub struct Prompt {
    pub tokens: Vec<u32>,
    /// How many tokens depend on the instructions alone.
    pub instructions: usize,
    /// How many messages after the instructions were left out.
    pub dropped: usize,
}

/// A full context loses its older half at once. Dropping a turn at a time would shift every position, and so
/// recompute the whole cache, on every turn.
pub fn fit(
    front: &dyn ThinkerFront,
    mut messages: Vec<Message>,
    overflow: Overflow,
    max_tokens: Option<usize>,
) -> Result<Prompt, Failure> {
    let context = front.limits().context;
    let pinned = usize::from(messages.first().is_some_and(|first| first.role == Role::System));
    let mut dropped = 0;
    loop {
        let can_drop = overflow == Overflow::DropOldest && messages.len() > pinned + 1;
        let room_for_reply =
            if can_drop { max_tokens.unwrap_or(usize::MAX).min(context / 4).max(1) } else { 1 };
        if bytes(&messages) <= context * MOST_BYTES_PER_TOKEN {
            let tokens = front.encode(&messages)?;
            if tokens.is_empty() {
                return Err(Failure::Invalid("the messages make an empty prompt".into()));
            }
            if tokens.len() + room_for_reply <= context {
                messages.truncate(pinned);
                messages.push(Message { role: Role::User, text: String::new() });
                let instructions = front.encode(&messages).map_or(0, |bare| common_prefix(&bare, &tokens));
                return Ok(Prompt { tokens, instructions, dropped });
            }
        }
        if !can_drop {
            return Err(Failure::ContextFull { limit: context });
        }
        let count = older_half(&messages[pinned..]);
        messages.drain(pinned..pinned + count);
        dropped += count;
    }
}

fn bytes(messages: &[Message]) -> usize {
    messages.iter().map(|message| message.text.len() + 1).sum()
}

/// At least one message and never the last. What remains starts with the user where it can.
fn older_half(history: &[Message]) -> usize {
    let (half, mut passed) = (bytes(history) / 2, 0);
    for (count, pair) in (1..).zip(history.windows(2)) {
        passed += bytes(&pair[..1]);
        if passed >= half && pair[1].role == Role::User {
            return count;
        }
    }
    history.len() - 1
}
