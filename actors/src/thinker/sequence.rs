//! One reply being generated: when it wants a step, and what it does with each token.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use tokio::time::Instant;

use super::guided_decoding::{Guided, MatcherJob};
use super::pacing::{Pace, PacingState};
use super::prefix_cache::{BlockTable, PrefixCache};
use super::repetition::LoopDetector;
use super::stop::StopFilter;
use super::token_feed::{TokenFeed, Upcoming};
use super::{
    Demand, Detokenizer, FinishReason, PENALTY_WINDOW, PlacedItem, ReplyDelta, Rewrite, RewriteKind,
    SampledToken, Sampling, SamplingInput, ScheduledSequence, Think, ThinkerEvent, ThinkerLimits,
    ThinkerProcessor, Usage,
};
use crate::backpressure::Backpressure;
use crate::schedule::{BULK_ROWS, SchedulingState, Urgency};
use crate::talker::{FeedItem, TalkerPrefill};
use crate::{OutputSink, Priority};

/// What turns a reply's tokens into text and tool calls.
pub enum OutputParser {
    Plain(Box<dyn Detokenizer>),
    /// Absent while its matcher is at work on the host.
    Guided(Option<Guided>),
}

/// What a sequence needs after a token.
pub enum Next {
    Step,
    RunMatcher(MatcherJob),
    Retire,
}

pub struct Sequence {
    pub sink: OutputSink<ThinkerEvent>,
    pub scheduling: SchedulingState,
    pub table: BlockTable,
    /// The talker's latest demand for this turn, once it has something to say.
    pub demand: Option<Demand>,
    pub media: Arc<[PlacedItem]>,
    /// Whether its limit is the model's default, so that reaching it completes the reply.
    pub has_default_limit: bool,
    backpressure: Backpressure,
    spoken: bool,
    prefill_only: bool,
    /// Present from the talker prefill to the end of the text.
    token_feed: Option<TokenFeed>,
    sampling: Sampling,
    seed: u64,
    /// How many tokens it has sampled, including any that a rewrite discarded.
    samples: u64,
    ignore_eos: bool,
    prompt_tokens: usize,
    computed_prompt_tokens: usize,
    /// What a prompt that was replaced found cached. Any more that its successor finds was computed for this reply.
    most_cached_tokens: usize,
    /// The tokens after the prompt that are its matcher's notes to the model.
    note_tokens: usize,
    /// The length, prompt included, at which the reply is cut off.
    max_length: usize,
    parser: OutputParser,
    stops: StopFilter,
    loops: Option<LoopDetector>,
}

impl Sequence {
    pub fn new(
        request: Think,
        scheduling: SchedulingState,
        sink: OutputSink<ThinkerEvent>,
        table: BlockTable,
        backpressure: Backpressure,
        parser: OutputParser,
        max_reply_tokens: usize,
    ) -> Self {
        let prompt_tokens = table.tokens.len();
        Self {
            sink,
            scheduling,
            table,
            demand: None,
            media: Arc::default(),
            has_default_limit: false,
            token_feed: None,
            backpressure,
            spoken: request.spoken,
            prefill_only: request.prefill_only,
            sampling: request.sampling,
            seed: request.sampling.seed.unwrap_or_else(|| RandomState::new().hash_one(())),
            ignore_eos: request.ignore_eos,
            prompt_tokens,
            computed_prompt_tokens: 0,
            most_cached_tokens: usize::MAX,
            note_tokens: 0,
            samples: 0,
            max_length: prompt_tokens + max_reply_tokens,
            parser,
            loops: LoopDetector::for_request(&request),
            stops: StopFilter::new(request.stop),
        }
    }

    pub fn urgency(&self, pace: Pace) -> Urgency {
        match (self.scheduling.priority, self.demand) {
            (Priority::Live, Some(demand)) if demand.playing => {
                self.scheduling.playback_urgency(demand.runs_out).sooner_by(pace.head_start())
            }
            // However short the first phrase, more text must not go ahead of its audio.
            (Priority::Live, Some(_)) => self.scheduling.bulk_urgency(),
            (Priority::Speculative, Some(demand)) => self.scheduling.speculative_urgency(demand.runs_out),
            (Priority::Live, None) if !self.spoken && !self.reply().is_empty() => {
                self.scheduling.bulk_urgency()
            }
            _ if self.uncached() > BULK_ROWS => self.scheduling.bulk_urgency(),
            _ => self.scheduling.urgency(),
        }
    }

