//! Speech from a model that takes a token of text for each frame of a codec.
//!
//! A stream takes one of the model's slots at its first token, prefills the rows that the slot lacks, primes
//! the vocoder with its voice's preamble, and then decodes its frames in chunks beside other callers.

mod captions;
pub mod contract;
mod passages;
mod slots;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use actix::Context;
use tokio::time::Instant;

use self::slots::{SlotAssignment, Slots};
use self::stream::CodecStream;
use super::playback::LEAD;
use super::{
    CodecLimits, CodecProcessor, DecodeChunk, DecodedAudio, OutputSpec, Playback, PrefillChunk, Strategy,
    Stream, Streams, Talker, TalkerPrefill, VoiceId, VoiceSettings,
};
use crate::device::{Batch, YieldRequest};
use crate::schedule::Urgency;
use crate::turn::one_per_row;
use crate::{Failure, Models, Priority, TalkerModel, TurnId};

/// Enough for a confirmed speculative turn to play from while its next chunk waits for a step.
const SPECULATIVE_AUDIO: Duration = Duration::from_millis(200);
/// Up to this far ahead of its playback, a stream joins the steps that others ask for.
const PIGGYBACK_LEAD: Duration = LEAD.saturating_add(Duration::from_secs(1));
/// How long a client may leave its audio unread while another stream waits for its slot.
const LONGEST_STALL: Duration = Duration::from_secs(10);

pub struct Codec {
    processor: Arc<dyn CodecProcessor>,
    limits: CodecLimits,
    slots: Slots,
    yield_request: YieldRequest,
}

pub struct Plan {
    turns: Vec<TurnId>,
    work: Work,
}

impl Batch for Plan {
    fn sequences(&self) -> usize {
        self.turns.len()
    }
}

enum Work {
    Prefill(Vec<PrefillChunk>),
    Prime(PrefillChunk),
    Decode(Vec<DecodeChunk>, YieldRequest),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Prefill,
    Prime,
    Decode,
}

/// A stream that could have a step now, with the slot that it has or would get.
struct Candidate<'a> {
    stream: &'a CodecStream,
    prefill: &'a Arc<TalkerPrefill>,
    assignment: SlotAssignment,
}

impl Candidate<'_> {
    fn rows_to_prefill(&self) -> usize {
        self.prefill.keys.len() - self.assignment.rows
    }

    fn phase(&self) -> Phase {
        if self.rows_to_prefill() > 0 {
            Phase::Prefill
        } else if self.stream.frames_to_prime().is_empty() {
            Phase::Decode
        } else {
            Phase::Prime
        }
    }

    fn urgency(&self) -> Urgency {
        self.stream.urgency(self.rows_to_prefill())
    }
}

fn is_upload(stream: &CodecStream) -> bool {
    stream.playback.scheduling.priority == Priority::Upload || stream.playback.scheduling.is_extra
}

impl Codec {
    pub fn new(processor: Arc<dyn CodecProcessor>, yield_request: YieldRequest) -> Self {
        let limits = processor.limits();
        Self { processor, limits, slots: Slots::new(limits.slots), yield_request }
    }

