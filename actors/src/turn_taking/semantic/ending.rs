//! Whether the words before a pause make a whole utterance.
//!
//! A recogniser's punctuation is the first evidence, as it reflects the voice's fall or rise as well as the
//! words. But it puts a full stop after most fragments too, so grammar can overrule it: some classes of word
//! cannot end a sentence, and those classes are closed, so short lists cover them. Open classes, such as most
//! verbs that want an object, are left to the end-of-turn model.

use self::Ending::{AsksForTime, Doubtful, Question, Sentence, Unfinished};
use super::is_in;
use crate::turn_taking::words::{QUESTION_MARKS, normalize, words_of};

const FULL_STOPS: [char; 6] = ['.', '!', '。', '！', '।', '۔'];
const TRAILING_OFF: [&str; 10] = ["...", "…", "-", "–", "—", ",", "，", "、", ":", ";"];

/// Articles, possessives, conjunctions, subjects with half a verb, and sounds of hesitation.
const NEVER_LAST: &str = "a an the my your our their its whose every and or but nor because although unless \
    whether if than whereas very i'm i'd i'll i've we're we'd we'll we've you're you'd you'll you've he's she's \
    they're they'd they'll they've it's that's there's what's where's who's how's let's gonna wanna \
    um umm uh uhh er erm mr mrs ms dr";
const PREPOSITIONS: &str = "to of for with at from into onto as about between among during until towards \
    toward upon via per without within against versus including plus minus";
/// Prepositions that also finish a verb, as in "turn it on".
const PARTICLES: &str = "in on by like near under after before since through across behind";
const AUXILIARIES: &str = "am is are was were be been will would shall should can could may might must do does \
    did have has had don't doesn't didn't can't won't isn't aren't wasn't haven't hasn't couldn't wouldn't";
const SUBJECTS: &str = "i he she we they";
const PRONOUNS: &str = "i he she we they you it that this there them these those me us him";
const QUESTION_WORDS: &str = "what what's where where's who who's whom which when why how how's";
const ANSWER_WORDS: &str = "yes yeah no nope sure okay so neither";
/// Verbs that leave a preposition behind in a question, as in "where do you come from".
const STRANDING_VERBS: &str =
    "come came made look looks talk speak think thought stand stands known live work";
/// Verbs that take a thing after the person, as in "send me the bill".
const DITRANSITIVE_VERBS: &str = "tell give get send show bring book find make";
/// Nouns that a letter can follow, as in "plan A".
const LETTERED: &str =
    "plan option type vitamin gate seat row terminal block class grade letter section group";
/// Each asks for time, if it is a clause by itself.
const HOLDS: [&str; 19] = [
    "hold on",
    "hang on",
    "bear with me",
    "let me see",
    "let's see",
    "i need to think",
    "one moment",
    "one second",
    "one sec",
    "a moment",
    "a second",
    "a sec",
    "a minute",
    "let me think",
    "let me check",
    "let me look",
    "let me find",
    "let me get my",
    "let me grab my",
];
/// Those from this one on may take an object.
const FIRST_HOLD_WITH_OBJECT: usize = 13;
const BEFORE_A_HOLD: &str = "um uh hmm oh okay ok so well yeah yes sure and just wait give me now please";
const LONGEST_OBJECT: usize = 4;
/// What may follow any. After "let me think", another word is the answer that the caller was looking for.
const AFTER_A_HOLD: &str = "a second moment minute sec here now please";
const BEFORE_AN_OBJECT: &str = "about for my the that it if on at up what";

/// For other languages, only what can never come last.
const NEVER_LAST_IN: [(&str, &str); 6] = [
    (
        "de",
        "der den dem des eine einen einem einer mein meine und oder aber weil dass ob wenn für von zum zur im ins äh ähm",
    ),
    ("es", "el la los las un una mi mis tu su y o pero porque que de del a al en con para por sin"),
    ("fr", "les une mon ma mes votre et ou mais que de du des à au aux dans pour sur chez je euh"),
    ("it", "il lo la gli le un una e o ma che di del della a al da in con per"),
    ("nl", "de een mijn en of omdat naar van"),
    ("pt", "o a os as um uma e ou mas porque que de do da em no na com para por"),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// A whole question, which hands the turn over.
    Question,
    /// A whole statement, which may yet be followed by another.
    Sentence,
    Doubtful,
    Unfinished,
    AsksForTime,
}

