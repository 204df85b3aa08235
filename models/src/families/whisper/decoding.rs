//! One clip's greedy decoding: its language, its text, and the guards against repetition loops and
//! hallucination.

use std::iter;

use antiphon_actors::SPEECH_RATE;
use antiphon_actors::asr::{AsrParams, Attempt, Decoded, Detail, Task, Transcript};
use antiphon_kernels::{Sampled, SamplingParams};
use anyhow::Result;

use super::tokens::{Sequence, SpecialTokens};
use crate::transcription::{
    CERTAIN_LOOP, ECHO_TOKENS, LIKELY_LOOP, MAX_TOKENS_PER_SECOND, USUAL_TOKENS_PER_SECOND, clip_segment,
    confidence, repeated_tail,
};

/// Whisper's own test for a clip without speech: it says so, and is unsure of its words.
const NO_SPEECH_PROBABILITY: f32 = 0.6;
const UNSURE_LOG_PROBABILITY: f32 = -1.0;

pub struct GreedyDecoding {
    /// The prompt, the control tokens and the text so far.
    pub sequence: Sequence,
    /// Where the text starts, once the language is settled.
    text_start: Option<usize>,
    language: Option<u32>,
    task: u32,
    detail: Detail,
    samples: usize,
    context: usize,
    can_retry: bool,
    /// A call's context. It joins the sequence once the language is settled, so that it cannot sway that.
    pub call_context: Vec<u32>,
    no_speech: f32,
    /// The log-probability of each token of the text, and of the end token.
    log_probabilities: Vec<f32>,
}

impl GreedyDecoding {
    /// A second try has the full window and no prompt, since either shortcut or prompt may be what went wrong.
    pub fn new(
        special: &SpecialTokens,
        params: &AsrParams,
        attempt: Attempt,
        samples: usize,
        context: usize,
        short_window: bool,
    ) -> Self {
        let prompt = if attempt == Attempt::First { &params.prompt[..] } else { &[] };
        let (mut tokens, prompted) = (Vec::new(), !prompt.is_empty() && !params.is_context);
        if prompted {
            tokens.push(special.previous);
            tokens.extend(prompt);
        }
        tokens.push(special.start);
        Self {
            sequence: Sequence::new(tokens),
            text_start: None,
            language: params.language,
            task: if params.task == Task::Translate { special.translate } else { special.transcribe },
            detail: params.detail,
            samples,
            context,
            can_retry: short_window || prompted,
            call_context: if params.is_context { prompt.to_vec() } else { Vec::new() },
            no_speech: 0.0,
            log_probabilities: Vec::new(),
        }
    }

    /// The start-of-transcript token, and those of the language and the task where the model has them.
    pub fn sot_sequence(&self, special: &SpecialTokens) -> Vec<u32> {
        [special.start]
            .into_iter()
            .chain(self.language.into_iter().flat_map(|language| [language, self.task]))
            .collect()
    }

    /// What comes before a text without timestamps.
    pub fn control_tokens(&self, special: &SpecialTokens) -> Vec<u32> {
        [self.sot_sequence(special), vec![special.no_timestamps]].concat()
    }

    /// Whether the language is settled, so that the next token is of the text.
    pub fn has_begun(&self) -> bool {
        self.text_start.is_some()
    }

    pub fn text(&self) -> &[u32] {
        self.text_start.map_or(&[], |start| &self.sequence.tokens[start..])
    }

    pub fn has_context(&self) -> bool {
        !self.call_context.is_empty()
    }

    /// Keeps the language.
    pub fn restart_without_context(&mut self, special: &SpecialTokens) {
        self.sequence = Sequence::new(self.control_tokens(special));
        self.text_start = Some(self.sequence.tokens.len());
        self.call_context.clear();
        self.log_probabilities.clear();
    }

    pub fn sampling_params<'a>(&self, special: &'a SpecialTokens) -> SamplingParams<'a> {
        let among = |allowed| SamplingParams { allowed: Some(allowed), ..SamplingParams::GREEDY };
        match self.text_start {
            None => special.language_sampling(),
            Some(start) if start == self.sequence.tokens.len() => among(&special.first_text_mask),
            Some(_) => among(&special.text_mask),
        }
    }

    pub fn accept(&mut self, sampled: Sampled, special: &SpecialTokens) -> Result<Decoded> {
        let Some(start) = self.text_start else {
            self.no_speech = sampled.probe_probability;
            if !special.languages.is_empty() {
                self.sequence.tokens.extend([*self.language.get_or_insert(sampled.token), self.task]);
            }
            self.sequence.tokens.push(special.no_timestamps);
            if self.no_speech > NO_SPEECH_PROBABILITY {
                self.call_context.clear();
            } else if self.has_context() {
                let tokens = [&[special.previous][..], &self.call_context, &self.sequence.tokens].concat();
                self.sequence = Sequence::new(tokens);
            }
            self.text_start = Some(self.sequence.tokens.len());
            return Ok(Decoded::Continuing);
        };
        self.log_probabilities.push(sampled.log_probability);
        if sampled.token == special.end {
            let (prompt, text) = self.sequence.tokens.split_at(start);
            if self.can_retry
                && text.len() >= ECHO_TOKENS
                && prompt.windows(text.len()).any(|part| part == text)
            {
                return Ok(Decoded::NeedsRetry);
            }
            return self.transcript(text, special).map(Decoded::Finished);
        }
        self.sequence.tokens.push(sampled.token);

        let text = &self.sequence.tokens[start..];
        if special.is_random {
            let is_whole = text.len() * SPEECH_RATE as usize >= self.samples * USUAL_TOKENS_PER_SECOND
                || self.sequence.tokens.len() >= self.context;
            return if is_whole {
                self.transcript(text, special).map(Decoded::Finished)
            } else {
                Ok(Decoded::Continuing)
            };
        }
        let repeated = repeated_tail(text, if self.can_retry { LIKELY_LOOP } else { CERTAIN_LOOP });
        let max_tokens = (self.samples / SPEECH_RATE as usize + 1) * MAX_TOKENS_PER_SECOND;
        if repeated == 0 && text.len() < max_tokens && self.sequence.tokens.len() < self.context {
            Ok(Decoded::Continuing)
        } else if self.can_retry {
            Ok(Decoded::NeedsRetry)
        } else {
            self.transcript(&text[..text.len() - repeated], special).map(Decoded::Truncated)
        }
    }

    pub fn transcript(&self, text: &[u32], special: &SpecialTokens) -> Result<Transcript> {
        let mean_log_probability = self.log_probabilities.iter().sum::<f32>() / (text.len() + 1) as f32;
        if self.no_speech > NO_SPEECH_PROBABILITY && mean_log_probability < UNSURE_LOG_PROBABILITY {
            return Ok(Transcript::default());
        }
        let language =
            self.language.and_then(|token| special.languages.get(&token)).map_or("en", String::as_str);
        let written = special.vocabulary.decode(text)?.replace(char::REPLACEMENT_CHARACTER, "");
        // A text that was corrected may have more tokens than were sampled.
        let log_probabilities =
            self.log_probabilities.iter().copied().chain(iter::repeat(mean_log_probability));
        let tokens = text.iter().copied().zip(log_probabilities);
        let confidence = Some(confidence(&special.vocabulary, tokens.clone()));
        let clip = (self.detail > Detail::Text && !written.trim().is_empty())
            .then(|| clip_segment(&special.vocabulary, tokens, self.samples, self.no_speech));
        Ok(Transcript {
            text: written,
            language: Some(language.to_owned()),
            confidence,
            segments: clip.into_iter().collect(),
        })
    }
}
