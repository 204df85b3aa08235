//! Guesses how an unknown word is said, with the network of data/train_letter_to_sound.py.
//!
//! Each letter makes one class of sounds, which may be empty. The network scores the classes from the letters
//! around, the sounds after, the accent, and whether the word is a name. A beam search runs from the last letter to
//! the first, and allows one primary stress.
//!
//! The stored form is the classes, a zero byte, and bf16 numbers: the embeddings, then each layer's
//! `[inputs, outputs]` weights and its biases.

use std::sync::LazyLock;

use super::Accent;
use super::sounds::{PRIMARY, is_vowel, stressed};

/// Letters seen on each side.
const REACH: usize = 6;
/// Later letters whose sounds are seen.
const HISTORY: usize = 4;
const MAX_COUNT: usize = 7;
const EMBEDDING: usize = 16;
const HIDDEN: [usize; 2] = [512, 256];
const FEATURES: usize = 2 * REACH + 1 + 3 + HISTORY;
/// Where each feature's rows of the embedding table start. The letters' are first.
const KIND_ROWS: usize = 27;
const STRESS_ROWS: usize = 31;
const PLACE_ROWS: usize = 47;
const HISTORY_ROWS: usize = 55;

const BEAM: usize = 4;
/// A guess whose log probability is this far behind the best is dropped.
const BEAM_MARGIN: f32 = 5.0;
/// A longer run of letters is no word that the network saw, and is read in pieces.
const MAX_LETTERS: usize = 20;

static NETWORK: LazyLock<Network> =
    LazyLock::new(|| Network::new(include_bytes!("../../data/letter_to_sound.bin")));

struct Network {
    classes: Vec<&'static str>,
    embeddings: Vec<f32>,
    layers: Vec<Layer>,
}

struct Layer {
    weights: Vec<f32>,
    biases: Vec<f32>,
}

impl Layer {
    fn apply(&self, inputs: &[f32]) -> Vec<f32> {
        let mut outputs = self.biases.clone();
        let rows = inputs.iter().zip(self.weights.chunks_exact(outputs.len()));
        for (input, row) in rows.filter(|(input, _)| **input != 0.0) {
            outputs.iter_mut().zip(row).for_each(|(output, weight)| *output += input * weight);
        }
        outputs
    }
}

#[derive(Clone, Default)]
struct Guess {
    /// From the word's last letter back.
    classes: Vec<usize>,
    vowels: usize,
    is_stressed: bool,
    log_probability: f32,
}

impl Network {
    fn new(stored: &'static [u8]) -> Self {
        let end = stored.iter().position(|&byte| byte == 0).expect("the network is built in");
        let classes: Vec<_> = str::from_utf8(&stored[..end]).expect("it is built in").split(' ').collect();
        let mut numbers =
            stored[end + 1..].chunks_exact(2).map(|bytes| f32::from_le_bytes([0, 0, bytes[0], bytes[1]]));
        let mut take = |count: usize| numbers.by_ref().take(count).collect::<Vec<_>>();
        let embeddings = take((HISTORY_ROWS + 1 + classes.len()) * EMBEDDING);
        let widths = [FEATURES * EMBEDDING, HIDDEN[0], HIDDEN[1], classes.len()];
        let layers =
            widths.windows(2).map(|pair| Layer { weights: take(pair[0] * pair[1]), biases: take(pair[1]) });
        Self { layers: layers.collect(), classes, embeddings }
    }

    /// Of each class, for the letter that `guess` has reached.
    fn log_probabilities(&self, letters: &[u8], kind: usize, guess: &Guess) -> Vec<f32> {
        let at = letters.len() - 1 - guess.classes.len();
        let letter = |place: usize| letters.get(place.checked_sub(REACH)?).map(|letter| letter - b'a' + 1);
        let around = (at..=at + 2 * REACH).map(|place| usize::from(letter(place).unwrap_or(0)));
        let state = [
            KIND_ROWS + kind,
            STRESS_ROWS + 2 * guess.vowels.min(MAX_COUNT) + usize::from(guess.is_stressed),
            PLACE_ROWS + (at / 2).min(MAX_COUNT),
        ];
        let history = (0..HISTORY)
            .map(|back| HISTORY_ROWS + guess.classes.iter().nth_back(back).map_or(0, |class| class + 1));
        let rows = around.chain(state).chain(history);
        let mut values: Vec<f32> =
            rows.flat_map(|row| &self.embeddings[row * EMBEDDING..][..EMBEDDING]).copied().collect();
        for (index, layer) in self.layers.iter().enumerate() {
            if index > 0 {
                values.iter_mut().for_each(|value| *value = value.max(0.0));
            }
            values = layer.apply(&values);
        }
        let most = values.iter().copied().fold(f32::MIN, f32::max);
        let total = most + values.iter().map(|value| (value - most).exp()).sum::<f32>().ln();
        values.iter().map(|value| value - total).collect()
    }

