//! Qwen3-ASR: Omni's audio encoder in front of a small Qwen3, which writes the language and then the
//! transcript.
//!
//! A session sends its turn again and again as it grows, and little of that is computed twice. A clip takes
//! over the KV pages of its caller's previous clip as a prefix cache, with the finished windows of audio in
//! them. The previous transcript is the draft for speculative decoding, so one step verifies many tokens.
//! Neither changes the result.

mod clip;
mod family;
mod processor;
#[cfg(test)]
mod tests;

use std::rc::Rc;
use std::sync::Arc;

use antiphon_actors::asr::{
    Admission, AsrLimits, AsrModel, AsrParams, Attempt, Decoded, Detail, PackedAudio,
};
use antiphon_actors::{Failure, SPEECH_RATE};
use antiphon_config::Config;
use antiphon_kernels::{Backend, PAGE_TOKENS, SamplingParams, Storage};
use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use self::clip::Clip;
pub use self::family::Qwen3Asr;
use self::processor::Processor;
use crate::budget::budget;
use crate::error::internal;
use crate::loading::checkpoint::{Checkpoint, Renames};
use crate::loading::pretrained::Pretrained;
use crate::nn::decoder::{CacheCapacity, Capacity, Decoder, MultimodalInput, SequenceInput};
use crate::nn::injection::InjectionShape;
use crate::registry::families::llm::{Architecture, BlockVariant};
use crate::registry::families::qwen3::multimodal::{AudioConfig, AudioEncoder, AudioProcessor, STEP_ROWS};
use crate::transcription::LIVE_SLOTS;

const LONGEST_CLIP_SAMPLES: usize = 30 * SPEECH_RATE as usize;
/// The longest clip's 390 rows, a prompt and a transcript.
const CONTEXT: usize = 1024;
const ENTRY_PAGES: usize = CONTEXT / PAGE_TOKENS;

const TRANSFORMERS_LAYOUT: Renames = &[
    ("thinker.model.", "model.language_model."),
    ("thinker.lm_head.", "lm_head."),
    ("thinker.audio_tower.proj", "model.multi_modal_projector.linear_"),
    ("thinker.audio_tower.", "model.audio_tower."),
];

#[derive(Deserialize)]
struct ThinkerConfig {
    audio_config: AudioConfig,
    text_config: Architecture,
    tie_word_embeddings: Option<bool>,
}

#[derive(Deserialize)]
struct OriginalLayout {
    thinker_config: ThinkerConfig,
}

/// The KV pages for one clip. They keep its prefix after it has finished.
struct CacheEntry {
    pages: Vec<u32>,
    clip: Clip,
    /// The ASR stage's slot, until the clip is finished.
    slot: Option<usize>,
    admitted: u64,
}

pub struct Qwen3AsrModel<B: Backend> {
    backend: Rc<B>,
    processor: Arc<Processor>,
    encoder: AudioEncoder<B>,
    decoder: Decoder<B>,
    prefill_chunk: usize,
    entries: Vec<CacheEntry>,
    admissions: u64,
    /// The cache entries of the encoding in progress.
    encoding: Vec<usize>,
}

