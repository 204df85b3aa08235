//! Text to the IPA that Piper voices were trained on.
//!
//! An engine gives the phonemes of one clause at a time. This module cuts the clauses and puts their
//! punctuation back as Piper does, so every engine gives the same shape. English comes from the built-in lexicons,
//! or with the feature `espeak` from that crate, and other languages from the installed program.

#[cfg(not(feature = "espeak"))]
mod english;
#[cfg(feature = "espeak")]
mod linked;
mod program;

use anyhow::{Result, ensure};
use unicode_normalization::UnicodeNormalization;

use super::abbreviations::stop_ends_sentence;
use super::breaks::words;
use super::language::Language;

/// Turns text into phonemes for one espeak voice. Calls block, for a few milliseconds a clause in
/// English and for the life of a child process otherwise.
pub struct Phonemizer {
    language: Language,
    engine: Engine,
}

enum Engine {
    #[cfg(not(feature = "espeak"))]
    English(english::English),
    #[cfg(feature = "espeak")]
    Linked(linked::Linked),
    Program(program::Program),
}

impl Engine {
    fn for_voice(voice: &str) -> Result<Self> {
        if Language::of_voice(voice) == Language::English {
            #[cfg(not(feature = "espeak"))]
            return Ok(Self::English(english::English::new(voice)));
            #[cfg(feature = "espeak")]
            return linked::Linked::new(voice).map(Self::Linked);
        }
        Ok(Self::Program(program::Program::new(voice)))
    }

    fn ipa(&self, clause: &str) -> Result<String> {
        match self {
            #[cfg(not(feature = "espeak"))]
            Self::English(engine) => Ok(engine.ipa(clause)),
            #[cfg(feature = "espeak")]
            Self::Linked(engine) => engine.ipa(clause),
            Self::Program(engine) => engine.ipa(clause),
        }
    }
}

impl Phonemizer {
    /// `espeak_voice` is the one named in the Piper voice's JSON. Fails unless it can speak.
    pub fn new(espeak_voice: &str) -> Result<Self> {
        let is_name = espeak_voice.starts_with(|c: char| c.is_ascii_alphabetic())
            && espeak_voice.chars().all(|c| c.is_ascii_alphanumeric() || "-_+/".contains(c));
        ensure!(is_name, "{espeak_voice:?} is not the name of an espeak voice");
        let engine = Engine::for_voice(espeak_voice)?;
        engine.ipa("a")?;
        Ok(Self { language: Language::of_voice(espeak_voice), engine })
    }

    /// IPA in NFD, with spaces between words and one of `, ; : . ? !` after each punctuated clause.
    pub fn phonemize(&self, text: &str) -> Result<String> {
        let text = without_commands(text);
        let mut phonemes = String::new();
        for (clause, mark) in clauses(&text, self.language) {
            let ipa = without_language_flags(&self.engine.ipa(clause)?);
            let words: Vec<&str> = ipa.split_whitespace().collect();
            if words.is_empty() {
                continue;
            }
            if !phonemes.is_empty() && !phonemes.ends_with(' ') {
                phonemes.push(' ');
            }
            phonemes.extend(words.join(" ").nfd());
            phonemes.push_str(mark);
        }
        Ok(phonemes)
    }
}

/// espeak takes `[[...]]` for phonemes and some control characters for commands.
fn without_commands(text: &str) -> String {
    text.replace(|c: char| c.is_control() || c == '[' || c == ']', " ")
}

/// Each clause with what follows it in Piper's phonemes, where only a mark inside a sentence has a space.
fn clauses(text: &str, language: Language) -> Vec<(&str, &'static str)> {
    let words = words(text);
    let mut clauses = Vec::new();
    let mut start = 0;
    for (index, word) in words.iter().enumerate() {
        let next = words.get(index + 1);
        let mark = match word.mark() {
            Some('.')
                if next.is_some_and(|next| !stop_ends_sentence(word.text, next.text, true, language)) =>
            {
                continue;
            }
            Some(',' | '，' | '、' | '،') => ", ",
            Some(';' | '；' | '؛' | '—') => "; ",
            Some(':' | '：') => ": ",
            Some('?' | '？' | '؟') => "?",
            Some('!' | '！') => "!",
            Some(_) => ".",
            None if next.is_none() => "",
            None => continue,
        };
        let clause = text[start..word.end].trim();
        // Given only punctuation, espeak reads out its name.
        if clause.contains(char::is_alphanumeric) {
            clauses.push((clause, mark));
        }
        start = word.end;
    }
    clauses
}

/// Removes the `(en)` that espeak puts around words borrowed from another language.
fn without_language_flags(ipa: &str) -> String {
    ipa.split('(').map(|part| part.split_once(')').map_or(part, |(_, rest)| rest)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clauses_end_at_punctuation_that_is_not_part_of_a_word() {
        let cases: [(&str, &[(&str, &str)]); 4] = [
            ("Ja, \"gut.\" Und", &[("Ja,", ", "), ("\"gut.\"", "."), ("Und", "")]),
            ("Am 3. Mai 3,5 um 7:05?", &[("Am 3. Mai 3,5 um 7:05?", "?")]),
            ("你好，世界。", &[("你好，", ", "), ("世界。", ".")]),
            ("... !", &[]),
        ];
        for (text, expected) in cases {
            assert_eq!(clauses(text, Language::German), expected);
        }
    }

    #[test]
    fn language_flags_are_not_phonemes() {
        assert_eq!(without_language_flags("das (en)tˈiːm(de) da"), "das tˈiːm da");
    }

    #[test]
    fn a_voice_name_cannot_be_an_option_or_a_path() {
        for voice in ["", "-w", "../en", "/en", "en us"] {
            assert!(Phonemizer::new(voice).is_err(), "{voice:?}");
        }
    }

    #[test]
    fn english_matches_the_piper_package() -> Result<()> {
        let cases = [
            ("en-us", "Hello, world. Fine!", "həlˈoʊ, wˈɜːld. fˈaɪn!"),
            ("en", "Hello, world.", "həlˈəʊ, wˈɜːld."),
            ("en-us", "Well,", "wˈɛl, "),
            ("en-us", "\"Hi.\"", "hˈaɪ."),
            ("en", "ninety", "nˈaɪnti"),
            ("en-us", "nineties", "nˈaɪntiz"),
            ("en", "...", ""),
        ];
        for (voice, text, expected) in cases {
            assert_eq!(Phonemizer::new(voice)?.phonemize(text)?, expected);
        }
        Ok(())
    }

    #[test]
    fn espeak_syntax_in_text_stays_text() -> Result<()> {
        let phonemizer = Phonemizer::new("en")?;
        assert_eq!(phonemizer.phonemize("[[hello]]\u{1}\0")?, phonemizer.phonemize("hello")?);
        assert!(phonemizer.phonemize("<break/>")?.contains(&phonemizer.phonemize("break")?));
        Ok(())
    }
}
