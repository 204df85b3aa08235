//! Endpointing: where speech starts, pauses and stops, decided frame by frame from the voice detector's
//! scores.
//!
//! Time is counted in frames and never read from a clock, so the same audio always gives the same turns.

use std::time::Duration;

use super::caller_level::{CallerLevel, Voice};
use super::rules::TurnRules;
use super::speech::{ONSET_FRAMES, Speech};
use super::turn_buffer::TurnBuffer;
use super::{FRAME, duration_of, frames_in};
use crate::SPEECH_RATE;
use crate::turn_taking::Completeness;

/// The silence that starts a speculative turn. A turn's audio ends here too, so the speculative turn and the
/// confirmed one have the same samples.
const PAUSE: usize = frames_in(128);
/// A longer turn gets no speculative turn and no interim transcript. Each of those transcribes the whole turn
/// so far, which in a monologue would be quadratic work.
const LONGEST_SPECULATION: usize = frames_in(30_000);
/// The voiced audio that the first interim transcript needs, to hold a word or two.
const FIRST_INTERIM: usize = frames_in(512);
const INTERIM_INTERVAL: usize = frames_in(640);
/// Each interim transcript covers the whole turn, so they come no more often than the turn grows by this part of
/// itself. A second of speech then costs the same however long the turn is.
const INTERIM_GROWTH_DIVISOR: usize = 6;
/// The voiced frames after which a turn's opening is reported: often while it may be one word, and then seldom.
const OPENINGS: [usize; 10] = [ONSET_FRAMES, 6, 8, 10, 12, 15, 18, 21, 24, 27];
/// The caller's soft sounds before a loud one, which are not taken for background talk.
const SOFT_ONSET: usize = frames_in(192);
/// Likewise within a turn, where they may be whole words.
const SOFT_WORDS: usize = frames_in(640);
/// The most soft speech that is kept before the loud frame that starts a turn.
const LONGEST_ONSET: usize = frames_in(512);
/// More voiced audio than a cough or a backchannel has.
const SUSTAINED: usize = frames_in(1024);
/// Speech goes on until its probability falls to this share of the threshold.
const HYSTERESIS: f32 = 0.7;
/// Bounds what a silent caller keeps in memory, whatever the rules ask for.
const LONGEST_PADDING_MS: u32 = 10_000;

/// Names a pause, so that a prediction which comes late is not taken for the next one's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PauseId(pub u64);

/// Times count all the audio of the call.
#[derive(Debug)]
pub(crate) enum SpeechEvent {
    Started {
        at_ms: u64,
    },
    /// The turn so far, several times in its first second, for deciding whether it interrupts.
    Opening(Speech),
    /// The turn so far, for an interim transcript while the caller is still speaking.
    Interim(Speech),
    /// It has gone on too long to be a cough or a backchannel.
    Sustained,
    /// The caller may have finished, `silence` ago. A prediction must follow, as the endpointer may wait for
    /// it.
    Paused {
        pause: PauseId,
        silence: Duration,
        speech: Speech,
    },
    Resumed,
    Stopped {
        at_ms: u64,
        silence: Duration,
        speech: Speech,
    },
    /// The client ended the turn.
    Committed(Speech),
    Cleared,
    /// Turn detection was switched on or off, which leaves no turn under way.
    Abandoned,
}

#[derive(Clone, Copy)]
enum Phase {
    Idle,
    Speaking { silent: usize },
    Paused { silent: usize, pause: PauseId, prediction: Option<Completeness> },
}

pub(super) struct Endpointer {
    /// Without rules, as with push-to-talk, audio gathers until it is committed.
    rules: Option<TurnRules>,
    pub reports_interim_audio: bool,
    phase: Phase,
    /// The voiced frames of this turn, or of what may be its onset.
    voiced: usize,
    /// What `voiced` was when interim audio was last reported.
    voiced_at_interim: usize,
    buffer: TurnBuffer,
    caller_level: CallerLevel,
    samples_seen: u64,
    /// The limit on a turn, in frames.
    longest: usize,
}

impl Endpointer {
    pub fn new(rules: Option<TurnRules>, longest_seconds: u32) -> Self {
        let (phase, buffer, longest) =
            (Phase::Idle, TurnBuffer::default(), frames_in(longest_seconds * 1000));
        Self {
            rules,
            reports_interim_audio: false,
            phase,
            voiced: 0,
            voiced_at_interim: 0,
            buffer,
            caller_level: CallerLevel::default(),
            samples_seen: 0,
            longest,
        }
    }

    pub fn set_rules(&mut self, rules: Option<TurnRules>) -> Option<SpeechEvent> {
        let switched = std::mem::replace(&mut self.rules, rules).is_some() != rules.is_some();
        switched.then(|| {
            (self.phase, self.voiced, self.voiced_at_interim) = (Phase::Idle, 0, 0);
            SpeechEvent::Abandoned
        })
    }