    /// The streams that have or can get a slot, and those that must wait for one. Half of the slots are kept
    /// for calls.
    fn assign_slots<'a>(
        &self,
        streams: &'a Streams<Self>,
        now: Instant,
    ) -> (Vec<Candidate<'a>>, Vec<&'a CodecStream>) {
        let mut taken: Vec<_> = streams.values().filter_map(|stream| Some(stream.assignment?.slot)).collect();
        let mut uploads =
            streams.values().filter(|stream| stream.assignment.is_some() && is_upload(stream)).count();
        let mut ready: Vec<_> = streams
            .values()
            .filter(|stream| stream.frames_ready() > 0 && stream.playback.due(now).is_some())
            .collect();
        ready.sort_by_key(|stream| stream.playback.urgency().rank(now));
        let (mut assigned, mut waiting) = (Vec::new(), Vec::new());
        for stream in ready {
            let Some(prefill) = stream.prefill() else { continue };
            let assignment = stream.assignment.or_else(|| {
                let may_take_slot = !is_upload(stream) || uploads < (self.limits.slots / 2).max(1);
                let assignment = may_take_slot.then(|| self.slots.best(&prefill.keys, &taken))??;
                taken.push(assignment.slot);
                uploads += usize::from(is_upload(stream));
                Some(assignment)
            });
            match assignment {
                Some(assignment) => assigned.push(Candidate { stream, prefill, assignment }),
                None => waiting.push(stream),
            }
        }
        (assigned, waiting)
    }

    /// A row costs as much in a batch as alone, so a step has the rows of one priority class only.
    fn prefills(&self, candidates: &[Candidate], now: Instant) -> Plan {
        let class = |candidate: &Candidate| candidate.urgency().rank(now).class;
        let (mut turns, mut prefills, mut token_budget) = (Vec::new(), Vec::new(), self.limits.prefill_chunk);
        for candidate in candidates.iter().take(self.limits.max_batch) {
            if token_budget == 0 || class(candidate) != class(&candidates[0]) {
                break;
            }
            let (SlotAssignment { slot, rows }, count) =
                (candidate.assignment, candidate.rows_to_prefill().min(token_budget));
            token_budget -= count;
            turns.push(candidate.stream.playback.sink.turn);
            prefills.push(PrefillChunk {
                slot,
                prefill: Arc::clone(candidate.prefill),
                rows: rows..rows + count,
            });
        }
        Plan { turns, work: Work::Prefill(prefills) }
    }

    /// A slot's cached rows do not spare this, since its vocoder has gone on since.
    fn priming(&self, Candidate { stream, prefill, assignment }: &Candidate) -> Plan {
        let left = stream.frames_to_prime();
        let rows = left.start..left.end.min(left.start + self.limits.prime_frames);
        let chunk = PrefillChunk { slot: assignment.slot, prefill: Arc::clone(prefill), rows };
        Plan { turns: vec![stream.playback.sink.turn], work: Work::Prime(chunk) }
    }

    /// One more stream in a batch is nearly free, so any may join. But frames come one after another, so no
    /// stream has more of them than the first, which waits for the whole step.
    fn chunks(&self, candidates: &[Candidate]) -> Plan {
        let CodecLimits { max_batch, step_frames, .. } = self.limits;
        let batch = &candidates[..candidates.len().min(max_batch).min(step_frames)];
        let (mut turns, mut chunks) = (Vec::new(), Vec::<DecodeChunk>::new());
        for Candidate { stream, prefill, assignment } in batch {
            let max_frames = chunks.first().map_or(step_frames / batch.len(), |first| first.text.len());
            turns.push(stream.playback.sink.turn);
            chunks.push(stream.chunk(assignment.slot, prefill, max_frames));
        }
        Plan { turns, work: Work::Decode(chunks, self.yield_request.clone()) }
    }
}

impl Strategy for Codec {
    type Stream = CodecStream;
    type Plan = Plan;
    /// Empty unless frames were decoded.
    type StepResult = Vec<DecodedAudio>;

    fn output(&self, voice: VoiceId) -> Option<OutputSpec> {
        self.processor.voices().get(voice.0)?;
        Some(OutputSpec {
            sample_rate: self.limits.sample_rate,
            speculative_audio: SPECULATIVE_AUDIO,
            head_start: Duration::ZERO,
        })
    }

    fn open(&self, voice: VoiceSettings, playback: Playback) -> CodecStream {
        CodecStream::new(voice, playback, Arc::clone(&self.processor))
    }

    fn clear(&mut self) {
        self.slots = Slots::new(self.limits.slots);
    }

    /// A slot cannot be swapped out, so a client that has stopped reading loses its stream to one that waits.
    fn before_plan(
        talker: &mut Talker<Self>,
        now: Instant,
        _: &mut Context<Talker<Self>>,
    ) -> Option<Instant> {
        loop {
            let is_stalled =
                |stream: &&CodecStream| stream.assignment.is_some() && stream.playback.is_unread();
            talker.streams.values().find(is_stalled)?;
            let (_, waiting) = talker.strategy.assign_slots(&talker.streams, now);
            let is_in_the_way =
                |held: &&CodecStream| waiting.iter().any(|other| is_upload(held) || !is_upload(other));
            let stalled = talker.streams.values().filter(is_stalled).filter(is_in_the_way);
            let (since, turn) =
                stalled.map(|held| (held.playback.scheduling.last_served, held.playback.sink.turn)).min()?;
            if now < since + LONGEST_STALL {
                return Some(since + LONGEST_STALL);
            }
            let reason =
                format!("the audio went unread for {LONGEST_STALL:?} while others were waiting to speak");
            talker.fail(turn, Failure::Invalid(reason));
        }
    }

