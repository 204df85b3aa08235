//! One clip's sequence in the decoder, and what it reuses from the same caller's previous clip.

use std::sync::Arc;

use antiphon_actors::SPEECH_RATE;
use antiphon_actors::asr::{AsrParams, Decoded, Transcript};
use antiphon_actors::encoder::MultimodalItem;
use antiphon_kernels::Sampled;
use anyhow::{Context, Result};

use super::CONTEXT;
use super::processor::Processor;
use crate::nn::injection::InjectedRow;
use crate::transcription::{
    CERTAIN_LOOP, ECHO_TOKENS, MAX_TOKENS_PER_SECOND, USUAL_TOKENS_PER_SECOND, repeated_tail,
};

/// Drafting resumes where the draft has this many of the last generated tokens.
const DRAFT_MATCH: usize = 2;

#[derive(Default)]
pub struct Clip {
    pub params: Arc<AsrParams>,
    samples: usize,
    pub windows: Vec<Arc<MultimodalItem>>,
    /// How many windows are in the cache or have their embedding.
    pub encoded: usize,
    /// The prompt, with a placeholder for each row of audio, and then the generated tokens.
    pub tokens: Vec<u32>,
    pub cached: usize,
    audio_start: usize,
    /// One for each generated token.
    log_probabilities: Vec<f32>,
    /// The previous clip's transcript, which serves as the draft for speculative decoding.
    draft: Vec<u32>,
}

impl Clip {
    pub fn new(
        processor: &Processor,
        params: &Arc<AsrParams>,
        samples: usize,
        windows: Vec<Arc<MultimodalItem>>,
    ) -> Self {
        let [before, after] = processor.prompt(params);
        let audio = vec![0; windows.iter().map(|window| window.rows).sum()];
        Self {
            params: Arc::clone(params),
            samples,
            windows,
            audio_start: before.len(),
            tokens: [before, audio, after].concat(),
            ..Self::default()
        }
    }

    /// How many of its first windows `earlier` has in the cache. Absent if that was another caller's.
    pub fn shared_windows(&self, earlier: &Self) -> Option<usize> {
        let cached = earlier.window_ends().take_while(|(_, end)| *end <= earlier.cached);
        let shared =
            cached.zip(&self.windows).take_while(|((old, _), new)| old.fingerprint == new.fingerprint);
        Arc::ptr_eq(&self.params, &earlier.params).then(|| shared.count())
    }

    /// Takes over the KV pages of `earlier`, with the prefix that the two share, and its transcript as the
    /// draft.
    pub fn reuse(&mut self, earlier: &mut Self) {
        let Some(shared) = self.shared_windows(earlier) else { return };
        let rows: usize = self.windows[..shared].iter().map(|window| window.rows).sum();
        (self.encoded, self.cached) = (shared, earlier.cached.min(self.audio_start + rows));
        // A clip that was cancelled early has generated little, so its own draft is the better one.
        let is_further = earlier.written().len() > DRAFT_MATCH;
        self.draft = if is_further { earlier.written().to_vec() } else { std::mem::take(&mut earlier.draft) };
    }

    /// Each window, and the position after its last row.
    fn window_ends(&self) -> impl Iterator<Item = (&MultimodalItem, usize)> {
        self.windows.iter().scan(self.audio_start, |end, window| {
            *end += window.rows;
            Some((&**window, *end))
        })
    }

    /// The audio among its next `count` tokens, which start at `first_row` of a step.
    pub fn audio_rows(&self, count: usize, first_row: usize) -> Result<Vec<InjectedRow<'_>>> {
        let mut rows = Vec::new();
        for (window, end) in self.window_ends() {
            let start = end - window.rows;
            for index in start.max(self.cached)..end.min(self.cached + count) {
                let values = &window.embedding().context("a window was not encoded in time")?.values;
                let width = values.len() / window.rows;
                let values = &values[(index - start) * width..][..width];
                rows.push(InjectedRow { row: first_row + index - self.cached, values, deepstack: &[] });
            }
        }
        Ok(rows)
    }

    fn written(&self) -> &[u32] {
        &self.tokens[self.tokens.len() - self.log_probabilities.len()..]
    }

    /// Whether its last tokens are a stretch of a call's context, which the model may recite when it is unsure.
    fn recites_context(&self) -> bool {
        let is_in_prompt =
            |last: &[u32; ECHO_TOKENS]| self.params.prompt.windows(ECHO_TOKENS).any(|part| part == last);
        self.params.is_context && self.written().last_chunk().is_some_and(is_in_prompt)
    }

    /// The draft's next tokens, as far as they fit in the context.
    pub fn draft_tokens(&self) -> &[u32] {
        let written = self.written();
        let last = &written[written.len().saturating_sub(DRAFT_MATCH)..];
        let resume_points = (0..self.draft.len()).filter(|&point| self.draft[..point].ends_with(last));
        let rest = resume_points
            .min_by_key(|point| point.abs_diff(written.len()))
            .map_or(&[][..], |point| &self.draft[point..]);
        &rest[..rest.len().min(CONTEXT - self.tokens.len())]
    }

    /// Takes the token sampled after each of its last rows in a step. All rows but the first were draft tokens,
    /// which are accepted only while the model agrees with them.
    pub fn accept(&mut self, sampled: &[Sampled], processor: &Processor) -> Result<Decoded> {
        let draft_tokens = self.draft_tokens().to_vec();
        for (index, sampled) in sampled.iter().enumerate() {
            self.cached = self.tokens.len();
            let decoded = self.write(sampled, processor)?;
            if !matches!(decoded, Decoded::Continuing) || draft_tokens.get(index) != Some(&sampled.token) {
                return Ok(decoded);
            }
        }
        Ok(Decoded::Continuing)
    }

    fn write(&mut self, sampled: &Sampled, processor: &Processor) -> Result<Decoded> {
        let transcript = |clip: &Self, surplus: usize| {
            let written = clip.written().iter().copied().zip(clip.log_probabilities.iter().copied());
            let kept: Vec<_> = written.take(clip.written().len() - surplus).collect();
            processor.transcript(&clip.params, clip.samples, &kept)
        };
        let params = Arc::clone(&self.params);
        // A second try has no prompt.
        let finish = |transcript: Transcript, outcome: fn(Transcript) -> Decoded| {
            let is_echo = processor.is_echo(&params, &transcript.text)?;
            Ok(if is_echo { Decoded::NeedsRetry } else { outcome(transcript) })
        };
        let is_whole = match processor.is_random {
            true => self.written().len() * SPEECH_RATE as usize >= self.samples * USUAL_TOKENS_PER_SECOND,
            false => processor.end_tokens.contains(&sampled.token),
        };
        if is_whole {
            return finish(transcript(self, 0)?, Decoded::Finished);
        }
        self.tokens.push(sampled.token);
        self.log_probabilities.push(sampled.log_probability);
        if self.recites_context() {
            return Ok(Decoded::NeedsRetry);
        }
        let repeated = if processor.is_random { 0 } else { repeated_tail(self.written(), CERTAIN_LOOP) };
        let max_tokens = (self.samples / SPEECH_RATE as usize + 1) * MAX_TOKENS_PER_SECOND;
        if repeated > 0 || self.written().len() >= max_tokens || self.tokens.len() >= CONTEXT {
            return finish(transcript(self, repeated)?, Decoded::Truncated);
        }
        Ok(Decoded::Continuing)
    }
}
