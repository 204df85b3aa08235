//! Speech from a model that takes a token of text for each frame of a codec.
//!
//! A stream takes one of the model's slots at its first token, prefills whatever of its cue the slot lacks, and
//! then advances in strides beside other callers.

mod captions;
pub mod contract;
mod passages;
mod slots;
mod stream;

use std::sync::Arc;
use std::time::Duration;

use actix::Context;
use tokio::time::Instant;

use self::slots::{Seat, Slots};
use self::stream::CodecStream;
use super::playback::LEAD;
use super::{
    CodecLimits, CodecProcessor, DecodeChunk, DecodedAudio, Output, Playback, PrefillChunk, Strategy, Stream,
    Streams, Talker, TalkerPrefill, VoiceId, VoiceSettings,
};
use crate::device::Batch;
use crate::schedule::Urgency;
use crate::turn::one_each;
use crate::{Failure, Models, Priority, TalkerModel, TurnId};

/// Enough for a guess to play from while its next stride waits its turn.
const GUESSED: Duration = Duration::from_millis(200);
/// Up to this far ahead of its playback, a stream joins the steps that others ask for.
const RIDING_LEAD: Duration = LEAD.saturating_add(Duration::from_secs(1));
/// How long a client may leave its audio unread while another stream waits for its slot.
const LONGEST_STALL: Duration = Duration::from_secs(10);

pub struct Codec {
    processor: Arc<dyn CodecProcessor>,
    limits: CodecLimits,
    slots: Slots,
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
    Speak(Vec<DecodeChunk>),
}

/// A stream that could have a step now, with the seat that it has or would get.
struct Candidate<'a> {
    stream: &'a CodecStream,
    prefill: &'a Arc<TalkerPrefill>,
    seat: Seat,
}

impl Candidate<'_> {
    fn rows_to_prefill(&self) -> usize {
        self.prefill.keys.len() - self.seat.rows
    }

    fn urgency(&self) -> Urgency {
        self.stream.urgency(self.rows_to_prefill())
    }
}

fn is_upload(stream: &CodecStream) -> bool {
    stream.playback.scheduling.priority == Priority::Upload
}

impl Codec {
    pub fn new(processor: Arc<dyn CodecProcessor>) -> Self {
        let limits = processor.limits();
        Self { processor, limits, slots: Slots::new(limits.slots) }
    }

    /// Those that have or can get a seat, and those left standing. Half of the slots are kept for calls.
    fn seat<'a>(
        &self,
        streams: &'a Streams<Self>,
        now: Instant,
    ) -> (Vec<Candidate<'a>>, Vec<&'a CodecStream>) {
        let mut taken: Vec<_> = streams.values().filter_map(|stream| Some(stream.seat?.slot)).collect();
        let mut uploads =
            streams.values().filter(|stream| stream.seat.is_some() && is_upload(stream)).count();
        let mut ready: Vec<_> = streams
            .values()
            .filter(|stream| stream.frames_ready() > 0 && stream.playback.due(now).is_some())
            .collect();
        ready.sort_by_key(|stream| stream.playback.urgency().rank(now));
        let (mut seated, mut scheduling) = (Vec::new(), Vec::new());
        for stream in ready {
            let Some(prefill) = stream.prefill() else { continue };
            let seat = stream.seat.or_else(|| {
                let may_sit = !is_upload(stream) || uploads < (self.limits.slots / 2).max(1);
                let seat = may_sit.then(|| self.slots.best(&prefill.keys, &taken))??;
                taken.push(seat.slot);
                uploads += usize::from(is_upload(stream));
                Some(seat)
            });
            match seat {
                Some(seat) => seated.push(Candidate { stream, prefill, seat }),
                None => scheduling.push(stream),
            }
        }
        (seated, scheduling)
    }

    /// Rows cost as much in company as alone, so a step has those of one class only.
    fn prefills(&self, candidates: &[Candidate], now: Instant) -> Plan {
        let class = |candidate: &Candidate| candidate.urgency().rank(now).class;
        let (mut turns, mut prefills, mut room) = (Vec::new(), Vec::new(), self.limits.prefill_chunk);
        for candidate in candidates.iter().take(self.limits.max_batch) {
            if room == 0 || class(candidate) != class(&candidates[0]) {
                break;
            }
            let (Seat { slot, rows }, count) = (candidate.seat, candidate.rows_to_prefill().min(room));
            room -= count;
            turns.push(candidate.stream.playback.sink.turn);
            prefills.push(PrefillChunk {
                slot,
                prefill: Arc::clone(candidate.prefill),
                rows: rows..rows + count,
            });
        }
        Plan { turns, work: Work::Prefill(prefills) }
    }

    /// A frame in company is nearly free, so any stream may join. But frames come one after another, so none
    /// has more of them than the first, which waits for the whole step.
    fn strides(&self, candidates: &[Candidate]) -> Plan {
        let CodecLimits { max_batch, step_frames, .. } = self.limits;
        let company = &candidates[..candidates.len().min(max_batch).min(step_frames)];
        let (mut turns, mut strides) = (Vec::new(), Vec::<DecodeChunk>::new());
        for Candidate { stream, prefill, seat } in company {
            let most_frames = strides.first().map_or(step_frames / company.len(), |first| first.text.len());
            turns.push(stream.playback.sink.turn);
            strides.push(stream.stride(seat.slot, prefill, most_frames));
        }
        Plan { turns, work: Work::Speak(strides) }
    }
}

