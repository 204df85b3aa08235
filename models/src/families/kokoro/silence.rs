//! Takes off the silence that Kokoro puts around every phrase, and finds the words' times in what is left.

use antiphon_actors::talker::PhraseAudio;

use super::{FRAME_SAMPLES, SAMPLE_RATE};

/// Of full scale: -52 dB, under the start of an "f" or an "h".
const QUIETEST_SPEECH: f32 = 0.0025;
/// Kept before the first sound, 20 ms.
const LEAD_SAMPLES: usize = SAMPLE_RATE as usize / 50;
/// At the voice's own pace, a word ends this long before its durations say.
const EARLY_SECONDS: f32 = 0.05;
/// The most silence to keep after the last sound, likewise.
const SENTENCE_PAUSE_SECONDS: f32 = 0.45;
const CLAUSE_PAUSE_SECONDS: f32 = 0.18;

pub struct Trim {
    /// Both in samples.
    pause: usize,
    early: usize,
    /// For each word, how many tokens there are up to its last sound.
    word_ends: Vec<usize>,
}

impl Trim {
    pub fn new(spoken: &str, speed: f32, word_ends: Vec<usize>) -> Self {
        let pause =
            if spoken.ends_with([',', ';', ':']) { CLAUSE_PAUSE_SECONDS } else { SENTENCE_PAUSE_SECONDS };
        let [pause, early] =
            [pause, EARLY_SECONDS].map(|seconds| (seconds / speed * SAMPLE_RATE as f32) as usize);
        Self { pause, early, word_ends }
    }

    pub fn apply(&self, samples: &[f32], durations: &[usize]) -> PhraseAudio {
        let is_sound = |sample: &f32| sample.abs() > QUIETEST_SPEECH;
        let start = samples.iter().position(is_sound).map_or(0, |first| first.saturating_sub(LEAD_SAMPLES));
        let sound_end = samples.iter().rposition(is_sound).map_or(0, |last| last + 1);
        let word_end = |&tokens: &usize| {
            let frames = durations[..tokens].iter().sum::<usize>();
            (frames * FRAME_SAMPLES).saturating_sub(self.early).clamp(start, sound_end) - start
        };
        PhraseAudio {
            samples: samples[start..samples.len().min(sound_end + self.pause)].to_vec(),
            word_ends: self.word_ends.iter().map(word_end).collect(),
        }
    }
}
