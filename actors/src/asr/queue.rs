//! The clips that wait for the recogniser, and the choice of its next step.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{
    Admission, AsrEvent, AsrLimits, AsrParams, AsrProcessor, Attempt, Decoded, Detail, PackedAudio,
    Preprocessed, Transcript,
};
use crate::ingest::quietest_middle;
use crate::schedule::{Class, Rank, SchedulingState, Urgency};
use crate::{Failure, OutputSink, SPEECH_RATE, TurnId};

/// The most slots that one long recording holds, which bounds its memory and leaves room for others.
const SLOTS_PER_TURN: usize = 8;
/// A request with more speech than this is bulk work.
const BULK_SAMPLES: usize = 15 * SPEECH_RATE as usize;
/// A truncated clip is split in two until it is this short, which is then the most speech that is lost.
const MIN_SAMPLES_TO_SPLIT: usize = 4 * SPEECH_RATE as usize;

/// Clips that were encoded together end their decoding before the first goes on to the thinker. That delays it by a few
/// short steps, and they then share the thinker's long ones.
const DECODING_HEAD_START: Duration = Duration::from_secs(3);

/// A clip's turn and first sample, which stay the same when its neighbours are split.
type ClipId = (TurnId, usize);

pub struct Job {
    pub sink: OutputSink<Result<AsrEvent, Failure>>,
    pub scheduling: SchedulingState,
    pub params: Arc<AsrParams>,
    pub draft: Arc<str>,
    pub clips: Vec<Clip>,
    /// The deltas sent so far, one for each of the first clips.
    pub parts: Vec<Transcript>,
}

impl Job {
    fn urgency(&self) -> Urgency {
        let samples: usize = self.clips.iter().map(|clip| clip.samples.len()).sum();
        if samples > BULK_SAMPLES { self.scheduling.bulk_urgency() } else { self.scheduling.urgency() }
    }

    fn split_clips(&mut self) {
        while let Some((index, at)) =
            self.clips.iter().enumerate().find_map(|(index, clip)| match clip.state {
                State::Splitting(at) => Some((index, at)),
                _ => None,
            })
        {
            let Clip { start, samples, pauses, .. } = self.clips.remove(index);
            let (first, second) = samples.split_at(at);
            let halves = [Clip::new(start, first, &pauses), Clip::new(start + at, second, &pauses)];
            self.clips.splice(index..index, halves);
        }
    }

    /// Sends the finished clips that have no unfinished one before them. Returns whether the transcript is
    /// complete.
    fn deliver(&mut self) -> bool {
        while let Some(Clip { start, state: State::Done(part), .. }) = self.clips.get_mut(self.parts.len()) {
            let mut part = std::mem::take(part);
            part.shift_to(
                *start as f64 / f64::from(SPEECH_RATE),
                self.parts.iter().all(|part| part.text.is_empty()),
            );
            self.sink.send(Ok(AsrEvent::Delta(part.clone())));
            self.parts.push(part);
        }
        let is_done = self.parts.len() == self.clips.len();
        if is_done {
            self.sink.send(Ok(AsrEvent::Done(Transcript::join(std::mem::take(&mut self.parts)))));
        }
        is_done
    }
}

pub struct Clip {
    /// Its first sample's place in the speech.
    start: usize,
    samples: Arc<[f32]>,
    input: Input,
    /// Where its pauses are in the speech.
    pauses: Vec<usize>,
    attempt: Attempt,
    /// Whether its encoding was preempted by a call's. That happens once at most, so it cannot starve.
    was_preempted: bool,
    state: State,
}

/// What the model is given. It is kept until the clip is encoded, since a call may preempt that.
enum Input {
    Absent,
    Preprocessing,
    Ready(Preprocessed),
}

/// A slot is in use exactly while a clip's state names it, so dropping a job frees its slots.
enum State {
    Waiting,
    Encoding(usize),
    Decoding(usize),
    /// At this sample.
    Splitting(usize),
    Done(Transcript),
}

