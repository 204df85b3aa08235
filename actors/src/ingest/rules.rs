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
    /// Whether talk that is far quieter than the caller's counts as silence.
    pub ignores_background: bool,
}

impl Default for TurnRules {
    fn default() -> Self {
        Self {
            threshold: 0.5,
            prefix_padding_ms: 300,
            silence_ms: 500,
            eagerness: None,
            ignores_background: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eagerness {
    Low,
    Medium,
    High,
}

/// The waits of one eagerness, in milliseconds.
struct Waits {
    shortest: u32,
    /// At even odds that the turn is over.
    even: f32,
    /// Hesitations thin out exponentially with their length, so the wait that best trades cut turns against delay
    /// falls in a straight line with the log-odds. This is its slope.
    per_log_odds: f32,
    longest: u32,
    dictating: u32,
    on_hold: u32,
}

impl Eagerness {
    fn waits(self) -> Waits {
        let (shortest, even, per_log_odds, longest, dictating, on_hold) = match self {
            Self::High => (192, 600.0, 260.0, 1200, 1200, 2000),
            Self::Medium => (256, 880.0, 380.0, 2000, 1500, 4000),
            Self::Low => (448, 1500.0, 600.0, 4000, 3000, 8000),
        };
        Waits { shortest, even, per_log_odds, longest, dictating, on_hold }
    }
}

impl TurnRules {
    /// The end-of-turn wait, in frames.
    pub(super) fn wait(self, completeness: Completeness) -> usize {
        let semantic = |waits: Waits| match completeness {
            Completeness::LogOdds(odds) => {
                ((waits.even - waits.per_log_odds * odds) as u32).clamp(waits.shortest, waits.longest)
            }
            Completeness::Dictating => waits.dictating,
            Completeness::OnHold => waits.on_hold,
            // This is also the wait until a prediction comes, so it must leave time for one.
            Completeness::Unknown => self.silence_ms.max(waits.shortest),
        };
        frames_in(self.eagerness.map(Eagerness::waits).map_or(self.silence_ms, semantic)).max(1)
    }

    /// The shortest wait that a prediction can set, if predictions count.
    pub(super) fn shortest_wait(self) -> Option<usize> {
        self.eagerness.map(|eagerness| frames_in(eagerness.waits().shortest))
    }
}
