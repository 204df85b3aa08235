use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::*;
use crate::read_english;

fn say(accent: Accent, text: &str) -> String {
    let words = EnglishPhonemizer::new(accent).words(text);
    words.iter().map(|word| word.phonemes.as_str()).collect::<Vec<_>>().join(" ")
}

fn assert_said(accent: Accent, cases: &[(&str, &str)]) {
    let wrong: Vec<String> = cases
        .iter()
        .map(|(text, expected)| (text, expected, say(accent, &read_english(text))))
        .filter(|(_, expected, said)| said != *expected)
        .map(|(text, expected, said)| format!("{text:?} gave {said:?}, not {expected:?}"))
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn small_words_are_weak_before_other_words() {
    assert_said(
        Accent::American,
        &[
            ("The apple, the pear.", "ði ˈæpᵊl, ðə pˈɛɹ."),
            ("I want to eat a pie to go", "ˌI wˈɑnt tʊ ˈit ɐ pˈI tə ɡˌO"),
            ("Yes, you can. Can you come in?", "jˈɛs, ju kˈæn. kˌæn ju kˈʌm ˈɪn?"),
            ("an hour", "ɐn ˈWəɹ"),
        ],
    );
}

#[test]
fn the_accents_have_their_own_sounds() {
    assert_said(Accent::American, &[("water, tomato, Z", "wˈɔTəɹ, təmˈATO, zˈi")]);
    assert_said(Accent::British, &[("water, tomato, Z", "wˈɔːtə, təmˈɑːtQ, zˈɛd")]);
}

#[test]
fn words_are_built_from_those_that_are_listed() {
    assert_said(
        Accent::American,
        &[
            ("Patel's, Alex's, Pat's", "pətˈɛlz, ˈælɪksᵻz, pˈæts"),
            ("wanted, lived, bothered", "wˈɑntᵻd, lˈɪvd, bˈɑðəɹd"),
            ("Sarah’ll", "sˈɛɹəəl"),
            ("café, naïve, résumé", "kæfˈA, nɑˈiv, ɹˈɛzəmˌA"),
            ("cloudkitchens", "klˈWdkˌɪʧᵊnz"),
            ("unsubscribable", "ʌnsəbskɹˈIbəbᵊl"),
            ("sooo goooood", "sˌO ɡˈʊd"),
            ("TaskRabbit", "tˌæskɹˈæbət"),
        ],
    );
}

#[test]
fn capitals_are_initials_unless_they_make_a_word() {
    assert_said(
        Accent::American,
        &[
            ("FBI, NASA, URLs", "ˌɛfbˌiˈI, nˈæsə, jˌuˌɑɹˈɛlz"),
            ("the US and IT", "ðə jˌuˈɛs ænd ˌItˈi"),
            ("do NOT CALL US", "dˈu nˈɑt kˈɔl ˈʌs"),
            ("pdf", "pˌidˌiˈɛf"),
        ],
    );
}

#[test]
fn codes_are_read_by_their_characters() {
    assert_said(
        Accent::American,
        &[
            ("code AI7Z", "kˈOd ˈA ˈI sˈɛvən zˈi"),
            ("seat 12A", "sˈit twˈɛlv ˈA"),
            ("the U.S.A. team", "ðə jˌuˌɛsˈA tˈim"),
        ],
    );
}

/// The lines of a section of heteronyms.txt whose starred word is misread, and how many lines it has.
fn misread(section: &str) -> (Vec<&str>, usize) {
    let cases: Vec<_> = section.lines().filter_map(|line| line.split_once(" | ")).collect();
    let wrong = cases.iter().filter(|(sentence, expected)| {
        let place = sentence.split(' ').position(|word| word.starts_with('*')).unwrap();
        let words = EnglishPhonemizer::new(Accent::American).words(&sentence.replace('*', ""));
        !words[place].phonemes.contains(expected)
    });
    (wrong.map(|(sentence, _)| *sentence).collect(), cases.len())
}

#[test]
fn heteronyms_are_read_by_their_context() {
    let (tuned, held_out) = include_str!("heteronyms.txt").split_once("# These were held out.").unwrap();
    assert_eq!(misread(tuned).0, [""; 0]);
    let (wrong, count) = misread(held_out);
    println!("{} of {count} held-out heteronyms are misread: {wrong:#?}", wrong.len());
    assert!(wrong.len() * 5 <= count);
}

#[test]
fn a_word_keeps_its_place_and_its_punctuation() {
    let text = " \"Yes,\"\t東京 (no)… ";
    let words = EnglishPhonemizer::new(Accent::American).words(text);
    let words: Vec<_> = words.iter().map(|word| (&text[word.text.clone()], word.phonemes.as_str())).collect();
    assert_eq!(words, [("\"Yes,\"", "“jˈɛs,”"), ("東京", ""), ("(no)…", "(nˈO)…")]);
}

#[test]
fn any_text_gives_its_words_in_sounds_that_kokoro_knows() {
    const KNOWN: &str = "AIOQWYTabdfhijklmnpstuvwzæðŋɐɑɒɔəɛɜɡɪɹʃʊʌʒʤʧˈˌːθᵊᵻ;:,.!?—…()“”";
    let pieces: Vec<&str> =
        "a|e|é|É|s|'s|ing|ed|Mc|re|Q|US|x|ll|read|close|to|-|'|’| | |\n|.|\"|7|ß|東|\u{301}|\u{ad}|😀|¨"
            .split('|')
            .collect();
    let mut random = StdRng::seed_from_u64(20);
    for round in 0..400 {
        let text: String =
            (0..random.random_range(0..12)).filter_map(|_| pieces.choose(&mut random).copied()).collect();
        let words = EnglishPhonemizer::new([Accent::American, Accent::British][round % 2]).words(&text);
        assert!(words.iter().map(|word| &text[word.text.clone()]).eq(text.split_whitespace()), "{text:?}");
        assert!(
            words.iter().flat_map(|word| word.phonemes.chars()).all(|c| KNOWN.contains(c)),
            "{text:?}: {words:?}"
        );
    }
}