    pub fn pacing(&self, pace: Pace, now: Instant) -> PacingState {
        if !self.backpressure.has_capacity() || matches!(self.parser, OutputParser::Guided(None)) {
            return PacingState::Paused(None);
        }
        self.demand.map_or(PacingState::Due, |demand| pace.state(demand, now))
    }

    /// Whether it may never go on, as when its client has stopped reading its text or its audio.
    pub fn is_blocked(&self) -> bool {
        !self.backpressure.has_capacity() || self.demand.is_some_and(|demand| demand.blocked)
    }

    pub fn uncached(&self) -> usize {
        self.table.tokens.len() - self.table.cached
    }

    /// Its part of a step that computes its next `count` tokens.
    pub fn schedule(&self, count: usize) -> ScheduledSequence {
        let (start, Sampling { repetition_penalty, frequency_penalty, presence_penalty, .. }) =
            (self.table.cached, self.sampling);
        let choice = (count == self.uncached() && !self.prefill_only).then(|| {
            let mut penalties = BTreeMap::new();
            if (repetition_penalty, frequency_penalty, presence_penalty) != (1.0, 0.0, 0.0) {
                for &token in self.reply().iter().rev().take(PENALTY_WINDOW) {
                    *penalties.entry(token).or_insert(-presence_penalty) -= frequency_penalty;
                }
            }
            let uniform = uniform(self.seed, self.samples);
            let allowed = match &self.parser {
                OutputParser::Guided(Some(guided)) => guided.allowed.clone(),
                _ => None,
            };
            SamplingInput {
                sampling: self.sampling,
                uniform,
                penalties: penalties.into_iter().collect(),
                allowed,
            }
        });
        ScheduledSequence {
            tokens: self.table.tokens[start..][..count].to_vec(),
            start,
            pages: self.table.page_ids(),
            media: Arc::clone(&self.media),
            choice,
        }
    }

    /// The whole prompt, if the reply is to be spoken and `scheduled` finishes the prefill.
    pub fn prompt_for_talker(&self, scheduled: &ScheduledSequence) -> Option<Vec<u32>> {
        (self.spoken && scheduled.choice.is_some() && self.samples == 0).then(|| self.table.tokens.clone())
    }

    /// From here on, the talker gets the reply's tokens beside its text.
    pub fn accept_talker_prefill(&mut self, prefill: TalkerPrefill, processor: &dyn ThinkerProcessor) {
        let may_hold_text = matches!(self.parser, OutputParser::Guided(_)) || !self.stops.is_empty();
        self.token_feed = Some(TokenFeed::new(may_hold_text.then(|| processor.detokenizer())));
        self.sink.send(ThinkerEvent::FeedItem(FeedItem::TalkerPrefill(prefill)));
    }

    /// Takes in its part of a finished step.
    pub fn advance(
        &mut self,
        scheduled: &ScheduledSequence,
        chosen: Option<SampledToken>,
        processor: &dyn ThinkerProcessor,
        now: Instant,
    ) -> Next {
        self.scheduling.last_served = now;
        self.table.cached = scheduled.start + scheduled.tokens.len();
        self.computed_prompt_tokens +=
            self.table.cached.min(self.prompt_tokens).saturating_sub(scheduled.start);
        if self.prefill_only && self.uncached() == 0 {
            return self
                .publish(ReplyDelta { finish_reason: Some(FinishReason::Stop), ..ReplyDelta::default() });
        }
        let Some(sampled @ SampledToken { id: token, .. }) = chosen else { return Next::Step };
        self.samples += 1;
        self.table.tokens.push(token);
        if let Some(token_feed) = self.token_feed.as_mut().filter(|_| !processor.is_eos(token)) {
            token_feed.push(token);
        }

        let tokens_left = self.max_length - self.table.tokens.len();
        let delta = match &mut self.parser {
            OutputParser::Guided(guided) => {
                let job = |guided: Guided| Next::RunMatcher(guided.into_job(sampled, tokens_left));
                return guided.take().map_or(Next::Step, job);
            }
            OutputParser::Plain(_) if processor.is_eos(token) && !self.ignore_eos => {
                ReplyDelta { finish_reason: Some(FinishReason::Stop), ..ReplyDelta::default() }
            }
            OutputParser::Plain(detokenizer) => {
                ReplyDelta { text: detokenizer.push(token), ..ReplyDelta::default() }
            }
        };
        self.publish(delta)
    }