    fn plan(&self, streams: &Streams<Self>, now: Instant) -> Option<(Urgency, Plan)> {
        let is_due = |candidate: &Candidate| candidate.stream.due(now).is_some_and(|at| at <= now);
        let (mut candidates, _) = self.assign_slots(streams, now);
        candidates
            .retain(|candidate| candidate.stream.playback.down_to(PIGGYBACK_LEAD).is_none_or(|at| at <= now));
        candidates.sort_by_key(|candidate| (!is_due(candidate), candidate.urgency().rank(now)));
        let lead = candidates.first().filter(|lead| is_due(lead))?;
        let (urgency, phase) = (lead.urgency(), lead.phase());
        candidates.retain(|candidate| candidate.phase() == phase);
        let plan = match phase {
            Phase::Prefill => self.prefills(&candidates, now),
            Phase::Prime => self.priming(&candidates[0]),
            Phase::Decode => self.chunks(&candidates),
        };
        Some((urgency, plan))
    }

    fn while_stepping(&self, streams: &Streams<Self>) {
        let holders = streams.values().filter(|stream| stream.assignment.is_some());
        if holders.count() < self.limits.slots {
            let new =
                streams.values().filter(|stream| stream.assignment.is_none() && stream.frames_ready() > 0);
            new.for_each(|stream| self.yield_request.make_for(&stream.playback.urgency()));
        }
    }

    fn step(models: &mut Models, plan: &Plan) -> Result<Vec<DecodedAudio>, Failure> {
        let Some(TalkerModel::Codec(model)) = &mut models.talker else {
            return Err(Failure::NoStage("voice"));
        };
        let (chunks, yield_request) = match &plan.work {
            Work::Prefill(prefills) => return model.prefill(prefills).map(|()| Vec::new()),
            Work::Prime(chunk) => return model.prime(chunk).map(|()| Vec::new()),
            Work::Decode(chunks, yield_request) => (chunks, yield_request),
        };
        let decoded = one_per_row(model.decode(chunks, &|| yield_request.is_made())?, chunks.len())?;
        // A stream that got nowhere would ask for the same step for ever.
        if decoded.iter().any(|decoded| decoded.frames == 0 && !decoded.ended) {
            return Err(Failure::Internal("the talker made no frame".into()));
        }
        Ok(decoded)
    }

    fn accept(
        talker: &mut Talker<Self>,
        Plan { turns, work }: Plan,
        result: Result<Vec<DecodedAudio>, Failure>,
    ) {
        let now = Instant::now();
        for (index, turn) in turns.into_iter().enumerate() {
            let (slot, keys) = match &work {
                Work::Prefill(prefills) => {
                    (prefills[index].slot, &prefills[index].prefill.keys[..prefills[index].rows.end])
                }
                Work::Prime(chunk) => (chunk.slot, &chunk.prefill.keys[..]),
                Work::Decode(chunks, _) => (chunks[index].slot, &chunks[index].prefill.keys[..]),
            };
            let decoded =
                result.as_ref().map_err(Failure::clone).and_then(|decoded| match decoded.get(index) {
                    Some(DecodedAudio { failed: true, .. }) => Err(Failure::not_numbers()),
                    decoded => Ok(decoded),
                });
            if let (Ok(Some(decoded)), Some(stream)) = (&decoded, talker.streams.get(&turn)) {
                talker.count_overrun(stream.is_cut_off_after(decoded));
            }
            // Even if the stream is gone by now, the step has changed its slot.
            talker.strategy.slots.note(slot, if decoded.is_ok() { keys } else { &[] });
            match decoded {
                Ok(decoded) => talker.update(turn, |stream| {
                    (stream.assignment, stream.playback.scheduling.last_served) =
                        (Some(SlotAssignment { slot, rows: keys.len() }), now);
                    if let Work::Prime(chunk) = &work {
                        stream.primed = chunk.rows.end;
                    }
                    decoded.into_iter().for_each(|decoded| stream.accept_audio(decoded, now));
                }),
                Err(failure) => talker.fail(turn, failure),
            }
        }
    }
}
