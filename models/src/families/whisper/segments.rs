//! Segments from Whisper's timestamp tokens, for a text that is already settled.
//!
//! The clip is decoded again with timestamps on, and the model is held to the words of the first pass. It chooses
//! only where timestamps go and what they are. So every response format has the same text, and none is dropped.

use std::collections::VecDeque;
use std::ops::Range;

use antiphon_actors::asr::{Segment, Token};
use antiphon_kernels::{Sampled, SamplingParams, TokenMask};

use super::tokens::{Sequence, SpecialTokens};
use super::{FRAMES_PER_SECOND, words};

/// As in training, the first segment starts within a second.
const LATEST_FIRST_FRAME: usize = FRAMES_PER_SECOND;

/// What the next sampled token decides.
///
/// Whisper ends a segment where all timestamps together are likelier than any one text token. The sampler
/// reports only the winner's probability among the allowed tokens, so an unclear position is sampled again with
/// fewer of them allowed.
#[derive(Clone, Copy)]
enum Decision {
    Start,
    TextOrTime,
    /// Between the likeliest text token and the timestamps.
    Runoff,
    End,
}

pub struct Segmenter {
    pub sequence: Sequence,
    clip: Segment,
    frames: usize,
    /// The spans of `clip.tokens` that are still to be fed.
    words: VecDeque<Range<usize>>,
    /// How many more timestamp tokens fit in the context.
    timestamp_budget: usize,
    decision: Decision,
    allowed: TokenMask,
    /// The segment in progress.
    start_frame: usize,
    open: Vec<Token>,
    closed: Vec<Segment>,
}

impl Segmenter {
    /// `sot_sequence` is the start token with those of the language and the task.
    pub fn new(special: &SpecialTokens, sot_sequence: &[u32], clip: Segment, context: usize) -> Self {
        let frames = ((clip.seconds.end * FRAMES_PER_SECOND as f64).ceil() as usize).max(1);
        Self {
            sequence: Sequence::new(sot_sequence.to_vec()),
            frames,
            words: words::spans(&clip.tokens).into(),
            timestamp_budget: context.saturating_sub(sot_sequence.len() + clip.tokens.len() + 1),
            decision: Decision::Start,
            allowed: special.mask(0..frames.min(LATEST_FIRST_FRAME + 1), |_| false),
            start_frame: 0,
            open: Vec::new(),
            closed: Vec::new(),
            clip,
        }
    }

    pub fn sampling_params(&self) -> SamplingParams<'_> {
        SamplingParams { allowed: Some(&self.allowed), ..SamplingParams::GREEDY }
    }

    /// Returns the segments once the last has ended.
    pub fn accept(&mut self, sampled: Sampled, special: &SpecialTokens) -> Option<Vec<Segment>> {
        let has_majority = sampled.log_probability.exp() >= 0.5;
        match (self.decision, special.frame(sampled.token)) {
            (Decision::Start, frame) => {
                self.start_frame = frame.unwrap_or(self.start_frame);
                self.sequence.tokens.push(sampled.token);
                self.push_word(special);
            }
            (_, Some(frame)) if self.words.is_empty() => {
                self.close(frame);
                return Some(std::mem::take(&mut self.closed));
            }
            // The words that remain need some of the clip.
            (_, Some(frame)) if frame == self.frames => self.push_word(special),
            (_, Some(frame)) => {
                self.close(frame);
                self.sequence.tokens.push(sampled.token);
                self.timestamp_budget -= 2;
                (self.decision, self.allowed) =
                    (Decision::Start, special.mask(frame..self.frames, |_| false));
            }
            (_, None) if has_majority => self.push_word(special),
            (decision, None) => {
                self.sequence.cached -= 1;
                match decision {
                    Decision::TextOrTime => {
                        self.ask(Decision::Runoff, special, |token| token == sampled.token)
                    }
                    _ => self.ask(Decision::End, special, |_| false),
                }
            }
        }
        None
    }

    /// Feeds the next word, or all of them if no more timestamps fit.
    fn push_word(&mut self, special: &SpecialTokens) {
        let count = if self.timestamp_budget >= 2 { self.words.len().min(1) } else { self.words.len() };
        for token in self.words.drain(..count).flat_map(|span| &self.clip.tokens[span]) {
            self.sequence.tokens.push(token.id);
            self.open.push(token.clone());
        }
        if self.words.is_empty() {
            self.ask(Decision::End, special, |_| false);
        } else if !matches!(self.decision, Decision::TextOrTime) {
            self.ask(Decision::TextOrTime, special, |token| token <= special.end);
        }
    }

    /// Allows the times at which the open segment can end, and some text tokens.
    fn ask(&mut self, decision: Decision, special: &SpecialTokens, text: impl Fn(u32) -> bool) {
        (self.decision, self.allowed) = (decision, special.mask(self.start_frame + 1..self.frames + 1, text));
    }

    fn close(&mut self, end_frame: usize) {
        let seconds = |frame: usize| self.clip.seconds.end.min(frame as f64 / FRAMES_PER_SECOND as f64);
        self.closed.push(Segment {
            seconds: seconds(self.start_frame)..seconds(end_frame),
            tokens: std::mem::take(&mut self.open),
            words: Vec::new(),
            ..self.clip
        });
    }
}