pub fn load<B: Backend>(
    backend: &Rc<B>,
    pretrained: &Pretrained,
    settings: &Config,
) -> Result<(Qwen3AsrModel<B>, Arc<Processor>)> {
    let file: Value = pretrained.config()?;
    let aligns = file["thinker_config"].get("classify_num").is_some()
        || file["architectures"][0].as_str().is_some_and(|class| class.ends_with("ForTokenClassification"));
    ensure!(!aligns, "it is a ForcedAligner, which does not transcribe: use Qwen/Qwen3-ASR-1.7B or 0.6B");
    let (ThinkerConfig { audio_config, text_config, tie_word_embeddings }, renames): (_, Renames) =
        match file.get("thinker_config") {
            Some(_) => (pretrained.config::<OriginalLayout>()?.thinker_config, &[]),
            None => (pretrained.config()?, TRANSFORMERS_LAYOUT),
        };
    audio_config.check(&text_config)?;
    let (max_batch, windows) = (settings.max_batch, AudioProcessor::new(&audio_config).with_asr_padding());
    let limits = AsrLimits {
        max_batch,
        slots: max_batch + LIVE_SLOTS,
        longest_clip_samples: LONGEST_CLIP_SAMPLES,
        encoder_rows: windows.rows(LONGEST_CLIP_SAMPLES).max(STEP_ROWS),
        finest_detail: Detail::Segments,
        translates: false,
    };
    ensure!(limits.encoder_rows <= CONTEXT / 2, "n_window is too small");
    let processor =
        Processor::load(pretrained, limits, windows, settings.asr.language.as_deref().unwrap_or_default())?;

    let checkpoint = Checkpoint::open(&**backend, &pretrained.source)?.renamed(renames);
    let encoder = AudioEncoder::load(&checkpoint, "thinker.audio_tower", &audio_config, max_batch)?;
    let mut weights = text_config.tied(tie_word_embeddings).load(
        &checkpoint,
        "thinker.",
        BlockVariant::Qwen3,
        Storage::Compact,
    )?;
    weights.injection = Some(InjectionShape { deepstack_layers: 0, hidden_states_after: None });
    let prefill_chunk = budget(&**backend, settings).prefill_chunk;
    let kv = CacheCapacity::fixed(limits.slots * ENTRY_PAGES, CONTEXT);
    let entry = |index: usize| CacheEntry {
        pages: (1 + (index * ENTRY_PAGES) as u32..).take(ENTRY_PAGES).collect(),
        clip: Clip::default(),
        slot: None,
        admitted: 0,
    };
    let model = Qwen3AsrModel {
        backend: Rc::clone(backend),
        processor: Arc::new(processor),
        encoder,
        decoder: Decoder::new(
            Rc::clone(backend),
            weights,
            Capacity { max_batch, prefill_chunk, kv, memory: None },
        )?,
        prefill_chunk,
        entries: (0..limits.slots).map(entry).collect(),
        admissions: 0,
        encoding: Vec::new(),
    };
    let processor = Arc::clone(&model.processor);
    Ok((model, processor))
}

impl<B: Backend> Qwen3AsrModel<B> {
    /// Gives the clip the free entry that holds the most of its audio, or else the least recently used.
    fn assign(&mut self, mut clip: Clip, slot: usize) -> Result<()> {
        let free = self.entries.iter_mut().enumerate().filter(|(_, entry)| entry.slot.is_none());
        let best = free.max_by_key(|(_, entry)| match clip.shared_windows(&entry.clip) {
            Some(shared) => (Some(shared), entry.admitted),
            None => (None, u64::MAX - entry.admitted),
        });
        let (index, entry) = best.context("more clips than slots")?;
        clip.reuse(&mut entry.clip);
        self.admissions += 1;
        (entry.clip, entry.slot, entry.admitted) = (clip, Some(slot), self.admissions);
        self.encoding.push(index);
        Ok(())
    }

    /// Encodes a step's windows, and says whether they were the last. A window always fits.
    fn encode_some(&mut self) -> Result<bool> {
        let waiting = self.encoding.iter().flat_map(|&entry| {
            let clip = &self.entries[entry].clip;
            clip.windows[clip.encoded..].iter().map(move |window| (entry, window))
        });
        let (count, mut rows) = (waiting.clone().count(), 0);
        let (entries, items): (Vec<_>, Vec<_>) = waiting
            .take(self.processor.limits.max_batch)
            .take_while(|(_, window)| {
                rows += window.rows;
                rows == window.rows || rows <= self.prefill_chunk.min(STEP_ROWS)
            })
            .unzip();
        let windows: Vec<_> = items.iter().filter_map(|item| item.payload.get()).collect();
        let embeddings = self.encoder.encode(&self.backend, &windows)?;
        items.iter().zip(embeddings).for_each(|(item, embedding)| item.set_embedding(embedding));
        entries.iter().for_each(|&entry| self.entries[entry].clip.encoded += 1);
        Ok(entries.len() == count)
    }

