//! A reply's text as tokens, cut into passages that each fit a slot and are spoken afresh.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::captions::{is_syllable, time_to_say};
use crate::Failure;
use crate::talker::{
    CodecProcessor, FeedItem, Preamble, SpeechInput, SpeechParams, TalkerPrefill, TextFilter, TextInput,
    VoiceSettings,
};

/// The shares of the longest passage from which one ends after a sentence, and after any word.
const AFTER_SENTENCE: f64 = 0.6;
const AFTER_WORD: f64 = 0.9;

#[derive(Default)]
pub struct Passage {
    /// Absent until the thinker's talker prefill or the first text.
    pub prefill: Option<Arc<TalkerPrefill>>,
    pub tokens: Vec<u32>,
    pub is_complete: bool,
    pub frame_budget: usize,
    /// Its text, until that is taken for captions.
    pub written: String,
    /// Whether the prefill holds the tokens, which leaves the frames only pads.
    is_prefilled: bool,
    pub preamble: Preamble,
    /// Whether the prefill still lacks the preamble's frames, for want of the text that lies over them.
    awaits_overlay: bool,
}

impl Passage {
    pub fn text(&self, frame: usize) -> TextInput {
        if self.is_prefilled { TextInput::Pad } else { self.input(self.preamble.frames + frame) }
    }

    /// How many of its own frames have a token so far.
    pub fn frames_with_text(&self) -> usize {
        let Preamble { tokens: transcript, frames } = &self.preamble;
        if self.is_prefilled {
            self.tokens.len()
        } else {
            (transcript.len() + self.tokens.len()).saturating_sub(*frames)
        }
    }

    /// The least frames that it can be expected to speak with no more text. Tokens under the preamble are still to be
    /// said, but cannot be until the text outlasts it or ends.
    pub fn frames_in_hand(&self) -> usize {
        if self.is_complete {
            self.tokens.len().max(self.frames_with_text())
        } else {
            self.frames_with_text()
        }
    }

    /// `index` counts from the preamble's first frame.
    fn input(&self, index: usize) -> TextInput {
        let transcript = &self.preamble.tokens;
        match transcript.iter().chain(&self.tokens).nth(index) {
            Some(&token) => TextInput::Token(token),
            None if index == transcript.len() + self.tokens.len() => TextInput::End,
            None => TextInput::Pad,
        }
    }
}

pub struct Passages {
    pub current: Passage,
    pub later: VecDeque<Passage>,
    /// Present if the full text came at once.
    pub params: Option<SpeechParams>,
    processor: Arc<dyn CodecProcessor>,
    text_filter: Box<dyn TextFilter>,
    voice: VoiceSettings,
    /// Whether the tokens are the thinker's own, and the text is only for captions.
    has_token_feed: bool,
    /// Text that may be the start of a word.
    untokenized: String,
    /// How long the last passage should take so far, and its last character.
    estimated: Duration,
    previous: Option<char>,
}

impl Passages {
    pub fn new(processor: Arc<dyn CodecProcessor>, voice: VoiceSettings) -> Self {
        Self {
            current: Passage::default(),
            later: VecDeque::new(),
            params: None,
            text_filter: processor.text_filter(),
            processor,
            voice,
            has_token_feed: false,
            untokenized: String::new(),
            estimated: Duration::ZERO,
            previous: None,
        }
    }

    pub fn push(&mut self, input: SpeechInput) -> Result<(), Failure> {
        match input {
            _ if self.last().is_complete => {}
            SpeechInput::Text(text) if self.has_token_feed => self.current.written += &text,
            SpeechInput::Text(text) => {
                self.write(&text)?;
                self.tokenize(whole_words(&self.untokenized))?;
            }
            SpeechInput::FullText(text, params) => {
                self.text_filter.check(&text)?;
                self.params = Some(params);
                self.write(&text)?;
                self.finish()?;
            }
            SpeechInput::FeedItem(FeedItem::TalkerPrefill(prefill)) if self.current.prefill.is_none() => {
                self.current.prefill = Some(Arc::new(self.processor.open(Some(&prefill), &self.voice)?));
                self.has_token_feed = true;
            }
            SpeechInput::FeedItem(FeedItem::TalkerPrefill(_)) => {}
            SpeechInput::FeedItem(FeedItem::Token(token)) => self.current.tokens.push(token),
            SpeechInput::FeedItem(FeedItem::Text(text)) => {
                self.current.tokens.extend(self.processor.tokens(&text)?)
            }
            SpeechInput::End => self.finish()?,
        }
        self.prepare()
    }