    pub fn detects_turns(&self) -> bool {
        self.rules.is_some()
    }

    /// Only without rules: with them, a turn that long is ended instead.
    pub fn is_full(&self) -> bool {
        self.rules.is_none() && self.buffer.frames() >= self.longest
    }

    /// Whether the next frame could end the turn, depending on a prediction that has not come. No frame may
    /// be pushed until it has, so that where a turn ends does not depend on how fast the machine is.
    pub fn awaits_prediction(&self) -> bool {
        let Phase::Paused { silent, prediction: None, .. } = self.phase else { return false };
        self.rules.and_then(TurnRules::shortest_wait).is_some_and(|shortest| silent + 1 >= shortest)
    }

    /// Sets the end-of-turn wait of a pause. Returns it, if predictions count under these rules.
    pub fn set_prediction(&mut self, predicted: PauseId, completeness: Completeness) -> Option<Duration> {
        let Phase::Paused { pause, prediction, .. } = &mut self.phase else { return None };
        (*pause == predicted).then(|| *prediction = Some(completeness))?;
        self.rules
            .filter(|rules| rules.eagerness.is_some())
            .map(|rules| duration_of(rules.wait(completeness)))
    }

    /// Ends the turn if it is still in this pause.
    pub fn time_out(&mut self, expired: PauseId) -> Option<SpeechEvent> {
        let Phase::Paused { silent, pause, .. } = self.phase else { return None };
        (pause == expired).then(|| self.stop(silent))
    }

    /// Ends any turn under way, as if it had reached the limit on its length.
    pub fn end_turn(&mut self) -> Option<SpeechEvent> {
        (!matches!(self.phase, Phase::Idle)).then(|| self.stop(0))
    }

    pub fn buffered_frames(&self) -> usize {
        self.buffer.frames()
    }

    pub fn push(&mut self, frame: &[f32; FRAME], voicing: f32, events: &mut Vec<SpeechEvent>) {
        self.buffer.push(frame, voicing);
        self.samples_seen += FRAME as u64;
        let Some(rules) = self.rules else {
            self.voiced += usize::from(voicing >= self.threshold());
            if self.is_full() {
                self.buffer.keep_latest(self.buffer.frames() - self.leading_silence());
            }
            return events.extend(self.interim_audio());
        };
        let is_voiced = voicing >= rules.threshold;
        let background = if rules.ignores_background { self.mark_background(frame, is_voiced) } else { 0 };
        match self.phase {
            Phase::Idle => {
                if let Some(started) = self.detect_onset(rules, is_voiced) {
                    events.extend([started].into_iter().chain(self.opening()));
                }
            }
            _ if self.buffer.frames() >= self.longest => events.push(self.stop(0)),
            Phase::Speaking { silent: 0 } if background == 0 && voicing >= rules.threshold * HYSTERESIS => {
                self.on_voiced_frame(events)
            }
            _ if background == 0 && is_voiced => self.on_voiced_frame(events),
            Phase::Speaking { silent } | Phase::Paused { silent, .. } => {
                events.extend(self.on_silent_frame(rules, background.max(silent + 1)))
            }
        }
    }

    /// Returns how many of the latest frames are now known to be other people's talk, which counts as silence.
    fn mark_background(&mut self, frame: &[f32; FRAME], is_voiced: bool) -> usize {
        match self.caller_level.push(frame, is_voiced, !matches!(self.phase, Phase::Idle)) {
            Voice::Caller(_) if matches!(self.phase, Phase::Idle) => {
                self.buffer.mark_latest(SOFT_ONSET + 1, false)
            }
            Voice::Caller(gap) => self.buffer.mark_latest(gap.min(SOFT_WORDS + 1), false),
            Voice::Soft => {}
            Voice::NewCaller(frames) => {
                self.buffer.mark_latest(usize::MAX, true);
                self.buffer.mark_latest(SOFT_ONSET + frames, false);
            }
            // A pause's audio is fixed, since it is being transcribed.
            Voice::Background(_) if matches!(self.phase, Phase::Paused { .. }) => {
                self.buffer.mark_latest(1, true);
                return 1;
            }
            Voice::Background(frames) => {
                self.buffer.mark_latest(frames, true);
                return frames.min(self.buffer.frames());
            }
        }
        0
    }

