//! Continuous batching with chunked prefill: which sequences share the next step, and which are preempted
//! when the KV cache is full.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::pacing::{Pace, PacingState};
use super::prefix_cache::PrefixCache;
use super::sequence::Sequence;
use super::{ScheduledSequence, ThinkerLimits, Usage};
use crate::device::Batch;
use crate::metrics::Metrics;
use crate::schedule::{BULK_ROWS, Class, SchedulingState, Urgency};
use crate::{Priority, TurnId};

/// The prompt tokens in a step for a player near underrun are this part of the usual budget.
const NEAR_UNDERRUN_DIVISOR: usize = 4;

#[derive(Default)]
pub struct Plan {
    pub turns: Vec<TurnId>,
    pub scheduled: Vec<ScheduledSequence>,
    /// For each sequence, its whole prompt if the model is to be asked for a talker prefill.
    pub talker_prompts: Vec<Option<Vec<u32>>>,
}

impl Batch for Plan {
    fn sequences(&self) -> usize {
        self.scheduled.len()
    }
}

pub struct Batcher {
    pub sequences: BTreeMap<TurnId, Sequence>,
    pub cache: PrefixCache,
    pub pace: Pace,
    limits: ThinkerLimits,
    /// Whether the talker is one that takes a prefill from the thinker.
    prefills_talker: bool,
    metrics: Arc<Metrics>,
}

impl Batcher {
    pub fn new(limits: ThinkerLimits, prefills_talker: bool, metrics: Arc<Metrics>) -> Self {
        metrics.all_pages.set(limits.pages.into());
        Self {
            sequences: BTreeMap::new(),
            cache: PrefixCache::new(limits.pages, limits.page_tokens),
            pace: Pace::new(prefills_talker),
            limits,
            prefills_talker,
            metrics,
        }
    }

    /// Drops every sequence, and all that is cached.
    pub fn clear(&mut self) {
        *self = Self::new(self.limits, self.prefills_talker, Arc::clone(&self.metrics));
    }

    /// Updates the gauges. A shared page counts once for each sequence, up to all that are in use, since the
    /// exact figure is too slow to find at every step.
    pub fn count_pages(&self) {
        let used = self.limits.pages as usize - self.cache.free_pages();
        let active = used.min(self.sequences.values().map(|sequence| sequence.table.page_count()).sum());
        self.metrics.active_pages.set(active as i64);
        self.metrics.idle_pages.set((used - active) as i64);
    }

