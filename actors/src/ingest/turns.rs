//! Where a turn starts and ends, decided frame by frame with no clock.

use super::speech::{ONSET_FRAMES, Speech};
use super::{FRAME, LONGEST_TURN_SECONDS, frames_in};
use crate::SPEECH_RATE;

/// The silence after which the turn so far is worth a guess. A turn's audio ends here too, so the guess and the
/// confirmed turn are the same samples.
const PAUSE: usize = frames_in(128);
/// Each guess transcribes the whole turn so far, which in a monologue would be quadratic work.
const LONGEST_GUESS: usize = frames_in(30_000);
/// Speech goes on until its probability falls to this share of the threshold.
const HYSTERESIS: f32 = 0.7;
const LONGEST_TURN: usize = frames_in(LONGEST_TURN_SECONDS * 1000);
/// Bounds what a silent caller keeps in memory, whatever the rules ask for.
const LONGEST_PADDING_MS: u32 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TurnRules {
    pub threshold: f32,
    pub prefix_padding_ms: u32,
    pub silence_ms: u32,
}

impl Default for TurnRules {
    fn default() -> Self {
        Self { threshold: 0.5, prefix_padding_ms: 300, silence_ms: 500 }
    }
}

/// Times count all the audio of the call.
#[derive(Debug)]
pub(crate) enum TurnEvent {
    Started {
        at_ms: u64,
    },
    /// The caller may have finished. `Resumed` or `Stopped` follows.
    Paused(Speech),
    Resumed,
    Stopped {
        at_ms: u64,
        speech: Speech,
    },
}

#[derive(Clone, Copy)]
enum Phase {
    Listening { voiced: usize },
    Speaking { silent: usize },
}

pub(super) struct Turns {
    /// Without rules, audio gathers until it is taken.
    rules: Option<TurnRules>,
    phase: Phase,
    buffer: Speech,
    samples_seen: u64,
}

impl Turns {
    pub fn new(rules: Option<TurnRules>) -> Self {
        Self { rules, phase: Phase::Listening { voiced: 0 }, buffer: Speech::default(), samples_seen: 0 }
    }

    pub fn set_rules(&mut self, rules: Option<TurnRules>) {
        self.rules = rules;
        if rules.is_none() {
            self.phase = Phase::Listening { voiced: 0 };
        }
    }

    /// Only without rules: with them, a turn that long is ended instead.
    pub fn is_full(&self) -> bool {
        self.rules.is_none() && self.buffer.voicing.len() >= LONGEST_TURN
    }

    pub fn push(&mut self, frame: &[f32; FRAME], voicing: f32) -> Option<TurnEvent> {
        self.buffer.samples.extend(frame);
        self.buffer.voicing.push(voicing);
        self.samples_seen += FRAME as u64;
        let rules = self.rules?;
        match self.phase {
            Phase::Listening { voiced } => {
                let voiced = if voicing >= rules.threshold { voiced + 1 } else { 0 };
                let padding = frames_in(rules.prefix_padding_ms.min(LONGEST_PADDING_MS));
                let stale = self.buffer.voicing.len().saturating_sub(voiced + padding);
                self.buffer.voicing.drain(..stale);
                self.buffer.samples.drain(..stale * FRAME);
                if voiced < ONSET_FRAMES {
                    self.phase = Phase::Listening { voiced };
                    return None;
                }
                self.phase = Phase::Speaking { silent: 0 };
                Some(TurnEvent::Started { at_ms: self.time_ms(self.buffer.samples.len()) })
            }
            Phase::Speaking { silent: before } => {
                let bar = if before == 0 { rules.threshold * HYSTERESIS } else { rules.threshold };
                let silent = if voicing >= bar { 0 } else { before + 1 };
                self.phase = Phase::Speaking { silent };
                if silent >= frames_in(rules.silence_ms).max(1) || self.buffer.voicing.len() >= LONGEST_TURN {
                    let speech = self.split_off_turn(silent.saturating_sub(PAUSE));
                    Some(TurnEvent::Stopped { at_ms: self.time_ms(0), speech })
                } else if silent == PAUSE && self.buffer.voicing.len() <= LONGEST_GUESS {
                    Some(TurnEvent::Paused(Speech { threshold: self.threshold(), ..self.buffer.clone() }))
                } else {
                    (silent == 0 && before >= PAUSE).then_some(TurnEvent::Resumed)
                }
            }
        }
    }

    /// Ends the turn by hand. `scrap` is its last audio, too short to judge, and counts as what came before it.
    pub fn take(&mut self, scrap: &[f32]) -> Speech {
        let mut speech = self.split_off_turn(0);
        speech.samples.extend(scrap);
        let last = speech.voicing.last().copied().unwrap_or(0.0);
        speech.voicing.resize(speech.samples.len().div_ceil(FRAME), last);
        self.samples_seen += scrap.len() as u64;
        speech
    }

    fn time_ms(&self, samples_ago: usize) -> u64 {
        (self.samples_seen - samples_ago as u64) * 1000 / u64::from(SPEECH_RATE)
    }

    /// Leaves the last `keep` frames as the padding of the next turn.
    fn split_off_turn(&mut self, keep: usize) -> Speech {
        self.phase = Phase::Listening { voiced: 0 };
        let end = self.buffer.voicing.len().saturating_sub(keep);
        let (samples, voicing) =
            (self.buffer.samples.split_off(end * FRAME), self.buffer.voicing.split_off(end));
        let turn = std::mem::replace(&mut self.buffer, Speech { samples, voicing, threshold: 0.0 });
        Speech { threshold: self.threshold(), ..turn }
    }

    /// What started a turn must count as speech when it is transcribed.
    fn threshold(&self) -> f32 {
        self.rules.unwrap_or_default().threshold.min(TurnRules::default().threshold)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn events(runs: &[(usize, f32)]) -> Vec<String> {
        let mut turns = Turns::new(Some(TurnRules::default()));
        let frames = runs.iter().flat_map(|&(frames, voicing)| vec![voicing; frames]);
        let describe = |event| match event {
            TurnEvent::Started { at_ms } => format!("started {at_ms}"),
            TurnEvent::Paused(speech) => format!("paused with {}", speech.voicing.len()),
            TurnEvent::Resumed => "resumed".into(),
            TurnEvent::Stopped { at_ms, speech } => format!("stopped {at_ms} with {}", speech.voicing.len()),
        };
        frames.filter_map(|voicing| turns.push(&[0.0; FRAME], voicing)).map(describe).collect()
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
        let mut turns = Turns::new(Some(TurnRules { prefix_padding_ms: u32::MAX, ..TurnRules::default() }));
        for _ in 0..1000 {
            turns.push(&[0.0; FRAME], 0.0);
        }
        assert_eq!(turns.buffer.voicing.len(), frames_in(LONGEST_PADDING_MS));
    }

    #[test]
    fn a_monologue_is_not_guessed_at() {
        assert_eq!(events(&[(1000, 0.9), (16, 0.0)]), ["started 0", "stopped 32512 with 1004"]);
    }

    #[test]
    fn endless_speech_is_ended_at_the_limit() {
        let expected = ["started 0", "stopped 600000 with 18750", "started 600000"];
        assert_eq!(events(&[(LONGEST_TURN + 10, 0.9)]), expected);
    }
}
