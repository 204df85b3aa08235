//! One JSON value that is being generated under a grammar, with a guarantee that it ends.
//!
//! A grammar lets a string or a list grow without end, and small models do just that. So the current value is
//! closed when the model repeats itself, or when the remaining token budget is needed for the values to come.

use antiphon_actors::Failure;
use llguidance::Matcher;
use llguidance::toktrie::{SimpleVob, TokEnv};

use super::closing::{self, Nesting, ends_value};

/// A loop is at least three rounds, of at most this many tokens each, and at least this many tokens in all.
const LOOP_TOKENS: usize = 64;
const MAX_LOOPS: usize = 3;
/// With a larger token budget than this, the cost of closing the JSON is not computed.
const CLOSING_WINDOW_TOKENS: usize = 128;
/// Reserved for each value that is still to come, and once more because the model may tokenize less tersely.
const TOKENS_PER_VALUE: usize = 4;

pub struct JsonConstraint {
    matcher: Matcher,
    tokens: TokEnv,
    nesting: Nesting,
    /// The tokens generated since the last repetition loop.
    written: Vec<u32>,
    loops: usize,
    /// Whether the value that looped has yet to end.
    looping: bool,
    /// A search that fails is slow, and would most likely fail again.
    unclosable: bool,
}

impl JsonConstraint {
    pub fn new(matcher: Matcher, tokens: TokEnv) -> Self {
        let nesting = Nesting::default();
        Self { matcher, tokens, nesting, written: Vec::new(), loops: 0, looping: false, unclosable: false }
    }

    /// Advances over the longest prefix of unconstrained `text` that the grammar accepts, and returns that
    /// prefix.
    pub fn admit<'a>(&mut self, text: &'a [u8]) -> Result<&'a [u8], Failure> {
        let trie = self.tokens.tok_trie();
        let tokens: Vec<_> = text.iter().map_while(|&byte| trie.token_id(&[byte])).collect();
        let admitted = &text[..self.matcher.try_consume_tokens(&tokens).map_err(too_complex)?];
        admitted.iter().for_each(|&byte| _ = self.nesting.push(byte));
        Ok(admitted)
    }

    /// Advances over a token that the mask allowed.
    pub fn take(&mut self, token: u32) -> Result<(), Failure> {
        self.matcher.consume_token(token).map_err(too_complex)?;
        for &byte in self.tokens.tok_trie().token(token) {
            self.looping &= !self.nesting.push(byte);
        }
        self.written.push(token);
        if ends_in_loop(&self.written) {
            self.written.clear();
            (self.loops, self.looping) = (self.loops + 1, true);
        }
        Ok(())
    }

    /// The mask for the next token. Given `tokens_left`, it makes sure that the JSON ends within that many
    /// tokens.
    pub fn allowed(&mut self, tokens_left: Option<usize>) -> Result<SimpleVob, Failure> {
        let tokens_left = tokens_left.filter(|&tokens_left| tokens_left <= CLOSING_WINDOW_TOKENS);
        if (self.looping || tokens_left.is_some())
            && let Some(closing) = self.closing()
            && (self.looping || tokens_left.is_some_and(|tokens_left| tokens_left <= self.reserve(&closing)))
            && closing
                .first()
                .is_some_and(|&byte| if self.nesting.in_string { byte == b'"' } else { ends_value(byte) })
        {
            let trie = self.tokens.tok_trie();
            let mut allowed = trie.alloc_token_set();
            trie.all_prefixes(&closing).into_iter().for_each(|token| allowed.allow_token(token));
            return Ok(allowed);
        }
        self.matcher.compute_mask_or_eos().map_err(too_complex)
    }

    /// The tokens that must come next. There are none so near the limit that the JSON may have to be closed.
    pub fn forced_tokens(
        &mut self,
        tokens_left: usize,
        tokenize: impl Fn(&[u8]) -> Vec<u32>,
    ) -> Result<Vec<u32>, Failure> {
        let mut tokens =
            if self.looping { Vec::new() } else { tokenize(&self.matcher.clone().compute_ff_bytes()) };
        let Some((&last, before)) = tokens.split_last() else { return Ok(tokens) };
        if tokens.len() + CLOSING_WINDOW_TOKENS >= tokens_left {
            return Ok(Vec::new());
        }
        // Token healing: the last is left to the model if a longer one could take its place.
        let mut ahead = self.matcher.clone();
        ahead.consume_tokens(before).map_err(too_complex)?;
        let (allowed, trie) = (ahead.compute_mask_or_eos().map_err(too_complex)?, self.tokens.tok_trie());
        if allowed.iter().any(|token| trie.token_len(token) > trie.token_len(last)) {
            tokens.pop();
        }
        Ok(tokens)
    }

    /// Whether nothing can follow.
    pub fn is_complete(&self) -> bool {
        self.matcher.is_stopped()
    }

    pub fn keeps_looping(&self) -> bool {
        self.loops >= MAX_LOOPS
    }

    /// Whether even the shortest completion would take more than `tokens_left` tokens.
    pub fn exceeds(&mut self, tokens_left: usize) -> bool {
        self.closing()
            .is_some_and(|closing| self.tokens.tok_trie().greedy_tokenize(&closing).len() > tokens_left + 1)
    }

    pub fn closing(&mut self) -> Option<Vec<u8>> {
        let search = || closing::find(self.matcher.clone(), self.nesting, self.tokens.tok_trie());
        let closing = (!self.unclosable).then(search).flatten();
        self.unclosable = closing.is_none();
        closing
    }

    /// Searches even if an earlier search has failed.
    pub fn last_closing(&mut self) -> Option<Vec<u8>> {
        self.unclosable = false;
        self.closing()
    }

    fn reserve(&self, closing: &[u8]) -> usize {
        let values = closing.iter().filter(|&&byte| byte == b':').count();
        self.tokens.tok_trie().greedy_tokenize(closing).len() + TOKENS_PER_VALUE * (values + 1)
    }
}

fn ends_in_loop(tokens: &[u32]) -> bool {
    (1..=LOOP_TOKENS).any(|round| {
        let tail = tokens.len().checked_sub((3 * round).max(LOOP_TOKENS)).map(|start| &tokens[start..]);
        tail.is_some_and(|tail| tail[round..] == tail[..tail.len() - round])
    })
}

/// llguidance bounds the work for one token, and fails beyond that.
fn too_complex(cause: anyhow::Error) -> Failure {
    let cause = cause.to_string();
    Failure::Invalid(format!(
        "the schema is too hard to follow: {}",
        cause.lines().next().unwrap_or_default()
    ))
}
