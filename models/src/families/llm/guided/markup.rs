//! Finds where a tool call starts in streamed text, so that none of its markup is sent as text.

use crate::registry::families::llm::tool_format::{BEFORE_NAME, ToolFormat};

struct Marker {
    /// The text to look for, with no white space. The model's text may have some anywhere within it.
    pattern: String,
    /// The same start of a call as the grammar spells it. A marker without one is just left out.
    start: Option<String>,
}

enum Found<'a> {
    Not,
    Perhaps,
    Before(&'a str),
}

impl Marker {
    fn starts<'a>(&self, text: &'a str) -> Found<'a> {
        let mut rest = text;
        for wanted in self.pattern.chars() {
            rest = rest.trim_start();
            match rest.strip_prefix(wanted) {
                Some(after) => rest = after,
                None if rest.is_empty() => return Found::Perhaps,
                None => return Found::Not,
            }
        }
        Found::Before(rest)
    }
}

/// Holds back white space and whatever may yet turn out to be markup.
pub struct MarkupFilter {
    markers: Vec<Marker>,
    held: String,
}

impl MarkupFilter {
    /// A model may leave the tag out, so JSON that opens with one of the tools' `names` is a call too.
    pub fn new<'a>(format: ToolFormat, names: impl Iterator<Item = &'a str>) -> Self {
        let marker = |pattern: &str, start: Option<&str>| Marker {
            pattern: pattern.split_whitespace().collect(),
            start: start.map(str::to_owned),
        };
        let mut markers = vec![marker(format.opening_tag(), Some(format.opening_tag()))];
        markers.extend(format.closing_tag().map(|tag| marker(tag, None)));
        match format {
            ToolFormat::Tagged => markers.extend(
                names.map(|name| format!("{BEFORE_NAME}{name}\"")).map(|start| marker(&start, Some(&start))),
            ),
            ToolFormat::Bare => markers.extend(
                [BEFORE_NAME, r#"{"type": "function", "name": ""#]
                    .map(|pattern| marker(pattern, Some(BEFORE_NAME))),
            ),
        }
        Self { markers, held: String::new() }
    }

    /// The text that is safe to send, and the start of a call if one follows it.
    pub fn push(&mut self, text: &str) -> (String, Option<String>) {
        let whole = std::mem::take(&mut self.held) + text;
        let (mut safe, mut rest) = (String::new(), &whole[..]);
        'text: while let Some(next) = rest.chars().next() {
            let mut undecided = false;
            for marker in &self.markers {
                match (marker.starts(rest), &marker.start) {
                    (Found::Before(after), Some(start)) => return (safe, Some(format!("{start}{after}"))),
                    (Found::Before(after), None) => {
                        rest = after;
                        continue 'text;
                    }
                    (Found::Perhaps, _) => undecided = true,
                    (Found::Not, _) => {}
                }
            }
            if undecided {
                break;
            }
            safe.push(next);
            rest = &rest[next.len_utf8()..];
        }
        self.held = rest.into();
        (safe, None)
    }

    pub fn held(&self) -> &str {
        &self.held
    }

    /// Whether a reply that starts with `text` may be starting with markup.
    pub fn may_open(&self, text: &str) -> bool {
        self.markers.iter().any(|marker| !matches!(marker.starts(text), Found::Not))
    }
}
