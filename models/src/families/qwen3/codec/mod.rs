//! A talker that makes a frame of codes for each token of text, and the vocoder that turns frames into sound.
//!
//! A step runs its frames one after the other, each a single replay for all the streams that still want one, and
//! then the vocoder once. Each slot has pages of its own, for its cue and all the frames that it may have.

mod causal;
mod codebooks;
mod config;
mod frames;
mod load;
mod predictor;
mod processor;
mod vocoder;

use std::rc::Rc;
use std::sync::Arc;

use antiphon_actors::Failure;
use antiphon_actors::talker::{
    CodecModel, DecodeChunk, DecodedAudio, PrefillChunk, TalkerPrefill, TextInput,
};
use antiphon_actors::thinker::uniform;
use antiphon_kernels::{
    BLANK, Backend, MAX_ADJUSTMENTS, PAGE_TOKENS, Position, SamplingParams, Span, TokenMask,
};
use anyhow::{Context, Result};

pub use self::config::{Codes, Marks};
use self::frames::{Frame, Frames, Reading};
pub use self::load::{Parts, load};
pub use self::processor::{Languages, Processor, Spec};
pub use self::vocoder::{Chunk, Vocoder, VocoderConfig};
use crate::error::internal;

/// One row that the talker reads before it speaks.
#[derive(Clone)]
pub struct Row {
    pub input: Input,
    /// A code whose embedding is added.
    pub code: Option<u32>,
    pub position: Position,
}

#[derive(Clone)]
pub enum Input {
    Token(u32),
    /// The thinker's state at a row of sound or picture.
    State(Arc<[f32]>),
}

/// What a cue's notes hold.
pub fn rows_of(prefill: &TalkerPrefill) -> Result<&[Row]> {
    prefill.payload.get::<Vec<Row>>().map(Vec::as_slice).context("a cue for another talker")
}

/// How frames are drawn, and the ids that steer them.
struct Rules {
    first_code: SamplingParams<'static>,
    other_codes: SamplingParams<'static>,
    least_frames: usize,
    /// The first codes that may come before so many frames, and after.
    allowed: [TokenMask; 2],
    start_code: u32,
    end_code: u32,
    end_token: u32,
    pad_token: u32,
}

#[derive(Clone, Default)]
struct Slot {
    pages: Vec<u32>,
    /// The next frame's input.
    last_frame: Vec<u32>,
    /// The distinct first codes so far, latest last, which are penalised.
    heard: Vec<(u32, f32)>,
    failed: bool,
}

pub struct Codec<B: Backend> {
    backend: Rc<B>,
    frames: Frames<B>,
    pub vocoder: Vocoder<B>,
    rules: Rules,
    slots: Vec<Slot>,
}

impl<B: Backend> Codec<B> {
    fn new(backend: Rc<B>, frames: Frames<B>, vocoder: Vocoder<B>, rules: Rules) -> Self {
        let pages = frames.slot_rows.div_ceil(PAGE_TOKENS);
        let slot = |index: usize| Slot {
            pages: (1 + (index * pages) as u32..).take(pages).collect(),
            ..Slot::default()
        };
        Self { slots: (0..frames.slots).map(slot).collect(), backend, frames, vocoder, rules }
    }

