//! The device side of Kokoro: which phrases share a step, and what each has come to between steps.

use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use antiphon_actors::talker::{Chunk, PhraseAudio, PhraseModel, Rendered};
use antiphon_actors::{Budget, Failure};
use antiphon_kernels::Backend;
use anyhow::{Context, Result, bail};

use super::generator::{Generator, Pass, Signals};
use super::prosody::{MAX_ROWS, Prosody, ProsodyPredictor};
use super::silence::Trim;
use super::weights::Weights;
use super::{MAX_FRAMES, Utterance};
use crate::error::internal;
use crate::nn::packing::prefix_within;

/// Batches that can be under way at once, so that a new reply's first phrase need not wait for others' long ones.
const SLOTS: usize = 3;
/// For a token's prosody, roughly.
const PROSODY_MULTIPLY_ADDS: usize = 100_000_000;

/// The payload of a prepared phrase, in an [`Arc`].
pub struct PhraseState {
    utterance: Utterance,
    trim: Trim,
    progress: Mutex<Progress>,
}

#[derive(Default)]
enum Progress {
    #[default]
    New,
    Predicted(Prosody),
    /// In the slot with this index.
    Generating(usize),
    Done(PhraseAudio),
}

impl PhraseState {
    pub(super) fn new(utterance: Utterance, trim: Trim) -> Self {
        Self { utterance, trim, progress: Mutex::default() }
    }

    fn is_new(&self) -> bool {
        matches!(*self.progress(), Progress::New)
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Slot<B: Backend> {
    signals: Signals<B>,
    /// The pass, and its phrases. Those of a cancelled reply are gone.
    batch: Option<(Pass, Vec<Weak<PhraseState>>)>,
}

impl<B: Backend> Slot<B> {
    fn is_free(&self) -> bool {
        self.batch.iter().flat_map(|(_, phrases)| phrases).all(|phrase| phrase.strong_count() == 0)
    }
}

pub struct Renderer<B: Backend> {
    backend: Rc<B>,
    predictor: ProsodyPredictor<B>,
    generator: Generator<B>,
    slots: Vec<Slot<B>>,
    /// The work of a step.
    multiply_adds: usize,
    /// Phrases share a pass up to this many frames. On a CPU that is few, since a frame costs as much in a batch as
    /// alone, and all in a batch wait for the last.
    batch_frames: usize,
}

impl<B: Backend> Renderer<B> {
    pub fn load(backend: Rc<B>, weights: &Weights, max_batch: usize, budget: &Budget) -> Result<Self> {
        // Kokoro's frames are twice as long as the budget's.
        let (b, batch_frames) = (&*backend, budget.vocoder_frames / 2);
        let frames = batch_frames.max(MAX_FRAMES);
        let slot = |_| Ok(Slot { signals: Signals::new(b, max_batch, frames)?, batch: None });
        Ok(Self {
            predictor: ProsodyPredictor::load(b, weights, max_batch)?,
            generator: Generator::load(b, weights, max_batch, frames)?,
            slots: (0..SLOTS).map(slot).collect::<Result<_>>()?,
            multiply_adds: budget.encoder_multiply_adds,
            batch_frames,
            backend,
        })
    }

    /// Does the next step of the first phrase, for all that can share it.
    fn step(&mut self, phrases: &[&Arc<PhraseState>]) -> Result<()> {
        let Some(first) = phrases.first() else { return Ok(()) };
        if first.is_new() {
            return self.predict(phrases);
        }
        let slot = match *first.progress() {
            Progress::Generating(slot) => Some(slot),
            Progress::Predicted(_) => None,
            Progress::New | Progress::Done(_) => return Ok(()),
        };
        let slot = slot.unwrap_or_else(|| self.start(phrases));
        self.advance(slot)
    }

    fn predict(&mut self, phrases: &[&Arc<PhraseState>]) -> Result<()> {
        let mut new: Vec<_> = phrases.iter().filter(|phrase| phrase.is_new()).collect();
        let tokens = (self.multiply_adds / PROSODY_MULTIPLY_ADDS).min(MAX_ROWS);
        new.truncate(prefix_within(new.iter().map(|phrase| phrase.utterance.ids.len()), tokens));
        let utterances: Vec<_> = new.iter().map(|phrase| &phrase.utterance).collect();
        for (phrase, prosody) in new.iter().zip(self.predictor.predict(&self.backend, &utterances)?) {
            *phrase.progress() = Progress::Predicted(prosody);
        }
        Ok(())
    }

    /// Starts a pass in a free slot, and returns that slot. With none free it returns the one nearest its end, whose
    /// phrases may not be asked for again until they are due.
    fn start(&mut self, phrases: &[&Arc<PhraseState>]) -> usize {
        let Some(slot) = self.slots.iter().position(Slot::is_free) else {
            let work_left = |&slot: &usize| {
                self.slots[slot].batch.as_ref().map(|(pass, _)| self.generator.work_left(pass))
            };
            return (0..SLOTS).min_by_key(work_left).unwrap_or(0);
        };
        let (mut prosodies, mut styles, mut members, mut frames) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for phrase in phrases {
            let mut progress = phrase.progress();
            match std::mem::replace(&mut *progress, Progress::Generating(slot)) {
                Progress::Predicted(prosody)
                    if frames == 0 || frames + prosody.frames() <= self.batch_frames =>
                {
                    frames += prosody.frames();
                    prosodies.push(prosody);
                    styles.push(phrase.utterance.style.acoustic);
                    members.push(Arc::downgrade(phrase));
                }
                other => *progress = other,
            }
        }
        self.slots[slot].batch = Some((Pass::new(prosodies, styles), members));
        slot
    }

    fn advance(&mut self, slot: usize) -> Result<()> {
        let Slot { signals, batch } = &mut self.slots[slot];
        let Some((mut pass, members)) = batch.take() else {
            bail!("a phrase's batch failed in an earlier step")
        };
        // If the step fails, those that outlive the failure start again.
        let phrases: Vec<_> = members.iter().map(Weak::upgrade).collect();
        phrases.iter().flatten().for_each(|phrase| *phrase.progress() = Progress::New);
        let Some(audio) = self.generator.advance(&self.backend, &mut pass, signals, self.multiply_adds)?
        else {
            phrases.iter().flatten().for_each(|phrase| *phrase.progress() = Progress::Generating(slot));
            *batch = Some((pass, members));
            return Ok(());
        };
        for ((phrase, samples), prosody) in phrases.iter().zip(audio).zip(pass.prosodies()) {
            if let Some(phrase) = phrase {
                *phrase.progress() = Progress::Done(phrase.trim.apply(&samples, &prosody.durations));
            }
        }
        Ok(())
    }
}

impl<B: Backend> PhraseModel for Renderer<B> {
    fn render(&mut self, chunks: &[Chunk]) -> Result<Vec<Rendered>, Failure> {
        let phrases =
            chunks.iter().map(|chunk| chunk.phrase.payload.get().context("a phrase of another talker"));
        let phrases: Vec<&Arc<PhraseState>> = phrases.collect::<Result<_>>().map_err(internal)?;
        self.step(&phrases).map_err(internal)?;
        let result = |phrase: &&Arc<PhraseState>| {
            let mut progress = phrase.progress();
            match std::mem::take(&mut *progress) {
                Progress::Done(audio) => Rendered::Phrase(audio),
                unfinished => {
                    *progress = unfinished;
                    Rendered::Unfinished
                }
            }
        };
        Ok(phrases.iter().map(result).collect())
    }
}
