//! Piper voices (VITS) as talkers.
//!
//! The small, irregular half runs on the host once a phrase: text encoder and durations, giving a prior of
//! latent frames. The heavy half runs on the device in windows: the flow, then the vocoder. It never goes
//! below 16 bits, since its rounding would be heard.

mod description;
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

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use antiphon_actors::talker::{Chunk, PhraseLimits, PhraseModel};
use antiphon_actors::{Budget, Failure};
use antiphon_config::TalkerConfig;
use antiphon_kernels::Backend;
use anyhow::{Context, Result};

use self::description::Description;
pub use self::family::Piper;
use self::locate::locate;
use self::onnx::Onnx;
use self::processor::Processor;
use self::renderer::{Notes, Renderer};
use crate::error::internal;
use crate::loading::source::read_json;

pub struct PiperModel<B: Backend> {
    backend: Rc<B>,
    /// One for each model, in the front's order.
    renderers: Vec<Renderer<B>>,
}

pub fn load<B: Backend>(
    backend: &Rc<B>,
    config: &TalkerConfig,
    max_batch: usize,
    budget: &Budget,
) -> Result<(PiperModel<B>, Processor)> {
    let (mut renderers, mut processor, mut files) = (Vec::new(), Processor::default(), Vec::new());
    let mut add = |model: &str| {
        let (source, file) = locate(model)?;
        let description: Description = read_json(&source.file(&format!("{file}.json"))?)?;
        description.check()?;
        let path = source.file(&file)?;
        if files.contains(&path) {
            return Ok(());
        }
        let onnx = Onnx::read(&path)?;
        let renderer = Renderer::load(&**backend, &onnx, max_batch, budget.vocoder_frames)?;
        let (sample_rate, frame_samples) = (description.audio.sample_rate, renderer.frame_samples());
        let limits =
            PhraseLimits { max_batch, sample_rate, frame_samples, step_frames: budget.vocoder_frames };
        let name = Path::new(&file).file_stem().unwrap_or_default().to_string_lossy();
        processor.add(&name, description, &onnx, limits)?;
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
        let notes =
            chunks.iter().map(|chunk| chunk.phrase.payload.get().context("a score of another talker"));
        let notes: Vec<&Notes> = notes.collect::<Result<_>>()?;
        let mut audio = vec![Vec::new(); chunks.len()];
        for (model, renderer) in self.renderers.iter_mut().enumerate() {
            let places = || (0..chunks.len()).filter(|&place| notes[place].speaker.model == model);
            let batch: Vec<_> = places().map(|place| (&chunks[place], notes[place])).collect();
            if !batch.is_empty() {
                for (place, samples) in places().zip(renderer.render(&self.backend, &batch)?) {
                    audio[place] = samples;
                }
            }
        }
        Ok(audio)
    }
}

impl<B: Backend> PhraseModel for PiperModel<B> {
    fn render(&mut self, chunks: &[Chunk]) -> Result<Vec<Vec<f32>>, Failure> {
        self.render_chunks(chunks).map_err(internal)
    }
}
