//! Counts a run of one digit by ear.
//!
//! Whisper hears which digit is repeated, but beyond three it guesses how often, on any window. One speaker's
//! repeats of a word sound nearly alike, so they show as evenly spaced peaks in the spectrogram's self-similarity.

use std::sync::LazyLock;

use antiphon_text::UNDER_TWENTY;
use anyhow::Result;
use regex::Regex;

use crate::nn::mel::{HOP, Mel};

const SHORTEST_RUN: usize = 4;
/// The most by which Whisper's count is changed.
const MAX_CORRECTION: usize = 3;
/// Few enough to hide the pitch, which changes from one repeat to the next.
const BANDS: usize = 20;
/// In the spectrogram's units, of 40 dB each: a frame 35 dB under the peak is a pause, and bands end 50 dB under it.
const PAUSE_DEPTH: f32 = 35.0 / 40.0;
const FLOOR_DEPTH: f32 = 50.0 / 40.0;
/// These are in frames of 20 ms. A template is about a syllable.
const TEMPLATE_FRAMES: usize = 12;
const SHORTEST_WORD_FRAMES: usize = 7;
const LONGEST_WORD_FRAMES: usize = 40;
/// The mean cosine at which a stretch repeats a template.
const ALIKE: f32 = 0.7;
/// A gap this many times the usual one holds another word.
const GAP_RATIO: f32 = 1.6;
const MIN_VOTES: usize = 10;

static DIGIT_OR_WORD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[0-9]|\p{L}+").expect("the pattern is valid"));

type Frame = [f32; BANDS];

/// `text` with its run as long as in `samples`, if it has just one run and clearly miscounts it.
pub fn recount(text: &str, samples: &[f32]) -> Result<Option<String>> {
    let Some(run) = only_run(text) else { return Ok(None) };
    let (frames, written) = (voiced_frames(samples)?, run.len());
    let similarity: Vec<Vec<f32>> =
        frames.iter().map(|a| frames.iter().map(|b| dot(a, b)).collect()).collect();
    // Each template votes for the number of times that it is heard in a row.
    let votes: Vec<_> =
        (0..frames.len().saturating_sub(TEMPLATE_FRAMES)).map(|start| repeats(&similarity, start)).collect();
    let votes_for = |count: &usize| votes.iter().filter(|vote| *vote == count).count();
    let best = (SHORTEST_RUN.max(written - MAX_CORRECTION)..=written + MAX_CORRECTION).max_by_key(votes_for);
    let clear = best.filter(|count| votes_for(count) >= MIN_VOTES.max(2 * votes_for(&written)));
    Ok(clear.map(|count| with_count(text, &run, count)))
}

/// Where each repeat starts, in bytes.
fn only_run(text: &str) -> Option<Vec<usize>> {
    let digit = |word: &str| {
        word.parse().ok().or(UNDER_TWENTY[..10].iter().position(|name| name.eq_ignore_ascii_case(word)))
    };
    let words: Vec<_> =
        DIGIT_OR_WORD.find_iter(text).map(|word| (word.start(), digit(word.as_str()))).collect();
    let mut runs = words.chunk_by(|a, b| a.1.is_some() && a.1 == b.1).filter(|run| run.len() >= SHORTEST_RUN);
    let run = runs.next().filter(|_| runs.next().is_none())?;
    Some(run.iter().map(|&(start, _)| start).collect())
}

/// The first repeat and the last stay as they are, with their case and their punctuation.
fn with_count(text: &str, run: &[usize], count: usize) -> String {
    let added = text[run[1]..run[2]].repeat(count.saturating_sub(run.len()));
    format!("{}{added}{}", &text[..run[1]], &text[run[1 + run.len().saturating_sub(count)]..])
}