impl Strategy for Codec {
    type Stream = CodecStream;
    type Plan = Plan;
    /// Empty after a prefill.
    type Done = Vec<DecodedAudio>;

    fn output(&self, voice: VoiceId) -> Option<Output> {
        self.processor.voices().get(voice.0)?;
        Some(Output { sample_rate: self.limits.sample_rate, guessed: GUESSED })
    }

    fn open(&self, voice: VoiceSettings, playback: Playback) -> CodecStream {
        CodecStream::new(voice, playback, Arc::clone(&self.processor))
    }

    fn clear(&mut self) {
        self.slots = Slots::new(self.limits.slots);
    }

    /// A slot cannot be set aside, so a client that has stopped reading loses its stream to one that waits.
    fn tend(talker: &mut Talker<Self>, now: Instant, _: &mut Context<Talker<Self>>) -> Option<Instant> {
        loop {
            let is_stalled = |stream: &&CodecStream| stream.seat.is_some() && stream.playback.is_unread();
            talker.streams.values().find(is_stalled)?;
            let (_, scheduling) = talker.strategy.seat(&talker.streams, now);
            let is_in_the_way =
                |held: &&CodecStream| scheduling.iter().any(|waiting| is_upload(held) || !is_upload(waiting));
            let stalled = talker.streams.values().filter(is_stalled).filter(is_in_the_way);
            let (since, turn) =
                stalled.map(|held| (held.playback.scheduling.served, held.playback.sink.turn)).min()?;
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
        let (mut candidates, _) = self.seat(streams, now);
        candidates
            .retain(|candidate| candidate.stream.playback.down_to(RIDING_LEAD).is_none_or(|at| at <= now));
        candidates.sort_by_key(|candidate| (!is_due(candidate), candidate.urgency().rank(now)));
        let lead = candidates.first().filter(|lead| is_due(lead))?;
        let (urgency, is_prefill) = (lead.urgency(), lead.rows_to_prefill() > 0);
        candidates.retain(|candidate| (candidate.rows_to_prefill() > 0) == is_prefill);
        Some((urgency, if is_prefill { self.prefills(&candidates, now) } else { self.strides(&candidates) }))
    }

    fn step(models: &mut Models, plan: &Plan) -> Result<Vec<DecodedAudio>, Failure> {
        let Some(TalkerModel::Codec(model)) = &mut models.talker else {
            return Err(Failure::NoStage("voice"));
        };
        let strides = match &plan.work {
            Work::Prefill(prefills) => return model.prefill(prefills).map(|()| Vec::new()),
            Work::Speak(strides) => strides,
        };
        let spoken = one_each(model.decode(strides)?, strides.len())?;
        // A stream that got nowhere would ask for the same step for ever.
        if spoken.iter().any(|spoken| spoken.frames == 0 && !spoken.ended) {
            return Err(Failure::Internal("the talker made no frame".into()));
        }
        Ok(spoken)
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
                Work::Speak(strides) => (strides[index].slot, &strides[index].prefill.keys[..]),
            };
            let spoken = result.as_ref().map_err(Failure::clone).and_then(|spoken| match spoken.get(index) {
                Some(DecodedAudio { failed: true, .. }) => Err(Failure::not_numbers()),
                spoken => Ok(spoken),
            });
            if let (Ok(Some(spoken)), Some(stream)) = (&spoken, talker.streams.get(&turn)) {
                talker.count_overrun(stream.is_cut_off_after(spoken));
            }
            // Even if the stream is gone by now, the step has changed its slot.
            talker.strategy.slots.note(slot, if spoken.is_ok() { keys } else { &[] });
            match spoken {
                Ok(spoken) => talker.update(turn, |stream| {
                    (stream.seat, stream.playback.scheduling.served) =
                        (Some(Seat { slot, rows: keys.len() }), now);
                    spoken.into_iter().for_each(|spoken| stream.accept_audio(spoken, now));
                }),
                Err(failure) => talker.fail(turn, failure),
            }
        }
    }
}
