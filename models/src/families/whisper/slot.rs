//! One clip's slot in the decoder, and the passes that it goes through: the check for a change of language, the
//! text, the check on a call's context, segment times, then word times.

use antiphon_actors::asr::{Admission, Decoded, Detail, Segment, Transcript};
use antiphon_kernels::{Sampled, SamplingParams};
use anyhow::Result;

use super::alignment::{Aligner, loudness};
use super::context::ContextCheck;
use super::decoding::GreedyDecoding;
use super::languages::LanguageCheck;
use super::segments::Segmenter;
use super::tokens::{Sequence, SpecialTokens};
use super::window::{FULL_WINDOW, silence_pages};
use super::{Processor, draft, repeats};
use crate::nn::decoder::SequenceInput;

pub struct Pages {
    pub text: Vec<u32>,
    /// The cross-attention pages of the clip's frames.
    pub own: Vec<u32>,
    /// Those of the stored silence that fills its window, which are the cache's first, and then `own`.
    memory: Vec<u32>,
    frames: usize,
}

impl Pages {
    pub fn new(text: Vec<u32>, own: Vec<u32>) -> Self {
        Self { text, memory: own.clone(), own, frames: FULL_WINDOW }
    }

    pub fn frames(&self) -> usize {
        self.frames
    }

    pub fn set_frames(&mut self, frames: usize) {
        let silence = 1..=silence_pages(frames) as u32;
        (self.frames, self.memory) = (frames, silence.chain(self.own.iter().copied()).collect());
    }

    /// The keys that cross-attention reads, and their pages.
    pub fn memory(&self) -> (usize, &[u32]) {
        (FULL_WINDOW, &self.memory)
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
    samples: Vec<f32>,
    text: GreedyDecoding,
    draft: Vec<u32>,
    /// The text's result, while it is being checked or timed.
    held: Option<Decoded>,
    pass: Pass,
}

enum Pass {
    Languages(LanguageCheck),
    Text,
    Context(ContextCheck),
    Segments(Segmenter),
    Words(Aligner),
}

impl Passes {
    pub fn new(processor: &Processor, samples: &[f32], admission: &Admission, pages: &Pages) -> Result<Self> {
        let Admission { params, attempt, pauses, draft, .. } = admission;
        let special = &processor.tokens;
        let detects_language =
            params.language.is_none() && !special.languages.is_empty() && !special.is_random;
        let languages = LanguageCheck::new(samples.len(), pauses).filter(|_| detects_language);
        Ok(Self {
            draft: special.encode_text(draft)?,
            detail: params.detail,
            samples: samples.to_vec(),
            text: GreedyDecoding::new(
                special,
                params,
                *attempt,
                samples.len(),
                processor.context,
                pages.frames < FULL_WINDOW,
            ),
            held: None,
            pass: languages.map_or(Pass::Text, Pass::Languages),
        })
    }

    /// The sequence to decode, and the sampling parameters of its next token. The checks and word alignment
    /// take no part in a decode step.
    pub fn next_input<'a>(
        &'a self,
        special: &'a SpecialTokens,
    ) -> Option<(&'a Sequence, SamplingParams<'a>)> {
        match &self.pass {
            Pass::Text => Some((&self.text.sequence, self.text.sampling_params(special))),
            Pass::Segments(segmenter) => Some((&segmenter.sequence, segmenter.sampling_params())),
            Pass::Languages(_) | Pass::Context(_) | Pass::Words(_) => None,
        }
    }

