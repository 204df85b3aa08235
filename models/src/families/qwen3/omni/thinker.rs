//! Qwen3-Omni's thinker, which also builds the prefill for its talker.
//!
//! The talker reads every turn of the user: text as tokens, but audio and images as the thinker's hidden states
//! halfway through its layers. Those are stored by their slot in the KV cache, so a prefix cache hit has them
//! too.

use std::collections::HashMap;
use std::sync::Arc;

use antiphon_actors::encoder::fingerprint;
use antiphon_actors::talker::TalkerPrefill;
use antiphon_actors::thinker::{PlacedItem, SampledToken, ScheduledSequence, ThinkerModel, is_media_row};
use antiphon_actors::{Failure, Payload};
use antiphon_kernels::{Backend, PAGE_TOKENS};
use anyhow::Context;

use super::config::Tokens;
use crate::error::internal;
use crate::nn::mrope::Positions;
use crate::registry::families::llm::LlmModel;
use crate::registry::families::qwen3::codec::{Input, Prompt, Row, Sound};
use crate::registry::families::qwen3::multimodal::image_grid;

pub struct Thinker<B: Backend> {
    pub llm: LlmModel<B>,
    tokens: Tokens,
    states: HashMap<(u32, usize), Arc<[f32]>>,
}

fn slot(pages: &[u32], index: usize) -> (u32, usize) {
    (pages[index / PAGE_TOKENS], index % PAGE_TOKENS)
}

impl<B: Backend> Thinker<B> {
    pub fn new(llm: LlmModel<B>, tokens: Tokens) -> Self {
        Self { llm, tokens, states: HashMap::new() }
    }
}

impl<B: Backend> ThinkerModel for Thinker<B> {
    fn step(&mut self, batch: &[ScheduledSequence]) -> Result<Vec<Option<SampledToken>>, Failure> {
        let (tokens, states) = self.llm.step_with_hidden_states(batch).map_err(internal)?;
        let mut states = states.chunks(self.llm.decoder.width());
        for sequence in batch {
            for (&token, index) in sequence.tokens.iter().zip(sequence.start..) {
                match is_media_row(token).then(|| states.next()).flatten() {
                    Some(state) => self.states.insert(slot(&sequence.pages, index), state.into()),
                    None => self.states.remove(&slot(&sequence.pages, index)),
                };
            }
        }
        Ok(tokens)
    }

    fn talker_prefill(
        &mut self,
        prompt: &[u32],
        media: &[PlacedItem],
        pages: &[u32],
    ) -> Result<Option<TalkerPrefill>, Failure> {
        let (mut inputs, mut keys, mut kept) = (Vec::new(), Vec::new(), Vec::new());
        let (mut is_users, mut before, mut media) = (false, 0, media.iter().peekable());
        for (index, &token) in prompt.iter().enumerate() {
            if token == self.tokens.special_tokens.im_start_token_id {
                is_users = prompt.get(index + 1) == Some(&self.tokens.user_token_id);
            }
            // A state depends on all that came before it, and a token's row on nothing.
            before = fingerprint((before, token));
            let item = media.next_if(|placed| placed.start == index).map(|placed| Arc::clone(&placed.item));
            if !is_users {
                continue;
            }
            kept.extend(item.map(|item| PlacedItem { start: inputs.len(), item }));
            if is_media_row(token) {
                let state = self
                    .states
                    .get(&slot(pages, index))
                    .context("a cached row has no state")
                    .map_err(internal)?;
                inputs.push(Input::State(Arc::clone(state)));
                keys.push(before);
            } else {
                inputs.push(Input::Token(token));
                keys.push(token.into());
            }
        }
        // Positions are counted again, over these turns alone.
        let positions = Positions::new(&kept, image_grid);
        let rows: Vec<_> = (0..)
            .zip(inputs)
            .map(|(index, input)| Row { input, sound: Sound::None, position: positions.at(index) })
            .collect();
        Ok(Some(TalkerPrefill { keys, payload: Payload::new(Prompt { rows, sample: None }) }))
    }
}
