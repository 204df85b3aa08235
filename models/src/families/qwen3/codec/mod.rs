//! A codec talker, which makes a frame of codes for each token of text, and the vocoder that turns frames into
//! audio.
//!
//! A step decodes its frames one after the other, each as one graph replay for all the streams that still need
//! one, and then runs the vocoder as one more. Each slot has KV pages of its own, for its talker prefill and all its
//! frames.

mod causal;
mod cloned;
mod codebooks;
mod config;
mod frames;
mod load;
mod predictor;
mod processor;
mod prompt;
mod vocoder;

use std::rc::Rc;

use antiphon_actors::Failure;
use antiphon_actors::talker::{CodecModel, DecodeChunk, DecodedAudio, PrefillChunk};
use antiphon_actors::thinker::uniform;
use antiphon_kernels::{BLANK, Backend, MAX_ADJUSTMENTS, PAGE_TOKENS, SamplingParams, Span, TokenMask};
use anyhow::Result;

pub use self::cloned::VoiceRules;
pub use self::codebooks::centroids;
pub use self::config::{CodecConfig, SpecialTokens};
use self::frames::{FrameDecoder, FrameInput, PrefillInput};
pub use self::load::{Parts, load};
pub use self::processor::{Cloning, Languages, Processor, TalkerSpec};
use self::prompt::Draft;
pub use self::prompt::{Input, Prompt, Row, Sound};
pub use self::vocoder::{Chunk, Vocoder, VocoderConfig};
use crate::error::internal;

/// The sampling parameters of frames, and the ids that start, end and pad a stream.
struct SamplingRules {
    first_code: SamplingParams<'static>,
    other_codes: SamplingParams<'static>,
    min_frames: usize,
    /// The masks on the first code: before `min_frames`, and from then on.
    allowed: [TokenMask; 2],
    start_code: u32,
    end_code: u32,
    special_tokens: SpecialTokens,
}

#[derive(Clone, Default)]
struct Slot {
    pages: Vec<u32>,
    /// The next frame's input.
    last_frame: Vec<u32>,
    /// The distinct first codes so far, latest last, for the repetition penalty.
    penalised: Vec<(u32, f32)>,
    /// Both are of the last frame that was tried.
    ended: bool,
    failed: bool,
}

pub struct CodecTalker<B: Backend> {
    backend: Rc<B>,
    /// The vocoder's. It is in f32 unless the settings say otherwise, since a sample in bf16 has only eight bits.
    exact: Rc<B>,
    frames: FrameDecoder<B>,
    pub vocoder: Vocoder<B>,
    rules: SamplingRules,
    slots: Vec<Slot>,
}

impl<B: Backend> CodecTalker<B> {
    fn new(
        [backend, exact]: [Rc<B>; 2],
        frames: FrameDecoder<B>,
        vocoder: Vocoder<B>,
        rules: SamplingRules,
    ) -> Self {
        let pages = frames.slot_rows.div_ceil(PAGE_TOKENS);
        let slot = |index: usize| Slot {
            pages: (1 + (index * pages) as u32..).take(pages).collect(),
            ..Slot::default()
        };
        Self { slots: (0..frames.slots).map(slot).collect(), backend, exact, frames, vocoder, rules }
    }

    /// Samples each stream's codes, frame after frame. A stream gets fewer frames than it asked for if it
    /// reaches its end, or if the step yields.
    pub fn sample_codes(
        &mut self,
        chunks: &[DecodeChunk],
        should_yield: &dyn Fn() -> bool,
    ) -> Result<Vec<Vec<u32>>> {
        let (groups, rules) = (self.frames.groups(), &self.rules);
        for chunk in chunks.iter().filter(|chunk| chunk.first_frame == 0) {
            let slot = &mut self.slots[chunk.slot];
            let start = || [rules.start_code].into_iter().chain(vec![BLANK; groups - 1]).collect();
            slot.last_frame = Prompt::of(&chunk.prefill)?.preamble().last().cloned().unwrap_or_else(start);
            slot.penalised.clear();
        }
        let mut codes = vec![Vec::new(); chunks.len()];
        for step in 0.. {
            let wants =
                |&index: &usize| step < chunks[index].text.len() && codes[index].len() == step * groups;
            let active: Vec<_> = (0..chunks.len()).filter(wants).collect();
            if active.is_empty() || (step > 0 && should_yield()) {
                break;
            }
            let frame = |&index: &usize| rules.frame(&chunks[index], step, &self.slots[chunks[index].slot]);
            let sampled =
                self.frames.sample(&self.backend, &active.iter().map(frame).collect::<Result<Vec<_>>>()?)?;
            for (&index, frame) in active.iter().zip(sampled) {
                let slot = &mut self.slots[chunks[index].slot];
                slot.failed = frame.is_none();
                let frame = frame.filter(|frame| frame[0] != rules.end_code);
                slot.ended = frame.is_none();
                let Some(frame) = frame else { continue };
                slot.last_frame.copy_from_slice(&frame);
                slot.penalised.retain(|&(code, _)| code != frame[0]);
                slot.penalised.push((frame[0], 0.0));
                codes[index].extend(frame);
            }
        }
        Ok(codes)
    }

