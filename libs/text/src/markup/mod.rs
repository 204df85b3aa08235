//! Removes from streamed text what is not meant to be heard: Markdown, tags, URL paths, emoji and actions.
//!
//! The stripper holds input only while it cannot tell what a marker is, and never more than
//! [`MAX_HELD_BYTES`]. Emphasis, code and link labels are not held at all: their markers are dropped one by
//! one, so it does not matter whether they are ever closed.

mod directions;
mod inline;
mod line_start;
mod spans;

use spans::Span;

const MAX_HELD_BYTES: usize = 200;

/// A character to be spoken. The only white space is `' '` and `'\n'`.
pub struct Audible {
    pub character: char,
    /// Byte offset in the input of what it stands for.
    pub origin: usize,
}

/// Input that is not yet understood. Rules answer `None` when they need to see more of it.
#[derive(Clone, Copy)]
struct Ahead<'a> {
    text: &'a str,
    /// No more will be shown, so rules must decide.
    is_all: bool,
}

impl Ahead<'_> {
    /// The character at a byte offset; the end of the input reads as the end of a line.
    fn at(self, offset: usize) -> Option<char> {
        self.text.get(offset..).and_then(|rest| rest.chars().next()).or(self.is_all.then_some('\n'))
    }

    /// The offset at which a run of matching characters from `start` ends, and the character there.
    fn run(self, start: usize, matches: impl Fn(char) -> bool) -> Option<(usize, char)> {
        let end = self.text.len() - self.text.get(start..)?.trim_start_matches(matches).len();
        Some((end, self.at(end)?))
    }

    /// Whether the input opens with `prefix`, in any ASCII case.
    fn opens_with(self, prefix: &str) -> Option<bool> {
        let agrees = self.text.bytes().zip(prefix.bytes()).all(|(a, b)| a.eq_ignore_ascii_case(&b));
        let is_short = self.text.len() < prefix.len();
        (!agrees || !is_short || self.is_all).then_some(agrees && !is_short)
    }
}

/// What to do with the start of the held input.
struct Step {
    bytes: usize,
    heard: Option<char>,
}

impl Step {
    fn skip(bytes: usize) -> Self {
        Self { bytes, heard: None }
    }

    fn say(bytes: usize, character: char) -> Self {
        Self { bytes, heard: Some(character) }
    }
}

/// What the input so far means for the markers to come. A rule changes it only when it returns a step.
#[derive(Default)]
struct Context {
    span: Option<Span>,
    /// Past the indentation, bullets and other markers that can open a line.
    is_mid_line: bool,
    highest_list_number: u32,
    in_emphasis: bool,
    /// The last character heard on this line, and the last that was not a space.
    previous: Option<char>,
    previous_visible: Option<char>,
}

impl Context {
    fn step(&mut self, ahead: Ahead) -> Option<Step> {
        match self.span {
            Some(span) => spans::step(span, ahead, self),
            None if self.is_mid_line => inline::step(ahead, self),
            None => line_start::step(ahead, self),
        }
    }

    fn hear(&mut self, character: char) {
        if character == '\n' {
            *self = Self { highest_list_number: self.highest_list_number, ..Self::default() };
            return;
        }
        self.previous = Some(character);
        if character != ' ' {
            self.previous_visible = Some(character);
        }
    }

    fn is_between_sentences(&self) -> bool {
        self.previous_visible.is_none_or(|c| ".!?".contains(c))
    }

    fn follows_word(&self) -> bool {
        self.previous.is_some_and(char::is_alphanumeric)
    }
}

#[derive(Default)]
pub struct Stripper {
    held: String,
    position: usize,
    is_closed: bool,
    context: Context,
}

impl Stripper {
    pub fn push(&mut self, character: char) {
        self.held.push(character);
    }

    /// Declares the end of the input, which settles every open question.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// How many bytes of input have been dealt with.
    pub fn position(&self) -> usize {
        self.position
    }

    pub fn next_audible(&mut self) -> Option<Audible> {
        while !self.held.is_empty() {
            let is_all = self.is_closed || self.held.len() >= MAX_HELD_BYTES;
            let step = self.context.step(Ahead { text: &self.held, is_all })?;
            let origin = self.position;
            self.position += step.bytes;
            self.held.drain(..step.bytes);
            if let Some(character) = step.heard {
                self.context.hear(character);
                return Some(Audible { character, origin });
            }
        }
        None
    }
}

/// All of `text` at once, with single spaces between its words.
pub fn without_markup(text: &str) -> String {
    let mut stripper = Stripper { held: text.to_owned(), is_closed: true, ..Stripper::default() };
    let heard: String =
        std::iter::from_fn(|| stripper.next_audible()).map(|audible| audible.character).collect();
    heard.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
fn assert_heard(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        let heard = crate::SpeechFilter::new(&[], Default::default()).whole(text);
        assert_eq!(heard.split_whitespace().collect::<Vec<_>>().join(" "), *expected, "{text:?}");
    }
}
