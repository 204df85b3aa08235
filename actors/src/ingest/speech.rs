//! Audio with the voice detector's score for each frame, and its division into clips.

use std::ops::Range;
use std::sync::Arc;

use super::{FRAME, VoiceDetector, frames_in};

/// Frames in a row that must be voiced to count as speech, so that a click does not. Mains buzz can pass for
/// three.
pub(super) const ONSET_FRAMES: usize = 4;
/// What is kept around speech: the detector is late at onsets, and deaf to soft endings.
const MARGIN: usize = frames_in(480);
/// A pause this long ends a clip, since a recogniser may take it for the end and drop the rest.
const LONG_PAUSE: usize = frames_in(2000);
/// A pause this long parts two utterances.
const SHORT_PAUSE: usize = frames_in(256);
/// Utterances 20 dB apart get clips of their own, since a recogniser takes the quieter for background.
const LEVEL_RATIO: f32 = 100.0;
/// A shorter utterance may be a breath or a knock, which must not get a clip of its own.
const SHORTEST_UTTERANCE: usize = frames_in(384);
/// The stretch over which a pause is judged when a clip has to be cut.
const CUT_WIDTH: usize = frames_in(288);

/// Mono audio at [`SPEECH_RATE`](crate::SPEECH_RATE). Recognisers get only the parts of it that hold a voice,
/// which is what keeps them from finding words in silence. Clones share their samples.
#[derive(Clone, Debug, Default)]
pub struct Speech {
    samples: Arc<Vec<f32>>,
    /// The probability of speech in each frame.
    pub(super) voicing: Vec<f32>,
    threshold: f32,
}

impl Speech {
    pub(super) fn new(samples: Vec<f32>, voicing: Vec<f32>, threshold: f32) -> Self {
        Self { samples: Arc::new(samples), voicing, threshold }
    }

    /// Runs the voice detector over a whole recording.
    pub fn detect(mut samples: Vec<f32>, detector: &mut dyn VoiceDetector) -> Self {
        let len = samples.len();
        samples.resize(len.next_multiple_of(FRAME), 0.0);
        let voicing = samples.as_chunks().0.iter().map(|frame| detector.speech_probability(frame)).collect();
        samples.truncate(len);
        Self::new(samples, voicing, super::TurnRules::default().threshold)
    }

    pub fn samples(&self) -> &[f32] {
        &self.samples
    }

    pub fn seconds(&self) -> f64 {
        self.samples.len() as f64 / f64::from(crate::SPEECH_RATE)
    }

    /// The time spent speaking, with the short pauses between words.
    pub fn voiced_seconds(&self) -> f64 {
        let utterances = self.voiced_runs(0..self.voicing.len(), self.threshold, SHORT_PAUSE);
        let frames: usize = utterances.iter().map(Range::len).sum();
        (frames * FRAME) as f64 / f64::from(crate::SPEECH_RATE)
    }

    /// The stretches that hold speech, in order, cut at pauses to at most `longest` samples. Each comes with
    /// its start.
    pub(crate) fn clips(&self, longest: usize) -> impl Iterator<Item = (usize, &[f32])> {
        let even = self.stretches().into_iter().flat_map(|stretch| self.part_by_level(stretch));
        let frames = even.flat_map(move |stretch| self.cut(stretch, longest / FRAME));
        let samples = frames.map(|frames| frames.start * FRAME..self.samples.len().min(frames.end * FRAME));
        samples.map(|samples| (samples.start, &self.samples[samples]))
    }

    /// The middle of each pause between utterances, in samples.
    pub(crate) fn pauses(&self) -> Vec<usize> {
        let utterances = self.voiced_runs(0..self.voicing.len(), self.threshold, SHORT_PAUSE);
        utterances.windows(2).map(|pair| pair[0].end.midpoint(pair[1].start) * FRAME).collect()
    }

    /// The runs of `frames` that reach `threshold`, joined over any gap shorter than `pause`.
    fn voiced_runs(&self, frames: Range<usize>, threshold: f32, pause: usize) -> Vec<Range<usize>> {
        let mut runs: Vec<Range<usize>> = Vec::new();
        for frame in frames.filter(|&frame| self.voicing[frame] >= threshold) {
            match runs.last_mut() {
                Some(last) if frame < last.end + pause => last.end = frame + 1,
                _ => runs.push(frame..frame + 1),
            }
        }
        runs
    }

    fn stretches(&self) -> Vec<Range<usize>> {
        // A weakly voiced frame extends a stretch, but a stretch is kept only if it has a clear onset.
        let mut stretches = self.voiced_runs(0..self.voicing.len(), self.threshold / 2.0, LONG_PAUSE);
        let is_onset = |run: &[f32]| run.iter().all(|&voicing| voicing >= self.threshold);
        stretches.retain(|stretch| self.voicing[stretch.clone()].windows(ONSET_FRAMES).any(is_onset));
        for stretch in &mut stretches {
            *stretch = stretch.start.saturating_sub(MARGIN)..self.voicing.len().min(stretch.end + MARGIN);
        }
        stretches
    }