    fn detect_onset(&mut self, rules: TurnRules, is_voiced: bool) -> Option<SpeechEvent> {
        self.voiced = if is_voiced { LONGEST_ONSET.min(self.voiced + 1) } else { 0 };
        self.buffer.keep_latest(self.voiced + frames_in(rules.prefix_padding_ms.min(LONGEST_PADDING_MS)));
        let is_caller = !rules.ignores_background || self.caller_level.may_start_turn();
        (self.voiced >= ONSET_FRAMES && is_caller).then(|| {
            (self.phase, self.voiced) = (Phase::Speaking { silent: 0 }, ONSET_FRAMES);
            SpeechEvent::Started { at_ms: self.time_ms(self.buffer.frames() * FRAME) }
        })
    }

    /// Without rules nothing trims the silence before a turn, which for a caller on hold is minutes long.
    fn leading_silence(&self) -> usize {
        let silent = self.buffer.voicing().iter().take_while(|&&frame| frame < self.threshold());
        silent.count().saturating_sub(FIRST_INTERIM)
    }

    fn on_voiced_frame(&mut self, events: &mut Vec<SpeechEvent>) {
        events.extend(matches!(self.phase, Phase::Paused { .. }).then_some(SpeechEvent::Resumed));
        (self.phase, self.voiced) = (Phase::Speaking { silent: 0 }, self.voiced + 1);
        events.extend(self.opening());
        events.extend((self.voiced == SUSTAINED).then_some(SpeechEvent::Sustained));
        events.extend(self.interim_audio());
    }

    fn opening(&self) -> Option<SpeechEvent> {
        OPENINGS.contains(&self.voiced).then(|| self.so_far(0))?.map(SpeechEvent::Opening)
    }

    fn interim_audio(&mut self) -> Option<SpeechEvent> {
        let due = if self.voiced_at_interim == 0 {
            FIRST_INTERIM
        } else {
            self.voiced_at_interim + INTERIM_INTERVAL.max(self.voiced_at_interim / INTERIM_GROWTH_DIVISOR)
        };
        let speech = (self.reports_interim_audio && self.voiced >= due).then(|| self.so_far(0))??;
        self.voiced_at_interim = self.voiced;
        Some(SpeechEvent::Interim(speech))
    }

    fn on_silent_frame(&mut self, rules: TurnRules, silent: usize) -> Option<SpeechEvent> {
        if let Phase::Paused { silent: counted, prediction, .. } = &mut self.phase {
            *counted = silent;
            return (silent >= rules.wait(prediction.unwrap_or(Completeness::Unknown)))
                .then(|| self.stop(silent));
        }
        self.phase = Phase::Speaking { silent };
        // Background talk may turn a whole wait into silence at once, and the turn detector must still be asked.
        let is_over = silent >= rules.wait(Completeness::Unknown);
        let later = silent.checked_sub(PAUSE).filter(|_| !is_over || rules.eagerness.is_some());
        let Some(speech) = later.and_then(|later| self.so_far(later)) else {
            return is_over.then(|| self.stop(silent));
        };
        let pause = PauseId(self.samples_seen);
        self.phase = Phase::Paused { silent, pause, prediction: None };
        Some(SpeechEvent::Paused { pause, silence: duration_of(silent), speech })
    }

    fn stop(&mut self, silent: usize) -> SpeechEvent {
        let speech = self.split_off_turn(silent.saturating_sub(PAUSE));
        SpeechEvent::Stopped { at_ms: self.time_ms(0), silence: duration_of(silent), speech }
    }

    /// The turn but for its `left_out` latest frames, unless it is too long to speculate on.
    fn so_far(&self, left_out: usize) -> Option<Speech> {
        let start = if self.rules.is_some() { 0 } else { self.leading_silence() };
        (self.buffer.frames() - start <= LONGEST_SPECULATION)
            .then(|| self.buffer.speech(start, left_out, self.threshold()))
    }

    /// Ends the turn for a commit or a clear. `tail` is its last audio, which has no score and takes that of
    /// the frame before it.
    pub fn take(&mut self, tail: &[f32]) -> Speech {
        self.buffer.push(tail, self.buffer.voicing().last().copied().unwrap_or(0.0));
        self.samples_seen += tail.len() as u64;
        self.split_off_turn(0)
    }

    pub fn time_ms(&self, samples_ago: usize) -> u64 {
        (self.samples_seen - samples_ago as u64) * 1000 / u64::from(SPEECH_RATE)
    }

    /// Leaves the last `keep` frames as the padding of the next turn.
    fn split_off_turn(&mut self, keep: usize) -> Speech {
        (self.phase, self.voiced, self.voiced_at_interim) = (Phase::Idle, 0, 0);
        let speech = self.buffer.speech(0, keep, self.threshold());
        self.buffer.keep_latest(keep);
        speech
    }

    /// What started a turn must count as speech when it is transcribed.
    fn threshold(&self) -> f32 {
        self.rules.unwrap_or_default().threshold.min(TurnRules::default().threshold)
    }
}

#[cfg(test)]
mod tests;