/// The spectrogram without its pauses, less its mean, with each frame of length 1.
fn voiced_frames(samples: &[f32]) -> Result<Vec<Frame>> {
    let mut spectrogram = Vec::new();
    Mel::new(BANDS).append(samples, (samples.len() / HOP).max(2), &mut spectrogram)?;
    let loudest = |values: &[f32]| values.iter().copied().fold(f32::MIN, f32::max);
    let peak = loudest(&spectrogram);
    let voiced = spectrogram.chunks_exact(2 * BANDS).filter(|pair| loudest(pair) > peak - PAUSE_DEPTH);
    let pooled =
        |pair: &[f32]| std::array::from_fn(|band| pair[band].max(pair[BANDS + band]).max(peak - FLOOR_DEPTH));
    let mut frames: Vec<Frame> = voiced.map(pooled).collect();
    let mean: Frame =
        std::array::from_fn(|band| frames.iter().map(|frame| frame[band]).sum::<f32>() / frames.len() as f32);
    for frame in &mut frames {
        let centred: Frame = std::array::from_fn(|band| frame[band] - mean[band]);
        let length = dot(&centred, &centred).sqrt().max(f32::EPSILON);
        *frame = centred.map(|value| value / length);
    }
    Ok(frames)
}

fn dot(a: &Frame, b: &Frame) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// How many times in a row the template at `start` is heard. `similarity` is `[frames, frames]`.
fn repeats(similarity: &[Vec<f32>], start: usize) -> usize {
    let score = |at: usize| {
        (0..TEMPLATE_FRAMES).map(|k| similarity[start + k][at + k]).sum::<f32>() / TEMPLATE_FRAMES as f32
    };
    let scores: Vec<_> = (0..=similarity.len() - TEMPLATE_FRAMES).map(score).collect();
    let is_peak = |&at: &usize| {
        let near =
            &scores[at.saturating_sub(SHORTEST_WORD_FRAMES)..scores.len().min(at + SHORTEST_WORD_FRAMES + 1)];
        scores[at] > ALIKE && near.iter().all(|&other| other <= scores[at])
    };
    let peaks: Vec<_> = (0..scores.len()).filter(is_peak).collect();
    let mut gaps: Vec<_> = peaks.windows(2).map(|pair| pair[1] - pair[0]).collect();
    gaps.sort_unstable();
    let Some(&usual) = gaps.get(gaps.len() / 2).filter(|&&gap| gap <= LONGEST_WORD_FRAMES) else { return 1 };
    let mut rows = peaks.chunk_by(|a, b| ((b - a) as f32) < GAP_RATIO * usual as f32);
    rows.find(|row| row.contains(&start)).map_or(1, <[_]>::len)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each digit is a glide of its own, of 0.3 s, which is a little longer each time.
    fn said(digits: &str) -> Vec<f32> {
        let word = |(index, digit): (usize, u8)| {
            let (hertz, length) = (300.0 + 500.0 * f32::from(digit - b'0'), 4800 + 60 * index);
            let glide = move |sample: usize| {
                (sample as f32 / 16_000.0 * hertz * (6.3 + 2.0 * sample as f32 / length as f32)).sin()
            };
            (0..length).map(glide).chain(vec![0.0; 400 * (index % 3)])
        };
        digits.bytes().enumerate().flat_map(word).collect()
    }

    #[test]
    fn a_run_gets_the_length_that_was_said() {
        let cases = [
            ("It is 6, 2, 2, 2, 2, 2, 2, 2, 2, 9.", "62222229", Some("It is 6, 2, 2, 2, 2, 2, 2, 9.")),
            ("622229", "62222229", Some("62222229")),
            ("Two, two, two, two. Nine.", "2222229", Some("Two, two, two, two, two, two. Nine.")),
            ("6-2222-9", "622229", None),
            // An amount, whose zeros nobody said.
            ("60000", "619", None),
            ("60000", "", None),
            ("2222 9999", "2222299999", None),
        ];
        for (text, digits, expected) in cases {
            assert_eq!(recount(text, &said(digits)).unwrap().as_deref(), expected, "{text}");
        }
    }
}