    fn last(&mut self) -> &mut Passage {
        self.later.back_mut().unwrap_or(&mut self.current)
    }

    fn write(&mut self, text: &str) -> Result<(), Failure> {
        for written in text.chars() {
            self.filter_char(Some(written))?;
            self.last().written.push(written);
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<(), Failure> {
        self.filter_char(None)?;
        self.close()
    }

    /// White space before a passage is not fed.
    fn filter_char(&mut self, written: Option<char>) -> Result<(), Failure> {
        let longest = self.processor.longest_passage();
        for next in self.text_filter.push(written).chars() {
            let filled = self.estimated.div_duration_f64(longest);
            if self.previous.is_some_and(|previous| ends_passage(filled, previous, next)) {
                self.close()?;
                self.prepare()?;
                self.later.push_back(Passage::default());
                (self.estimated, self.previous) = (Duration::ZERO, None);
            }
            if self.previous.is_some() || !next.is_whitespace() {
                self.untokenized.push(next);
                (self.estimated, self.previous) = (self.estimated + time_to_say(next), Some(next));
            }
        }
        Ok(())
    }

    /// Tokenizes the first `bytes` of the plain text.
    fn tokenize(&mut self, bytes: usize) -> Result<(), Failure> {
        if bytes > 0 {
            let tokens = self.processor.tokens(self.untokenized.drain(..bytes).as_str())?;
            self.last().tokens.extend(tokens);
        }
        Ok(())
    }

    fn close(&mut self) -> Result<(), Failure> {
        self.tokenize(self.untokenized.trim_end().len())?;
        self.untokenized.clear();
        self.last().is_complete = true;
        Ok(())
    }

    /// Gives the last passage its prefill, if it has none yet, and the frame budget for its tokens so far.
    fn prepare(&mut self) -> Result<(), Failure> {
        let Self { current, later, params, processor, voice, .. } = self;
        let passage = later.back_mut().unwrap_or(current);
        if passage.prefill.is_none() {
            passage.preamble = processor.preamble(voice)?;
        }
        if let Some(params) = params.as_ref().filter(|_| passage.prefill.is_none()) {
            passage.prefill = processor.open_full_text(&passage.tokens, params, voice)?.map(Arc::new);
            passage.is_prefilled = passage.prefill.is_some();
        }
        let mut prefill = match passage.prefill.clone() {
            Some(prefill) => prefill,
            None => {
                passage.awaits_overlay = passage.preamble.frames > 0;
                Arc::new(processor.open(None, voice)?)
            }
        };
        if passage.awaits_overlay && (passage.is_complete || passage.frames_with_text() > 0) {
            let text: Vec<_> = (0..passage.preamble.frames).map(|index| passage.input(index)).collect();
            (prefill, passage.awaits_overlay) = (Arc::new(processor.overlay(&prefill, &text)?), false);
        }
        let tokens = passage.tokens.len().max(passage.frames_with_text());
        passage.frame_budget = processor.frame_budget(prefill.keys.len(), tokens);
        passage.prefill = Some(prefill);
        Ok(())
    }
}

fn is_wide_mark(character: char) -> bool {
    is_syllable(character) && !character.is_alphanumeric()
}

/// Whether a passage that has `filled` this share of the longest ends between two characters.
fn ends_passage(filled: f64, previous: char, next: char) -> bool {
    let is_gap = next.is_whitespace() || (is_wide_mark(previous) && next.is_alphanumeric());
    let ends_sentence = is_gap && (".!?。！？".contains(previous) || next == '\n');
    filled >= 1.0 || (filled >= AFTER_WORD && is_gap) || (filled >= AFTER_SENTENCE && ends_sentence)
}

/// Where plain text can be cut without changing its tokens: before a space or a wide mark that follows a word,
/// since either may merge with what comes after it.
fn whole_words(text: &str) -> usize {
    let cuts = text.char_indices().zip(text.chars().skip(1)).filter_map(|((start, this), next)| {
        let is_cut = (next == ' ' && !this.is_whitespace()) || (is_wide_mark(next) && this.is_alphanumeric());
        is_cut.then_some(start + this.len_utf8())
    });
    cuts.last().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_text_that_nothing_can_merge_with_is_tokenized() {
        let cases = [("Hello", ""), ("Hello, wor", "Hello,"), ("One.\n\nTw", ""), ("你好，我们", "你好")];
        for (text, settled) in cases {
            assert_eq!(&text[..whole_words(text)], settled);
        }
    }
}
