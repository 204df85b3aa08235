//! One reply being written: when it wants a step, and what it does with each token.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use tokio::time::Instant;

use super::cache::Chain;
use super::stop::StopFilter;
use super::{
    Choice, Demand, Detokenizer, Ending, PENALTY_WINDOW, Run, Sampling, Think, ThinkerFront, Thought, Usage,
};
use crate::flow::Allowance;
use crate::schedule::{Standing, Urgency};
use crate::{Outlet, Priority};

/// A spoken reply asks for steps while it is less than this far ahead of its playback. More would be wasted by
/// an interruption.
const LEAD: Duration = Duration::from_secs(3);
/// Up to here it still joins the steps that others ask for, which are nearly free.
const RIDING_LEAD: Duration = Duration::from_secs(6);
/// More prompt than this still to compute is bulk.
const BULK_TOKENS: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Appetite {
    Hungry,
    /// Would join a step, and will ask for one at this time unless its talker is held up.
    Riding(Option<Instant>),
    Full(Option<Instant>),
}

pub struct Sequence {
    pub outlet: Outlet<Thought>,
    pub standing: Standing,
    pub chain: Chain,
    /// The talker's last word on this turn, once it has something to say.
    pub demand: Option<Demand>,
    allowance: Allowance,
    spoken: bool,
    sampling: Sampling,
    seed: u64,
    ignore_end: bool,
    prompt_tokens: usize,
    computed_prompt_tokens: usize,
    /// The length of the chain at which the reply is cut off.
    longest: usize,
    detokenizer: Box<dyn Detokenizer>,
    stops: StopFilter,
}

impl Sequence {
    pub fn new(
        request: Think,
        standing: Standing,
        outlet: Outlet<Thought>,
        chain: Chain,
        allowance: Allowance,
        front: &dyn ThinkerFront,
    ) -> Self {
        let prompt_tokens = chain.tokens.len();
        Self {
            outlet,
            standing,
            chain,
            demand: None,
            allowance,
            spoken: request.spoken,
            sampling: request.sampling,
            seed: request.sampling.seed.unwrap_or_else(|| RandomState::new().hash_one(())),
            ignore_end: request.ignore_end,
            prompt_tokens,
            computed_prompt_tokens: 0,
            longest: prompt_tokens
                .saturating_add(request.max_tokens.unwrap_or(usize::MAX))
                .min(front.limits().context),
            detokenizer: front.detokenizer(),
            stops: StopFilter::new(request.stop),
        }
    }

    pub fn urgency(&self) -> Urgency {
        match (self.standing.priority, self.demand) {
            (Priority::Live, Some(demand)) if demand.playing => Urgency::Playback(demand.runs_out),
            // However short the first phrase, more text must not go ahead of its audio.
            (Priority::Live, Some(_)) => Urgency::Live(self.standing.served),
            (Priority::Guess, Some(demand)) => Urgency::Guess(demand.runs_out),
            (Priority::Live, None) if !self.spoken && !self.reply().is_empty() => {
                Urgency::Live(self.standing.served)
            }
            _ if self.uncached() > BULK_TOKENS => self.standing.bulk_urgency(),
            _ => self.standing.urgency(),
        }
    }

    pub fn appetite(&self, now: Instant) -> Appetite {
        if !self.allowance.is_open() {
            return Appetite::Full(None);
        }
        let Some(Demand { runs_out, unspoken, .. }) = self.demand else { return Appetite::Hungry };
        let hungry_at = runs_out.checked_sub(LEAD).filter(|_| unspoken < LEAD);
        match runs_out.saturating_duration_since(now).max(unspoken) {
            lead if lead <= LEAD => Appetite::Hungry,
            lead if lead <= RIDING_LEAD => Appetite::Riding(hungry_at),
            _ => Appetite::Full(hungry_at),
        }
    }

    /// Whether it may never go on, as when its client has stopped reading its text or its audio.
    pub fn is_held_up(&self) -> bool {
        !self.allowance.is_open() || self.demand.is_some_and(|demand| demand.held_up)
    }

    pub fn uncached(&self) -> usize {
        self.chain.tokens.len() - self.chain.cached
    }

    /// The run for its next `count` tokens.
    pub fn run(&self, count: usize) -> Run {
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
            Choice { sampling: self.sampling, uniform, penalties: penalties.into_iter().collect() }
        });
        Run {
            tokens: self.chain.tokens[start..][..count].to_vec(),
            start,
            pages: self.chain.page_ids(),
            choice,
        }
    }

    /// Takes in a finished run. Returns whether that ended the reply.
    pub fn advance(
        &mut self,
        run: &Run,
        chosen: Option<u32>,
        front: &dyn ThinkerFront,
        now: Instant,
    ) -> bool {
        self.standing.served = now;
        self.chain.cached = run.start + run.tokens.len();
        self.computed_prompt_tokens += self.chain.cached.min(self.prompt_tokens).saturating_sub(run.start);
        let Some(token) = chosen else { return false };
        self.chain.tokens.push(token);

        let (mut text, stopped) = if front.ends_reply(token) && !self.ignore_end {
            (String::new(), true)
        } else {
            self.stops.push(&self.detokenizer.push(token))
        };
        let ended = stopped || self.chain.tokens.len() >= self.longest;
        if ended {
            text += &self.stops.flush();
        }
        if !text.is_empty() {
            let credit = self.allowance.spend(text.len());
            self.outlet.send_with(Thought::Text { text, usage: self.usage() }, credit);
        }
        if ended {
            let ending = if stopped { Ending::Stop } else { Ending::Length };
            self.outlet.send(Thought::Ended { ending, usage: self.usage() });
        }
        ended
    }

    fn reply(&self) -> &[u32] {
        &self.chain.tokens[self.prompt_tokens..]
    }

    fn usage(&self) -> Usage {
        Usage {
            prompt_tokens: self.prompt_tokens,
            cached_tokens: self.prompt_tokens.saturating_sub(self.computed_prompt_tokens),
            reply_tokens: self.reply().len(),
        }
    }
}

/// SplitMix64's `index`th number, in `[0, 1)`. Having no state, it gives a replanned step the same draw.
fn uniform(seed: u64, index: u64) -> f32 {
    let mut bits = seed.wrapping_add((index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    (bits >> 40) as f32 / (1 << 24) as f32
}
