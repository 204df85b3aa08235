//! Which text goes with which audio, estimated from a usual speaking rate, since a codec tells nothing of words.

use std::time::Duration;

use crate::talker::TalkerEvent;

/// About 160 English words a minute.
const PER_LETTER: Duration = Duration::from_millis(65);
/// A digit, or a character of Chinese, Japanese or Korean.
const PER_SYLLABLE: Duration = Duration::from_millis(220);

#[derive(Default)]
pub struct Captions {
    unsent: String,
    /// How long the text that was sent should take to say.
    estimated: Duration,
}

impl Captions {
    pub fn push(&mut self, text: &str) {
        self.unsent += text;
    }

    /// The further whole words that the first `audio` of the reply should hold.
    pub fn within(&mut self, audio: Duration) -> Option<TalkerEvent> {
        let (mut reached, mut end) = (self.estimated, (0, self.estimated));
        for (start, character) in self.unsent.char_indices() {
            reached += time_to_say(character);
            if reached > audio {
                break;
            }
            if character.is_whitespace() || is_syllable(character) {
                end = (start + character.len_utf8(), reached);
            }
        }
        self.take(end)
    }

    /// All that is left, once `audio` is all there will be.
    pub fn rest(&mut self, audio: Duration) -> Option<TalkerEvent> {
        self.take((self.unsent.len(), audio))
    }

    fn take(&mut self, (bytes, audio): (usize, Duration)) -> Option<TalkerEvent> {
        (bytes > 0).then(|| TalkerEvent::Phrase {
            text: self.unsent.drain(..bytes).collect(),
            duration: audio.saturating_sub(std::mem::replace(&mut self.estimated, audio)),
        })
    }
}

pub fn time_to_say(character: char) -> Duration {
    if is_syllable(character) || character.is_ascii_digit() { PER_SYLLABLE } else { PER_LETTER }
}

/// Whether it is of the scripts from the CJK radicals on, which need no spaces between words.
pub fn is_syllable(character: char) -> bool {
    character >= '\u{2e80}'
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_words_follow_the_audio_and_none_is_lost() {
        let mut captions = Captions::default();
        captions.push("Hello there, 42 你好世界");
        let phrase = |event| match event {
            Some(TalkerEvent::Phrase { text, duration }) => format!("{text}/{}", duration.as_millis()),
            _ => String::new(),
        };
        let sent = [100, 400, 1300, 1800].map(|ms| phrase(captions.within(Duration::from_millis(ms))));
        assert_eq!(sent, ["", "Hello /390", "there, /455", "42 你好/945"]);
        assert_eq!(phrase(captions.rest(Duration::from_millis(1900))), "世界/110");
    }
}