/// `language` is an ISO 639-1 code. Without one the text is taken for English. A text with no words has no ending.
pub fn ending(transcript: &str, language: Option<&str>) -> Option<Ending> {
    let text = transcript.trim_end_matches(|c: char| c.is_whitespace() || "\"”»')".contains(c));
    let body = text.trim_end_matches(QUESTION_MARKS).trim_end_matches(FULL_STOPS);
    let last_sentence = [". ", "? ", "! "].iter().filter_map(|stop| body.rfind(stop)).max().unwrap_or(0);
    let words: Vec<_> = words_of(&body[last_sentence..]).map(normalize).collect();
    let words: Vec<_> = words.iter().map(String::as_str).collect();
    let (last, before) = words.split_last()?;
    if asks_for_time(&body[last_sentence..]) && !text.ends_with(QUESTION_MARKS) {
        return Some(AsksForTime);
    }

    let by_punctuation = match () {
        _ if TRAILING_OFF.iter().any(|mark| text.ends_with(mark)) => return Some(Unfinished),
        _ if text.ends_with(QUESTION_MARKS) => Question,
        // A recogniser often leaves a number with no full stop.
        _ if text.ends_with(FULL_STOPS) || text.ends_with(char::is_numeric) => Sentence,
        _ => Doubtful,
    };
    // As in "the fourth of May", "at 9 AM" and "my name is Will".
    let is_name = !before.is_empty() && matches!(words_of(body).last(), Some("May" | "Will" | "AM"));
    let by_grammar = match language.unwrap_or("en") {
        "en" if is_name => None,
        "en" => english(before, last, by_punctuation == Question),
        code => NEVER_LAST_IN.iter().any(|&(of, list)| of == code && is_in(list, last)).then_some(Unfinished),
    };
    Some(by_grammar.unwrap_or(by_punctuation))
}

/// Only the last clause counts, since what follows "let me think," is the answer.
fn asks_for_time(sentence: &str) -> bool {
    let clauses = sentence.split([',', '…', ';']).flat_map(|clause| clause.split("..."));
    let clauses = clauses.map(|clause| Vec::from_iter(words_of(clause).map(normalize)));
    let words = clauses.filter(|words| !words.is_empty() && words != &["please"]).last().unwrap_or_default();
    // "Hold on let me check" is often written with no comma.
    let words = if words.len() > 4 && is_in("hold hang", &words[0]) { &words[2..] } else { &words };
    let start = words.iter().take_while(|word| is_in(BEFORE_A_HOLD, word)).count();
    let clause = words[start..].iter().map(|word| format!("{word} ")).collect::<String>();
    HOLDS.iter().enumerate().any(|(index, hold)| {
        let Some(rest) = clause.strip_prefix(&format!("{hold} ")) else { return false };
        let rest: Vec<_> = rest.split_whitespace().collect();
        let is_object =
            || rest.len() <= LONGEST_OBJECT && (hold.ends_with("my") || is_in(BEFORE_AN_OBJECT, rest[0]));
        rest.iter().all(|word| is_in(AFTER_A_HOLD, word)) || (index >= FIRST_HOLD_WITH_OBJECT && is_object())
    })
}

