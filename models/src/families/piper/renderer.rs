//! The device side of one Piper model: the flow, kept just ahead of the vocoder.

use std::sync::{Mutex, MutexGuard, PoisonError};

use antiphon_actors::talker::Chunk;
use antiphon_kernels::Backend;
use anyhow::Result;

use super::flow::{Flow, FlowInput};
use super::onnx::Onnx;
use super::vocoder::{Vocoder, VocoderInput};

/// After a phrase's first chunk, the flow runs this many frames at a time, to waste less on their context.
const FLOW_FRAMES: usize = 192;

/// One of the speakers of one of the loaded models.
#[derive(Clone, Copy)]
pub struct Speaker {
    pub model: usize,
    pub number: usize,
}

/// The payload of a prepared phrase.
pub struct PhraseState {
    pub speaker: Speaker,
    /// `[frames, channels]`
    prior: Vec<f32>,
    /// The flow's output so far, in the same shape.
    latent: Mutex<Vec<f32>>,
}

impl PhraseState {
    pub fn new(speaker: Speaker, prior: Vec<f32>) -> Self {
        Self { speaker, prior, latent: Mutex::default() }
    }

    fn latent(&self) -> MutexGuard<'_, Vec<f32>> {
        self.latent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Renderer<B: Backend> {
    flow: Flow<B>,
    vocoder: Vocoder<B>,
}

impl<B: Backend> Renderer<B> {
    pub fn load(b: &B, onnx: &Onnx, max_batch: usize, step_frames: usize) -> Result<Self> {
        let vocoder = Vocoder::load(b, onnx, max_batch, step_frames)?;
        let flow_frames = FLOW_FRAMES.max(vocoder.context(&(0..step_frames), usize::from(u16::MAX)).len());
        Ok(Self { flow: Flow::load(b, onnx, max_batch, flow_frames)?, vocoder })
    }

    pub fn frame_samples(&self) -> usize {
        self.vocoder.frame_samples()
    }

    pub fn render(&mut self, b: &B, chunks: &[(&Chunk, &PhraseState)]) -> Result<Vec<Vec<f32>>> {
        let channels = self.flow.channels;
        let input = |(chunk, state): &(&Chunk, &PhraseState)| VocoderInput {
            frames: chunk.frames.clone(),
            total: chunk.phrase.frames,
            speaker: state.speaker.number,
        };
        let wanted: Vec<_> = chunks.iter().map(input).collect();
        let contexts: Vec<_> =
            wanted.iter().map(|input| self.vocoder.context(&input.frames, input.total)).collect();

        let (mut behind, mut extensions) = (Vec::new(), Vec::new());
        for ((_, state), context) in chunks.iter().zip(&contexts) {
            let done = state.latent().len() / channels;
            if done < context.end {
                let end = if done == 0 { context.end } else { context.end.max(done + FLOW_FRAMES) };
                let frames = done..end.min(state.prior.len() / channels);
                behind.push(state);
                extensions.push(FlowInput { prior: &state.prior, speaker: state.speaker.number, frames });
            }
        }
        if !behind.is_empty() {
            for (state, frames) in behind.into_iter().zip(self.flow.forward(b, &extensions)?) {
                state.latent().extend(frames);
            }
        }

        let mut latent = Vec::new();
        for ((_, state), context) in chunks.iter().zip(contexts) {
            latent.extend(&state.latent()[context.start * channels..context.end * channels]);
        }
        self.vocoder.forward(b, &wanted, &latent)
    }
}