    fn decode_once(&mut self, slots: &[usize]) -> Result<Vec<Decoded>> {
        let entry_of = |&slot| self.entries.iter().position(|entry| entry.slot == Some(slot));
        let entries = slots.iter().map(entry_of).collect::<Option<Vec<_>>>().context("a slot has no clip")?;
        let (mut inputs, mut media, mut counts) =
            (Vec::<SequenceInput>::new(), MultimodalInput::default(), Vec::new());
        let (mut prefill_budget, mut draft_budget) =
            (self.prefill_chunk, self.processor.limits.max_batch - slots.len());
        for CacheEntry { pages, clip, .. } in entries.iter().map(|&entry| &self.entries[entry]) {
            let unseen = &clip.tokens[clip.cached..];
            let tokens = &unseen[..unseen.len().min(1 + prefill_budget)];
            let sampling = (tokens.len() == unseen.len()).then_some(SamplingParams::GREEDY);
            // Each draft token goes as a sequence of its own in the same pages, so that each is sampled.
            let draft_tokens = clip.draft_tokens().chunks(1).take(sampling.map_or(0, |_| draft_budget));
            (prefill_budget, draft_budget) =
                (prefill_budget + 1 - tokens.len(), draft_budget - draft_tokens.len());
            counts.push((tokens.len(), usize::from(sampling.is_some()) + draft_tokens.len()));
            let first_row = inputs.iter().map(|input| input.tokens.len()).sum();
            media.injected.extend(clip.audio_rows(tokens.len(), first_row)?);
            let parts = [(tokens, clip.cached)].into_iter().chain(draft_tokens.zip(clip.tokens.len()..));
            inputs.extend(parts.map(|(tokens, start)| SequenceInput {
                tokens,
                start,
                pages,
                memory: None,
                sampling,
            }));
        }
        let mut sampled = self.decoder.step_with(&inputs, &media)?.into_iter();
        let accept = |(entry, (computed, sampled_rows)): (usize, (usize, usize))| {
            let entry = &mut self.entries[entry];
            entry.clip.cached += computed;
            let tokens: Vec<_> = sampled.by_ref().take(sampled_rows).collect();
            let Some(tokens) = tokens.into_iter().collect::<Option<Vec<_>>>() else {
                // The caller's next clip must not take over these pages.
                (entry.clip, entry.slot) = (Clip::default(), None);
                return Ok(Decoded::Failed(Failure::not_numbers()));
            };
            let decoded = entry.clip.accept(&tokens, &self.processor)?;
            entry.slot.take_if(|_| !matches!(decoded, Decoded::Continuing));
            Ok(decoded)
        };
        entries.into_iter().zip(counts).map(accept).collect()
    }
}

impl<B: Backend> AsrModel for Qwen3AsrModel<B> {
    fn admit(&mut self, audio: &PackedAudio, admissions: &[Admission]) -> Result<(), Failure> {
        self.encoding.clear();
        // A slot that is given again was dropped.
        for entry in &mut self.entries {
            entry.slot.take_if(|slot| admissions.iter().any(|admission| admission.slot == *slot));
        }
        for (samples, Admission { slot, features, params, attempt, .. }) in audio.clips().zip(admissions) {
            let params = match attempt {
                Attempt::First => Arc::clone(params),
                Attempt::Retry => Arc::new(AsrParams { prompt: Vec::new(), ..AsrParams::clone(params) }),
            };
            let windows: &Vec<_> =
                features.get().context("a clip for another recogniser").map_err(internal)?;
            self.assign(Clip::new(&self.processor, &params, samples.len(), windows.clone()), *slot)
                .map_err(internal)?;
        }
        Ok(())
    }

    fn encode(&mut self) -> Result<bool, Failure> {
        self.encode_some().map_err(internal)
    }

    fn decode(&mut self, slots: &[usize]) -> Result<Vec<Decoded>, Failure> {
        self.decode_once(slots).map_err(internal)
    }
}
