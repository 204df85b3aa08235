//! One reply being written: when it wants a step, and what it does with each token.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::cache::BlockTable;
use super::stop::StopFilter;
use super::token_feed::{Sequel, TokenFeed};
use super::{
    Demand, Detokenizer, FinishReason, GrammarMatcher, PENALTY_WINDOW, PlacedItem, ReplyDelta, Sampling,
    SamplingInput, ScheduledSequence, Think, ThinkerEvent, ThinkerProcessor, TokenBitmask, Usage,
};
use crate::flow::Backpressure;
use crate::schedule::{BULK_ROWS, SchedulingState, Urgency};
use crate::talker::{FeedItem, TalkerPrefill};
use crate::{Failure, OutputSink, Priority};

/// A spoken reply asks for steps while it is less than this far ahead of its playback. More would be wasted by
/// an interruption.
const LEAD: Duration = Duration::from_secs(3);
/// Up to here it still joins the steps that others ask for, which are nearly free.
const RIDING_LEAD: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PacingState {
    Hungry,
    /// Would join a step, and will ask for one at this time unless its talker is held up.
    Riding(Option<Instant>),
    Full(Option<Instant>),
}

/// A guide, with what it allows next.
pub struct Guided {
    matcher: Box<dyn GrammarMatcher>,
    allowed: Option<TokenBitmask>,
}

impl Guided {
    pub fn start(mut matcher: Box<dyn GrammarMatcher>, room: usize) -> Result<Self, Failure> {
        Ok(Self { allowed: matcher.allowed(room)?, matcher })
    }
}

/// A guide's work on one token, to be done on the host.
pub struct Consultation {
    matcher: Box<dyn GrammarMatcher>,
    token: u32,
    room: usize,
}

impl Consultation {
    pub fn hold(self) -> Result<(Guided, ReplyDelta), Failure> {
        let Self { mut matcher, token, room } = self;
        let progress = matcher.accept_token(token, room)?;
        let allowed = if progress.finish_reason.is_none() { matcher.allowed(room)? } else { None };
        Ok((Guided { matcher, allowed }, progress))
    }
}

/// What makes sense of a reply's tokens.
pub enum Reader {
    Plain(Box<dyn Detokenizer>),
    /// Absent during a consultation.
    Guided(Option<Guided>),
}

/// What a sequence needs after a token.
pub enum Next {
    Step,
    Consult(Consultation),
    Retire,
}

pub struct Sequence {
    pub sink: OutputSink<ThinkerEvent>,
    pub scheduling: SchedulingState,
    pub chain: BlockTable,
    /// The talker's last word on this turn, once it has something to say.
    pub demand: Option<Demand>,
    pub media: Arc<[PlacedItem]>,
    /// Whether its limit is the model's default, so that reaching it completes the reply.
    pub has_default_limit: bool,
    backpressure: Backpressure,
    spoken: bool,
    /// Present from the model's cue to the end of the text.
    token_feed: Option<TokenFeed>,
    sampling: Sampling,
    seed: u64,
    ignore_eos: bool,
    prompt_tokens: usize,
    computed_prompt_tokens: usize,
    /// The length of the chain at which the reply is cut off.
    longest: usize,
    reader: Reader,
    stops: StopFilter,
}

impl Sequence {
    pub fn new(
        request: Think,
        scheduling: SchedulingState,
        sink: OutputSink<ThinkerEvent>,
        chain: BlockTable,
        backpressure: Backpressure,
        reader: Reader,
        room: usize,
    ) -> Self {
        let prompt_tokens = chain.tokens.len();
        Self {
            sink,
            scheduling,
            chain,
            demand: None,
            media: Arc::default(),
            has_default_limit: false,
            token_feed: None,
            backpressure,
            spoken: request.spoken,
            sampling: request.sampling,
            seed: request.sampling.seed.unwrap_or_else(|| RandomState::new().hash_one(())),
            ignore_eos: request.ignore_eos,
            prompt_tokens,
            computed_prompt_tokens: 0,
            longest: prompt_tokens + room,
            reader,
            stops: StopFilter::new(request.stop),
        }
    }

    pub fn urgency(&self) -> Urgency {
        match (self.scheduling.priority, self.demand) {
            (Priority::Live, Some(demand)) if demand.playing => Urgency::Playback(demand.runs_out),
            // However short the first phrase, more text must not go ahead of its audio.
            (Priority::Live, Some(_)) => Urgency::Live(self.scheduling.served),
            (Priority::Speculative, Some(demand)) => Urgency::Speculative(demand.runs_out),
            (Priority::Live, None) if !self.spoken && !self.reply().is_empty() => {
                Urgency::Live(self.scheduling.served)
            }
            _ if self.uncached() > BULK_ROWS => self.scheduling.bulk_urgency(),
            _ => self.scheduling.urgency(),
        }
    }

    pub fn pacing(&self, now: Instant) -> PacingState {
        if !self.backpressure.is_open() || matches!(self.reader, Reader::Guided(None)) {
            return PacingState::Full(None);
        }
        let Some(Demand { runs_out, unspoken, .. }) = self.demand else { return PacingState::Hungry };
        let hungry_at = runs_out.checked_sub(LEAD).filter(|_| unspoken < LEAD);
        match runs_out.saturating_duration_since(now).max(unspoken) {
            lead if lead <= LEAD => PacingState::Hungry,
            lead if lead <= RIDING_LEAD => PacingState::Riding(hungry_at),
            _ => PacingState::Full(hungry_at),
        }
    }

    /// Whether it may never go on, as when its client has stopped reading its text or its audio.
    pub fn is_held_up(&self) -> bool {
        !self.backpressure.is_open() || self.demand.is_some_and(|demand| demand.held_up)
    }

