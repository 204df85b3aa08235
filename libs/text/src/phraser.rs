//! Cuts a streamed reply into phrases, each as it was written and as it is to be spoken.
//!
//! Every decision is made one character at a time on a bounded window. So the phrases cannot depend on how
//! the reply was split into tokens, and the work is linear in its length.

use std::ops::RangeInclusive;

use super::breaks::{forced_end, hurried_end, is_harmless_end, phrase_end, sentence_end};
use super::english;
use super::filter::SpeechFilter;
use super::language::Language;
use super::markup::Audible;
use super::pronunciations::Pronunciations;
use super::speakable::{ends_in_pause, speakable};

const MAX_SPOKEN_CHARS: usize = 300;
/// Below the spoken limit, so that a few numbers can be spelled out without a second cut.
const MAX_PENDING_CHARS: usize = 240;
const LEAST_LIMIT: usize = 16;
/// A cut comes before the word that is being written, so it falls about this far short of the text.
const LOOKAHEAD: usize = 6;
const LETTERS_PER_SYLLABLE: usize = 6;

#[derive(Debug, PartialEq)]
pub struct Phrase {
    /// A reply's phrases, joined, are its text.
    pub written: String,
    /// What to say for it, which may be nothing.
    pub spoken: String,
}

/// Turns one reply at a time into phrases for a voice that reads whole clauses.
pub struct Phraser {
    language: Language,
    filter: SpeechFilter,
    /// Input that no phrase covers yet.
    written: String,
    /// Bytes of the reply that came before `written`.
    released: usize,
    /// What the filter has made of `written`.
    pending: String,
    /// For each byte of `pending`, the offset in the reply that it came from.
    origins: Vec<usize>,
    /// The length of the reply's phrases so far, as they are spoken.
    said: usize,
    /// As given to [`growing`](Self::growing).
    growing: Option<RangeInclusive<usize>>,
    /// Whether the text came all at once.
    is_full_text: bool,
}

impl Phraser {
    /// `voice` is an espeak voice such as `en`, `en-us` or `de`.
    pub fn new(voice: &str, pronunciations: Pronunciations) -> Self {
        let language = Language::of_voice(voice);
        if language == Language::English {
            english::compile_rules();
        }
        Self::start(language, SpeechFilter::new(&[voice], pronunciations))
    }

    fn start(language: Language, filter: SpeechFilter) -> Self {
        Self {
            language,
            filter,
            written: String::new(),
            released: 0,
            pending: String::new(),
            origins: Vec::new(),
            said: 0,
            growing: None,
            is_full_text: false,
        }
    }

    /// For a voice that must render a whole phrase before any of it is heard. A phrase after the first is a whole
    /// sentence if it can be. But it has to be rendered while those before it play, so it is cut at twice their length,
    /// or at the nearer end of `limits`, which are in letters and no less than 16.
    pub fn growing(self, limits: RangeInclusive<usize>) -> Self {
        let [least, most] =
            [*limits.start(), *limits.end()].map(|limit| limit.clamp(LEAST_LIMIT, MAX_PENDING_CHARS));
        Self { growing: Some(least.min(most)..=most), ..self }
    }

    /// The lengths that the next phrase must stay under: as it is written, and as it is spoken.
    fn limits(&self) -> [usize; 2] {
        let Some(limits) = &self.growing else { return [MAX_PENDING_CHARS, MAX_SPOKEN_CHARS] };
        let least = limits.start() * if self.is_full_text { 2 } else { 1 };
        let limit = (2 * self.said).max(least).min(*limits.end());
        [limit + LOOKAHEAD, (limit + limit / 2).min(MAX_SPOKEN_CHARS)]
    }

    pub fn filter(&self) -> &SpeechFilter {
        &self.filter
    }

    /// Takes more of the reply and returns the phrases that it completes.
    pub fn push(&mut self, text: &str) -> Vec<Phrase> {
        let mut phrases = Vec::new();
        for c in text.chars() {
            self.written.push(c);
            self.filter.push(Some(c));
            self.drain_filter(&mut phrases);
        }
        phrases
    }