    /// Parts a stretch at each pause after which it gets much louder or quieter than it has been.
    fn part_by_level(&self, mut rest: Range<usize>) -> Vec<Range<usize>> {
        let utterances = self.voiced_runs(rest.clone(), self.threshold, SHORT_PAUSE);
        let (mut parts, mut quietest, mut loudest) = (Vec::new(), f32::INFINITY, 0.0_f32);
        for (index, utterance) in utterances.iter().enumerate() {
            if utterance.len() < SHORTEST_UTTERANCE {
                continue;
            }
            let samples =
                &self.samples[utterance.start * FRAME..self.samples.len().min(utterance.end * FRAME)];
            let level = energy(samples) / samples.len() as f32;
            (quietest, loudest) = (quietest.min(level), loudest.max(level));
            if loudest > LEVEL_RATIO * quietest {
                let pause = utterances[index - 1].end.midpoint(utterance.start);
                parts.push(rest.start..pause);
                (rest.start, quietest, loudest) = (pause, level, level);
            }
        }
        parts.push(rest);
        parts
    }

    fn cut(&self, mut rest: Range<usize>, longest: usize) -> Vec<Range<usize>> {
        let mut clips = Vec::new();
        while rest.len() > longest {
            // Not so late that the remainder is a scrap without context.
            let latest = (rest.start + longest).min(rest.end - longest / 8);
            let voicing_around = |&frame: &usize| -> f32 {
                self.voicing[frame.saturating_sub(CUT_WIDTH / 2)..].iter().take(CUT_WIDTH).sum()
            };
            let candidates = (rest.start + longest.div_ceil(2)..=latest).rev();
            let cut =
                candidates.min_by(|a, b| voicing_around(a).total_cmp(&voicing_around(b))).unwrap_or(latest);
            clips.push(rest.start..cut);
            rest.start = cut;
        }
        clips.push(rest);
        clips
    }
}

fn energy(samples: &[f32]) -> f32 {
    samples.iter().map(|sample| sample * sample).sum()
}

/// Where to cut `samples` in two: the quietest tenth of a second in their middle third.
pub(crate) fn quietest_middle(samples: &[f32]) -> usize {
    let (third, width) = (samples.len() / 3, crate::SPEECH_RATE as usize / 10);
    let stretches = samples[third..2 * third].chunks_exact(width).map(energy).enumerate();
    let quietest = stretches.min_by(|(_, a), (_, b)| a.total_cmp(b));
    quietest.map_or(samples.len() / 2, |(index, _)| third + index * width + width / 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The clips, in frames, of runs of `(frames, voicing)`.
    fn clips(runs: &[(usize, f32)], longest: usize) -> Vec<(usize, usize)> {
        let voicing: Vec<f32> = runs.iter().flat_map(|&(frames, voicing)| vec![voicing; frames]).collect();
        let samples = (0..voicing.len() * FRAME).map(|sample| (sample / FRAME) as f32).collect();
        let speech = Speech::new(samples, voicing, 0.5);
        speech
            .clips(longest * FRAME)
            .map(|(start, clip)| (start / FRAME, clip[0] as usize + clip.len() / FRAME))
            .collect()
    }

    #[test]
    fn silence_and_clicks_give_no_clip() {
        assert_eq!(clips(&[], 900), []);
        assert_eq!(clips(&[(200, 0.0)], 900), []);
        assert_eq!(clips(&[(50, 0.0), (3, 0.9), (50, 0.3)], 900), []);
    }

    #[test]
    fn a_clip_is_halved_where_it_is_quiet() {
        let mut samples = vec![0.5; 96_000];
        samples[..8000].fill(0.0);
        samples[40_000..41_600].fill(0.01);
        assert_eq!(quietest_middle(&samples), 40_800);
    }

    #[test]
    fn long_silences_are_left_out() {
        let runs = [(100, 0.0), (20, 0.9), (30, 0.0), (20, 0.9), (300, 0.0), (10, 0.9), (5, 0.0)];
        assert_eq!(clips(&runs, 900), [(85, 185), (455, 485)]);
    }

    #[test]
    fn long_speech_is_cut_in_its_pauses_and_loses_nothing() {
        let runs = [(700, 0.9), (9, 0.0), (600, 0.9), (9, 0.0), (500, 0.9)];
        assert_eq!(clips(&runs, 900), [(0, 704), (704, 1313), (1313, 1818)]);
        assert_eq!(clips(&[(1000, 0.9)], 900), [(0, 888), (888, 1000)]);
    }
}