    pub fn uncached(&self) -> usize {
        self.chain.tokens.len() - self.chain.cached
    }

    /// The run for its next `count` tokens.
    pub fn run(&self, count: usize) -> ScheduledSequence {
        let (start, Sampling { repetition_penalty, frequency_penalty, presence_penalty, .. }) =
            (self.chain.cached, self.sampling);
        let choice = (count == self.uncached()).then(|| {
            let mut penalties = BTreeMap::new();
            if (repetition_penalty, frequency_penalty, presence_penalty) != (1.0, 0.0, 0.0) {
                for &token in self.reply().iter().rev().take(PENALTY_WINDOW) {
                    *penalties.entry(token).or_insert(-presence_penalty) -= frequency_penalty;
                }
            }
            let uniform = uniform(self.seed, self.reply().len() as u64);
            let allowed = match &self.reader {
                Reader::Guided(Some(guided)) => guided.allowed.clone(),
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
            tokens: self.chain.tokens[start..][..count].to_vec(),
            start,
            pages: self.chain.page_ids(),
            media: Arc::clone(&self.media),
            choice,
        }
    }

    /// The whole prompt, if it is to be spoken and `run` finishes it.
    pub fn prompt_to_cue(&self, run: &ScheduledSequence) -> Option<Vec<u32>> {
        (self.spoken && run.choice.is_some() && self.reply().is_empty()).then(|| self.chain.tokens.clone())
    }

    /// From here on, the talker gets the reply's tokens beside its text.
    pub fn accept_cue(&mut self, cue: TalkerPrefill, processor: &dyn ThinkerProcessor) {
        let may_hold_text = matches!(self.reader, Reader::Guided(_)) || !self.stops.is_empty();
        self.token_feed = Some(TokenFeed::new(may_hold_text.then(|| processor.detokenizer())));
        self.sink.send(ThinkerEvent::FeedItem(FeedItem::TalkerPrefill(cue)));
    }

    /// Takes in a finished run.
    pub fn advance(
        &mut self,
        run: &ScheduledSequence,
        chosen: Option<u32>,
        processor: &dyn ThinkerProcessor,
        now: Instant,
    ) -> Next {
        self.scheduling.served = now;
        self.chain.cached = run.start + run.tokens.len();
        self.computed_prompt_tokens += self.chain.cached.min(self.prompt_tokens).saturating_sub(run.start);
        let Some(token) = chosen else { return Next::Step };
        self.chain.tokens.push(token);
        if let Some(token_feed) = self.token_feed.as_mut().filter(|_| !processor.is_eos(token)) {
            token_feed.wrote(token);
        }

        let room = self.longest - self.chain.tokens.len();
        let progress = match &mut self.reader {
            Reader::Guided(guided) => {
                let consult = |Guided { matcher, .. }| Next::Consult(Consultation { matcher, token, room });
                return guided.take().map_or(Next::Step, consult);
            }
            Reader::Plain(_) if processor.is_eos(token) && !self.ignore_eos => {
                ReplyDelta { finish_reason: Some(FinishReason::Stop), ..ReplyDelta::default() }
            }
            Reader::Plain(detokenizer) => {
                ReplyDelta { text: detokenizer.push(token), ..ReplyDelta::default() }
            }
        };
        self.publish(progress)
    }

    /// Takes in a finished consultation.
    pub fn resume(&mut self, guided: Guided, progress: ReplyDelta) -> Next {
        self.reader = Reader::Guided(Some(guided));
        self.publish(progress)
    }

    fn publish(&mut self, ReplyDelta { text, mut tool_calls, finish_reason }: ReplyDelta) -> Next {
        let (mut text, stopped) = self.stops.push(&text);
        let finish_reason = if stopped {
            tool_calls.clear();
            Some(FinishReason::Stop)
        } else {
            let at_limit = if self.has_default_limit { FinishReason::Stop } else { FinishReason::Length };
            finish_reason.or((self.chain.tokens.len() >= self.longest).then_some(at_limit))
        };
        if finish_reason.is_some() || !tool_calls.is_empty() {
            text += &self.stops.flush();
        }
        let sequel = match finish_reason {
            _ if stopped || !tool_calls.is_empty() => Sequel::Unspoken,
            Some(_) => Sequel::Nothing,
            None => Sequel::MoreText,
        };
        let lines = self.token_feed.as_mut().map(|token_feed| token_feed.follow(&text, sequel));
        self.token_feed.take_if(|_| sequel != Sequel::MoreText);
        let usage = self.usage();
        if !text.is_empty() {
            let permit = self.backpressure.spend(text.len());
            self.sink.send_with(ThinkerEvent::Text { text, usage }, permit);
        }
        lines.into_iter().flatten().for_each(|line| self.sink.send(ThinkerEvent::FeedItem(line)));
        for delta in tool_calls {
            let permit = self.backpressure.spend(delta.size());
            self.sink.send_with(ThinkerEvent::ToolCall { delta, usage }, permit);
        }
        let Some(finish_reason) = finish_reason else { return Next::Step };
        self.sink.send(ThinkerEvent::Ended { finish_reason, usage });
        Next::Retire
    }

    fn reply(&self) -> &[u32] {
        &self.chain.tokens[self.prompt_tokens..]
    }

    pub fn usage(&self) -> Usage {
        Usage {
            prompt_tokens: self.prompt_tokens,
            cached_tokens: self.prompt_tokens.saturating_sub(self.computed_prompt_tokens),
            reply_tokens: self.reply().len(),
        }
    }
}

/// SplitMix64's `index`th number, in `[0, 1)`. Having no state, it gives a replanned step the same draw.
pub fn uniform(seed: u64, index: u64) -> f32 {
    let mut bits = seed.wrapping_add((index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    (bits >> 40) as f32 / (1 << 24) as f32
}
