//! Tells real words from backchannels and noises.

use super::is_in;
use crate::turn_taking::Intent;
use crate::turn_taking::words::{normalize, words_of};

// Sounds are listed with doubled letters made single, since a recogniser spells them at any length.
const NOISES: &str = "uh um uhm er erm eh euh äh ähm ahem ehem ugh pf pft";
// A bare "cough" may be a noise that was written down, or the answer to a question about symptoms.
const BACKCHANNELS: &str = "cough coughs coughing sigh sighs m hm mh mhm hmh mhum hum huh uhuh uhum umhm ah aha oh o ha hah haha wow 嗯 嗯嗯 うん";
const ACKNOWLEDGEMENTS: &str = "yes yeah yea yep yup ok okay right alright sure true exactly cool nice great \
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

pub fn intent(transcript: &str) -> Intent {
    intent_of_words(&spoken_words(transcript))
}

/// The last word of speech that is still going on may be half a sound that was misheard, so it cannot raise
/// the result.
pub fn interim_intent(transcript: &str) -> Intent {
    let words = spoken_words(transcript);
    words.split_last().map_or(Intent::Noise, |(_, whole)| intent_of_words(whole).min(intent_of_words(&words)))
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
                assert_eq!(intent(transcript), expected, "{transcript}");
            }
        }
    }

    #[test]
    fn the_last_word_of_unfinished_speech_is_not_trusted() {
        for transcript in ["Mom", "Uh, ham", "I see", "Thank you."] {
            assert!(interim_intent(transcript) < Intent::Words, "{transcript}");
        }
        assert_eq!(interim_intent("Hold on"), Intent::Words);
    }
}
