//! Whisper as a speech recogniser.
//!
//! A clip is encoded on a [short window](window). One that loops is tried again on the full window, and then in
//! halves.
//!
//! Times are found after the text, and only for a request that asks for them.

mod alignment;
mod architecture;
mod context;
mod decoding;
mod draft;
mod encoder;
mod family;
mod languages;
mod repeats;
mod segments;
mod slot;
#[cfg(test)]
mod tests;
mod tokens;
mod window;
mod words;

use std::rc::Rc;
use std::sync::Arc;

use antiphon_actors::asr::{
    Admission, AsrLimits, AsrModel, AsrParams, AsrProcessor, Attempt, Decoded, Detail, PackedAudio,
    Preprocessed,
};
use antiphon_actors::{Budget, Failure, Payload, SPEECH_RATE};
use antiphon_config::AsrConfig;
use antiphon_kernels::{Backend, PAGE_TOKENS, Span};
use anyhow::{Context, Result};

use self::architecture::Architecture;
use self::encoder::{Clip, Encoder};
pub use self::family::Whisper;
use self::slot::{Pages, Passes, Slot};
use self::tokens::SpecialTokens;
use self::window::{FULL_WINDOW, SILENCE_PAGES, WINDOW_PAGES, match_stored_level};
use crate::error::internal;
use crate::loading::checkpoint::Checkpoint;
use crate::loading::pretrained::Pretrained;
use crate::nn::decoder::{CacheCapacity, Capacity, Decoder};
use crate::nn::mel::Mel;
use crate::rumble::without_rumble;
use crate::transcription::{LIVE_SLOTS, prompt_tail};

const FRAMES_PER_SECOND: usize = 50;
const FRAME_SAMPLES: usize = SPEECH_RATE as usize / FRAMES_PER_SECOND;
/// Whisper needs some silence in its window to see that the speech has ended.
const LONGEST_CLIP_SECONDS: usize = 28;

pub struct Processor {
    mel: Mel,
    tokens: SpecialTokens,
    limits: AsrLimits,
    context: usize,
    short_window: bool,
    default_language: Option<u32>,
}

pub struct WhisperModel<B: Backend> {
    backend: Rc<B>,
    processor: Arc<Processor>,
    encoder: Encoder<B>,
    decoder: Decoder<B>,
    prefill_chunk: usize,
    slots: Vec<Slot>,
    alignment_heads: Vec<(usize, usize)>,
    /// One head's weights, for a chunk of tokens.
    attention: B::Buffer,
}

pub fn load<B: Backend>(
    backend: &Rc<B>,
    pretrained: &Pretrained,
    config: &AsrConfig,
    max_batch: usize,
    budget: &Budget,
) -> Result<(WhisperModel<B>, Arc<Processor>)> {
    let architecture: Architecture = pretrained.config()?;
    let (context, slots) = (architecture.max_target_positions, max_batch + LIVE_SLOTS);
    let mut tokens = SpecialTokens::load(pretrained, architecture.vocab_size)?;
    tokens.favour_language(&config.likely_language).context("asr.likely_language")?;
    let alignment_heads = architecture.alignment_heads(pretrained)?;
    let limits = AsrLimits {
        max_batch,
        slots,
        longest_clip_samples: LONGEST_CLIP_SECONDS * SPEECH_RATE as usize,
        encoder_rows: FULL_WINDOW,
        finest_detail: if alignment_heads.is_empty() { Detail::Segments } else { Detail::Words },
        translates: !tokens.languages.is_empty() && architecture.has_full_decoder(),
    };
    let processor = Processor {
        default_language: tokens
            .language(config.language.as_deref().unwrap_or_default())
            .context("asr.language")?,
        mel: Mel::new(architecture.num_mel_bins),
        tokens,
        limits,
        context,
        short_window: config.short_window,
    };

    let (checkpoint, text_pages) =
        (Checkpoint::open(&**backend, &pretrained.source)?, context.div_ceil(PAGE_TOKENS));
    let prefill_chunk = budget.cross_attention_prefill_chunk;
    let capacity = Capacity {
        max_batch,
        prefill_chunk,
        kv: CacheCapacity::fixed(slots * text_pages, context),
        memory: Some(CacheCapacity::fixed(SILENCE_PAGES + slots * WINDOW_PAGES, FULL_WINDOW)),
    };
    let pages = |first: usize, count: usize| (first as u32 + 1..).take(count);
    let placeholder = Admission {
        slot: 0,
        features: Payload::new(()),
        params: Arc::default(),
        attempt: Attempt::First,
        pauses: Vec::new(),
        draft: Arc::default(),
    };
    let slot = |index: usize| {
        let own = pages(SILENCE_PAGES + index * WINDOW_PAGES, WINDOW_PAGES);
        let pages = Pages::new(pages(index * text_pages, text_pages).collect(), own.collect());
        Ok(Slot { passes: Passes::new(&processor, &[], &placeholder, &pages)?, pages })
    };
    let mut whisper = WhisperModel {
        backend: Rc::clone(backend),
        encoder: Encoder::new(&**backend, architecture.encoder(&checkpoint)?, max_batch, budget)?,
        decoder: Decoder::new(Rc::clone(backend), architecture.decoder(&checkpoint)?, capacity)?,
        prefill_chunk,
        slots: (0..slots).map(slot).collect::<Result<_>>()?,
        alignment_heads,
        attention: backend.buffer(prefill_chunk * FULL_WINDOW)?,
        processor: Arc::new(processor),
    };
    whisper.store_silence()?;
    let processor = Arc::clone(&whisper.processor);
    Ok((whisper, processor))
}

