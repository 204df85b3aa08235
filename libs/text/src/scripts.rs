//! Which writing systems a voice can read. Every voice reads Latin letters.
//!
//! Given another script, espeak names each letter and a neural voice babbles, so such text is left out.

use std::ops::RangeInclusive;

use anyhow::{Result, bail};

use super::breaks::{SENTENCE_MARKS, is_pause_mark};
use super::language::{is_listed, language_code};

/// The most letters that are taken for a name.
const LONGEST_NAME: usize = 24;
/// How many letters a character of Chinese, Japanese or Korean counts as.
const LETTERS_PER_SYLLABLE: usize = 3;
const FIRST_CJK: char = '\u{2e80}';

/// A script's name, its Unicode blocks, and the languages that are written in it.
type Script = (&'static str, &'static [RangeInclusive<char>], &'static str);

const SCRIPTS: [Script; 27] = [
    ("Greek", &['\u{370}'..='\u{3ff}', '\u{1f00}'..='\u{1fff}'], "el grc"),
    ("Cyrillic", &['\u{400}'..='\u{52f}'], "ab ba be bg bs cv kk ky mk mn nog ru sr tg tt uk uz"),
    ("Armenian", &['\u{530}'..='\u{58f}'], "hy hyw"),
    ("Hebrew", &['\u{590}'..='\u{5ff}'], "he yi"),
    (
        "Arabic",
        &['\u{600}'..='\u{6ff}', '\u{750}'..='\u{77f}', '\u{fb50}'..='\u{fdff}', '\u{fe70}'..='\u{fefc}'],
        "ar fa ku ps sd ug ur",
    ),
    ("Thaana", &['\u{780}'..='\u{7bf}'], "dv"),
    ("Devanagari", &['\u{900}'..='\u{97f}'], "hi kok mr ne sa"),
    ("Bengali", &['\u{980}'..='\u{9ff}'], "as bn bpy"),
    ("Gurmukhi", &['\u{a00}'..='\u{a7f}'], "pa"),
    ("Gujarati", &['\u{a80}'..='\u{aff}'], "gu"),
    ("Odia", &['\u{b00}'..='\u{b7f}'], "or"),
    ("Tamil", &['\u{b80}'..='\u{bff}'], "ta"),
    ("Telugu", &['\u{c00}'..='\u{c7f}'], "te"),
    ("Kannada", &['\u{c80}'..='\u{cff}'], "kn"),
    ("Malayalam", &['\u{d00}'..='\u{d7f}'], "ml"),
    ("Sinhala", &['\u{d80}'..='\u{dff}'], "si"),
    ("Thai", &['\u{e00}'..='\u{e7f}'], "th"),
    ("Lao", &['\u{e80}'..='\u{eff}'], "lo"),
    ("Tibetan", &['\u{f00}'..='\u{fff}'], "bo dz"),
    ("Burmese", &['\u{1000}'..='\u{109f}'], "my shn"),
    ("Georgian", &['\u{10a0}'..='\u{10ff}'], "ka"),
    ("Ethiopic", &['\u{1200}'..='\u{139f}'], "am ti"),
    ("Cherokee", &['\u{13a0}'..='\u{13ff}'], "chr"),
    ("Khmer", &['\u{1780}'..='\u{17ff}'], "km"),
    ("Japanese", &['\u{3040}'..='\u{30ff}', '\u{ff66}'..='\u{ff9f}'], "ja"),
    ("Korean", &['\u{1100}'..='\u{11ff}', '\u{3130}'..='\u{318f}', '\u{ac00}'..='\u{d7af}'], "ko"),
    // Last, so that text which mixes these with kana is called Japanese.
    (
        "Chinese",
        &['々'..='〇', '\u{3400}'..='\u{9fff}', '\u{f900}'..='\u{faff}', '\u{20000}'..='\u{323af}'],
        "cmn hak ja ko yue zh",
    ),
];

/// A letter or digit of a script that puts spaces around its words.
pub fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() && c < FIRST_CJK
}

fn is_greek(c: char) -> bool {
    SCRIPTS[0].1.iter().any(|block| block.contains(&c))
}