    fn search(&self, letters: &[u8], kind: usize) -> String {
        let mut beam = vec![Guess::default()];
        for _ in letters {
            let mut steps = Vec::new();
            for guess in &beam {
                let scores = self.log_probabilities(letters, kind, guess).into_iter().enumerate();
                let allowed =
                    scores.filter(|(class, _)| !guess.is_stressed || !self.classes[*class].contains(PRIMARY));
                steps.extend(allowed.map(|(class, score)| (guess.log_probability + score, guess, class)));
            }
            let floor = steps.iter().map(|step| step.0).fold(f32::MIN, f32::max) - BEAM_MARGIN;
            steps.retain(|step| step.0 >= floor);
            steps.sort_by(|a, b| b.0.total_cmp(&a.0));
            let extended = steps.into_iter().take(BEAM).map(|(log_probability, guess, class)| Guess {
                classes: [&guess.classes[..], &[class]].concat(),
                vowels: guess.vowels + usize::from(self.classes[class].contains(is_vowel)),
                is_stressed: guess.is_stressed || self.classes[class].contains(PRIMARY),
                log_probability,
            });
            beam = extended.collect();
        }
        let best = beam.iter().find(|guess| guess.is_stressed).or(beam.first());
        let classes = best.into_iter().flat_map(|guess| guess.classes.iter().rev());
        stressed(&classes.map(|&class| self.classes[class]).collect::<String>(), PRIMARY)
    }
}

/// Only the word's ASCII letters count. A capital first letter marks a name.
pub fn guess(accent: Accent, word: &str) -> String {
    let kind = 2 * usize::from(accent == Accent::British) + usize::from(word.starts_with(char::is_uppercase));
    let letters: Vec<u8> = word.to_ascii_lowercase().bytes().filter(u8::is_ascii_lowercase).collect();
    letters.chunks(MAX_LETTERS).map(|letters| NETWORK.search(letters, kind)).collect()
}

#[cfg(test)]
mod tests {
    use super::super::lexicon;
    use super::super::sounds::STRESSES;
    use super::*;

    /// As in the training script.
    fn is_held_out(word: &str) -> bool {
        let lower = word.to_ascii_lowercase();
        let hash = lower.bytes().take(5).rev().fold(0, |hash, letter| 31 * hash + u64::from(letter));
        hash % 53 == 0 && word.len() > 2 && word.bytes().skip(1).all(|letter| letter.is_ascii_lowercase())
    }

    /// Without stress, and with one weak vowel, on which the dictionaries themselves do not agree.
    fn broad(sounds: &str) -> Vec<char> {
        sounds.replace(STRESSES, "").replace(['ᵊ', 'ᵻ', 'ɪ'], "ə").replace(['ɾ', 'ʔ'], "t").chars().collect()
    }

    fn distance(a: &[char], b: &[char]) -> usize {
        let mut row: Vec<usize> = (0..=b.len()).collect();
        for (i, x) in a.iter().enumerate() {
            let mut diagonal = std::mem::replace(&mut row[0], i + 1);
            for (j, y) in b.iter().enumerate() {
                let best = (diagonal + usize::from(x != y)).min(row[j].min(row[j + 1]) + 1);
                diagonal = std::mem::replace(&mut row[j + 1], best);
            }
        }
        row[b.len()]
    }

    /// The share of wrong sounds in every `step`th held-out word, for names and for other words.
    fn errors(accent: Accent, step: usize) -> [f32; 2] {
        let entries = lexicon::entries(accent, is_held_out);
        [true, false].map(|is_name| {
            let (mut words, mut exact, mut right, mut sounds, mut wrong) = (0, 0, 0, 0, 0);
            let alike = entries.iter().filter(|entry| entry.word.starts_with(char::is_uppercase) == is_name);
            for entry in alike.step_by(step) {
                let (guessed, expected) = (guess(accent, &entry.word), broad(entry.usual()));
                let errors = distance(&broad(&guessed), &expected);
                words += 1;
                exact += usize::from(guessed == entry.usual());
                right += usize::from(errors == 0);
                sounds += expected.len();
                wrong += errors;
            }
            println!(
                "{accent:?}, names {is_name}: of {words} words {exact} exact and {right} broadly right; \
                 {wrong} of {sounds} sounds wrong"
            );
            wrong as f32 / sounds as f32
        })
    }

    #[test]
    fn held_out_words_get_most_of_their_sounds() {
        for accent in [Accent::American, Accent::British] {
            let [names, words] = errors(accent, 25);
            assert!(names < 0.2 && words < 0.1, "{accent:?}: {names} and {words}");
        }
    }

    #[test]
    #[ignore = "takes half a minute"]
    fn every_held_out_word() {
        for accent in [Accent::American, Accent::British] {
            let [names, words] = errors(accent, 1);
            assert!(names < 0.16 && words < 0.08, "{accent:?}: {names} and {words}");
        }
    }
}
