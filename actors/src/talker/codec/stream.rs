//! One reply's tokens on their way to frames.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::captions::Captions;
use super::passages::{Passage, Passages};
use super::slots::SlotAssignment;
use crate::Failure;
use crate::schedule::{BULK_ROWS, UNDERRUN_MARGIN, Urgency};
use crate::talker::{
    CodecLimits, CodecProcessor, DecodeChunk, DecodedAudio, Playback, SpeechInput, Stream, TalkerPrefill,
    VoiceSettings,
};
use crate::thinker::Demand;

/// Less than the text that a thinker keeps in hand, so that a whole chunk of it always comes.
const LONGEST_CHUNK: Duration = Duration::from_secs(1);

pub struct CodecStream {
    pub playback: Playback,
    /// Held from a passage's first step to its last frame.
    pub assignment: Option<SlotAssignment>,
    limits: CodecLimits,
    seed: u64,
    passages: Passages,
    captions: Captions,
    /// The frames of its preamble that the vocoder has had. This and the next two are of the current passage.
    pub primed: usize,
    frames: usize,
    has_ended: bool,
}

impl CodecStream {
    pub fn new(voice: VoiceSettings, playback: Playback, processor: Arc<dyn CodecProcessor>) -> Self {
        Self {
            playback,
            assignment: None,
            limits: processor.limits(),
            seed: voice.seed_or_any(),
            passages: Passages::new(processor, voice),
            captions: Captions::default(),
            primed: 0,
            frames: 0,
            has_ended: false,
        }
    }

    pub fn prefill(&self) -> Option<&Arc<TalkerPrefill>> {
        self.passages.current.prefill.as_ref()
    }

    pub fn frames_to_prime(&self) -> Range<usize> {
        self.primed..self.passages.current.preamble.frames
    }

    pub fn urgency(&self, rows_to_prefill: usize) -> Urgency {
        if rows_to_prefill > BULK_ROWS {
            self.playback.scheduling.bulk_urgency()
        } else {
            self.playback.urgency()
        }
    }

    /// How many frames it could have now. It waits for late text, since a pad would change the speech.
    pub fn frames_ready(&self) -> usize {
        let passage @ Passage { tokens, is_complete, frame_budget, .. } = &self.passages.current;
        let fed = if *is_complete { usize::MAX } else { passage.frames_with_text() };
        let is_speaking = !self.has_ended && !tokens.is_empty();
        if is_speaking { fed.min(*frame_budget).saturating_sub(self.frames) } else { 0 }
    }

    /// One frame at first, to be heard soon. Then chunks double.
    pub fn full_chunk(&self) -> usize {
        let longest = LONGEST_CHUNK.div_duration_f64(self.duration_of(1)) as usize;
        (self.frames + 1).min(self.limits.chunk_frames).min(longest.max(1))
    }

    pub fn chunk(&self, slot: usize, prefill: &Arc<TalkerPrefill>, max_frames: usize) -> DecodeChunk {
        let Passages { current, params, .. } = &self.passages;
        let count = self.full_chunk().min(self.frames_ready()).min(max_frames);
        DecodeChunk {
            slot,
            prefill: Arc::clone(prefill),
            first_frame: self.frames,
            text: (self.frames..).take(count).map(|frame| current.text(frame)).collect(),
            temperature: params.as_ref().and_then(|given| given.temperature),
            seed: self.seed,
        }
    }

    /// Whether `decoded` spends the last of its budget.
    pub fn is_cut_off_after(&self, decoded: &DecodedAudio) -> bool {
        let (frames, passage) = (self.frames + decoded.frames, &self.passages.current);
        !decoded.ended
            && frames >= passage.frame_budget
            && (passage.is_complete || frames < passage.frames_with_text())
    }

    pub fn accept_audio(&mut self, DecodedAudio { samples, frames, ended, .. }: &DecodedAudio, now: Instant) {
        let audio = self.playback.sent + self.playback.duration_of(samples.len());
        self.captions.within(audio).into_iter().for_each(|words| self.playback.sink.send(words));
        self.playback.play(samples, now);
        self.frames += frames;
        self.has_ended |= ended;
    }

    fn duration_of(&self, frames: usize) -> Duration {
        self.playback.duration_of(frames * self.limits.frame_samples)
    }
}

impl Stream for CodecStream {
    fn playback(&mut self) -> &mut Playback {
        &mut self.playback
    }

    fn push(&mut self, input: SpeechInput) -> Result<(), Failure> {
        self.passages.push(input)
    }

    /// It waits for the text of a full chunk for as long as its player can spare the time.
    fn due(&self, now: Instant) -> Option<Instant> {
        let (ready, due) = (self.frames_ready(), self.playback.due(now)?);
        let passage = &self.passages.current;
        let is_all = passage.is_complete || passage.frame_budget < passage.frames_with_text();
        match ready {
            0 => None,
            _ if is_all || ready >= self.full_chunk() => Some(due),
            _ => self.playback.down_to(UNDERRUN_MARGIN),
        }
    }

    /// The text is passed on whole even if the speech ends before it does.
    fn flush(&mut self) -> bool {
        loop {
            self.captions.push(&std::mem::take(&mut self.passages.current.written));
            let passage @ Passage { is_complete, .. } = &self.passages.current;
            self.has_ended |=
                (*is_complete || self.frames < passage.frames_with_text()) && self.frames_ready() == 0;
            if !self.has_ended {
                return false;
            }
            self.assignment = None;
            self.captions.rest(self.playback.sent).into_iter().for_each(|rest| self.playback.sink.send(rest));
            let Some(next) = self.passages.later.pop_front() else { return *is_complete };
            (self.passages.current, self.primed, self.frames, self.has_ended) = (next, 0, 0, false);
            self.seed = self.seed.wrapping_add(1);
        }
    }

    fn demand(&self, now: Instant) -> Option<Demand> {
        let Passages { current, later, .. } = &self.passages;
        let unfed = if self.has_ended { 0 } else { current.frames_in_hand().saturating_sub(self.frames) };
        let unspoken = self.duration_of(unfed + later.iter().map(Passage::frames_in_hand).sum::<usize>());
        // Its thinker's pages must not be kept from the very stream whose slot it waits for.
        let awaits_slot = self.assignment.is_none() && unspoken > LONGEST_CHUNK;
        let demand = self.playback.demand(unspoken, now);
        let has_begun = !current.tokens.is_empty() || !self.playback.sent.is_zero();
        has_begun.then_some(Demand { blocked: demand.blocked || awaits_slot, ..demand })
    }
}
