//! Endpointing: where speech starts, pauses and stops, decided frame by frame from the voice detector's
//! scores.
//!
//! Time is counted in frames and never read from a clock, so the same audio always gives the same turns.

use std::time::Duration;

use super::rules::TurnRules;
use super::speech::{ONSET_FRAMES, Speech};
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

#[derive(Default)]
struct Buffer {
    samples: Vec<f32>,
    /// The probability of speech in each frame.
    voicing: Vec<f32>,
}

pub(super) struct Endpointer {
    /// Without rules, as with push-to-talk, audio gathers until it is committed.
    rules: Option<TurnRules>,
    /// Whether interim audio is reported all through a turn, and not just the once that barge-in needs.
    pub interim_transcripts: bool,
    phase: Phase,
    /// The voiced frames of this turn, or of what may be its onset.
    voiced: usize,
    /// What `voiced` was when interim audio was last reported.
    voiced_at_interim: usize,
    buffer: Buffer,
    samples_seen: u64,
    /// The limit on a turn, in frames.
    longest: usize,
}

impl Endpointer {
    pub fn new(rules: Option<TurnRules>, longest_seconds: u32) -> Self {
        let (phase, buffer, longest) = (Phase::Idle, Buffer::default(), frames_in(longest_seconds * 1000));
        Self {
            rules,
            interim_transcripts: false,
            phase,
            voiced: 0,
            voiced_at_interim: 0,
            buffer,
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

    /// Only without rules: with them, a turn that long is ended instead.
    pub fn is_full(&self) -> bool {
        self.rules.is_none() && self.buffer.voicing.len() >= self.longest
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

    pub fn push(&mut self, frame: &[f32; FRAME], voicing: f32, events: &mut Vec<SpeechEvent>) {
        self.buffer.samples.extend(frame);
        self.buffer.voicing.push(voicing);
        self.samples_seen += FRAME as u64;
        let Some(rules) = self.rules else {
            self.voiced += usize::from(voicing >= self.threshold());
            if self.is_full() {
                self.drop_oldest(self.leading_silence());
            }
            return events.extend(self.interim_transcripts.then(|| self.interim_audio()).flatten());
        };
        match self.phase {
            Phase::Idle => events.extend(self.detect_onset(rules, voicing >= rules.threshold)),
            _ if self.buffer.voicing.len() >= self.longest => events.push(self.stop(0)),
            Phase::Speaking { silent: 0 } if voicing >= rules.threshold * HYSTERESIS => {
                self.on_voiced_frame(events)
            }
            _ if voicing >= rules.threshold => self.on_voiced_frame(events),
            Phase::Speaking { silent } | Phase::Paused { silent, .. } => {
                events.extend(self.on_silent_frame(rules, silent + 1))
            }
        }
    }

    fn detect_onset(&mut self, rules: TurnRules, is_voiced: bool) -> Option<SpeechEvent> {
        self.voiced = if is_voiced { self.voiced + 1 } else { 0 };
        let padding = frames_in(rules.prefix_padding_ms.min(LONGEST_PADDING_MS));
        self.drop_oldest(self.buffer.voicing.len().saturating_sub(self.voiced + padding));
        (self.voiced >= ONSET_FRAMES).then(|| {
            self.phase = Phase::Speaking { silent: 0 };
            SpeechEvent::Started { at_ms: self.time_ms(self.buffer.samples.len()) }
        })
    }

    fn drop_oldest(&mut self, frames: usize) {
        self.buffer.voicing.drain(..frames);
        self.buffer.samples.drain(..frames * FRAME);
    }

    /// Without rules nothing trims the silence before a turn, which for a caller on hold is minutes long.
    fn leading_silence(&self) -> usize {
        let silent = self.buffer.voicing.iter().take_while(|&&frame| frame < self.threshold());
        silent.count().saturating_sub(FIRST_INTERIM)
    }

    fn on_voiced_frame(&mut self, events: &mut Vec<SpeechEvent>) {
        events.extend(matches!(self.phase, Phase::Paused { .. }).then_some(SpeechEvent::Resumed));
        (self.phase, self.voiced) = (Phase::Speaking { silent: 0 }, self.voiced + 1);
        events.extend((self.voiced == SUSTAINED).then_some(SpeechEvent::Sustained));
        events.extend(self.interim_audio());
    }

    fn interim_audio(&mut self) -> Option<SpeechEvent> {
        let is_due = match self.voiced_at_interim {
            0 => self.voiced >= FIRST_INTERIM,
            last => self.interim_transcripts && self.voiced >= last + INTERIM_INTERVAL,
        };
        let speech = is_due.then(|| self.so_far())??;
        self.voiced_at_interim = self.voiced;
        Some(SpeechEvent::Interim(speech))
    }

    fn on_silent_frame(&mut self, rules: TurnRules, silent: usize) -> Option<SpeechEvent> {
        let prediction = match &mut self.phase {
            Phase::Paused { silent: counted, prediction, .. } => {
                *counted = silent;
                *prediction
            }
            phase => {
                *phase = Phase::Speaking { silent };
                None
            }
        };
        if silent >= rules.wait(prediction.unwrap_or(Completeness::Unknown)) {
            return Some(self.stop(silent));
        }
        let (speech, pause) = ((silent == PAUSE).then(|| self.so_far())??, PauseId(self.samples_seen));
        self.phase = Phase::Paused { silent, pause, prediction: None };
        Some(SpeechEvent::Paused { pause, silence: duration_of(silent), speech })
    }

    fn stop(&mut self, silent: usize) -> SpeechEvent {
        let Buffer { samples, voicing } = self.split_off_turn(silent.saturating_sub(PAUSE));
        let speech = Speech::new(samples, voicing, self.threshold());
        SpeechEvent::Stopped { at_ms: self.time_ms(0), silence: duration_of(silent), speech }
    }

    fn so_far(&self) -> Option<Speech> {
        let Buffer { samples, voicing } = &self.buffer;
        let start = if self.rules.is_some() { 0 } else { self.leading_silence() };
        (voicing.len() - start <= LONGEST_SPECULATION).then(|| {
            Speech::new(samples[start * FRAME..].to_vec(), voicing[start..].to_vec(), self.threshold())
        })
    }

    /// Ends the turn for a commit or a clear. `tail` is its last audio, which has no score and takes that of
    /// the frame before it.
    pub fn take(&mut self, tail: &[f32]) -> Speech {
        let Buffer { mut samples, mut voicing } = self.split_off_turn(0);
        samples.extend(tail);
        let last = voicing.last().copied().unwrap_or(0.0);
        voicing.resize(samples.len().div_ceil(FRAME), last);
        self.samples_seen += tail.len() as u64;
        Speech::new(samples, voicing, self.threshold())
    }

    pub fn time_ms(&self, samples_ago: usize) -> u64 {
        (self.samples_seen - samples_ago as u64) * 1000 / u64::from(SPEECH_RATE)
    }

    /// Leaves the last `keep` frames as the padding of the next turn.
    fn split_off_turn(&mut self, keep: usize) -> Buffer {
        (self.phase, self.voiced, self.voiced_at_interim) = (Phase::Idle, 0, 0);
        let end = self.buffer.voicing.len().saturating_sub(keep);
        let (samples, voicing) =
            (self.buffer.samples.split_off(end * FRAME), self.buffer.voicing.split_off(end));
        std::mem::replace(&mut self.buffer, Buffer { samples, voicing })
    }

    /// What started a turn must count as speech when it is transcribed.
    fn threshold(&self) -> f32 {
        self.rules.unwrap_or_default().threshold.min(TurnRules::default().threshold)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ingest::Eagerness;

    fn events(runs: &[(usize, f32)]) -> Vec<String> {
        events_under(TurnRules::default(), Completeness::Unfinished, runs)
    }

    /// Each prediction comes as late as it can.
    fn events_under(rules: TurnRules, prediction: Completeness, runs: &[(usize, f32)]) -> Vec<String> {
        let (mut endpointer, mut events) = (Endpointer::new(Some(rules), 600), Vec::new());
        for voicing in runs.iter().flat_map(|&(frames, voicing)| vec![voicing; frames]) {
            if let (true, Some(SpeechEvent::Paused { pause, .. })) =
                (endpointer.awaits_prediction(), events.last())
            {
                endpointer.set_prediction(*pause, prediction);
            }
            endpointer.push(&[0.0; FRAME], voicing, &mut events);
        }
        let describe = |event| match event {
            SpeechEvent::Started { at_ms } => Some(format!("started {at_ms}")),
            SpeechEvent::Paused { speech, .. } => Some(format!("paused with {}", speech.voicing.len())),
            SpeechEvent::Resumed => Some("resumed".into()),
            SpeechEvent::Stopped { at_ms, speech, .. } => {
                Some(format!("stopped {at_ms} with {}", speech.voicing.len()))
            }
            _ => None,
        };
        events.into_iter().filter_map(describe).collect()
    }

    #[test]
    fn the_wait_follows_the_prediction_up_to_the_limit_of_each_eagerness() {
        let cases = [
            (Eagerness::Medium, Completeness::Question, 256),
            (Eagerness::Medium, Completeness::Unknown, 512),
            (Eagerness::High, Completeness::Unfinished, 1984),
            (Eagerness::Medium, Completeness::Unfinished, 4000),
            (Eagerness::Low, Completeness::Unfinished, 8000),
        ];
        for (eagerness, prediction, wait_ms) in cases {
            let rules = TurnRules { eagerness: Some(eagerness), ..TurnRules::default() };
            let events = events_under(rules, prediction, &[(10, 0.9), (300, 0.0)]);
            assert_eq!(
                events[2],
                format!("stopped {} with 14", 320 + wait_ms),
                "{eagerness:?} {prediction:?}"
            );
        }
    }

    #[test]
    fn a_turn_has_its_padding_and_the_same_audio_as_its_last_pause() {
        let expected = ["started 2880", "paused with 44", "stopped 4672 with 44"];
        assert_eq!(events(&[(100, 0.0), (30, 0.9), (100, 0.0)]), expected);
    }

    #[test]
    fn a_short_pause_does_not_end_the_turn() {
        let expected = ["started 0", "paused with 24", "resumed", "paused with 54", "stopped 2112 with 54"];
        assert_eq!(events(&[(20, 0.9), (10, 0.0), (10, 0.9), (10, 0.4), (20, 0.0)]), expected);
    }

    #[test]
    fn a_click_or_a_burst_of_buzz_starts_nothing() {
        assert!(events(&[(10, 0.0), (3, 1.0), (1, 0.0), (3, 1.0), (50, 0.0)]).is_empty());
    }

    #[test]
    fn padding_is_bounded_whatever_the_rules_ask_for() {
        let mut endpointer =
            Endpointer::new(Some(TurnRules { prefix_padding_ms: u32::MAX, ..TurnRules::default() }), 600);
        for _ in 0..1000 {
            endpointer.push(&[0.0; FRAME], 0.0, &mut Vec::new());
        }
        assert_eq!(endpointer.buffer.voicing.len(), frames_in(LONGEST_PADDING_MS));
    }

    #[test]
    fn without_rules_only_speech_fills_the_buffer() {
        let mut endpointer = Endpointer::new(None, 10);
        let mut is_full_after = |milliseconds, voicing| {
            (0..frames_in(milliseconds))
                .for_each(|_| endpointer.push(&[0.0; FRAME], voicing, &mut Vec::new()));
            endpointer.is_full()
        };
        assert!(!is_full_after(60_000, 0.0) && !is_full_after(9000, 0.9) && is_full_after(1000, 0.9));
    }

    #[test]
    fn a_monologue_gets_no_speculative_turn() {
        assert_eq!(events(&[(1000, 0.9), (16, 0.0)]), ["started 0", "stopped 32512 with 1004"]);
    }

    #[test]
    fn endless_speech_is_ended_at_the_limit() {
        let expected = ["started 0", "stopped 600000 with 18750", "started 600000"];
        assert_eq!(events(&[(frames_in(600_000) + 10, 0.9)]), expected);
    }
}