    /// The same for a text that comes all at once. No thinker then shares the device, so [`growing`](Self::growing)
    /// phrases are whole sentences from the first, and may start twice as long.
    pub fn push_all(&mut self, text: &str) -> Vec<Phrase> {
        self.is_full_text = true;
        self.push(text)
    }

    /// For a listener who is about to hear a gap: returns what is pending up to its best break, if it has one.
    pub fn hurry(&mut self) -> Option<Phrase> {
        self.release(hurried_end(&self.pending, self.language)?, false)
    }

    /// Returns whatever is left, and makes the phraser ready for another reply.
    pub fn finish(&mut self) -> Vec<Phrase> {
        let mut phrases = Vec::new();
        self.filter.push(None);
        self.drain_filter(&mut phrases);
        while !self.pending.is_empty() {
            phrases.extend(self.release(self.pending.len(), true));
        }
        if !self.written.is_empty() {
            let written = std::mem::take(&mut self.written);
            match phrases.last_mut() {
                Some(last) => last.written.push_str(&written),
                None => phrases.push(Phrase { written, spoken: String::new() }),
            }
        }
        *self = Self { growing: self.growing.take(), ..Self::start(self.language, self.filter.fresh()) };
        phrases
    }

    fn drain_filter(&mut self, phrases: &mut Vec<Phrase>) {
        while let Some(audible) = self.filter.next_audible() {
            if self.append(audible) {
                while let Some(end) = self.next_end() {
                    phrases.extend(self.release(end, false));
                }
            }
        }
    }

    /// Returns whether `pending` changed. It holds no runs of spaces, so they cannot fill the window.
    fn append(&mut self, Audible { character, origin }: Audible) -> bool {
        if character == ' ' && (self.pending.is_empty() || self.pending.ends_with(' ')) {
            return false;
        }
        self.pending.push(character);
        self.origins.resize(self.pending.len(), origin);
        true
    }

    fn next_end(&self) -> Option<usize> {
        let natural_end = match self.growing {
            Some(_) if self.said > 0 || self.is_full_text => sentence_end(&self.pending, self.language),
            _ => phrase_end(&self.pending, self.said == 0, self.language),
        };
        natural_end.or_else(|| {
            let length = spoken_length(&self.pending);
            let end = (length >= self.limits()[0].min(MAX_PENDING_CHARS))
                .then(|| forced_end(&self.pending, self.language));
            end.filter(|&end| length >= MAX_PENDING_CHARS || is_harmless_end(&self.pending, end))
        })
    }

    /// Takes up to `end` bytes of `pending`. Input with nothing to say waits to join the next phrase.
    fn release(&mut self, end: usize, ends_reply: bool) -> Option<Phrase> {
        let (end, mut spoken) = self.fit(end);
        self.pending.drain(..end);
        self.origins.drain(..end);
        if spoken.is_empty() {
            return None;
        }
        let is_last = ends_reply && self.pending.trim().is_empty();
        if !is_last && !ends_in_pause(&spoken) {
            // Without it the voice would fall as at the end of a sentence.
            spoken.push(',');
        }
        let covered = self.origins.first().copied().unwrap_or(self.filter.position());
        let written = self.written.drain(..covered - self.released).collect();
        self.released = covered;
        self.said += spoken_length(&spoken);
        Some(Phrase { written, spoken })
    }

    /// Shortens a phrase until its reading, which numbers can make far longer, leaves room for a comma.
    fn fit(&self, mut end: usize) -> (usize, String) {
        loop {
            let (phrase, scripts) = (&self.pending[..end], self.filter.scripts);
            if scripts.is_unreadable(phrase) {
                return (end, String::new());
            }
            let spoken = speakable(&scripts.readable_part(phrase), self.language);
            let length = spoken_length(&spoken);
            if length < self.limits()[1] {
                return (end, spoken);
            }
            let cut = |end: usize| {
                forced_end(&self.pending[..self.pending.floor_char_boundary(end * 3 / 4)], self.language)
            };
            let mut cuts = std::iter::successors(Some(cut(end)), |&end| (end > 0).then(|| cut(end)));
            // Only the limit of all voices may cut into a word or a figure.
            match cuts.find(|&end| length >= MAX_SPOKEN_CHARS || is_harmless_end(phrase, end)) {
                Some(shorter) => end = shorter,
                None => return (end, spoken),
            }
        }
    }
}