    /// Runs the vocoder on what [`sample_codes`](Self::sample_codes) gave.
    pub fn vocode(&mut self, chunks: &[DecodeChunk], codes: &[Vec<u32>]) -> Result<Vec<DecodedAudio>> {
        let inputs = chunks.iter().zip(codes).map(|(chunk, codes)| {
            let first_frame = Prompt::of(&chunk.prefill)?.preamble().len() + chunk.first_frame;
            Ok(Chunk { slot: chunk.slot, first_frame, codes })
        });
        let waveforms = self.vocoder.render(&self.exact, &inputs.collect::<Result<Vec<_>>>()?)?;
        let decoded = |((chunk, codes), samples): ((&DecodeChunk, &Vec<u32>), _)| {
            let frames = codes.len() / self.frames.groups();
            DecodedAudio {
                samples,
                frames,
                ended: self.slots[chunk.slot].ended,
                failed: self.slots[chunk.slot].failed,
            }
        };
        Ok(chunks.iter().zip(codes).zip(waveforms).map(decoded).collect())
    }
}

impl SamplingRules {
    fn frame<'a>(&'a self, chunk: &DecodeChunk, step: usize, slot: &'a Slot) -> Result<FrameInput<'a>> {
        let (prefill, frame, groups) =
            (&Prompt::of(&chunk.prefill)?.rows, chunk.first_frame + step, slot.last_frame.len());
        let penalised = &slot.penalised[slot.penalised.len().saturating_sub(MAX_ADJUSTMENTS)..];
        let allowed = &self.allowed[usize::from(frame >= self.min_frames)];
        let params = |group: usize| {
            let first = SamplingParams { adjustments: penalised, allowed: Some(allowed), ..self.first_code };
            let params = if group == 0 { first } else { self.other_codes };
            let temperature = chunk.temperature.unwrap_or(params.temperature);
            SamplingParams {
                temperature,
                uniform: uniform(chunk.seed, (frame * groups + group) as u64),
                ..params
            }
        };
        Ok(FrameInput {
            token: self.special_tokens.token(chunk.text[step]),
            codes: &slot.last_frame,
            span: Span { rows: 1, keys: prefill.len() + frame + 1, pages: &slot.pages },
            position: prefill.last().map_or(0, |row| row.position[0] + 1) + frame as u32,
            sampling: (0..groups).map(params).collect(),
        })
    }
}

impl<B: Backend> CodecModel for CodecTalker<B> {
    fn prefill(&mut self, prefills: &[PrefillChunk]) -> Result<(), Failure> {
        let mut inputs = Vec::new();
        for PrefillChunk { slot, prefill, rows } in prefills {
            let span = Span { rows: rows.len(), keys: rows.end, pages: &self.slots[*slot].pages };
            inputs.push(PrefillInput {
                rows: &Prompt::of(prefill).map_err(internal)?.rows[rows.clone()],
                span,
            });
        }
        self.frames.prefill(&self.backend, &inputs).map_err(internal)
    }

    fn prime(&mut self, PrefillChunk { slot, prefill, rows }: &PrefillChunk) -> Result<(), Failure> {
        let frames = Prompt::of(prefill).map_err(internal)?.preamble();
        let chunk = Chunk { slot: *slot, first_frame: rows.start, codes: &frames[rows.clone()].concat() };
        self.vocoder.prime(&self.exact, &chunk, frames.len()).map_err(internal)
    }

    fn decode(
        &mut self,
        chunks: &[DecodeChunk],
        should_yield: &dyn Fn() -> bool,
    ) -> Result<Vec<DecodedAudio>, Failure> {
        self.sample_codes(chunks, should_yield)
            .and_then(|codes| self.vocode(chunks, &codes))
            .map_err(internal)
    }
}
