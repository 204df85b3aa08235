//! Decoder-only language models as thinkers, with their chat templates, tool calls and guided decoding.
//!
//! The multimodal families build their thinkers from these parts.

mod architecture;
mod experts;
mod family;
mod grounding;
mod guided;
mod messages;
mod processor;
mod python_json;
#[cfg(test)]
mod quantized_tests;
mod stand_in;
mod template;
#[cfg(test)]
mod template_tests;
#[cfg(test)]
mod tests;
mod tool_format;
mod tool_prompt;

use std::rc::Rc;

use antiphon_actors::Failure;
use antiphon_actors::thinker::{
    PENALTY_WINDOW, PlacedItem, SampledToken, Sampling, SamplingInput, ScheduledSequence, ThinkerLimits,
    ThinkerModel,
};
use antiphon_config::Config;
use antiphon_kernels::{Backend, MAX_ADJUSTMENTS, PAGE_TOKENS, SamplingParams, Storage, TokenMask};
use anyhow::{Context, Result};

pub use self::architecture::{Architecture, BlockVariant};
pub use self::family::Llm;
pub use self::processor::Processor;
pub use self::stand_in::chat_ml_stand_in;
use crate::budget::budget;
use crate::error::internal;
use crate::loading::checkpoint::Checkpoint;
use crate::loading::pretrained::Pretrained;
use crate::nn::decoder::{CacheCapacity, Capacity, Decoder, MultimodalInput, SequenceInput, Weights};
use crate::nn::injection::InjectedRow;
use crate::nn::mrope::{ImageGrid, Positions};

/// The CPU's cache takes memory only as it is used, but cannot know how much there is.
const CPU_CACHE_TOKENS: usize = 16_384;

const _: () = assert!(PENALTY_WINDOW <= MAX_ADJUSTMENTS);

pub struct LlmModel<B: Backend> {
    pub decoder: Decoder<B>,
    image_grid: ImageGrid,
}

pub fn load<B: Backend>(
    backend: &Rc<B>,
    pretrained: &Pretrained,
    settings: &Config,
) -> Result<(LlmModel<B>, Processor)> {
    let architecture: Architecture = pretrained.config()?;
    let mut processor = Processor::load(pretrained, &architecture, settings, &budget(&**backend, settings))?;
    let weights = architecture.load(
        &Checkpoint::open(&**backend, &pretrained.source)?,
        "",
        architecture.block_variant(),
        Storage::Quantizable,
    )?;
    Ok((LlmModel::new(backend, weights, &mut processor.limits, settings)?, processor))
}

impl<B: Backend> LlmModel<B> {
    /// Sets `limits.pages` to as many as its cache was given.
    pub fn new(
        backend: &Rc<B>,
        weights: Weights<B>,
        limits: &mut ThinkerLimits,
        settings: &Config,
    ) -> Result<Self> {
        let ThinkerLimits { max_batch, prefill_chunk, context, .. } = *limits;
        let pages = |tokens: usize| tokens.max(context).div_ceil(PAGE_TOKENS);
        let pages = match settings
            .thinker
            .cache_tokens
            .or(backend.memory_info()?.is_none().then_some(CPU_CACHE_TOKENS))
        {
            Some(tokens) => pages(tokens)..=pages(tokens),
            // A whole context for every session and a batch of requests is all that could be used.
            None => pages(context)..=pages(context) * (settings.max_sessions + max_batch),
        };
        let kv = CacheCapacity { pages, keys_per_sequence: context };
        let decoder = Decoder::new(
            Rc::clone(backend),
            weights,
            Capacity { max_batch, prefill_chunk, kv, memory: None },
        )?;
        tracing::info!("the thinker's cache holds {} tokens", decoder.pages() * PAGE_TOKENS);
        limits.pages = decoder.pages() as u32;
        Ok(Self { decoder, image_grid: |_| None })
    }

    /// For a model with a vision encoder, whose images take M-RoPE positions.
    pub fn with_images(self, image_grid: ImageGrid) -> Self {
        Self { image_grid, ..self }
    }

    /// Returns the sampled tokens, and the hidden states of the multimodal rows if the model keeps them for a
    /// talker.
    pub fn step_with_hidden_states(
        &mut self,
        batch: &[ScheduledSequence],
    ) -> Result<(Vec<Option<SampledToken>>, Vec<f32>)> {
        let mask = |sequence: &ScheduledSequence| {
            Some(TokenMask::from_words(sequence.choice.as_ref()?.allowed.as_ref()?.to_vec()))
        };
        let masks: Vec<_> = batch.iter().map(mask).collect();
        let inputs: Vec<SequenceInput> = batch
            .iter()
            .zip(&masks)
            .map(|(ScheduledSequence { tokens, start, pages, choice, .. }, mask)| SequenceInput {
                tokens,
                start: *start,
                pages,
                memory: None,
                sampling: choice
                    .as_ref()
                    .map(|choice| SamplingParams { allowed: mask.as_ref(), ..sampling_params(choice) }),
            })
            .collect();
        let media = multimodal_input(batch, self.image_grid)?;
        let tokens = self
            .decoder
            .step_with(&inputs, &media)?
            .into_iter()
            .map(|sampled| {
                sampled.map(|it| SampledToken { id: it.token, log_probability: it.log_probability })
            })
            .collect();
        Ok((tokens, self.decoder.hidden_states(media.injected.len())?))
    }
}

impl<B: Backend> ThinkerModel for LlmModel<B> {
    fn step(&mut self, batch: &[ScheduledSequence]) -> Result<Vec<Option<SampledToken>>, Failure> {
        Ok(self.step_with_hidden_states(batch).map_err(internal)?.0)
    }
}

/// Gathers a step's embeddings and positions. A prefill chunk may start or end in the middle of a multimodal
/// item.
fn multimodal_input(batch: &[ScheduledSequence], image_grid: ImageGrid) -> Result<MultimodalInput<'_>> {
    let mut found = MultimodalInput::default();
    for ScheduledSequence { tokens, start: first, media, .. } in batch {
        let (first_row, end) = (found.positions.len(), first + tokens.len());
        for PlacedItem { start, item } in media.iter() {
            for index in *start.max(first)..end.min(start + item.rows) {
                let embedding = item.embedding().context("a multimodal item was not encoded in time")?;
                let row_of = |all: &'_ Vec<f32>| {
                    let width = all.len() / item.rows;
                    (index - start) * width..(index - start + 1) * width
                };
                let (values, deepstack) = (
                    &embedding.values[row_of(&embedding.values)],
                    &embedding.deepstack[row_of(&embedding.deepstack)],
                );
                found.injected.push(InjectedRow { row: first_row + index - first, values, deepstack });
            }
        }
        let positions = Positions::new(media, image_grid);
        found.positions.extend((*first..end).map(|index| positions.at(index)));
    }
    Ok(found)
}

fn sampling_params(choice: &SamplingInput) -> SamplingParams<'_> {
    let Sampling { temperature, top_k, top_p, repetition_penalty, .. } = choice.sampling;
    let (uniform, adjustments) = (choice.uniform, &choice.penalties[..]);
    SamplingParams {
        repetition_penalty,
        adjustments,
        temperature,
        top_k,
        top_p,
        uniform,
        ..SamplingParams::GREEDY
    }
}
