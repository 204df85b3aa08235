//! One clip's greedy decoding: its language, its text, and the guards against loops and words from noise.

use antiphon_actors::SPEECH_RATE;
use antiphon_actors::asr::{AsrParams, Attempt, Decoded, Detail, Task, Transcript};
use antiphon_kernels::{Sampled, SamplingParams};
use anyhow::Result;

use super::tokens::{Sequence, Tokens};
use crate::transcription::{
    CERTAIN, MOST_TOKENS_PER_SECOND, SUSPECT, USUAL_TOKENS_PER_SECOND, repeated_tail, whole_clip,
};

/// Whisper's own test for a clip without speech: it says so, and is unsure of its words.
const NO_SPEECH_PROBABILITY: f32 = 0.6;
const UNSURE_LOG_PROBABILITY: f32 = -1.0;

/// A transcript of this many tokens that stands in the prompt was probably copied from there.
const ECHO_TOKENS: usize = 8;

pub struct Decoding {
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
    no_speech: f32,
    /// Of each token of the text, and of its end.
    log_probabilities: Vec<f32>,
}

impl Decoding {
    /// A second try has the full window and no prompt, since either shortcut or prompt may be what went wrong.
    pub fn new(
        table: &Tokens,
        params: &AsrParams,
        attempt: Attempt,
        samples: usize,
        context: usize,
        short_window: bool,
    ) -> Self {
        let (mut tokens, prompted) = (Vec::new(), attempt == Attempt::First && !params.prompt.is_empty());
        if prompted {
            tokens.push(table.previous);
            tokens.extend(&params.prompt);
        }
        tokens.push(table.start);
        Self {
            sequence: Sequence::new(tokens),
            text_start: None,
            language: params.language,
            task: if params.task == Task::Translate { table.translate } else { table.transcribe },
            detail: params.detail,
            samples,
            context,
            can_retry: short_window || prompted,
            no_speech: 0.0,
            log_probabilities: Vec::new(),
        }
    }

    /// The start token, and those of the language and the task where the model has them.
    pub fn opening(&self, table: &Tokens) -> Vec<u32> {
        [table.start]
            .into_iter()
            .chain(self.language.into_iter().flat_map(|language| [language, self.task]))
            .collect()
    }

    pub fn draw<'a>(&self, table: &'a Tokens) -> SamplingParams<'a> {
        let among = |allowed| SamplingParams { allowed: Some(allowed), ..SamplingParams::GREEDY };
        match self.text_start {
            None => SamplingParams {
                probe: Some(table.no_speech),
                adjustments: table.language_prior.as_slice(),
                ..among(&table.language_mask)
            },
            Some(start) if start == self.sequence.tokens.len() => among(&table.first_text_mask),
            Some(_) => among(&table.text_mask),
        }
    }

    pub fn accept(&mut self, sampled: Sampled, table: &Tokens) -> Result<Decoded> {
        let Some(start) = self.text_start else {
            self.no_speech = sampled.probe_probability;
            if !table.languages.is_empty() {
                self.sequence.tokens.extend([*self.language.get_or_insert(sampled.token), self.task]);
            }
            self.sequence.tokens.push(table.no_timestamps);
            self.text_start = Some(self.sequence.tokens.len());
            return Ok(Decoded::Continuing);
        };
        self.log_probabilities.push(sampled.log_probability);
        if sampled.token == table.end {
            let (prompt, text) = self.sequence.tokens.split_at(start);
            if self.can_retry
                && text.len() >= ECHO_TOKENS
                && prompt.windows(text.len()).any(|part| part == text)
            {
                return Ok(Decoded::NeedsRetry);
            }
            return self.transcript(text, table).map(Decoded::Finished);
        }
        self.sequence.tokens.push(sampled.token);

        let text = &self.sequence.tokens[start..];
        if table.is_random {
            let is_whole = text.len() * SPEECH_RATE as usize >= self.samples * USUAL_TOKENS_PER_SECOND
                || self.sequence.tokens.len() >= self.context;
            return if is_whole {
                self.transcript(text, table).map(Decoded::Finished)
            } else {
                Ok(Decoded::Continuing)
            };
        }
        let repeated = repeated_tail(text, if self.can_retry { SUSPECT } else { CERTAIN });
        let most_tokens = (self.samples / SPEECH_RATE as usize + 1) * MOST_TOKENS_PER_SECOND;
        if repeated == 0 && text.len() < most_tokens && self.sequence.tokens.len() < self.context {
            Ok(Decoded::Continuing)
        } else if self.can_retry {
            Ok(Decoded::NeedsRetry)
        } else {
            self.transcript(&text[..text.len() - repeated], table).map(Decoded::Truncated)
        }
    }

    fn transcript(&self, text: &[u32], table: &Tokens) -> Result<Transcript> {
        let mean_log_probability = self.log_probabilities.iter().sum::<f32>() / (text.len() + 1) as f32;
        if self.no_speech > NO_SPEECH_PROBABILITY && mean_log_probability < UNSURE_LOG_PROBABILITY {
            return Ok(Transcript::default());
        }
        let language =
            self.language.and_then(|token| table.languages.get(&token)).map_or("en", String::as_str);
        let written = table.vocabulary.decode(text)?.replace(char::REPLACEMENT_CHARACTER, "");
        let tokens = text.iter().copied().zip(self.log_probabilities.iter().copied());
        let clip = (self.detail > Detail::Text && !written.trim().is_empty())
            .then(|| whole_clip(&table.vocabulary, tokens, self.samples, self.no_speech));
        Ok(Transcript {
            text: written,
            language: Some(language.to_owned()),
            segments: clip.into_iter().collect(),
        })
    }
}