impl<B: Backend> WhisperModel<B> {
    /// The few frames that no window takes land in the first slot's pages.
    fn store_silence(&mut self) -> Result<()> {
        let pages: Vec<_> = (1..=WINDOW_PAGES as u32).collect();
        let mut spectrogram = Vec::new();
        self.processor.mel.append(&[], 2 * FULL_WINDOW, &mut spectrogram)?;
        match_stored_level(&mut spectrogram);
        self.encoder.begin_silence(&self.backend, &spectrogram, &pages)?;
        while !self.encode()? {}
        Ok(())
    }

    /// One decode step for those of `slots` that need a token. Each result comes with its index in `slots`, and a
    /// slot with a [draft] may have several, in order.
    fn sample_tokens(&mut self, slots: &[usize]) -> Result<Vec<(usize, Decoded)>> {
        let (mut rows, mut inputs, mut prefill_budget) = (Vec::new(), Vec::new(), self.prefill_chunk);
        let mut draft_budget = self.processor.limits.max_batch.saturating_sub(slots.len());
        for (index, Slot { pages, passes }) in slots.iter().map(|&slot| &self.slots[slot]).enumerate() {
            let Some((sequence, sampling)) = passes.next_input(&self.processor.tokens) else { continue };
            let mut input = pages.input(sequence, 1 + prefill_budget);
            prefill_budget -= input.tokens.len() - 1;
            input.sampling = (input.start + input.tokens.len() == sequence.tokens.len()).then_some(sampling);
            let most_drafts = if input.sampling.is_some() { draft_budget } else { 0 };
            rows.push((index, None));
            inputs.push(input);
            for draft in passes.draft_inputs(&self.processor, pages).take(most_drafts) {
                draft_budget -= 1;
                rows.push((index, Some((draft.start, draft.tokens[0]))));
                inputs.push(draft);
            }
        }
        if inputs.is_empty() {
            return Ok(Vec::new());
        }
        let mut sampled = self.decoder.step(&inputs)?.into_iter();
        let outputs: Vec<_> = inputs
            .iter()
            .map(|input| (input.tokens.len(), input.sampling.and_then(|_| sampled.next())))
            .collect();
        let (mut results, mut follows_on) = (Vec::new(), false);
        for ((index, draft), (count, sampled)) in rows.into_iter().zip(outputs) {
            let passes = &mut self.slots[slots[index]].passes;
            follows_on =
                draft.is_none_or(|(position, token)| follows_on && passes.has_reached(position, token));
            if follows_on {
                let decoded = match sampled {
                    Some(None) => Decoded::Failed(Failure::not_numbers()),
                    _ => passes.accept(count, sampled.flatten(), &self.processor)?,
                };
                follows_on = matches!(decoded, Decoded::Continuing);
                results.push((index, decoded));
            }
        }
        Ok(results)
    }

    /// One step of a slot's check, which fills a batch by itself.
    fn check(&mut self, slot: usize) -> Result<Decoded> {
        let (Slot { pages, passes }, processor) = (&mut self.slots[slot], &self.processor);
        let inputs = passes.check_inputs(&processor.tokens, pages, processor.limits.max_batch);
        match self.decoder.step(&inputs)?.into_iter().collect::<Option<Vec<_>>>() {
            Some(sampled) => passes.accept_check(&sampled, processor),
            None => Ok(Decoded::Failed(Failure::not_numbers())),
        }
    }