    /// The draft's tokens that may follow the text, as inputs to the step that samples the next.
    pub fn draft_inputs<'a>(
        &'a self,
        processor: &'a Processor,
        pages: &'a Pages,
    ) -> impl Iterator<Item = SequenceInput<'a>> {
        let is_writing = matches!(self.pass, Pass::Text) && self.text.has_begun();
        let tokens = if is_writing { draft::continuation(&self.draft, self.text.text()) } else { &[] };
        tokens.chunks(1).zip(self.text.sequence.tokens.len()..processor.context).map(|(tokens, start)| {
            SequenceInput {
                tokens,
                start,
                pages: &pages.text,
                memory: Some(pages.memory()),
                sampling: Some(SamplingParams {
                    allowed: Some(&processor.tokens.text_mask),
                    ..SamplingParams::GREEDY
                }),
            }
        })
    }

    /// Whether the text has come to this token at this position, and to no more.
    pub fn has_reached(&self, position: usize, token: u32) -> bool {
        let Sequence { tokens, cached } = &self.text.sequence;
        matches!(self.pass, Pass::Text) && *cached == position && tokens[position..] == [token]
    }

    pub fn aligner(&mut self) -> Option<&mut Aligner> {
        if let Pass::Words(aligner) = &mut self.pass { Some(aligner) } else { None }
    }

    pub fn is_checking(&self) -> bool {
        matches!(self.pass, Pass::Languages(_) | Pass::Context(_))
    }

    /// The sequences of a check's next step.
    pub fn check_inputs<'a>(
        &'a self,
        special: &'a SpecialTokens,
        pages: &'a Pages,
        max_batch: usize,
    ) -> Vec<SequenceInput<'a>> {
        match &self.pass {
            Pass::Languages(check) => check.inputs(special, pages).take(max_batch).collect(),
            Pass::Context(check) => check.inputs(pages).take(max_batch).collect(),
            Pass::Text | Pass::Segments(_) | Pass::Words(_) => Vec::new(),
        }
    }

    pub fn accept_check(&mut self, sampled: &[Sampled], processor: &Processor) -> Result<Decoded> {
        match &mut self.pass {
            Pass::Languages(check) => {
                if check.accept(sampled) {
                    let change = check.change();
                    self.pass = Pass::Text;
                    return Ok(change.map_or(Decoded::Continuing, Decoded::NeedsSplit));
                }
            }
            Pass::Context(check) => {
                if check.accept(sampled) {
                    let stands = check.is_plausible(&processor.tokens.vocabulary, &self.text.call_context)?;
                    if let Some(decoded) = self.held.take().filter(|_| stands) {
                        return self.finish_text(decoded, processor);
                    }
                    self.text.restart_without_context(&processor.tokens);
                    self.pass = Pass::Text;
                }
            }
            Pass::Text | Pass::Segments(_) | Pass::Words(_) => {}
        }
        Ok(Decoded::Continuing)
    }

    /// Takes the result of a step that ran `count` tokens of the sequence.
    pub fn accept(
        &mut self,
        count: usize,
        sampled: Option<Sampled>,
        processor: &Processor,
    ) -> Result<Decoded> {
        let special = &processor.tokens;
        if let Pass::Segments(segmenter) = &mut self.pass {
            segmenter.sequence.cached += count;
            let segments = sampled.and_then(|sampled| segmenter.accept(sampled, special));
            if self.detail == Detail::Segments {
                return Ok(self.finish(segments));
            }
            if let Some(segments) = segments {
                let loudness = loudness(&self.samples);
                self.pass = Pass::Words(Aligner::new(self.text.control_tokens(special), segments, loudness));
            }
            return Ok(Decoded::Continuing);
        }

        self.text.sequence.cached += count;
        let Some(sampled) = sampled else { return Ok(Decoded::Continuing) };
        match self.text.accept(sampled, special)? {
            Decoded::Continuing => {}
            decoded if !self.text.has_context() => return self.finish_text(decoded, processor),
            decoded @ Decoded::Finished(_) => {
                let check =
                    ContextCheck::new(&self.text.control_tokens(special), self.text.text(), special.end);
                (self.pass, self.held) = (Pass::Context(check), Some(decoded));
            }
            _ => self.text.restart_without_context(special),
        }
        Ok(Decoded::Continuing)
    }

    /// Corrects the text's result, and holds it back if it needs times.
    fn finish_text(&mut self, mut decoded: Decoded, processor: &Processor) -> Result<Decoded> {
        let special = &processor.tokens;
        if let Decoded::Finished(transcript) = &mut decoded
            && let Some(text) = repeats::recount(&transcript.text, &self.samples)?
        {
            let tokens = special.vocabulary.encode(&special.vocabulary.escape(&text))?;
            *transcript = self.text.transcript(&tokens, special)?;
        }
        let untimed = transcript(&mut decoded).filter(|_| self.detail >= Detail::Segments);
        let Some(clip) = untimed.and_then(|transcript| transcript.segments.pop()) else { return Ok(decoded) };
        let segmenter = Segmenter::new(special, &self.text.sot_sequence(special), clip, processor.context);
        (self.pass, self.held) = (Pass::Segments(segmenter), Some(decoded));
        Ok(Decoded::Continuing)
    }

    /// The text's result, once its timed segments are there.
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
        Decoded::Continuing | Decoded::NeedsRetry | Decoded::NeedsSplit(_) | Decoded::Failed(_) => None,
    }
}
