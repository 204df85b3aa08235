//! The operator's table of how words and phrases are to be said.
//!
//! An entry matches whole words. One written in lower case matches in any case, and one with a capital only
//! as it is written. The longest match wins, and a replacement is not looked up again.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use anyhow::{Result, ensure};
use unicode_normalization::UnicodeNormalization;

use super::markup::without_markup;
use super::rewriter::{Edit, Window};
use super::scripts::is_word_character;

/// Leaves room in a rewriter's window to see the end of the last word.
const MAX_WRITTEN_BYTES: usize = 120;
const MAX_SPOKEN_BYTES: usize = 240;
const MAX_ENTRIES: usize = 10_000;

/// A checked table, which is cheap to clone. Its keys are the entries' written forms in lower case.
#[derive(Clone, Debug, Default)]
pub struct Pronunciations(Arc<BTreeMap<String, Vec<Entry>>>);

#[derive(Debug)]
struct Entry {
    written: String,
    spoken: String,
}

impl Pronunciations {
    /// Fails, naming the entry, if one could never match, says nothing, is too long or repeats another.
    pub fn new(table: &BTreeMap<String, String>) -> Result<Self> {
        ensure!(
            table.len() <= MAX_ENTRIES,
            "there are {} entries, and the limit is {MAX_ENTRIES}",
            table.len()
        );
        let mut entries = BTreeMap::<String, Vec<Entry>>::new();
        for (name, spoken) in table {
            // Replies have lost their markup by the time that they are matched.
            let [written, spoken] =
                [name, spoken].map(|text| without_markup(&text.nfc().collect::<String>()));
            ensure!(written.contains(char::is_alphanumeric), "{name:?} has no word to match");
            ensure!(spoken.contains(char::is_alphanumeric), "{name:?} is given no word to say");
            ensure!(written.len() <= MAX_WRITTEN_BYTES, "{name:?} is longer than {MAX_WRITTEN_BYTES} bytes");
            ensure!(
                spoken.len() <= MAX_SPOKEN_BYTES,
                "{name:?} is given more than {MAX_SPOKEN_BYTES} bytes to say"
            );
            let alike = entries.entry(written.chars().flat_map(char::to_lowercase).collect()).or_default();
            ensure!(
                alike.iter().all(|entry| entry.written != written),
                "{name:?} matches the same text as another entry"
            );
            alike.push(Entry { written, spoken });
        }
        Ok(Self(Arc::new(entries)))
    }

    pub(crate) fn edit(&self, Window { before, text, is_all }: Window) -> Option<Edit> {
        let mut edit = Edit::Keep(text.ceil_char_boundary(1));
        if before.ends_with(is_word_character) && text.starts_with(is_word_character) {
            return Some(edit);
        }
        let (mut written, mut lower) = (String::new(), String::new());
        for (start, character) in text.char_indices() {
            if character == ' ' && written.ends_with(' ') {
                continue;
            }
            written.push(character);
            lower.extend(character.to_lowercase());
            let mut from_here = self.0.range::<str, _>((Bound::Included(lower.as_str()), Bound::Unbounded));
            let Some((key, alike)) = from_here.next().filter(|(key, _)| key.starts_with(&lower)) else {
                return Some(edit);
            };
            let end = start + character.len_utf8();
            let written_as = |form: &str| alike.iter().find(|entry| entry.written == form);
            if *key == lower
                && let Some(entry) = written_as(&written).or_else(|| written_as(&lower))
                && (!is_word_character(character) || ends_word(&text[end..], is_all)?)
            {
                edit = Edit::Replace(end, entry.spoken.clone());
            }
        }
        is_all.then_some(edit)
    }
}

/// Whether a word ends where `rest` begins, once that can be told. It does before "'s", but not in "don't".
fn ends_word(rest: &str, is_all: bool) -> Option<bool> {
    match rest.strip_prefix('\'').unwrap_or(rest).chars().next() {
        Some(next) => Some(!is_word_character(next) || rest.starts_with("'s")),
        None => is_all.then_some(true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SpeechFilter;

    fn table(entries: &[(&str, &str)]) -> Result<Pronunciations> {
        Pronunciations::new(
            &entries.iter().map(|&(written, spoken)| (written.into(), spoken.into())).collect(),
        )
    }

    #[test]
    fn the_longest_entry_of_the_right_case_replaces_whole_words() -> Result<()> {
        let pronunciations = table(&[
            ("bass", "base"),
            ("sea bass", "sea bas"),
            ("Nice", "Neece"),
            ("us", "uss"),
            ("US", "you ess"),
            ("don", "dawn"),
            ("dawn", "morning"),
            ("C++", "see plus plus"),
            ("Évry", "Evree"),
            ("東京", "Tokyo"),
        ])?;
        let cases = [
            ("Bass, BASS and bassoon or embassy", "base, base and bassoon or embassy"),
            ("sea **bass**, sea  bass, sea bassoon, sea", "sea bas, sea bas, sea bassoon, sea"),
            ("Nice is nice, NICE", "Neece is nice, NICE"),
            ("US, Us, us", "you ess, uss, uss"),
            ("Don's cat? I don't know 'Don'", "dawn's cat? I don't know 'dawn'"),
            ("C++ in Évry or 東京", "see plus plus in Evree or Tokyo"),
        ];
        for (text, expected) in cases {
            assert_eq!(SpeechFilter::new(&["en"], pronunciations.clone()).whole(text), expected);
        }
        Ok(())
    }

    #[test]
    fn a_bad_entry_is_refused_by_name() {
        let long = "long ".repeat(50);
        let cases: [(&[(&str, &str)], &str); 6] = [
            (&[("", "x")], "\"\" has no word"),
            (&[("?!", "x")], "\"?!\" has no word"),
            (&[("pipe", " 😀")], "\"pipe\" is given no word"),
            (&[(&long, "x")], "long \" is longer than"),
            (&[("pipe", &long)], "\"pipe\" is given more than"),
            (&[("a  b", "x"), ("a b", "y")], "\"a b\" matches the same text"),
        ];
        for (entries, expected) in cases {
            let error = table(entries).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
        let many = (0..=MAX_ENTRIES).map(|number| (format!("word{number}"), "word".into())).collect();
        assert!(Pronunciations::new(&many).unwrap_err().to_string().contains("the limit is 10000"));
    }
}
