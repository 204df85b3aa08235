//! Continuous batching: which sequences share the next step, and where their pages come from.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::cache::PageCache;
use super::sequence::{PacingState, Sequence};
use super::{ScheduledSequence, ThinkerLimits, Usage};
use crate::TurnId;
use crate::device::Batch;
use crate::metrics::Metrics;
use crate::schedule::Urgency;

#[derive(Default)]
pub struct Plan {
    pub turns: Vec<TurnId>,
    pub runs: Vec<ScheduledSequence>,
    /// For each run, its whole prompt if the model is to be asked for a cue.
    pub cued: Vec<Option<Vec<u32>>>,
}

impl Batch for Plan {
    fn sequences(&self) -> usize {
        self.runs.len()
    }
}

pub struct Batcher {
    pub sequences: BTreeMap<TurnId, Sequence>,
    pub cache: PageCache,
    limits: ThinkerLimits,
    /// Whether the talker is one that takes cues.
    cues: bool,
    metrics: Arc<Metrics>,
}

impl Batcher {
    pub fn new(limits: ThinkerLimits, cues: bool, metrics: Arc<Metrics>) -> Self {
        metrics.all_pages.set(limits.pages.into());
        Self {
            sequences: BTreeMap::new(),
            cache: PageCache::new(limits.pages, limits.page_tokens),
            limits,
            cues,
            metrics,
        }
    }

    /// Drops every sequence, and all that is cached.
    pub fn clear(&mut self) {
        *self = Self::new(self.limits, self.cues, Arc::clone(&self.metrics));
    }

    /// A page that replies share counts for each, up to all that are in use: the exact figure is too slow for a step.
    pub fn count_pages(&self) {
        let used = self.limits.pages as usize - self.cache.free_pages();
        let active = used.min(self.sequences.values().map(|sequence| sequence.chain.page_count()).sum());
        self.metrics.active_pages.set(active as i64);
        self.metrics.idle_pages.set((used - active) as i64);
    }

    /// Any sequence that is decoding may join, since a row more costs little. Prompt tokens cost their full
    /// price, so they join only a step of their own class.
    pub fn plan(&mut self, now: Instant) -> Option<(Urgency, Plan)> {
        let candidate = |(&turn, sequence): (&TurnId, &Sequence)| match sequence.pacing(now) {
            PacingState::Full(_) => None,
            pacing => Some((pacing != PacingState::Hungry, sequence.urgency().rank(now), turn)),
        };
        let mut order: Vec<_> = self.sequences.iter().filter_map(candidate).collect();
        order.sort();

        let (mut plan, mut lead, mut prompt_room) = (Plan::default(), None, self.limits.prefill_chunk);
        for (riding, rank, turn) in order {
            if plan.runs.len() == self.limits.max_batch || (riding && lead.is_none()) {
                break;
            }
            let Some(mut sequence) = self.sequences.remove(&turn) else { continue };
            if sequence.uncached() > 1 {
                self.cache
                    .borrow_prefix(&mut sequence.chain, self.sequences.values().map(|other| &other.chain));
            }
            let count = match sequence.uncached() {
                1 => 1,
                _ if riding || lead.is_some_and(|(class, _)| class != rank.class) => 0,
                uncached => uncached.min(prompt_room),
            };
            if count > 0 && self.make_room(turn, &mut sequence, count, &plan.turns) {
                lead.get_or_insert((rank.class, sequence.urgency()));
                prompt_room -= if sequence.uncached() > 1 { count } else { 0 };
                plan.turns.push(turn);
                let run = sequence.run(count);
                plan.cued.push(self.cues.then(|| sequence.prompt_to_cue(&run)).flatten());
                plan.runs.push(run);
            }
            self.sequences.insert(turn, sequence);
        }
        lead.map(|(_, urgency)| (urgency, plan))
    }

    /// When the next paced sequence will ask for a step.
    pub fn next_hunger(&self, now: Instant) -> Option<Instant> {
        let hungry_at = |sequence: &Sequence| match sequence.pacing(now) {
            PacingState::Hungry => None,
            PacingState::Riding(at) | PacingState::Full(at) => at,
        };
        self.sequences.values().filter_map(hungry_at).min()
    }

    /// Ends a sequence, and keeps what it computed.
    pub fn retire(&mut self, turn: TurnId) {
        if let Some(sequence) = self.sequences.remove(&turn) {
            let Usage { prompt_tokens, cached_tokens, reply_tokens } = sequence.usage();
            if reply_tokens > 0 {
                self.metrics.prompt_tokens.inc_by(prompt_tokens as u64);
                self.metrics.cached_tokens.inc_by(cached_tokens as u64);
                self.metrics.reply_tokens.inc_by(reply_tokens as u64);
            }
            self.cache.park(sequence.chain);
        }
    }

    /// In a full cache, takes pages from its juniors, which recompute theirs later. Seniority ignores deadlines
    /// (calls before uploads, then by age, and last whatever is held up), so the most senior always finishes.
    fn make_room(&mut self, turn: TurnId, sequence: &mut Sequence, count: usize, planned: &[TurnId]) -> bool {
        let seniority =
            |turn, of: &Sequence| (of.is_held_up(), of.scheduling.priority == crate::Priority::Upload, turn);
        let (own, tokens) = (seniority(turn, sequence), sequence.chain.cached + count);
        while !self.cache.reserve(&mut sequence.chain, tokens) {
            let holders = self
                .sequences
                .iter_mut()
                .filter(|(turn, other)| other.chain.page_count() > 0 && !planned.contains(turn));
            match holders
                .map(|(&turn, other)| (seniority(turn, other), other))
                .max_by_key(|&(order, _)| order)
            {
                Some((order, victim)) if order > own => victim.chain.release(),
                _ => return false,
            }
            self.metrics.preemptions.inc();
        }
        true
    }
}
