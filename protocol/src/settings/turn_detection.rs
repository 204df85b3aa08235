//! The session's `turn_detection` object.

use std::time::Duration;

use antiphon_actors::ingest::{self, TurnRules};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::json::within;

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default)]
pub struct TurnDetection {
    #[serde(rename = "type")]
    kind: Detector,
    threshold: f64,
    prefix_padding_ms: u32,
    silence_duration_ms: u32,
    pub create_response: bool,
    pub interrupt_response: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    eagerness: Option<Eagerness>,
    #[serde(skip_serializing_if = "Option::is_none")]
    idle_timeout_ms: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Detector {
    ServerVad,
    SemanticVad,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Eagerness {
    Low,
    Medium,
    High,
    Auto,
}

impl Default for TurnDetection {
    fn default() -> Self {
        let TurnRules { threshold, prefix_padding_ms, silence_ms, .. } = TurnRules::default();
        Self {
            kind: Detector::ServerVad,
            threshold: threshold.into(),
            prefix_padding_ms,
            silence_duration_ms: silence_ms,
            create_response: true,
            interrupt_response: true,
            eagerness: None,
            idle_timeout_ms: None,
        }
    }
}

impl TurnDetection {
    /// Only semantic VAD has an eagerness, whatever a merge has left behind.
    pub fn normalize(&mut self) {
        self.eagerness =
            (self.kind == Detector::SemanticVad).then_some(self.eagerness.unwrap_or(Eagerness::Auto));
    }

    pub fn rules(&self, ignores_background: bool) -> Result<TurnRules, Error> {
        within("turn_detection.threshold", Some(self.threshold), 0.0..=1.0)?;
        within("turn_detection.prefix_padding_ms", Some(self.prefix_padding_ms), 0..=10_000)?;
        within("turn_detection.silence_duration_ms", Some(self.silence_duration_ms), 0..=10_000)?;
        within("turn_detection.idle_timeout_ms", self.idle_timeout_ms.filter(|&ms| ms > 0), 500..=3_600_000)?;
        let eagerness = self.eagerness.map(|eagerness| match eagerness {
            Eagerness::Low => ingest::Eagerness::Low,
            Eagerness::Medium | Eagerness::Auto => ingest::Eagerness::Medium,
            Eagerness::High => ingest::Eagerness::High,
        });
        Ok(TurnRules {
            threshold: self.threshold as f32,
            prefix_padding_ms: self.prefix_padding_ms,
            silence_ms: self.silence_duration_ms,
            eagerness,
            ignores_background,
        })
    }

    pub fn idle_timeout(&self) -> Option<Duration> {
        self.idle_timeout_ms
            .filter(|&timeout| timeout > 0)
            .map(|timeout| Duration::from_millis(timeout.into()))
    }
}