impl Clip {
    pub fn new(start: usize, samples: &[f32], pauses: &[usize]) -> Self {
        let is_inside = |pause: &usize| (start + 1..start + samples.len()).contains(pause);
        Self {
            start,
            pauses: pauses.iter().copied().filter(is_inside).collect(),
            samples: samples.into(),
            input: Input::Absent,
            attempt: Attempt::First,
            was_preempted: false,
            state: State::Waiting,
        }
    }

    fn truncated(&self, best: Transcript) -> State {
        match self.samples.len() {
            MIN_SAMPLES_TO_SPLIT.. => State::Splitting(quietest_middle(&self.samples)),
            _ => State::Done(best),
        }
    }

    fn ready(&self) -> Option<&Preprocessed> {
        if let (State::Waiting, Input::Ready(input)) = (&self.state, &self.input) {
            Some(input)
        } else {
            None
        }
    }

    fn slot(&self) -> Option<usize> {
        match self.state {
            State::Encoding(slot) | State::Decoding(slot) => Some(slot),
            State::Waiting | State::Splitting(_) | State::Done(_) => None,
        }
    }
}

pub struct Plan {
    /// Each clip's turn, and its number there.
    pub clips: Vec<(TurnId, usize)>,
    pub slots: Vec<usize>,
    pub work: Work,
}

pub enum Work {
    Admit(PackedAudio, Vec<Admission>),
    Encode,
    Decode,
}

pub enum StepResult {
    Encoded { finished: bool },
    Decoded(Vec<Decoded>),
}

/// A clip with its rank, for planning.
struct Entry<'a> {
    rank: Rank,
    id: (TurnId, usize),
    job: &'a Job,
    clip: &'a Clip,
}

impl Entry<'_> {
    fn is_background(&self) -> bool {
        self.job.scheduling.urgency().is_background()
    }

    fn is_opportunistic(&self) -> bool {
        self.rank.class == Class::Opportunistic
    }
}

#[derive(Default)]
pub struct Queue {
    pub jobs: BTreeMap<TurnId, Job>,
}