    /// Takes in a finished [`MatcherJob`].
    pub fn resume(
        &mut self,
        guided: Guided,
        mut delta: ReplyDelta,
        cache: &mut PrefixCache,
        limits: ThinkerLimits,
    ) -> Next {
        self.parser = OutputParser::Guided(Some(guided));
        if let Some(rewrite) = delta.rewrite.take() {
            self.rewrite(rewrite, cache, limits);
        }
        self.publish(delta)
    }

    /// What does not fit the context is cut off, which ends the reply.
    fn rewrite(&mut self, rewrite: Rewrite, cache: &mut PrefixCache, limits: ThinkerLimits) {
        let tokens_left = rewrite.tokens_left(self.max_length - self.table.tokens.len());
        let Rewrite { discard, mut append, kind } = rewrite;
        if let RewriteKind::Prompt { instructions } = kind {
            append.truncate(limits.context);
            self.most_cached_tokens = self.usage().cached_tokens;
            (self.prompt_tokens, self.computed_prompt_tokens, self.note_tokens) = (append.len(), 0, 0);
            cache.switch(&mut self.table, append, instructions);
        } else {
            let kept = self.prompt_tokens + self.reply().len().saturating_sub(discard);
            append.truncate(limits.context - kept);
            self.note_tokens += if kind == RewriteKind::Note { append.len() } else { 0 };
            self.table.replace_after(kept, &append, limits.page_tokens);
        }
        self.max_length = limits.context.min(self.table.tokens.len() + tokens_left);
        if let Some(token_feed) = self.token_feed.as_mut().filter(|_| discard > 0) {
            token_feed.discard_waiting();
        }
    }

    fn publish(&mut self, ReplyDelta { text, mut tool_calls, finish_reason, .. }: ReplyDelta) -> Next {
        let (mut text, stopped) = self.stops.push(&text);
        let finish_reason = if stopped {
            tool_calls.clear();
            Some(FinishReason::Stop)
        } else {
            let at_limit = if self.has_default_limit { FinishReason::Stop } else { FinishReason::Length };
            // Only random weights have a default limit, and they must reach it.
            let is_looping =
                !self.has_default_limit && self.loops.as_mut().is_some_and(|loops| loops.push(&text));
            finish_reason.or((is_looping || self.table.tokens.len() >= self.max_length).then_some(at_limit))
        };
        if finish_reason.is_some() || !tool_calls.is_empty() {
            text += &self.stops.flush();
        }
        let upcoming = match finish_reason {
            _ if stopped || !tool_calls.is_empty() => Upcoming::Unspoken,
            Some(_) => Upcoming::Nothing,
            None => Upcoming::MoreText,
        };
        let items = self.token_feed.as_mut().map(|token_feed| token_feed.release(&text, upcoming));
        self.token_feed.take_if(|_| upcoming != Upcoming::MoreText);
        let usage = self.usage();
        if !text.is_empty() {
            let permit = self.backpressure.acquire(text.len());
            self.sink.send_with(ThinkerEvent::Text { text, usage }, permit);
        }
        items.into_iter().flatten().for_each(|item| self.sink.send(ThinkerEvent::FeedItem(item)));
        for delta in tool_calls {
            let permit = self.backpressure.acquire(delta.size());
            self.sink.send_with(ThinkerEvent::ToolCall { delta, usage }, permit);
        }
        let Some(finish_reason) = finish_reason else { return Next::Step };
        self.sink.send(ThinkerEvent::Ended { finish_reason, usage });
        Next::Retire
    }

    fn reply(&self) -> &[u32] {
        &self.table.tokens[self.prompt_tokens..]
    }

    pub fn usage(&self) -> Usage {
        Usage {
            prompt_tokens: self.prompt_tokens,
            cached_tokens: self
                .prompt_tokens
                .saturating_sub(self.computed_prompt_tokens)
                .min(self.most_cached_tokens),
            reply_tokens: self.reply().len().saturating_sub(self.note_tokens),
        }
    }
}

/// SplitMix64's `index`th number, in `[0, 1)`. Having no state, it gives a replanned step the same sample.
pub fn uniform(seed: u64, index: u64) -> f32 {
    let mut bits = seed.wrapping_add((index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    (bits >> 40) as f32 / (1 << 24) as f32
}