/// Whether each of [`SCRIPTS`] can be read.
#[derive(Clone, Copy)]
pub struct Scripts([bool; SCRIPTS.len()]);

impl Scripts {
    pub fn of_languages(languages: &[&str]) -> Self {
        Self(SCRIPTS.map(|(_, _, users)| languages.iter().any(|tag| is_listed(users, language_code(tag)))))
    }

    /// Each character, with its script's place in [`SCRIPTS`] if it cannot be read.
    fn classify(self, text: &str) -> impl Iterator<Item = (char, Option<usize>)> {
        text.char_indices().map(move |(start, c)| {
            // One Greek letter is a symbol, which voices know by name.
            let is_symbol = is_greek(c)
                && !text[..start].ends_with(is_greek)
                && !text[start + c.len_utf8()..].starts_with(is_greek);
            if c.is_ascii() || is_symbol || is_pause_mark(c) {
                return (c, None);
            }
            let script =
                SCRIPTS.iter().position(|(_, blocks, _)| blocks.iter().any(|block| block.contains(&c)));
            (c, script.filter(|&script| !self.0[script]))
        })
    }

    /// `text` with a space for each character that cannot be read.
    pub fn readable_part(self, text: &str) -> String {
        self.classify(text).map(|(c, unreadable)| if unreadable.is_some() { ' ' } else { c }).collect()
    }

    /// The name of a script in `text` that cannot be read.
    pub fn unreadable_in(self, text: &str) -> Option<&'static str> {
        self.classify(text).filter_map(|(_, script)| script).min().map(|script| SCRIPTS[script].0)
    }

    /// Whether nothing in `text` can be read but a stray figure.
    pub fn is_unreadable(self, text: &str) -> bool {
        let readable = self.readable_part(text);
        let unreadable = self.classify(text).filter(|(_, script)| script.is_some()).count();
        !readable.contains(char::is_alphabetic) && unreadable > readable.matches(char::is_numeric).count()
    }

    /// Fails if a sentence cannot be read. A name in one that can is no failure.
    pub fn check(self, text: &str) -> Result<()> {
        for sentence in text.split_inclusive(|c| ".\n".contains(c) || SENTENCE_MARKS.contains(c)) {
            let Some(name) = self.unreadable_in(sentence) else { continue };
            let (mut readable, mut unreadable) = (0, 0);
            for (c, script) in self.classify(sentence).filter(|(c, _)| c.is_alphabetic()) {
                *if script.is_some() { &mut unreadable } else { &mut readable } +=
                    if c < FIRST_CJK { 1 } else { LETTERS_PER_SYLLABLE };
            }
            let has_foreign_stop = sentence.ends_with(|c: char| !c.is_ascii() && is_pause_mark(c));
            let is_foreign = unreadable > readable && (unreadable > LONGEST_NAME || has_foreign_stop);
            if is_foreign || self.is_unreadable(sentence) {
                let excerpt: String = sentence.trim().chars().take(20).collect();
                bail!(
                    "the voice cannot read {name} script (\"{excerpt}\"): choose a voice for that language"
                );
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentence_in_another_script_is_refused_and_a_name_is_not() {
        let cases = [
            ("en-us", "今日はいい天気ですね。", Some("Japanese")),
            ("en-us", "iPhoneを買いました。", Some("Japanese")),
            ("en-us", "你好", Some("Chinese")),
            ("en-us", "Welcome to our shop, where all is new. Добро пожаловать!", Some("Cyrillic")),
            ("de", "مرحبا بك", Some("Arabic")),
            ("cmn", "안녕하세요", Some("Korean")),
            ("en-us", "Hello, 山田太郎.", None),
            ("en-us", "Ask Лев Николаевич Толстой.", None),
            ("en-us", "Nguyễn flew to Łódź. 500円. π", None),
            ("zle/ru", "Добро пожаловать в Apple!", None),
            ("cmn", "你好，世界。", None),
        ];
        for (voice, text, script) in cases {
            match (Scripts::of_languages(&[voice]).check(text), script) {
                (Err(error), Some(script)) => assert!(error.to_string().contains(script), "{error}"),
                (result, script) => assert!(result.is_ok() && script.is_none(), "{text}"),
            }
        }
    }
}
