//! The endpointing settings, and the end-of-turn wait: how much silence ends a turn.

use super::frames_in;
use crate::turn_taking::Completeness;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TurnRules {
    pub threshold: f32,
    pub prefix_padding_ms: u32,
    pub silence_ms: u32,
    /// With it, as under `semantic_vad`, the turn detector sets the wait. `silence_ms` is then for when it
    /// cannot tell.
    pub eagerness: Option<Eagerness>,
}

impl Default for TurnRules {
    fn default() -> Self {
        Self { threshold: 0.5, prefix_padding_ms: 300, silence_ms: 500, eagerness: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eagerness {
    Low,
    Medium,
    High,
}

impl TurnRules {
    /// The end-of-turn wait, in frames.
    pub(super) fn wait(self, completeness: Completeness) -> usize {
        let [question, sentence, doubtful, unfinished] = match self.eagerness {
            None => [self.silence_ms; 4],
            Some(Eagerness::High) => [192, 256, 768, 1984],
            Some(Eagerness::Medium) => [256, 384, 1504, 4000],
            Some(Eagerness::Low) => [448, 768, 3008, 8000],
        };
        let milliseconds = match completeness {
            Completeness::Question => question,
            Completeness::Sentence => sentence,
            Completeness::Doubtful => doubtful,
            Completeness::Unfinished => unfinished,
            // This is also the wait until a prediction comes, so it must leave time for one.
            Completeness::Unknown => self.silence_ms.max(question),
        };
        frames_in(milliseconds).max(1)
    }

    /// The shortest wait that a prediction can set, if predictions count.
    pub(super) fn shortest_wait(self) -> Option<usize> {
        self.eagerness.map(|_| self.wait(Completeness::Question))
    }
}