    /// Each stride's codes, frame after frame. One that came to its end has fewer than it wanted.
    pub fn draw_codes(&mut self, strides: &[DecodeChunk]) -> Result<Vec<Vec<u32>>> {
        let (groups, rules) = (self.frames.groups(), &self.rules);
        for stride in strides.iter().filter(|stride| stride.first_frame == 0) {
            let slot = &mut self.slots[stride.slot];
            slot.last_frame = [rules.start_code].into_iter().chain(vec![BLANK; groups - 1]).collect();
            slot.heard.clear();
        }
        let mut codes = vec![Vec::new(); strides.len()];
        for turn in 0.. {
            let wants =
                |&index: &usize| turn < strides[index].text.len() && codes[index].len() == turn * groups;
            let going: Vec<_> = (0..strides.len()).filter(wants).collect();
            if going.is_empty() {
                break;
            }
            let frame = |&index: &usize| rules.frame(&strides[index], turn, &self.slots[strides[index].slot]);
            let drawn =
                self.frames.draw(&self.backend, &going.iter().map(frame).collect::<Result<Vec<_>>>()?)?;
            for (&index, frame) in going.iter().zip(drawn) {
                let slot = &mut self.slots[strides[index].slot];
                slot.failed = frame.is_none();
                let Some(frame) = frame.filter(|frame| frame[0] != rules.end_code) else { continue };
                slot.last_frame.copy_from_slice(&frame);
                slot.heard.retain(|&(code, _)| code != frame[0]);
                slot.heard.push((frame[0], 0.0));
                codes[index].extend(frame);
            }
        }
        Ok(codes)
    }

    /// The sound of what [`draw_codes`](Self::draw_codes) gave.
    pub fn voice(&mut self, strides: &[DecodeChunk], codes: &[Vec<u32>]) -> Result<Vec<DecodedAudio>> {
        let chunks = strides.iter().zip(codes).map(|(stride, codes)| Chunk {
            slot: stride.slot,
            first_frame: stride.first_frame,
            codes,
        });
        let sounds = self.vocoder.render(&self.backend, &chunks.collect::<Vec<_>>())?;
        let spoken = |((stride, codes), samples): ((&DecodeChunk, &Vec<u32>), _)| {
            let frames = codes.len() / self.frames.groups();
            DecodedAudio {
                samples,
                frames,
                ended: frames < stride.text.len(),
                failed: self.slots[stride.slot].failed,
            }
        };
        Ok(strides.iter().zip(codes).zip(sounds).map(spoken).collect())
    }
}

impl Rules {
    fn frame<'a>(&'a self, stride: &DecodeChunk, turn: usize, slot: &'a Slot) -> Result<Frame<'a>> {
        let (prefill, frame, groups) =
            (rows_of(&stride.prefill)?, stride.first_frame + turn, slot.last_frame.len());
        let heard = &slot.heard[slot.heard.len().saturating_sub(MAX_ADJUSTMENTS)..];
        let allowed = &self.allowed[usize::from(frame >= self.least_frames)];
        let draw = |group: usize| {
            let first = SamplingParams { adjustments: heard, allowed: Some(allowed), ..self.first_code };
            let draw = if group == 0 { first } else { self.other_codes };
            let temperature = stride.temperature.unwrap_or(draw.temperature);
            SamplingParams {
                temperature,
                uniform: uniform(stride.seed, (frame * groups + group) as u64),
                ..draw
            }
        };
        Ok(Frame {
            token: match stride.text[turn] {
                TextInput::Token(token) => token,
                TextInput::End => self.end_token,
                TextInput::Pad => self.pad_token,
            },
            codes: &slot.last_frame,
            span: Span { rows: 1, keys: prefill.len() + frame + 1, pages: &slot.pages },
            position: prefill.last().map_or(0, |row| row.position[0] + 1) + frame as u32,
            draws: (0..groups).map(draw).collect(),
        })
    }
}

impl<B: Backend> CodecModel for Codec<B> {
    fn prefill(&mut self, prefills: &[PrefillChunk]) -> Result<(), Failure> {
        let mut readings = Vec::new();
        for PrefillChunk { slot, prefill, rows } in prefills {
            let span = Span { rows: rows.len(), keys: rows.end, pages: &self.slots[*slot].pages };
            readings.push(Reading { rows: &rows_of(prefill).map_err(internal)?[rows.clone()], span });
        }
        self.frames.read(&self.backend, &readings).map_err(internal)
    }

    fn decode(&mut self, strides: &[DecodeChunk]) -> Result<Vec<DecodedAudio>, Failure> {
        self.draw_codes(strides).and_then(|codes| self.voice(strides, &codes)).map_err(internal)
    }
}
