//! Read-backs, from a streamed reply to what each kind of voice is given.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::{Phrase, Phraser, Pronunciations, SpeechFilter};

fn phrases(mut phraser: Phraser, tokens: &[&str]) -> Vec<Phrase> {
    let mut phrases: Vec<Phrase> = tokens.iter().flat_map(|token| phraser.push(token)).collect();
    phrases.extend(phraser.finish());
    assert_eq!(phrases.iter().map(|phrase| &*phrase.written).collect::<String>(), tokens.concat());
    phrases
}

/// The phrases, with `|` between them.
fn spoken(voice: &str, reply: &str) -> String {
    let phrases = phrases(Phraser::new(voice, Pronunciations::default()), &[reply]);
    let said = phrases.into_iter().map(|phrase| phrase.spoken).filter(|spoken| !spoken.is_empty());
    said.collect::<Vec<_>>().join("|")
}

fn assert_all(cases: &[(&str, &str)], read: impl Fn(&str) -> String) {
    let wrong: Vec<String> = cases
        .iter()
        .map(|(text, expected)| (text, expected, read(text)))
        .filter(|(_, expected, reading)| reading != *expected)
        .map(|(text, expected, reading)| format!("{text:?} gave {reading:?}, not {expected:?}"))
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn words(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ").to_lowercase()
}

/// Each reply in `replies.txt`, and the words of its reading.
fn replies() -> Vec<(String, String)> {
    const DIGITS: [&str; 10] =
        ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"];
    let name = |c: char| match c.to_digit(10) {
        Some(digit) => format!(" {} ", DIGITS[digit as usize]),
        None if c.eq_ignore_ascii_case(&'a') => " eigh ".to_owned(),
        None if c.eq_ignore_ascii_case(&'i') => " eye ".to_owned(),
        None => format!(" {c} "),
    };
    let parse = |line: &str| {
        let parts = line.split(['{', '}']).enumerate().map(|(index, part)| match part.split_once('|') {
            _ if index % 2 == 0 => (part.to_owned(), part.to_owned()),
            Some((written, spoken)) => (written.to_owned(), format!(" {spoken} ")),
            None => (part.to_owned(), part.chars().map(name).collect()),
        });
        let (written, reading): (String, String) = parts.collect();
        (written, words(&reading))
    };
    include_str!("replies.txt")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(parse)
        .collect()
}

#[test]
fn replies_of_many_trades_are_read_as_a_person_would() {
    let replies = replies();
    let cases: Vec<(&str, &str)> =
        replies.iter().map(|(written, reading)| (&**written, &**reading)).collect();
    assert_all(&cases, |reply| words(&spoken("en-us", reply)));
}

#[test]
fn any_split_into_tokens_gives_the_same_read_back() {
    let mut rng = StdRng::seed_from_u64(3);
    let start = || Phraser::new("en-us", Pronunciations::default());
    for (reply, _) in replies() {
        let tokens: Vec<&str> = reply.split_inclusive(|_| rng.random_bool(0.4)).collect();
        assert_eq!(phrases(start(), &tokens), phrases(start(), &[&reply]));
    }
}

#[test]
fn codes_are_read_by_character_with_a_pause_between_groups() {
    let cases = [
        ("Your PIN is 7305.", "Your pin is seven three zero five."),
        ("Your code is 482913.", "Your code is four eight two nine one three."),
        ("Springfield, IL 62704.", "Springfield,|eye L, six two seven zero four."),
        (
            "Card 4000-1234-5678-9010.",
            "Card four zero zero zero, one two three four, five six seven eight, nine zero one zero.",
        ),
        (
            "Order 112-4839201-5573.",
            "Order one one two, four eight three nine two zero one, five five seven three.",
        ),
        ("628 555 1719", "six two eight, five five five, one seven one nine"),
        ("6285551719", "six two eight, five five five, one seven one nine"),
        ("+14155550100", "plus one, four one five, five five five, zero one zero zero"),
        ("RD-7A42K", "R D, seven eigh four two K"),
        ("O-K-A-F-O-R", "O, K, eigh, F, O, R"),
        ("Your account is 12345678.", "Your account is one two three four, five six seven eight."),
        ("Text STOP to 72345.", "Text STOP to seven two three four five."),
        ("1-800-FLOWERS", "one, eight zero zero, FLOWERS"),
    ];
    assert_all(&cases, |reply| spoken("en-us", reply));
}

#[test]
fn what_is_no_code_keeps_its_sense() {
    let cases = [
        ("Mon-Fri 8-5", "Monday to Friday, eight to five"),
        ("20~30 seconds", "twenty to thirty seconds"),
        ("1013 hPa", "one thousand thirteen hectopascals"),
        ("2026-03-04T14:30:00Z", "March fourth twenty twenty-six at fourteen thirty U-T-C"),
        ("Final Fantasy VII", "Final Fantasy seven"),
        ("(laughs) Hello.", "Hello."),
        ("[sighs] Hello.", "Hello."),
        ("Thanks for the code. 2024 was good.", "Thanks for the code.|twenty twenty-four was good."),
        ("Well, 15500 Danes agreed.", "Well,|fifteen thousand five hundred Danes agreed."),
        ("Mon.-Fri. 9 - 5, Sat. 9am", "Monday to Friday, nine to five,|Saturday nine eigh-M"),
        ("a lead pipe", "a led pipe"),
    ];
    assert_all(&cases, |reply| spoken("en-us", reply));
}

#[test]
fn a_cue_reaches_later_phrases_and_no_code_is_cut() {
    let cases = [
        ("Your code is:\n\n**4821**", "Your code is:|four eight two one"),
        ("Here is your PIN. It's 7305.", "Here is your pin.|It's seven three zero five."),
        ("O, K, A, F, O, R.", "O, K, eigh, F, O, R."),
        ("(628) 555-1719, yes?", "six two eight, five five five, one seven one nine,|yes?"),
    ];
    assert_all(&cases, |reply| spoken("en-us", reply));
    // Whatever its place in a sentence that has to be cut.
    let card = spoken("en-us", "4000 1234 5678 9010");
    for length in (150..250).step_by(5) {
        let reading =
            spoken("en-us", &format!("Yes. {}4000 1234 5678 9010 it is.", "very ".repeat(length / 5)));
        assert!(reading.contains(&card), "{reading}");
    }
}

#[test]
fn a_phrase_is_held_no_longer_than_a_code_could_last() {
    for reply in ["OK,", "Your PIN is 7305. ", "It is 482913!", "I think the sky is blue because "] {
        assert_eq!(Phraser::new("en", Pronunciations::default()).push(reply).len(), 1, "{reply}");
    }
}

#[test]
fn other_languages_get_digits_to_name_and_keep_their_amounts() {
    let cases = [
        ("de", "Ihr Bestätigungscode lautet 482913.", "Ihr Bestätigungscode lautet 4 8 2 9 1 3."),
        ("de", "Am 04.03.2026 waren es 1.234.567.890 €.", "Am 04.03.2026 waren es 1.234.567.890 €."),
        ("fr", "Appelez le 06 12 34 56 78.", "Appelez le 0 6, 1 2, 3 4, 5 6, 7 8."),
        ("fr", "Environ 1 234 567 890 habitants.", "Environ 1 234 567 890 habitants."),
        ("es", "Su número de pedido es 48291.", "Su número de pedido es 4 8 2 9 1."),
        ("es", "El número de habitantes es 48291.", "El número de habitantes es 48291."),
        ("ru", "И-В-А-Н", "И, В, А, Н"),
        ("pl", "RD-7A42K", "R D, 7 A 4 2 K"),
        ("cmn", "您的验证码是4821。", "您的验证码是 4 8 2 1。"),
    ];
    for (voice, reply, expected) in cases {
        assert_eq!(spoken(voice, reply), expected);
    }
}

#[test]
fn a_script_that_the_voice_cannot_read_is_left_out() {
    let cases = [
        ("3時に会いましょう。See you.", "See you."),
        ("Ask 山田太郎 today.", "Ask today."),
        ("Спасибо!", ""),
        ("5 μg α, Ω.", "five micrograms alpha,|omega."),
    ];
    assert_all(&cases, |reply| spoken("en-us", reply));
}

fn pronunciations() -> Pronunciations {
    let table = [("lead time", "leed time"), ("東京", "Tokyo"), ("NHS", "N-H-S")];
    Pronunciations::new(&table.map(|(written, spoken)| (written.into(), spoken.into())).into()).unwrap()
}

#[test]
fn pronunciations_change_what_is_spoken_and_not_what_is_written() {
    let phraser = Phraser::new("en", pronunciations());
    let check = |text| phraser.filter().check_script(text);
    assert!(check("東京 <think>考え中</think>").is_ok() && check("京都").is_err());
    let found = phrases(phraser, &["Hi. Le", "ad ti", "me. NHS"]);
    let found: Vec<_> = found.iter().map(|phrase| (&*phrase.written, &*phrase.spoken)).collect();
    assert_eq!(found, [("Hi.", "Hi."), (" Lead time.", "leed time."), (" NHS", "N, H, S")]);
}

#[test]
fn a_voice_that_reads_figures_itself_gets_only_codes_and_pronunciations() {
    let cases = [
        ("Your **PIN** is 7305, for $1,200 in 2026.", "Your PIN is 7 3 0 5, for $1,200 in 2026."),
        ("(sighs)Call +44 20 7946 0321 (RD-7A42K).", " Call +4 4, 2 0, 7 9 4 6, 0 3 2 1 (R D, 7 A 4 2 K)."),
        ("Lead time\n你好 بك!", "leed time\n你好   !"),
    ];
    assert_all(&cases, |reply| {
        let mut filter = SpeechFilter::new(&["en", "zh"], pronunciations());
        reply.chars().map(Some).chain([None]).map(|written| filter.sift(written)).collect()
    });
}

#[cfg(feature = "espeak")]
#[test]
fn letters_have_the_phonemes_of_their_names_and_groups_a_pause() -> anyhow::Result<()> {
    let phonemizer = crate::Phonemizer::new("en-us")?;
    let cases = [
        ("RD-7A42K", "ˈɑːɹ dˈiː, sˈɛvən ˈeɪ fˈɔːɹ tˈuː kˈeɪ"),
        ("O-K-A-F-O-R", "ˈoʊ, kˈeɪ, ˈeɪ, ˈɛf, ˈoʊ, ˈɑːɹ"),
        ("PIN 2I7A", "pˈɪn tˈuː ˈaɪ sˈɛvən ˈeɪ"),
        ("Seat 12A is a window", "sˈiːt twˈɛlv ˈeɪ ɪz ɐ wˈɪndoʊ"),
    ];
    assert_all(&cases, |reply| phonemizer.phonemize(&spoken("en-us", reply)).unwrap());
    Ok(())
}