impl Queue {
    /// The most urgent first.
    fn entries(&self, now: Instant) -> Vec<Entry<'_>> {
        let mut entries: Vec<Entry> = Vec::new();
        for (&turn, job) in &self.jobs {
            let rank = job.urgency().rank(now);
            entries.extend(job.clips.iter().enumerate().map(|(index, clip)| Entry {
                rank,
                id: (turn, index),
                job,
                clip,
            }));
        }
        entries.sort_by_key(|entry| entry.rank);
        entries
    }

    /// The clips that are next in line and have no input yet. Looking no further ahead
    /// than the model has slots bounds their memory. Uploads take one thread between them.
    pub fn start_preprocessing(
        &mut self,
        limits: AsrLimits,
        now: Instant,
    ) -> Vec<(ClipId, Arc<[f32]>, Attempt)> {
        let (entries, mut chosen) = (self.entries(now), Vec::new());
        let mut is_busy = entries
            .iter()
            .any(|entry| entry.is_background() && matches!(entry.clip.input, Input::Preprocessing));
        let mut of_turn = BTreeMap::<_, usize>::new();
        let is_next = |entry: &&Entry| {
            let count = of_turn.entry(entry.id.0).or_default();
            *count += usize::from(!matches!(entry.clip.state, State::Done(_)));
            matches!(entry.clip.state, State::Waiting) && *count <= SLOTS_PER_TURN
        };
        for entry in entries.iter().filter(is_next).take(limits.slots) {
            if matches!(entry.clip.input, Input::Absent) && !(entry.is_background() && is_busy) {
                is_busy |= entry.is_background();
                chosen.push(entry.id);
            }
        }
        let start = |(turn, index): (TurnId, usize)| {
            let clip = &mut self.jobs.get_mut(&turn)?.clips[index];
            clip.input = Input::Preprocessing;
            Some(((turn, clip.start), Arc::clone(&clip.samples), clip.attempt))
        };
        chosen.into_iter().filter_map(start).collect()
    }

    pub fn finish_preprocessing(&mut self, (turn, start): ClipId, result: Result<Preprocessed, Failure>) {
        let Some(job) = self.jobs.get_mut(&turn) else { return };
        let is_it = |clip: &&mut Clip| clip.start == start && matches!(clip.input, Input::Preprocessing);
        match (job.clips.iter_mut().find(is_it), result) {
            (Some(clip), Ok(input)) => clip.input = Input::Ready(input),
            (Some(_), Err(failure)) => {
                job.sink.send(Err(failure));
                self.jobs.remove(&turn);
            }
            (None, _) => {}
        }
    }

    /// Serves the most urgent clip, with all that can share its step.
    pub fn plan(&self, processor: &dyn AsrProcessor, now: Instant) -> Option<(Urgency, Plan)> {
        let entries = self.entries(now);
        let with_state =
            |wanted: fn(&State) -> bool| entries.iter().filter(move |entry| wanted(&entry.clip.state));
        let encoding: Vec<_> = with_state(|state| matches!(state, State::Encoding(_))).collect();
        let decoding = with_state(|state| matches!(state, State::Decoding(_)));
        // Timing words makes a step several times as long, which a call should not wait for.
        let for_call = decoding.clone().next().is_some_and(|first| !first.is_background());
        let may_join = |entry: &Entry| entry.job.params.detail < Detail::Words && !entry.is_opportunistic();
        let decoding = decoding.filter(|entry| !for_call || !entry.is_background() || may_join(entry));
        let decoding: Vec<_> = decoding.take(processor.limits().max_batch).collect();
        let admissible = admissible(&entries, processor);

        // Whoever waits for the encoder lends it their urgency. Encoding wins ties, which fills the decoder.
        let for_encoder = encoding.iter().copied().chain(admissible.iter().map(|&(entry, _)| entry));
        let for_encoder = for_encoder.min_by_key(|entry| entry.rank);
        let Some(lead) =
            for_encoder.filter(|lead| decoding.first().is_none_or(|first| lead.rank <= first.rank))
        else {
            return Some((
                decoding.first()?.job.urgency().sooner_by(DECODING_HEAD_START),
                Plan::of(&decoding, Work::Decode),
            ));
        };
        let is_preemptible = |entry: &&Entry| match entry.is_opportunistic() {
            true => !lead.is_opportunistic(),
            false => entry.is_background() && !entry.clip.was_preempted && !lead.is_background(),
        };
        if !encoding.iter().all(is_preemptible) {
            return Some((lead.job.urgency(), Plan::of(&encoding, Work::Encode)));
        }
        let (entries, admissions): (Vec<_>, Vec<_>) = admissible.into_iter().unzip();
        let plan = Plan {
            clips: entries.iter().map(|entry| entry.id).collect(),
            slots: admissions.iter().map(|admission| admission.slot).collect(),
            work: Work::Admit(
                entries.iter().filter_map(|entry| Some(&entry.clip.ready()?.samples[..])).collect(),
                admissions,
            ),
        };
        Some((lead.job.urgency(), plan))
    }

    /// An admission into `slots` ends the encoding that was in progress. Its clips must start again, as must any that
    /// had those slots.
    pub fn abandon(&mut self, slots: &[usize]) {
        for clip in self.jobs.values_mut().flat_map(|job| &mut job.clips) {
            if matches!(clip.state, State::Encoding(_))
                || clip.slot().is_some_and(|slot| slots.contains(&slot))
            {
                (clip.state, clip.was_preempted) = (State::Waiting, true);
            }
        }
    }

    pub fn advance(&mut self, plan: &Plan, result: StepResult, now: Instant) {
        let (mut results, unfinished): (_, fn(usize) -> State) = match result {
            StepResult::Encoded { finished: false } => (Vec::new().into_iter(), State::Encoding),
            StepResult::Encoded { finished: true } => (Vec::new().into_iter(), State::Decoding),
            StepResult::Decoded(results) => (results.into_iter(), State::Decoding),
        };
        for ((turn, index), &slot) in plan.clips.iter().zip(&plan.slots) {
            let result = results.next().unwrap_or(Decoded::Continuing);
            let Some(job) = self.jobs.get_mut(turn) else { continue };
            let clip = &mut job.clips[*index];
            let state = match result {
                Decoded::Continuing => Ok(unfinished(slot)),
                Decoded::NeedsRetry if clip.attempt == Attempt::First => {
                    clip.attempt = Attempt::Retry;
                    Ok(State::Waiting)
                }
                Decoded::NeedsSplit(at) if (1..clip.samples.len()).contains(&at) => Ok(State::Splitting(at)),
                // A second retry, or a split that leaves the clip whole, would repeat the same work for ever.
                Decoded::NeedsRetry | Decoded::NeedsSplit(_) => {
                    Err(Failure::Internal("the recogniser gave up on this speech".into()))
                }
                Decoded::Truncated(best) => Ok(clip.truncated(best)),
                Decoded::Finished(transcript) => Ok(State::Done(transcript)),
                Decoded::Failed(failure) => Err(failure),
            };
            if !matches!(state, Ok(State::Encoding(_))) {
                clip.input = Input::Absent;
            }
            match state {
                Ok(state) => (clip.state, job.scheduling.last_served) = (state, now),
                Err(failure) => {
                    job.sink.send(Err(failure));
                    self.jobs.remove(turn);
                }
            }
        }
        // Last, because it renumbers the clips.
        self.jobs.values_mut().for_each(Job::split_clips);
    }

    /// Sends what is finished, and removes the turns that are complete.
    pub fn deliver_finished(&mut self) {
        self.jobs.retain(|_, job| !job.deliver());
    }
}

