//! Tells real words from backchannels and noises.

use super::is_in;
use crate::asr::Transcript;
use crate::turn_taking::Intent;
use crate::turn_taking::words::{count_words, normalize, words_of};

// Sounds are listed with doubled letters made single, since a recogniser spells them at any length.
const NOISES: &str = "uh um uhm er erm eh euh äh ähm ahem ehem ugh pf pft";
// A bare "cough" may be a noise that was written down, or the answer to a question about symptoms.
const BACKCHANNELS: &str = "cough coughs coughing sigh sighs m hm mh mhm hmh mhum hum huh uhuh uhum umhm ah aha oh o ha hah haha wow 嗯 嗯嗯 うん";
const ACKNOWLEDGEMENTS: &str = "yes yeah yea yay yep yup ok okay right alright sure true exactly cool nice great \
    good fine thanks interesting ja genau oui ouais d'accord sí si vale claro sim certo はい ええ 对 好";
const ACKNOWLEDGING_PHRASES: [[&str; 2]; 9] = [
    ["i", "see"],
    ["got", "it"],
    ["all", "right"],
    ["of", "course"],
    ["go", "on"],
    ["thank", "you"],
    ["makes", "sense"],
    ["sounds", "good"],
    ["that's", "right"],
];

/// Words that mean to interrupt even as the first of a sentence.
const INTERRUPTIONS: &str =
    "stop wait no hold hang sorry excuse pause stopp halt nein warte non attends attendez espera";
/// A recogniser writes some word for any sound, but gives it a lower probability than this.
const LEAST_CONFIDENCE: f32 = 0.5;
/// Few sounds are taken for those few words, so they need less.
const LEAST_CONFIDENCE_TO_INTERRUPT: f32 = 0.4;
/// Below this, even a longer text is made up.
const LEAST_CONFIDENCE_IN_SPEECH: f32 = 0.3;
const LONGEST_MISHEARD_SOUND: usize = 3;

pub fn intent(transcript: &Transcript) -> Intent {
    let words = spoken_words(&transcript.text);
    let is_misheard = length(&words) <= LONGEST_MISHEARD_SOUND
        && confidence(transcript, &words) < LEAST_CONFIDENCE
        && !opens_interruption(transcript, &words);
    intent_of_words(&words).min(if is_misheard { Intent::Acknowledgement } else { Intent::Words })
}

/// The last word of speech that is still going on may be half a sound that was misheard, so as a rule it cannot
/// raise the result.
pub fn interim_intent(transcript: &Transcript) -> Intent {
    let words = spoken_words(&transcript.text);
    let least =
        if length(&words) > LONGEST_MISHEARD_SOUND { LEAST_CONFIDENCE_IN_SPEECH } else { LEAST_CONFIDENCE };
    match words.split_last() {
        _ if opens_interruption(transcript, &words) => Intent::Words,
        Some((_, whole)) if confidence(transcript, &words) >= least => {
            intent_of_words(whole).min(intent_of_words(&words))
        }
        _ => Intent::Noise,
    }
}

/// Whether it is most likely a hesitation that was written as a word or two.
pub fn is_garbled(transcript: &Transcript) -> bool {
    let words = spoken_words(&transcript.text);
    length(&words) <= LONGEST_MISHEARD_SOUND && confidence(transcript, &words) < LEAST_CONFIDENCE_IN_SPEECH
}

fn opens_interruption(transcript: &Transcript, words: &[String]) -> bool {
    words.first().is_some_and(|word| is_in(INTERRUPTIONS, word))
        && confidence(transcript, words) >= LEAST_CONFIDENCE_TO_INTERRUPT
}

fn length(words: &[String]) -> usize {
    count_words(words.iter().map(String::as_str))
}

/// The geometric mean over the words.
fn confidence(transcript: &Transcript, words: &[String]) -> f32 {
    transcript.confidence.map_or(1.0, |whole| whole.powf(1.0 / length(words).max(1) as f32))
}

fn intent_of_words(mut words: &[String]) -> Intent {
    // Whisper's usual word for a noise.
    if words == ["you"] {
        return Intent::Noise;
    }
    let mut strongest = Intent::Noise;
    while let Some(word) = words.first() {
        let mut letters: Vec<_> = word.chars().collect();
        letters.dedup();
        let sound = String::from_iter(letters);
        let is_phrase =
            words.get(..2).is_some_and(|pair| ACKNOWLEDGING_PHRASES.iter().any(|phrase| pair == phrase));
        strongest = strongest.max(match () {
            _ if is_phrase || is_in(ACKNOWLEDGEMENTS, word) => Intent::Acknowledgement,
            _ if is_in(BACKCHANNELS, &sound) => Intent::Backchannel,
            _ if is_in(NOISES, &sound) => Intent::Noise,
            _ => Intent::Words,
        });
        words = &words[1 + usize::from(is_phrase)..];
    }
    strongest
}

/// Leaves out a recogniser's remarks, such as "[coughs]".
fn spoken_words(transcript: &str) -> Vec<String> {
    let outside = transcript.split(['[', ']', '(', ')', '*']).step_by(2);
    outside.flat_map(words_of).map(normalize).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn heard(text: &str, confidence: f32) -> Transcript {
        Transcript { text: text.into(), confidence: Some(confidence), ..Transcript::default() }
    }

    #[test]
    fn a_few_doubtful_words_are_taken_for_a_misheard_sound() {
        let cases = [
            ("Bussol.", 0.1, Intent::Acknowledgement),
            ("And my mom.", 0.08, Intent::Acknowledgement),
            ("Tuesday.", 0.8, Intent::Words),
            ("我想改时间。", 0.2, Intent::Words),
            ("Stop.", 0.45, Intent::Words),
            ("Can I get a latte?", 0.001, Intent::Words),
        ];
        for (text, confidence, expected) in cases {
            assert_eq!(intent(&heard(text, confidence)), expected, "{text}");
        }
    }

    #[test]
    fn real_words_are_told_from_backchannels_and_noises() {
        let cases = [
            (Intent::Noise, &["", "...", "Um,", "Ahem.", "[clears throat]", "*coughs*", "you", "Uhhh"][..]),
            (
                Intent::Backchannel,
                &["Mm-hmm.", "mhmm", "Uh-huh.", "Hmmm?", "Oh, wow!", "うん。", "Coughing."],
            ),
            (Intent::Acknowledgement, &["Yeah, yeah.", "Oh, I see.", "OK", "Mm, got it.", "D’accord."]),
            (Intent::Words, &["Stop.", "No.", "Wait!", "Yes, but", "I", "Okay, stop.", "What?", "Mum?", "7"]),
        ];
        for (expected, transcripts) in cases {
            for transcript in transcripts {
                assert_eq!(intent(&heard(transcript, 1.0)), expected, "{transcript}");
            }
        }
    }

    #[test]
    fn the_last_word_of_unfinished_speech_is_not_trusted() {
        for transcript in ["Mom", "Uh, ham", "I see", "Thank you."] {
            assert!(interim_intent(&heard(transcript, 1.0)) < Intent::Words, "{transcript}");
        }
        let interrupts = |text, confidence| interim_intent(&heard(text, confidence)) == Intent::Words;
        assert!(interrupts("Can I", 0.5) && interrupts("Stop.", 0.5));
        assert!(!interrupts("Can I", 0.1) && !interrupts("No.", 0.2));
    }
}
