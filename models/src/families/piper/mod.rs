//! Piper voices (VITS) as phrase talkers.
//!
//! The processor runs the small, irregular networks on the host, once a phrase: the text encoder and the
//! duration predictor, which give a prior of latent frames. The model runs the heavy ones on the device, in
//! windows: the flow, then the vocoder. Those never go below 16 bits, since their rounding would be heard.

mod durations;
mod family;
mod flow;
mod host_layers;
mod locate;
mod onnx;
mod processor;
mod renderer;
mod speakers;
#[cfg(test)]
mod tests;
mod text_encoder;
mod vocoder;
mod voice_config;

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use antiphon_actors::talker::{Chunk, PhraseLimits, PhraseModel, Rendered};
use antiphon_actors::{Budget, Failure};
use antiphon_config::TalkerConfig;
use antiphon_kernels::Backend;
use anyhow::{Context, Result};

pub use self::family::Piper;
use self::locate::locate;
use self::onnx::Onnx;
use self::processor::Processor;
use self::renderer::{PhraseState, Renderer};
use self::voice_config::VoiceConfig;
use crate::error::internal;
use crate::loading::source::read_json;
use crate::reading::pronunciations;

pub struct PiperModel<B: Backend> {
    backend: Rc<B>,
    /// One for each loaded model, in the processor's order.
    renderers: Vec<Renderer<B>>,
}

pub fn load<B: Backend>(
    backend: &Rc<B>,
    config: &TalkerConfig,
    max_batch: usize,
    budget: &Budget,
) -> Result<(PiperModel<B>, Processor)> {
    let mut processor = Processor::new(pronunciations(config)?);
    let (mut renderers, mut files) = (Vec::new(), Vec::new());
    let mut add = |model: &str| {
        let (source, file) = locate(model)?;
        let voice_config: VoiceConfig = read_json(&source.file(&format!("{file}.json"))?)?;
        voice_config.check()?;
        let path = source.file(&file)?;
        if files.contains(&path) {
            return Ok(());
        }
        let onnx = Onnx::read(&path)?;
        let renderer = Renderer::load(&**backend, &onnx, max_batch, budget.vocoder_frames)?;
        let (sample_rate, frame_samples) = (voice_config.audio.sample_rate, renderer.frame_samples());
        let limits = PhraseLimits {
            max_batch,
            sample_rate,
            frame_samples,
            step_frames: budget.vocoder_frames,
            head_start: Duration::ZERO,
        };
        let name = Path::new(&file).file_stem().unwrap_or_default().to_string_lossy();
        processor.add(&name, voice_config, &onnx, limits)?;
        renderers.push(renderer);
        files.push(path);
        anyhow::Ok(())
    };
    add(&config.model)?;
    for model in &config.voices {
        tracing::info!("loading the voice {model}");
        add(model).with_context(|| format!("cannot load {model:?} of talker.voices"))?;
    }
    Ok((PiperModel { backend: Rc::clone(backend), renderers }, processor))
}

/// `range` and `reach` more on each side, within `0..len`.
fn widen(range: &Range<usize>, reach: usize, len: usize) -> Range<usize> {
    range.start.saturating_sub(reach)..len.min(range.end + reach)
}

impl<B: Backend> PiperModel<B> {
    /// Each model renders its own chunks in one batch, whichever of its speakers they are for.
    fn render_chunks(&mut self, chunks: &[Chunk]) -> Result<Vec<Vec<f32>>> {
        let states =
            chunks.iter().map(|chunk| chunk.phrase.payload.get().context("a phrase of another talker"));
        let states: Vec<&PhraseState> = states.collect::<Result<_>>()?;
        let mut audio = vec![Vec::new(); chunks.len()];
        for (model, renderer) in self.renderers.iter_mut().enumerate() {
            let indices = || (0..chunks.len()).filter(|&index| states[index].speaker.model == model);
            let batch: Vec<_> = indices().map(|index| (&chunks[index], states[index])).collect();
            if !batch.is_empty() {
                for (index, samples) in indices().zip(renderer.render(&self.backend, &batch)?) {
                    audio[index] = samples;
                }
            }
        }
        Ok(audio)
    }
}

impl<B: Backend> PhraseModel for PiperModel<B> {
    fn render(&mut self, chunks: &[Chunk]) -> Result<Vec<Rendered>, Failure> {
        Ok(self.render_chunks(chunks).map_err(internal)?.into_iter().map(Rendered::Chunk).collect())
    }
}
