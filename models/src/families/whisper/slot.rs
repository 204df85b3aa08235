//! One clip's slot in the decoder, and the passes that it goes through: text, segment times, then word times.

use antiphon_actors::asr::{Admission, Decoded, Detail, Segment, Transcript};
use antiphon_kernels::{Sampled, SamplingParams};
use anyhow::Result;

use super::alignment::{Aligner, loudness};
use super::decoding::GreedyDecoding;
use super::segments::Segmenter;
use super::tokens::{Sequence, SpecialTokens};
use super::{FULL_WINDOW, Processor, SILENCE_FRAMES, SILENCE_PAGES};
use crate::nn::decoder::SequenceInput;

pub struct Pages {
    pub text: Vec<u32>,
    /// The cross-attention pages: those of the shared silence, then the slot's own. Cross-attention ignores
    /// order, and this way only the last page is partly filled.
    pub memory: Vec<u32>,
    pub frames: usize,
}

impl Pages {
    /// The keys that cross-attention reads, and their pages.
    pub fn memory(&self) -> (usize, &[u32]) {
        match self.frames {
            FULL_WINDOW => (FULL_WINDOW, &self.memory[SILENCE_PAGES..]),
            frames => (SILENCE_FRAMES + frames, &self.memory),
        }
    }

    /// Up to `max_tokens` of the tokens that the decoder has not seen.
    pub fn input<'a>(&'a self, sequence: &'a Sequence, max_tokens: usize) -> SequenceInput<'a> {
        let tokens =
            &sequence.tokens[sequence.cached..sequence.tokens.len().min(sequence.cached + max_tokens)];
        SequenceInput {
            tokens,
            start: sequence.cached,
            pages: &self.text,
            memory: Some(self.memory()),
            sampling: None,
        }
    }
}

pub struct Slot {
    pub pages: Pages,
    pub passes: Passes,
}

pub struct Passes {
    detail: Detail,
    /// The energy of each frame. Empty unless word times are wanted.
    loudness: Vec<f32>,
    text: GreedyDecoding,
    /// The first pass's result, while it is being timed.
    held: Option<Decoded>,
    timing: Option<Timing>,
}

enum Timing {
    Segments(Segmenter),
    Words(Aligner),
}

impl Passes {
    pub fn new(processor: &Processor, samples: &[f32], admission: &Admission, frames: usize) -> Self {
        let Admission { params, attempt, .. } = admission;
        Self {
            detail: params.detail,
            loudness: if params.detail == Detail::Words { loudness(samples) } else { Vec::new() },
            text: GreedyDecoding::new(
                &processor.tokens,
                params,
                *attempt,
                samples.len(),
                processor.context,
                frames < FULL_WINDOW,
            ),
            held: None,
            timing: None,
        }
    }

    /// The sequence to decode, and the sampling parameters of its next token. Word alignment takes no part in a
    /// decode step.
    pub fn next_input<'a>(
        &'a self,
        special: &'a SpecialTokens,
    ) -> Option<(&'a Sequence, SamplingParams<'a>)> {
        match &self.timing {
            None => Some((&self.text.sequence, self.text.sampling_params(special))),
            Some(Timing::Segments(segmenter)) => Some((&segmenter.sequence, segmenter.sampling_params())),
            Some(Timing::Words(_)) => None,
        }
    }

    pub fn aligner(&mut self) -> Option<&mut Aligner> {
        if let Some(Timing::Words(aligner)) = &mut self.timing { Some(aligner) } else { None }
    }

    /// Takes the result of a step that ran `count` tokens of the sequence.
    pub fn accept(
        &mut self,
        count: usize,
        sampled: Option<Sampled>,
        processor: &Processor,
    ) -> Result<Decoded> {
        let special = &processor.tokens;
        if let Some(Timing::Segments(segmenter)) = &mut self.timing {
            segmenter.sequence.cached += count;
            let segments = sampled.and_then(|sampled| segmenter.accept(sampled, special));
            if self.detail == Detail::Segments {
                return Ok(self.finish(segments));
            }
            if let Some(segments) = segments {
                let sot_sequence = [self.text.sot_sequence(special), vec![special.no_timestamps]].concat();
                let aligner = Aligner::new(sot_sequence, segments, std::mem::take(&mut self.loudness));
                self.timing = Some(Timing::Words(aligner));
            }
            return Ok(Decoded::Continuing);
        }

        self.text.sequence.cached += count;
        let Some(sampled) = sampled else { return Ok(Decoded::Continuing) };
        let mut decoded = self.text.accept(sampled, special)?;
        let untimed = transcript(&mut decoded).filter(|_| self.detail >= Detail::Segments);
        let Some(clip) = untimed.and_then(|transcript| transcript.segments.pop()) else { return Ok(decoded) };
        let segmenter = Segmenter::new(special, &self.text.sot_sequence(special), clip, processor.context);
        (self.timing, self.held) = (Some(Timing::Segments(segmenter)), Some(decoded));
        Ok(Decoded::Continuing)
    }

    /// The first pass's result, once its timed segments are there.
    pub fn finish(&mut self, segments: Option<Vec<Segment>>) -> Decoded {
        let Some((segments, mut decoded)) = segments.and_then(|segments| Some((segments, self.held.take()?)))
        else {
            return Decoded::Continuing;
        };
        if let Some(transcript) = transcript(&mut decoded) {
            transcript.segments = segments;
        }
        decoded
    }
}

fn transcript(decoded: &mut Decoded) -> Option<&mut Transcript> {
    match decoded {
        Decoded::Finished(transcript) | Decoded::Truncated(transcript) => Some(transcript),
        Decoded::Continuing | Decoded::NeedsRetry | Decoded::Failed(_) => None,
    }
}
