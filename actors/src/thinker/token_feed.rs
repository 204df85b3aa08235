//! The token feed: which of a reply's tokens go to the model's own talker.
//!
//! They are exactly those whose text was sent as text. So a token waits while its text is held back, and is
//! left out if that turns out to be a stop string or a tool call's markup.

use std::collections::VecDeque;

use super::Detokenizer;
use crate::talker::FeedItem;

pub struct TokenFeed {
    /// Absent where no text is ever held back.
    detokenizer: Option<Box<dyn Detokenizer>>,
    /// Each with the text that it completes.
    waiting: VecDeque<(u32, String)>,
    /// Text that was sent to the client, and not yet to the talker.
    sent: String,
}

impl TokenFeed {
    pub fn new(detokenizer: Option<Box<dyn Detokenizer>>) -> Self {
        Self { detokenizer, waiting: VecDeque::new(), sent: String::new() }
    }

    pub fn push(&mut self, token: u32) {
        let text = self.detokenizer.as_mut().map(|detokenizer| detokenizer.push(token));
        self.waiting.push_back((token, text.unwrap_or_default()));
    }

    /// The reply has backtracked. Any text of these tokens that is sent all the same is fed as text.
    pub fn discard_waiting(&mut self) {
        self.waiting.clear();
    }

    /// What the talker gets now that `text` was sent.
    pub fn release(&mut self, text: &str, upcoming: Upcoming) -> Vec<FeedItem> {
        let mut items = Vec::new();
        if self.detokenizer.is_none() {
            return self.waiting.drain(..).map(|(token, _)| FeedItem::Token(token)).collect();
        }
        self.sent += text;
        // A token with no text may be the start of what comes after it, so it shares that fate.
        while let Some((token, text)) = self.waiting.pop_front_if(|(_, text)| {
            self.sent.starts_with(&**text) && (!self.sent.is_empty() || upcoming == Upcoming::Nothing)
        }) {
            self.sent.drain(..text.len());
            items.push(FeedItem::Token(token));
        }
        let is_inside_token = self.waiting.front().is_some_and(|(_, text)| text.starts_with(&self.sent));
        let may_complete = is_inside_token && upcoming == Upcoming::MoreText;
        if !self.sent.is_empty() && !may_complete {
            self.waiting.clear();
            items.push(FeedItem::Text(std::mem::take(&mut self.sent)));
        }
        items
    }
}

/// What comes after some text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Upcoming {
    MoreText,
    /// A stop string or a tool call.
    Unspoken,
    Nothing,
}

#[cfg(test)]
mod tests {
    use super::Upcoming::*;
    use super::*;

    struct Spelling(Vec<&'static str>);

    impl Detokenizer for Spelling {
        fn push(&mut self, token: u32) -> String {
            self.0[token as usize].into()
        }
    }

    /// The feed of a reply, given each token's own text and the text that was sent after it.
    fn feed(reply: &[(&'static str, &str)], last: Upcoming) -> String {
        let spelling = Spelling(reply.iter().map(|&(own, _)| own).collect());
        let (mut token_feed, mut items) = (TokenFeed::new(Some(Box::new(spelling))), Vec::new());
        for (token, (_, sent)) in reply.iter().enumerate() {
            token_feed.push(token as u32);
            items.extend(token_feed.release(sent, if token + 1 == reply.len() { last } else { MoreText }));
        }
        let name = |item| match item {
            FeedItem::Token(token) => token.to_string(),
            FeedItem::Text(text) => format!("{text:?}"),
            FeedItem::TalkerPrefill(_) => unreachable!(),
        };
        items.into_iter().map(name).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn tokens_whose_text_was_late_or_empty_are_all_fed() {
        let reply = [("caf", "caf"), ("", ""), ("é s", "é "), ("t", ""), ("ay", "stay"), ("", "")];
        assert_eq!(feed(&reply, Nothing), "0 1 2 3 4 5");
    }

    #[test]
    fn no_part_of_a_stop_string_or_of_markup_is_fed() {
        assert_eq!(feed(&[("a", "a"), ("", ""), ("é", ""), ("nd", "")], Unspoken), "0");
        assert_eq!(feed(&[("a", "a"), ("b.<", "b."), ("tool>", "")], Unspoken), r#"0 "b.""#);
        assert_eq!(feed(&[("a", "a"), ("<", ""), ("to", "")], Nothing), "0");
    }

    #[test]
    fn text_that_a_matcher_changed_is_fed_as_it_was_sent() {
        let reply = [(" Hi", "Hi"), (" a", " a"), ("</tag>", ""), (" b", " b"), (" c", " c")];
        assert_eq!(feed(&reply, Nothing), r#""Hi" 1 " b" 4"#);
    }
}
