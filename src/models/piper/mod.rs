//! Piper voices (VITS) as talkers.
//!
//! The small, irregular half runs on the host once a phrase: text encoder and durations, giving a prior of
//! latent frames. The heavy half runs on the device in windows: the flow, then the vocoder. It stays in f32
//! at every precision, since its rounding would be heard.

mod durations;
mod flow;
mod front;
mod host_layers;
mod onnx;
#[cfg(test)]
mod tests;
mod text_encoder;
mod vocoder;

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Mutex, MutexGuard, PoisonError};

use antiphon_actors::Failure;
use antiphon_actors::talker::{Chunk, TalkerLimits, TalkerModel};
use antiphon_kernels::Backend;
use anyhow::{Context, Result, bail};

use self::flow::Flow;
use self::front::{Description, Front};
use self::onnx::Voice;
use self::vocoder::Vocoder;
use super::internal;
use super::source::{Source, read_json};

const VOICES_REPOSITORY: &str = "rhasspy/piper-voices";
const DEFAULT_VOICE: &str = "en_US-ljspeech-medium";
/// About 1.5 s of audio: some tens of milliseconds on two cores.
const STEP_FRAMES: usize = 128;
/// After a phrase's first chunk, the flow runs this many frames at a time, to waste less on their context.
const FLOW_FRAMES: usize = 192;

/// What a score holds. Both are `[frames, channels]`.
struct Notes {
    prior: Vec<f32>,
    /// The flow's output so far.
    latent: Mutex<Vec<f32>>,
}

impl Notes {
    fn latent(&self) -> MutexGuard<'_, Vec<f32>> {
        self.latent.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Piper<B: Backend> {
    backend: Rc<B>,
    flow: Flow<B>,
    vocoder: Vocoder<B>,
}

pub fn load<B: Backend>(backend: &Rc<B>, model: &str, max_batch: usize) -> Result<(Piper<B>, Front)> {
    let (source, file) = locate(model)?;
    let description: Description = read_json(&source.file(&format!("{file}.json"))?)?;
    description.check()?;
    let voice = Voice::read(&source.file(&file)?)?;
    let vocoder = Vocoder::load(&**backend, &voice, max_batch, STEP_FRAMES)?;
    let flow_frames = FLOW_FRAMES.max(vocoder.context(&(0..STEP_FRAMES), usize::from(u16::MAX)).len());
    let (sample_rate, frame_samples) = (description.audio.sample_rate, vocoder.frame_samples());
    let limits = TalkerLimits { max_batch, sample_rate, frame_samples, step_frames: STEP_FRAMES };
    let flow = Flow::load(&**backend, &voice, max_batch, flow_frames)?;
    Ok((Piper { backend: Rc::clone(backend), flow, vocoder }, Front::load(description, &voice, limits)?))
}

/// Finds the `.onnx` file of `VOICE`, `FILE.onnx`, `FOLDER`, `FOLDER:VOICE`, `REPOSITORY` or `REPOSITORY:VOICE`.
fn locate(model: &str) -> Result<(Source, String)> {
    let path = Path::new(model);
    if let Some((folder, file)) = path.parent().zip(path.file_name()).filter(|_| path.is_file()) {
        return Ok((Source::Folder(folder.to_owned()), file.to_string_lossy().into_owned()));
    }
    let (place, voice) = match model.rsplit_once(':').filter(|_| !path.exists()) {
        Some((place, voice)) => (place, Some(voice)),
        None if !path.exists() && catalogue_path(model).is_some() => (VOICES_REPOSITORY, Some(model)),
        None => (model, None),
    };
    let source = Source::open(place)?;
    let file = match (&source, voice) {
        (Source::Folder(folder), None) => only_voice(folder)?,
        (_, voice) => {
            let voice = voice.unwrap_or(DEFAULT_VOICE);
            let flat = format!("{voice}.onnx");
            let catalogued = catalogue_path(voice).filter(|_| source.local(&flat).is_none());
            catalogued
                .filter(|file| place == VOICES_REPOSITORY || source.local(file).is_some())
                .unwrap_or(flat)
        }
    };
    Ok((source, file))
}

/// Where Piper's own collection keeps a voice named `language_REGION-speaker-quality`.
fn catalogue_path(voice: &str) -> Option<String> {
    let [locale, speaker, quality] = voice.split('-').collect::<Vec<_>>()[..] else { return None };
    let (language, _) = locale.split_once('_').filter(|_| !voice.contains(['/', '.']))?;
    Some(format!("{language}/{locale}/{speaker}/{quality}/{voice}.onnx"))
}

fn only_voice(folder: &Path) -> Result<String> {
    let names = std::fs::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut voices: Vec<String> =
        names.filter(|name| name.ends_with(".onnx") && !name.starts_with('.')).collect();
    match voices.len() {
        0 => bail!("the folder holds no Piper voice (an .onnx file with its .onnx.json)"),
        1 => Ok(voices.remove(0)),
        _ => bail!("the folder holds several voices: give the path of one of {}", voices.join(", ")),
    }
}

/// `range` and `reach` more on each side, within `0..len`.
fn widen(range: &Range<usize>, reach: usize, len: usize) -> Range<usize> {
    range.start.saturating_sub(reach)..len.min(range.end + reach)
}

impl<B: Backend> Piper<B> {
    fn render_chunks(&mut self, chunks: &[Chunk]) -> Result<Vec<Vec<f32>>> {
        let channels = self.flow.channels;
        let notes =
            chunks.iter().map(|chunk| chunk.score.notes.downcast_ref().context("a score of another voice"));
        let notes: Vec<&Notes> = notes.collect::<Result<_>>()?;
        let wanted: Vec<_> = chunks.iter().map(|chunk| (chunk.frames.clone(), chunk.score.frames)).collect();
        let contexts: Vec<_> =
            wanted.iter().map(|(frames, total)| self.vocoder.context(frames, *total)).collect();

        let (mut behind, mut extensions) = (Vec::new(), Vec::new());
        for (notes, context) in notes.iter().zip(&contexts) {
            let done = notes.latent().len() / channels;
            if done < context.end {
                let end = if done == 0 { context.end } else { context.end.max(done + FLOW_FRAMES) };
                behind.push(notes);
                extensions.push((&notes.prior[..], done..end.min(notes.prior.len() / channels)));
            }
        }
        if !behind.is_empty() {
            for (notes, frames) in behind.into_iter().zip(self.flow.forward(&self.backend, &extensions)?) {
                notes.latent().extend(frames);
            }
        }

        let mut latent = Vec::new();
        for (notes, context) in notes.iter().zip(contexts) {
            latent.extend(&notes.latent()[context.start * channels..context.end * channels]);
        }
        self.vocoder.forward(&self.backend, &wanted, &latent)
    }
}

impl<B: Backend> TalkerModel for Piper<B> {
    fn render(&mut self, chunks: &[Chunk]) -> Result<Vec<Vec<f32>>, Failure> {
        self.render_chunks(chunks).map_err(internal)
    }
}
