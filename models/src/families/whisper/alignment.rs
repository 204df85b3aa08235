//! Word timestamps, from where the decoder attends in the audio as it predicts each token.
//!
//! The checkpoint's alignment heads are the cross-attention heads that follow the speech. Their weights are
//! standardised, smoothed and summed, and dynamic time warping finds the monotonic path with the largest sum.

use std::ops::Range;

use antiphon_actors::asr::{Segment, Token, Word};

use super::tokens::Sequence;
use super::{FRAME_SAMPLES, FRAMES_PER_SECOND, words};

const MEDIAN_FRAMES: usize = 7;
/// A frame is quiet if it is 30 dB under its word's peak, or within 6 dB of the clip's background.
const UNDER_PEAK: f32 = 1e-3;
const OVER_BACKGROUND: f32 = 4.0;
/// Longer than the silence inside any word.
const PAUSE_FRAMES: usize = FRAMES_PER_SECOND / 5;

/// The energy of each frame. There is at least one.
pub fn loudness(samples: &[f32]) -> Vec<f32> {
    samples
        .chunks(FRAME_SAMPLES)
        .chain(samples.is_empty().then_some(samples))
        .map(|frame| frame.iter().map(|sample| sample * sample).sum())
        .collect()
}

pub struct Aligner {
    /// The control tokens, then the text.
    pub sequence: Sequence,
    segments: Vec<Segment>,
    loudness: Vec<f32>,
    /// A tenth of the frames are quieter than this.
    background: f32,
    /// For each head not yet summed: `[tokens, frames]`.
    heads: Vec<Vec<f32>>,
    sum: Vec<f32>,
}

impl Aligner {
    pub fn new(sot_sequence: Vec<u32>, segments: Vec<Segment>, loudness: Vec<f32>) -> Self {
        let text = segments.iter().flat_map(|segment| &segment.tokens).map(|token| token.id);
        let sequence = Sequence::new(sot_sequence.into_iter().chain(text).collect());
        let sum = vec![0.0; sequence.tokens.len() * loudness.len()];
        let background = *loudness.clone().select_nth_unstable_by(loudness.len() / 10, f32::total_cmp).1;
        Self { sequence, segments, loudness, background, heads: Vec::new(), sum }
    }

    pub fn frames(&self) -> usize {
        self.loudness.len()
    }

    /// Takes each head's weights for the next `tokens`. A row is the clip's frames, after `skipped` other keys.
    pub fn accept(&mut self, heads: &[Vec<f32>], tokens: usize, skipped: usize) {
        let frames = self.frames();
        self.heads.resize_with(heads.len(), Vec::new);
        for (kept, head) in self.heads.iter_mut().zip(heads) {
            for row in head.chunks(skipped + frames).map(|row| &row[skipped..]) {
                let total = row.iter().sum::<f32>().max(f32::MIN_POSITIVE);
                kept.extend(row.iter().map(|weight| weight / total));
            }
        }
        self.sequence.cached += tokens;
    }

    /// Once all tokens are in: sums one head, to keep a step short. After the last, returns the timed segments.
    pub fn advance(&mut self) -> Option<Vec<Segment>> {
        let frames = self.frames();
        if let Some(mut head) = self.heads.pop() {
            standardise_columns(&mut head, frames);
            for (sum, row) in self.sum.chunks_mut(frames).zip(head.chunks(frames)) {
                sum.iter_mut().enumerate().for_each(|(frame, sum)| *sum += median_around(row, frame));
            }
            return None;
        }
        // A token's row is that of the token before, which predicts it. The last row predicts the end.
        let text: usize = self.segments.iter().map(|segment| segment.tokens.len()).sum();
        let starts = warp(&self.sum[self.sum.len() - (text + 1) * frames..], frames);
        let mut starts = &starts[..];
        let mut segments = std::mem::take(&mut self.segments);
        for segment in &mut segments {
            let word = |span: Range<usize>| self.word(&segment.tokens[span.clone()], &starts[span.start..]);
            segment.words = words::spans(&segment.tokens).into_iter().filter_map(word).collect();
            starts = &starts[segment.tokens.len()..];
        }
        fit_segments_to_words(&mut segments);
        Some(segments)
    }

    /// `starts` are the first frames of `tokens`, and of those after.
    fn word(&self, tokens: &[Token], starts: &[usize]) -> Option<Word> {
        let text: String = tokens.iter().map(|token| &*token.text).collect();
        let last = tokens.iter().rposition(|token| !words::bare(&token.text).is_empty())?;
        let frames = without_pauses(starts[0]..starts[last + 1], &self.loudness, self.background);
        let seconds = |frame: usize| frame as f64 / FRAMES_PER_SECOND as f64;
        Some(Word {
            text: words::bare(&text).to_owned(),
            seconds: seconds(frames.start)..seconds(frames.end),
        })
    }
}

