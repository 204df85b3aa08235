//! Guided decoding: a reply with tools or a schema may sample only the tokens that its [`GrammarMatcher`] allows.
//!
//! A matcher can be slow, so after each token it moves to the host's pool as a [`MatcherJob`], and comes back with
//! the mask for the next. Its sequence sits out any step that is planned meanwhile.

use std::time::Duration;

use super::{GrammarMatcher, ReplyDelta, SampledToken, TokenBitmask};
use crate::Failure;

/// How long the next step waits for the matchers of the last. Without the wait, guided replies would miss every
/// other step. One that takes longer joins a later step.
pub const MATCHER_GRACE: Duration = Duration::from_millis(2);

/// A matcher that is ready for the next token.
pub struct Guided {
    matcher: Box<dyn GrammarMatcher>,
    /// Absent when any token will do.
    pub allowed: Option<TokenBitmask>,
}

impl Guided {
    pub fn start(mut matcher: Box<dyn GrammarMatcher>, tokens_left: usize) -> Result<Self, Failure> {
        Ok(Self { allowed: matcher.allowed(tokens_left)?, matcher })
    }

    pub fn into_job(self, token: SampledToken, tokens_left: usize) -> MatcherJob {
        MatcherJob { matcher: self.matcher, token, tokens_left }
    }
}

/// A matcher's work on one token, to be run on the host.
pub struct MatcherJob {
    matcher: Box<dyn GrammarMatcher>,
    token: SampledToken,
    tokens_left: usize,
}

impl MatcherJob {
    pub fn run(self) -> Result<(Guided, ReplyDelta), Failure> {
        let Self { mut matcher, token, tokens_left } = self;
        let delta = matcher.accept_token(token, tokens_left)?;
        let tokens_left =
            delta.rewrite.as_ref().map_or(tokens_left, |rewrite| rewrite.tokens_left(tokens_left));
        let allowed = if delta.finish_reason.is_none() { matcher.allowed(tokens_left)? } else { None };
        Ok((Guided { matcher, allowed }, delta))
    }
}