/// In letters. A character of Chinese, Japanese or Korean is a whole syllable, with as many phonemes as several.
fn spoken_length(text: &str) -> usize {
    let is_syllable =
        |c| matches!(c, '\u{3040}'..='\u{9fff}' | '\u{ac00}'..='\u{d7a3}' | '\u{20000}'..='\u{3ffff}');
    text.chars().map(|c| if is_syllable(c) { LETTERS_PER_SYLLABLE } else { 1 }).sum()
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::seq::IndexedRandom;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn phraser(voice: &str) -> Phraser {
        let table =
            [("the word", "a 12, b"), ("Km", "kay")].map(|(written, spoken)| (written.into(), spoken.into()));
        Phraser::new(voice, Pronunciations::new(&table.into()).unwrap())
    }

    fn phrases(language: &str, reply: &str) -> Vec<Phrase> {
        let mut phraser = phraser(language);
        let mut phrases = phraser.push(reply);
        phrases.extend(phraser.finish());
        phrases
    }

    fn spoken(language: &str, reply: &str) -> String {
        phrases(language, reply).into_iter().map(|phrase| phrase.spoken).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn a_reply_is_spoken_as_a_person_would_read_it() {
        let cases = [
            ("", ""),
            ("...", ""),
            ("1", "one"),
            ("1.", "one."),
            ("OK", "OK"),
            ("What?! No way 😀!", "What?|No way!"),
            ("2 * 3 = 6", "two times three equals six"),
            ("The sky looks blue because of air.", "The sky looks blue,|because of air."),
            ("# Steps\n1. **Mix** it\n2. Bake\n", "Steps,|Mix it,|Bake,"),
            ("| A | B |\n|---|:-:|\n| 1 | 2 |\n", "A,|B,|one, two,"),
            ("<think>Hm. So.</think>\nSee https://www.a.org/x?y=1.<|im_end|>", "See a dot org.|"),
            (
                "Dr. Lee paid $3.50 on 4 May 1999 at 7:05.",
                "Doctor Lee paid three dollars and fifty cents on the fourth of May nineteen ninety-nine \
                 at seven oh five.",
            ),
        ];
        for (reply, expected) in cases {
            assert_eq!(spoken("en", reply), expected, "{reply:?}");
        }
    }

    #[test]
    fn other_languages_lose_markup_and_keep_their_numbers() {
        let cases = [
            ("de", "Am 3. Mai z. B. **3,50** €. Gut.", "Am 3. Mai z. B. 3,50 €.|Gut."),
            (
                "de",
                "Der Himmel ist blau und die Sonne scheint.",
                "Der Himmel ist blau,|und die Sonne scheint.",
            ),
            ("fr", "Bonjour ! Ça va ?", "Bonjour!|Ça va?"),
            ("cmn", "你好，世界。今天很好！", "你好，|世界。|今天很好！"),
        ];
        for (language, reply, expected) in cases {
            assert_eq!(spoken(language, reply), expected);
        }
    }

    #[test]
    fn endless_text_is_released_in_bounded_phrases() {
        for unit in ["word ", "x", "語", "7", "777,777 ", "$7.77", "the ", "a, ", "Dr. ", "a%"] {
            let phrases = phraser(if unit.is_ascii() { "en" } else { "cmn" }).push(&unit.repeat(600));
            assert!(phrases.len() > 1, "{unit:?}");
            assert!(
                phrases.iter().all(|phrase| phrase.spoken.chars().count() <= MAX_SPOKEN_CHARS),
                "{unit:?}"
            );
        }
    }

    #[test]
    fn a_phrase_of_syllables_is_no_longer_to_say_than_one_of_letters() {
        for (voice, unit) in [("cmn", "語"), ("ja", "の"), ("ko", "한")] {
            let longest = phrases(voice, &unit.repeat(600)).iter().map(|it| it.written.chars().count()).max();
            assert!((20..=41).contains(&longest.unwrap()), "{voice}: {longest:?}");
        }
    }

    #[test]
    fn an_unclosed_marker_holds_back_little() {
        for marker in
            ["*", "*laughs ", "**", "`", "```", "[", "[a](", "[a](b \"", "(", "<", "<a b=\"", "<|", "&"]
        {
            let phrases = phraser("en").push(&format!("{marker}{}", "It goes on. ".repeat(30)));
            assert!(phrases.len() >= 10, "{marker:?} gave {}", phrases.len());
        }
    }

    #[test]
    fn a_hurried_phrase_ends_at_a_natural_break_and_loses_nothing() {
        let mut phraser = phraser("en");
        assert_eq!((phraser.push("Well, you could make").len(), phraser.hurry()), (1, None));
        phraser.push(" fried rice with two oni");
        let hurried = phraser.hurry().unwrap();
        assert_eq!((&*hurried.spoken, phraser.hurry()), ("you could make fried rice,", None));
        phraser.push("ons.");
        assert_eq!(
            hurried.written + &phraser.finish()[0].written,
            " you could make fried rice with two onions."
        );
    }

    #[test]
    fn growing_phrases_become_whole_sentences() {
        let cases = [
            (
                "Sure, I can move your appointment to Tuesday morning if you like. The doctor is free at nine, at ten, \
                 and again before lunch. Which of those suits you best, or would you prefer another day?",
                "Sure,|I can move your appointment,|to Tuesday morning if you like.|The doctor is free at nine, at ten, \
                 and again before lunch.|Which of those suits you best, or would you prefer another day?",
            ),
            (
                "Pneumonoultramicroscopicsilicovolcanoconiosis",
                "Pneumonoultramicroscopicsilicovolcanoconiosis",
            ),
            (
                "Pay $777,777 today or $12 each week.",
                "Pay,|seven hundred seventy-seven thousand seven hundred seventy-seven dollars today,|or twelve dollars each week.",
            ),
        ];
        for (reply, expected) in cases {
            let mut phraser = phraser("en").growing(32..=140);
            for _ in 0..2 {
                let phrases = phraser.push(reply).into_iter().chain(phraser.finish());
                assert_eq!(phrases.map(|phrase| phrase.spoken).collect::<Vec<_>>().join("|"), expected);
            }
        }
    }

    #[test]
    fn a_growing_phrase_is_not_cut_inside_a_word_or_a_figure() {
        let wholes = [
            ("$394.3 billion", "billion dollars"),
            ("7:30 pm", "thirty P"),
            ("May 4, 1999", "May fourth nineteen ninety-nine"),
            (
                "Pneumonoultramicroscopicsilicovolcanoconiosis",
                "Pneumonoultramicroscopicsilicovolcanoconiosis",
            ),
        ];
        for (written, together) in wholes {
            for (words_before, limit) in (0..9).flat_map(|count| [(count, 16), (count, 32)]) {
                let mut phraser = phraser("en").growing(limit..=140);
                let mut phrases =
                    phraser.push(&format!("Sure, {}{written} it is.", "now ".repeat(words_before)));
                phrases.extend(phraser.finish());
                assert!(phrases.iter().any(|phrase| phrase.spoken.contains(together)), "{phrases:?}");
            }
        }
    }

    #[test]
    fn a_full_text_opens_with_a_whole_sentence_unless_that_is_long() {
        let first = |text| phraser("en").growing(32..=140).push_all(text).remove(0).spoken;
        assert_eq!(
            first("Well, could you check whether it is ready? Thanks"),
            "Well, could you check whether it is ready?"
        );
        let long = "We walked along the cliffs all morning, and then we ate our sandwiches beside the old lighthouse.";
        assert_eq!(first(long), "We walked along the cliffs all morning,");
    }

    #[test]
    fn a_finished_phraser_starts_afresh() {
        let mut phraser = phraser("en");
        phraser.push("Hello there. <think>cut off");
        phraser.finish();
        assert_eq!(phraser.push("Well,"), [Phrase { written: "Well,".into(), spoken: "Well,".into() }]);
    }

    #[test]
    fn fuzz_text_for_speech() {
        let replies = [
            "Dr. Lee paid $3.50 (or €1,200.5k, 15%) on 4 May 1999 at 7:05 pm, i.e. 2024-02-29, 12/31/99 or the 3rd.",
            "# Hi\r\n1. **bold** _it_ `x*y` ~~no~~ *sighs*\n- [a](https://b.c/d?e=1) ![i](j) &amp; &#x1F600; <b>2 * 3</b>",
            "<think>Hm.</think>```rust\nfn a() {}\n```\n| a | b |\n|---|---|\n> -5 °C, 1/2 km/h, 3x4, 1e9, 0.007, ½, 1980s",
            "Call +1 (555) 010-9999, a@b.org, v1.2.3, 10-20 kg, #1, XIV, 99999999999999999999th… İß 語。😀\u{200d}٣",
        ];
        let mutate = |input: &mut Vec<u8>, other: &[u8], rng: &mut StdRng| {
            let marks = br#"0123456789 .,:-/$%*_`[]()<>#&;\|"#;
            match rng.random() {
                true => input.insert(rng.random_range(0..=input.len()), *marks.choose(rng).unwrap()),
                false => antiphon_fuzz::mutate_bytes(input, other, rng),
            }
            input.truncate(600);
        };
        antiphon_fuzz::fuzz("text", 1000, replies.map(Vec::from).into(), mutate, |bytes| {
            let reply = String::from_utf8_lossy(bytes);
            let found = phrases(if bytes.len() % 4 == 0 { "de" } else { "en" }, &reply);
            assert_eq!(found.iter().map(|phrase| &*phrase.written).collect::<String>(), reply);
            assert!(found.iter().all(|phrase| phrase.spoken.chars().count() <= MAX_SPOKEN_CHARS));
            found.iter().filter_map(|phrase| phrase.spoken.chars().last()).take(5).collect()
        });
    }

    #[test]
    fn any_split_gives_the_phrases_of_the_whole_and_loses_no_text() {
        let visible = r#". , ! : - — * ** _ ` ``` # | [ ] ]( ( ) < > \ " &amp; <b> <think> </think> <|im_end|>
            *sighs* https:// www. a.com / $ % ° 0 1 12 1999 99999999999999999999 ٣ ½ th km May Dr. St. e.g.
            A the and word PIN is 7305 B-C Ü- + ~ (laughs) é İ 語 。 😀"#;
        let invisible = [" ", " ", " ", " ", "\n", "\r\n", "\u{200d}", "\0"];
        let fragments: Vec<&str> = visible.split_whitespace().chain(invisible).collect();
        let mut rng = StdRng::seed_from_u64(7);
        for (round, language) in ["en", "en", "de"].into_iter().cycle().take(600).enumerate() {
            let new = || if round % 4 == 0 { phraser(language).growing(16..=60) } else { phraser(language) };
            let length = rng.random_range(0..60);
            let reply: String = (0..length).filter_map(|_| fragments.choose(&mut rng).copied()).collect();
            let mut phraser = new();
            let mut whole = phraser.push(&reply);
            whole.extend(phraser.finish());

            let mut phraser = new();
            let tokens = reply.split_inclusive(|_| rng.random_bool(0.3));
            let mut streamed: Vec<Phrase> = tokens.flat_map(|token| phraser.push(token)).collect();
            streamed.extend(phraser.finish());

            assert_eq!(streamed, whole, "{reply:?}");
            assert_eq!(whole.iter().map(|phrase| phrase.written.as_str()).collect::<String>(), reply);
            for Phrase { spoken, .. } in whole {
                assert!(spoken.chars().count() <= MAX_SPOKEN_CHARS, "{reply:?}");
                assert!(!spoken.contains(['*', '`', '[', '|', '\n', '😀']), "{reply:?} gave {spoken:?}");
                assert!(language != "en" || !spoken.contains(|c: char| c.is_ascii_digit()), "{spoken:?}");
            }
        }
    }
}