/// What speaks against an English sentence ending with `last`, if anything does.
fn english(before: &[&str], last: &str, is_question: bool) -> Option<Ending> {
    let previous = before.last().copied().unwrap_or_default();
    let (is, follows) = (|list| is_in(list, last), |list| is_in(list, previous));
    // A question word stands for the missing object, as in "what do you want".
    let has_gap = before.iter().any(|word| is_in(QUESTION_WORDS, word));
    let is_short_answer = before.len() <= 3 && before.first().is_some_and(|first| is_in(ANSWER_WORDS, first));
    match () {
        _ if last == "a" && (follows(LETTERED) || before.is_empty()) => None,
        _ if is(NEVER_LAST) => Some(Unfinished),
        _ if is(PREPOSITIONS) || is(PARTICLES) => {
            let is_stranded =
                follows(PRONOUNS) || follows(STRANDING_VERBS) || previous.ends_with("ing") || last == "like";
            match () {
                _ if has_gap && is_stranded => None,
                _ if has_gap && is_question && last != "of" => Some(Doubtful),
                _ if is(PREPOSITIONS) || (last == "like" && follows("would i'd we'd")) => Some(Unfinished),
                _ => (!follows("it them that me")).then_some(Doubtful),
            }
        }
        _ if is(AUXILIARIES) => match () {
            _ if is_short_answer || (has_gap && before.len() > 2) => None,
            _ if follows(PRONOUNS) || follows("to") => Some(Doubtful),
            _ => Some(Unfinished),
        },
        _ if is(SUBJECTS) => match () {
            _ if !follows(AUXILIARIES) => Some(Unfinished),
            _ => (!(is_short_answer || has_gap && follows("am is are was were"))).then_some(Doubtful),
        },
        _ if last == "you" && follows("can could would will do did") => Some(Doubtful),
        _ if is("me us") && follows(DITRANSITIVE_VERBS) && !has_gap => Some(Doubtful),
        _ if is(QUESTION_WORDS) => (before.len() > 1 || !is_question).then_some(Doubtful),
        _ if is("so then") && (before.is_empty() || follows("and but")) => Some(Unfinished),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grammar_overrules_a_recognisers_full_stop() {
        let cases = [
            (Question, &["What time is it?", "Where are you from?", "Who am I speaking to?", "Why?"][..]),
            (
                Question,
                &["Do you know where the station is?", "What's the weather like?", "What do you want?"],
            ),
            (Sentence, &["I would like to go to Rome.", "Yes, I do.", "Turn it on.", "Let's take plan A."]),
            (Doubtful, &["book a table for two", "Could you?", "We parked near."]),
            (Doubtful, &["Now tell me.", "Could you send us?"]),
            (Question, &["What can you tell me?", "Can you help me?"]),
            (Unfinished, &["I would like to go to.", "My name is.", "What is the capital of?", "Two, and"]),
            (Unfinished, &["It broke. So I.", "I was thinking...", "Well,", "I’d like a", "Um."]),
            (
                AsksForTime,
                &["Um, let me think.", "Hold on, let me check my calendar.", "One moment, please."],
            ),
            (
                Sentence,
                &[
                    "Let me think. Wednesday.",
                    "Let me think, Wednesday.",
                    "Let me think Wednesday.",
                    "2",
                    "Let me get a large tea with no sugar.",
                ],
            ),
            (Sentence, &["I think so.", "Cancel.", "I see.", "If it rains, stay in bed."]),
            (Sentence, &["Put a hold on my account.", "Let me see the menu.", "It took me a minute."]),
            (AsksForTime, &["Just give me a second.", "Hang on a sec.", "Hold on let me grab my card."]),
            (Sentence, &["The fourth of May.", "At 9 AM.", "My name is Will."]),
        ];
        for (expected, transcripts) in cases {
            for transcript in transcripts {
                assert_eq!(ending(transcript, Some("en")), Some(expected), "{transcript}");
            }
        }
        assert_eq!(ending(" ... ", None), None);
    }

    #[test]
    fn each_language_has_its_own_words() {
        let cases = [
            ("de", "Ich möchte einen.", Unfinished),
            ("de", "Mach das Licht an.", Sentence),
            ("es", "Quiero ir a.", Unfinished),
            ("fr", "Quelle heure est-il ?", Question),
            ("ja", "今何時ですか？", Question),
        ];
        for (language, transcript, expected) in cases {
            assert_eq!(ending(transcript, Some(language)), Some(expected), "{transcript}");
        }
    }
}