    /// Any sequence that is decoding may join, since a row more costs little. Prompt tokens cost their full
    /// price, so they join only a step of their own class, unless a caller waits for them: those ride with the replies
    /// that are playing. Background work joins no turn that has yet to be heard.
    pub fn plan(&mut self, now: Instant) -> Option<(Urgency, Plan)> {
        let candidate = |(&turn, sequence): (&TurnId, &Sequence)| match sequence.pacing(self.pace, now) {
            PacingState::Paused(_) => None,
            pacing => Some((pacing != PacingState::Due, sequence.urgency(self.pace).rank(now), turn)),
        };
        let mut order: Vec<_> = self.sequences.iter().filter_map(candidate).collect();
        order.sort();

        let (mut plan, mut lead, mut prompt_tokens) = (Plan::default(), None::<(Class, Urgency)>, 0);
        let mut is_awaited = false;
        for (piggybacks, rank, turn) in order {
            if plan.scheduled.len() == self.limits.max_batch || (piggybacks && lead.is_none()) {
                break;
            }
            let Some(mut sequence) = self.sequences.remove(&turn) else { continue };
            if sequence.uncached() > 1 {
                self.cache
                    .reuse_prefix(&mut sequence.table, self.sequences.values().map(|other| &other.table));
            }
            let (urgency, uncached) = (sequence.urgency(self.pace), sequence.uncached());
            let rides = uncached > 1 && lead.as_ref().is_some_and(|(class, _)| *class != rank.class);
            let tokens_left = self.limits.prefill_chunk - prompt_tokens;
            let count = match &lead {
                _ if is_awaited && urgency.is_background() => 0,
                _ if uncached == 1 => 1,
                _ if piggybacks => 0,
                Some((class, leading)) if rides => match class {
                    _ if !leading.is_playback() || !urgency.is_awaited() || uncached > BULK_ROWS => 0,
                    Class::NearUnderrun => self
                        .limits
                        .prefill_chunk
                        .div_ceil(NEAR_UNDERRUN_DIVISOR)
                        .saturating_sub(prompt_tokens),
                    _ => tokens_left,
                },
                _ => tokens_left,
            };
            let count = count.min(uncached);
            if count > 0 && self.reserve_or_preempt(turn, &mut sequence, count, &plan.turns) {
                is_awaited |= urgency.is_awaited();
                // A player's step is free, and the prompt is most of this one's cost.
                let rider = urgency.payer.clone().filter(|_| rides);
                let (_, leading) = lead.get_or_insert((rank.class, urgency));
                leading.payer = leading.payer.take().or(rider);
                prompt_tokens += if uncached > 1 { count } else { 0 };
                plan.turns.push(turn);
                let scheduled = sequence.schedule(count);
                plan.talker_prompts
                    .push(self.prefills_talker.then(|| sequence.prompt_for_talker(&scheduled)).flatten());
                plan.scheduled.push(scheduled);
            }
            self.sequences.insert(turn, sequence);
        }
        lead.map(|(_, urgency)| (urgency, plan))
    }

    /// When the next paced sequence will ask for a step.
    pub fn next_due(&self, now: Instant) -> Option<Instant> {
        let due_at = |sequence: &Sequence| match sequence.pacing(self.pace, now) {
            PacingState::Due => None,
            PacingState::Piggyback(at) | PacingState::Paused(at) => at,
        };
        self.sequences.values().filter_map(due_at).min()
    }

    /// Ends a sequence, and leaves what it computed in the prefix cache.
    pub fn retire(&mut self, turn: TurnId) {
        if let Some(sequence) = self.sequences.remove(&turn) {
            let Usage { prompt_tokens, cached_tokens, reply_tokens } = sequence.usage();
            if reply_tokens > 0 {
                self.metrics.prompt_tokens.inc_by(prompt_tokens as u64);
                self.metrics.cached_tokens.inc_by(cached_tokens as u64);
                self.metrics.reply_tokens.inc_by(reply_tokens as u64);
            }
            self.cache.insert(sequence.table);
        }
    }

    /// In a full cache, preempts junior sequences, which recompute their pages later. Seniority ignores
    /// deadlines (calls before uploads, then by age, and last whatever is blocked or opportunistic), so the most senior always
    /// finishes.
    fn reserve_or_preempt(
        &mut self,
        turn: TurnId,
        sequence: &mut Sequence,
        count: usize,
        planned: &[TurnId],
    ) -> bool {
        let seniority = |turn, of: &Sequence| {
            let SchedulingState { priority, is_extra, .. } = of.scheduling;
            (
                priority == Priority::Opportunistic,
                of.is_blocked(),
                priority == Priority::Upload || is_extra,
                turn,
            )
        };
        let (own, tokens) = (seniority(turn, sequence), sequence.table.cached + count);
        while !self.cache.reserve(&mut sequence.table, tokens) {
            let holders = self
                .sequences
                .iter_mut()
                .filter(|(turn, other)| other.table.page_count() > 0 && !planned.contains(turn));
            match holders
                .map(|(&turn, other)| (seniority(turn, other), other))
                .max_by_key(|&(order, _)| order)
            {
                Some((order, victim)) if order > own => victim.table.release(),
                _ => return false,
            }
            self.metrics.preemptions.inc();
        }
        true
    }
}