impl Plan {
    fn of(entries: &[&Entry], work: Work) -> Self {
        let slots = entries.iter().filter_map(|entry| entry.clip.slot()).collect();
        Self { clips: entries.iter().map(|entry| entry.id).collect(), slots, work }
    }
}

/// The waiting clips that fit one encoding. They are of one class: a caller must not wait for an upload's rows.
fn admissible<'a>(entries: &'a [Entry<'a>], processor: &dyn AsrProcessor) -> Vec<(&'a Entry<'a>, Admission)> {
    let limits = processor.limits();
    let mut holders: Vec<_> = entries.iter().filter_map(|entry| Some((entry, entry.clip.slot()?))).collect();
    // Any other clip may take an opportunistic one's slot.
    if entries.iter().any(|entry| entry.clip.ready().is_some() && !entry.is_opportunistic()) {
        holders.retain(|(holder, _)| !holder.is_opportunistic());
    }
    let (mut chosen, mut rows): (Vec<(&Entry, Admission)>, _) = (Vec::new(), 0);
    for entry in entries {
        let (Some(input), attempt) = (entry.clip.ready(), entry.clip.attempt) else { continue };
        let uploads = holders.iter().filter(|(holder, _)| holder.is_background()).count();
        let siblings = holders.iter().filter(|(holder, _)| holder.id.0 == entry.id.0).count();
        if siblings >= SLOTS_PER_TURN || (entry.is_background() && uploads >= limits.max_batch) {
            continue;
        }
        rows += processor.encoder_rows(entry.clip.samples.len(), attempt);
        let is_mate = |(first, _): &(&Entry, _)| {
            first.rank.class == entry.rank.class && first.is_background() == entry.is_background()
        };
        let fits = chosen.len() < limits.max_batch
            && rows <= limits.encoder_rows
            && chosen.first().is_none_or(is_mate);
        let free = (0..limits.slots).find(|slot| holders.iter().all(|(_, held)| held != slot));
        let Some(slot) = free.filter(|_| fits) else { break };
        holders.push((entry, slot));
        let pauses = entry.clip.pauses.iter().map(|pause| pause - entry.clip.start).collect();
        let (features, params) = (input.features.clone(), Arc::clone(&entry.job.params));
        let draft = if entry.id.1 == 0 { Arc::clone(&entry.job.draft) } else { Arc::default() };
        chosen.push((entry, Admission { slot, features, params, attempt, pauses, draft }));
    }
    chosen
}