/// The path gives every frame to some token, pauses included. The word is its loudest run of frames with no
/// pause.
fn without_pauses(frames: Range<usize>, loudness: &[f32], background: f32) -> Range<usize> {
    let peak = loudness[frames.clone()].iter().copied().fold(0.0, f32::max);
    let quiet = (peak * UNDER_PEAK).max((background * OVER_BACKGROUND).min(peak / OVER_BACKGROUND));
    let sounding: Vec<usize> = frames.clone().filter(|&frame| loudness[frame] >= quiet).collect();
    let energy = |run: &[usize]| run.iter().map(|&frame| loudness[frame]).sum::<f32>();
    let runs = sounding.chunk_by(|before, after| after - before <= PAUSE_FRAMES);
    runs.max_by(|a, b| energy(a).total_cmp(&energy(b)))
        .map_or(frames, |loudest| loudest[0]..loudest[loudest.len() - 1] + 1)
}

/// Words are timed more finely than timestamps are, and the two must not disagree.
fn fit_segments_to_words(segments: &mut [Segment]) {
    let mut end = 0.0;
    for segment in segments {
        let ends = segment.words.first().zip(segment.words.last());
        segment.seconds = ends.map_or(end..end, |(first, last)| first.seconds.start..last.seconds.end);
        end = segment.seconds.end;
    }
}

fn standardise_columns(values: &mut [f32], width: usize) {
    let rows = (values.len() / width) as f32;
    let (mut means, mut variances) = (vec![0.0; width], vec![0.0; width]);
    for row in values.chunks(width) {
        means.iter_mut().zip(row).for_each(|(mean, value)| *mean += value / rows);
    }
    for row in values.chunks_mut(width) {
        for ((value, mean), variance) in row.iter_mut().zip(&means).zip(&mut variances) {
            *value -= mean;
            *variance += *value * *value / rows;
        }
    }
    let scales: Vec<f32> =
        variances.iter().map(|variance| variance.max(f32::MIN_POSITIVE).sqrt().recip()).collect();
    for row in values.chunks_mut(width) {
        row.iter_mut().zip(&scales).for_each(|(value, scale)| *value *= scale);
    }
}

fn median_around(row: &[f32], middle: usize) -> f32 {
    let mut window: [f32; MEDIAN_FRAMES] =
        std::array::from_fn(|tap| row[(middle + tap).saturating_sub(MEDIAN_FRAMES / 2).min(row.len() - 1)]);
    *window.select_nth_unstable_by(MEDIAN_FRAMES / 2, f32::total_cmp).1
}

/// The first column of each row on the best path from corner to corner, which moves right, down or both.
fn warp(gains: &[f32], width: usize) -> Vec<usize> {
    let mut best = gains.to_vec();
    // Of the cells from which `cell` can be reached, the one with the best path.
    let source = |best: &[f32], cell: usize| {
        let (has_above, has_left) = (cell >= width, !cell.is_multiple_of(width));
        let moves = [(has_above, width), (has_left, 1), (has_above && has_left, width + 1)];
        let sources = moves.into_iter().filter(|(possible, _)| *possible).map(|(_, back)| cell - back);
        sources.max_by(|&a, &b| best[a].total_cmp(&best[b]))
    };
    for cell in 0..best.len() {
        best[cell] += source(&best, cell).map_or(0.0, |source| best[source]);
    }
    let mut starts = vec![0; best.len() / width];
    for cell in std::iter::successors(best.len().checked_sub(1), |&cell| source(&best, cell)) {
        starts[cell / width] = cell % width;
    }
    starts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_is_not_given_the_pause_beside_it() {
        let cases = [
            ("...###.##...", 3..9),
            ("#...........####", 12..16),
            ("####...........#", 0..4),
            ("...", 0..3),
            ("", 0..0),
        ];
        for (pattern, expected) in cases {
            for background in [0.0, 0.05] {
                let loudness: Vec<f32> =
                    pattern.chars().map(|c| if c == '#' { 1.0 } else { background }).collect();
                assert_eq!(without_pauses(0..pattern.len(), &loudness, background), expected, "{pattern}");
            }
        }
    }

    #[test]
    fn the_path_follows_the_gains_and_never_goes_back() {
        let cases: [(&[&str], &[usize]); 4] = [
            (&["##....", "..#...", "...###"], &[0, 2, 3]),
            (&["###...", "#..##.", ".....#"], &[0, 3, 5]),
            (&["#.", "#.", ".#"], &[0, 0, 1]),
            (&["#"], &[0]),
        ];
        for (pattern, expected) in cases {
            let gains: Vec<f32> =
                pattern.concat().chars().map(|c| if c == '#' { 1.0 } else { -1.0 }).collect();
            assert_eq!(warp(&gains, pattern[0].len()), expected, "{pattern:?}");
        }
    }
}
