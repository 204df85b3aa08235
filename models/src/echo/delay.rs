//! Finds how late the assistant's voice comes back, if it does.
//!
//! A room and a loudspeaker change a voice's level and colour, but not where its harmonics lie. So the fine
//! structure of the microphone's spectrum is correlated with that of the reference at every lag.

use std::collections::VecDeque;

use super::{LAGS, Spectrum};

/// From 250 Hz to 3.25 kHz, which a telephone passes too.
const FIRST_BIN: usize = 8;
const FEATURES: usize = 96;
/// The bins on each side that make up the envelope, which is subtracted.
const ENVELOPE: usize = 3;
/// What the sums keep from hop to hop: they remember about 0.8 s.
const MEMORY: f32 = 0.98;
/// Two utterances seldom reach this correlation over [`LEAST_HOPS`], even in one voice. Over a few hops they often do.
const THRESHOLD: f32 = 0.17;
const LEAST_HOPS: f32 = 40.0;

type Features = [f32; FEATURES];

pub(super) struct DelayEstimator {
    /// Newest first.
    references: VecDeque<Option<Features>>,
    /// For each lag, the decaying sum of correlations, and the number of hops in it.
    sums: [(f32, f32); LAGS],
}

impl Default for DelayEstimator {
    fn default() -> Self {
        Self { references: VecDeque::new(), sums: [(0.0, 0.0); LAGS] }
    }
}

impl DelayEstimator {
    /// Takes a hop, with no `reference` if that is silent. Returns the echo's lag in hops, while it is evident.
    pub fn push(&mut self, microphone: &Spectrum, reference: Option<&Spectrum>) -> Option<usize> {
        self.references.truncate(LAGS - 1);
        self.references.push_front(reference.map(fine_structure));
        let heard = fine_structure(microphone);
        for (played, (sum, hops)) in self.references.iter().zip(&mut self.sums) {
            if let Some(played) = played {
                let correlation: f32 = heard.iter().zip(played).map(|(a, b)| a * b).sum();
                (*sum, *hops) = (*sum * MEMORY + correlation, *hops * MEMORY + 1.0);
            }
        }
        let means = self.sums.iter().map(|(sum, hops)| sum / hops.max(LEAST_HOPS)).enumerate();
        means.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|&(_, mean)| mean > THRESHOLD).map(|(lag, _)| lag)
    }
}

/// The log spectrum less its envelope, with unit length.
fn fine_structure(power: &Spectrum) -> Features {
    let logs: [f32; FEATURES + 2 * ENVELOPE] =
        std::array::from_fn(|index| (power[FIRST_BIN - ENVELOPE + index] + 1e-10).ln());
    let features: Features = std::array::from_fn(|index| {
        let around = &logs[index..=index + 2 * ENVELOPE];
        around[ENVELOPE] - around.iter().sum::<f32>() / around.len() as f32
    });
    let length = features.iter().map(|value| value * value).sum::<f32>().sqrt().max(1e-3);
    features.map(|value| value / length)
}