    /// One step of the alignment that gives a slot its word timestamps.
    fn align(&mut self, slot: usize) -> Result<Decoded> {
        let Slot { pages, passes } = &mut self.slots[slot];
        let aligner = passes.aligner().context("the slot has no words to time")?;
        let input = pages.input(&aligner.sequence, self.prefill_chunk);
        if input.tokens.is_empty() {
            let segments = aligner.advance();
            return Ok(passes.finish(segments));
        }
        let (tokens, silence) = (input.tokens.len(), FULL_WINDOW - pages.frames());
        let keys = silence + aligner.frames();
        let weights =
            self.decoder.cross_attention(input, &self.alignment_heads, keys, &mut self.attention)?;
        aligner.accept(&weights, tokens, silence);
        Ok(Decoded::Continuing)
    }
}

impl AsrProcessor for Processor {
    fn limits(&self) -> AsrLimits {
        self.limits
    }

    fn encoder_rows(&self, samples: usize, attempt: Attempt) -> usize {
        if self.short_window && attempt == Attempt::First {
            window::short_frames(samples)
        } else {
            FULL_WINDOW
        }
    }

    fn preprocess(&self, samples: &[f32], attempt: Attempt) -> Result<Preprocessed, Failure> {
        let (frames, samples, mut spectrogram) =
            (self.encoder_rows(samples.len(), attempt), without_rumble(samples).into_owned(), Vec::new());
        self.mel.append(&samples, 2 * frames, &mut spectrogram).map_err(internal)?;
        if frames < FULL_WINDOW {
            match_stored_level(&mut spectrogram);
        }
        Ok(Preprocessed { samples, features: Payload::new(spectrogram) })
    }

    fn params(&self, language: Option<&str>, prompt: &str) -> Result<AsrParams, Failure> {
        let language = self.tokens.language(language.unwrap_or_default())?.or(self.default_language);
        // As in training, a prompt is the end of the text before, and takes at most half the context.
        let mut prompt = self.tokens.encode_text(prompt_tail(prompt)).map_err(internal)?;
        prompt.drain(..(prompt.len() + 1).saturating_sub(self.context / 2));
        Ok(AsrParams { language, prompt, ..AsrParams::default() })
    }
}

impl<B: Backend> AsrModel for WhisperModel<B> {
    fn admit(&mut self, audio: &PackedAudio, admissions: &[Admission]) -> Result<(), Failure> {
        let processor = &self.processor;
        for (samples, admission) in audio.clips().zip(admissions) {
            let slot = &mut self.slots[admission.slot];
            slot.pages.set_frames(processor.encoder_rows(samples.len(), admission.attempt));
            slot.passes = Passes::new(processor, samples, admission, &slot.pages).map_err(internal)?;
        }
        let clips = admissions.iter().map(|admission| {
            let slot = &self.slots[admission.slot].pages;
            let (keys, pages) = slot.memory();
            let spectrogram =
                admission.features.get::<Vec<f32>>().context("a clip for another recogniser")?;
            Ok(Clip { spectrogram, memory: Span { rows: slot.frames(), keys, pages } })
        });
        clips
            .collect::<Result<Vec<_>>>()
            .and_then(|clips| self.encoder.begin(&self.backend, &clips))
            .map_err(internal)
    }

    fn encode(&mut self) -> Result<bool, Failure> {
        let memory = self.decoder.memory().context("the decoder has no memory").map_err(internal)?;
        self.encoder.advance(&self.backend, memory).map_err(internal)
    }

    fn decode(&mut self, slots: &[usize]) -> Result<Vec<Decoded>, Failure> {
        let mut results: Vec<_> = slots.iter().map(|_| Decoded::Continuing).collect();
        let aligning = slots.iter().position(|&slot| self.slots[slot].passes.aligner().is_some());
        let checking = slots.iter().position(|&slot| self.slots[slot].passes.is_checking());
        for (index, decoded) in self.sample_tokens(slots).map_err(internal)? {
            results[index] = decoded;
        }
        // One clip at a time, since each takes a pass of its own.
        if let Some(index) = aligning {
            results[index] = self.align(slots[index]).map_err(internal)?;
        }
        if let Some(index) = checking {
            results[index] = self.check(slots[index]).map_err(internal)?;
        }
        Ok(results)
    }
}
