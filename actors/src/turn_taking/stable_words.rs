//! Turns interim transcripts into deltas. A delta cannot be taken back, so only words that have settled are
//! sent.

use super::words::{is_unspaced, normalize, words_of};

/// How many places the last reported word may move when a later transcript revises those before it.
const DRIFT: usize = 3;

/// A word is stable once two transcripts in a row have it, and another word after it.
#[derive(Default)]
pub struct StableWords {
    reported: Vec<String>,
    /// The latest transcript's words after those.
    candidates: Vec<String>,
}

impl StableWords {
    /// Takes a transcript of the turn so far, and returns the text that it makes stable.
    pub fn advance(&mut self, transcript: &str) -> String {
        let fresh = self.unreported(transcript);
        let mut keys: Vec<_> = fresh.iter().map(|word| key(word)).collect();
        let agreed = keys.iter().zip(&self.candidates).take_while(|(new, old)| new == old).count();
        let stable = agreed.min(keys.len().saturating_sub(1));
        self.candidates = keys.split_off(stable);
        self.reported.extend(keys);
        fresh[..stable].concat()
    }

    /// Takes the whole turn's transcript, and returns the rest of it.
    pub fn finish(&self, transcript: &str) -> String {
        self.unreported(transcript).concat()
    }

    fn unreported<'a>(&self, transcript: &'a str) -> Vec<&'a str> {
        let (mut words, count) = (split_words(transcript.trim()), self.reported.len());
        let is_boundary = |&end: &usize| {
            end.checked_sub(1).and_then(|last| words.get(last)).map(|word| key(word)).as_ref()
                == self.reported.last()
        };
        let boundary = (count.saturating_sub(DRIFT)..=count + DRIFT)
            .filter(is_boundary)
            .min_by_key(|end| end.abs_diff(count));
        words.split_off(boundary.unwrap_or(count).min(words.len()))
    }
}

/// Words, each with the space before it. In Chinese and Japanese, which have no spaces, characters.
fn split_words(text: &str) -> Vec<&str> {
    let starts = text.char_indices().filter(|&(at, c)| at == 0 || c == ' ' || is_unspaced(c));
    let starts: Vec<_> = starts.map(|(at, _)| at).chain([text.len()]).collect();
    starts.windows(2).map(|ends| &text[ends[0]..ends[1]]).collect()
}

/// Case and punctuation change as more is heard, and do not count.
fn key(word: &str) -> String {
    words_of(word).map(normalize).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deltas(transcripts: &[&str]) -> Vec<String> {
        let (mut words, (whole, partial)) = (StableWords::default(), transcripts.split_last().unwrap());
        let early: Vec<_> = partial.iter().map(|transcript| words.advance(transcript)).collect();
        [early, vec![words.finish(whole)]].concat()
    }

    #[test]
    fn a_word_is_reported_once_two_transcripts_agree_on_it() {
        let transcripts =
            ["Please cap.", "Please call Stella.", "Please call Stella, and", "Please call Stella, and ask."];
        assert_eq!(deltas(&transcripts), ["", "Please", " call Stella,", " and ask."]);
        assert_eq!(deltas(&["今日は", "今日は晴れ", "今日は晴れです。"]), ["", "今日は", "晴れです。"]);
    }

    #[test]
    fn a_revision_of_reported_words_neither_repeats_nor_loses_later_ones() {
        assert_eq!(
            deltas(&["Ice cream for", "Ice cream for help", "I do scream for help now"]).concat(),
            "Ice cream for help now"
        );
        assert_eq!(deltas(&["one two three", "one two three four", ""]).concat(), "one two three");
    }
}
