//! Stretches that can be too long to hold, and so are skipped as they arrive: hidden blocks and addresses.

use super::{Ahead, Context, MAX_HELD_BYTES, Step};

/// Room for a long chain of reasoning; past it, the closing tag is taken to be missing.
const MAX_BLOCK_BYTES: usize = 32 * 1024;
/// Punctuation that is the sentence's own when nothing of the address follows it.
const AFTER_ADDRESS: &str = ".,;:!?)]'*_";

#[derive(Clone, Copy)]
pub(super) enum Span {
    Hidden {
        closer: &'static str,
        bytes_left: usize,
    },
    /// The address of a Markdown link, with the number of parentheses open.
    LinkTarget {
        depth: usize,
    },
    Host,
    Path,
}

impl Span {
    pub(super) fn hidden_until(closer: &'static str) -> Self {
        Self::Hidden { closer, bytes_left: MAX_BLOCK_BYTES }
    }
}

pub(super) fn step(span: Span, ahead: Ahead, context: &mut Context) -> Option<Step> {
    let first = ahead.at(0)?;
    let skip = Step::skip(first.len_utf8());
    let leave = (None, Step::skip(0));
    let (span, step) = match span {
        Span::Hidden { closer, .. } if ahead.opens_with(closer)? => (None, Step::skip(closer.len())),
        Span::Hidden { closer, bytes_left } => {
            (bytes_left.checked_sub(skip.bytes).map(|bytes_left| Span::Hidden { closer, bytes_left }), skip)
        }
        Span::LinkTarget { depth } => match first {
            '(' => (Some(Span::LinkTarget { depth: depth + 1 }), skip),
            ')' => ((depth > 1).then(|| Span::LinkTarget { depth: depth - 1 }), skip),
            ' ' if ahead.at(1)? == '"' => {
                (Some(Span::Hidden { closer: ")", bytes_left: MAX_HELD_BYTES }), skip)
            }
            _ if ends_address(first) => leave,
            _ => (Some(span), skip),
        },
        Span::Host | Span::Path if first == '>' => (None, skip),
        Span::Host | Span::Path if ends_address(ahead.run(0, |c| AFTER_ADDRESS.contains(c))?.1) => leave,
        Span::Host if first.is_alphanumeric() || ".-".contains(first) => {
            (Some(span), Step::say(skip.bytes, first))
        }
        Span::Host | Span::Path if ahead.opens_with("](")? => leave,
        Span::Host | Span::Path => (Some(Span::Path), skip),
    };
    context.span = span;
    Some(step)
}

/// Scripts without spaces run straight on after an address, so they end it too.
fn ends_address(c: char) -> bool {
    c.is_whitespace() || "\"<`|".contains(c) || c >= '\u{2000}'
}

#[cfg(test)]
mod tests {
    use super::super::assert_heard;
    use super::MAX_BLOCK_BYTES;

    #[test]
    fn links_are_read_by_label_and_bare_addresses_by_host() {
        assert_heard(&[
            ("See [the docs](https://a.org/x_(y) \"Title\").", "See the docs."),
            ("![a cat](cat.png) sits", "a cat sits"),
            ("At https://www.a.org:80/x?y=1, or www.b.com.", "At a.org, or b.com."),
            ("(http://a.org/x) <https://b.org>", "(a.org) b.org"),
            ("[https://a.org](https://a.org) now", "a.org now"),
            ("https://a.org/x。好", "a.org。好"),
        ]);
    }

    #[test]
    fn hidden_blocks_are_silent_up_to_a_limit() {
        let endless = format!("<think>{} on", " ".repeat(MAX_BLOCK_BYTES));
        assert_heard(&[
            ("<think>a < b.\n</think>Yes", "Yes"),
            ("a <!-- note --> b", "a b"),
            ("<think>cut off", ""),
            (&endless, "on"),
        ]);
    }
}
