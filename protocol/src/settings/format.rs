//! The audio formats of a session, by their names in either dialect.

use antiphon_actors::{AudioFormat, WIRE_RATE};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Error;

const PCM: &str = "audio/pcm";
const MU_LAW: &str = "audio/pcmu";
const A_LAW: &str = "audio/pcma";
const BETA_NAMES: [(&str, &str); 3] = [(PCM, "pcm16"), (MU_LAW, "g711_ulaw"), (A_LAW, "g711_alaw")];
const PCM_RATES: [u32; 7] = [8000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000];

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Format {
    #[serde(rename = "type")]
    kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    rate: Option<u32>,
}

impl Default for Format {
    fn default() -> Self {
        Self { kind: PCM.into(), rate: Some(WIRE_RATE) }
    }
}

impl Format {
    /// Only PCM has a rate, whatever a merge has left behind.
    pub(super) fn normalize(&mut self) {
        self.rate = (self.kind == PCM).then_some(self.rate.unwrap_or(WIRE_RATE));
    }

    pub(super) fn checked(&self, param: &str) -> Result<AudioFormat, Error> {
        match (&*self.kind, self.rate.unwrap_or(WIRE_RATE)) {
            (PCM, rate) if PCM_RATES.contains(&rate) => Ok(AudioFormat::Pcm16 { rate }),
            (PCM, rate) => {
                Err(Error::unsupported(param, format_args!("a rate of {rate}: use one of {PCM_RATES:?}")))
            }
            (MU_LAW, _) => Ok(AudioFormat::MuLaw),
            (A_LAW, _) => Ok(AudioFormat::ALaw),
            (kind, _) => {
                Err(Error::unsupported(param, format_args!("{kind:?}: use {PCM}, {MU_LAW} or {A_LAW}")))
            }
        }
    }
}

/// The object for a format that is given by its name alone.
pub fn named(name: &str) -> Value {
    let kind = BETA_NAMES.iter().find(|(_, beta)| *beta == name).map_or(name, |(kind, _)| kind);
    json!({"type": kind, "rate": WIRE_RATE})
}

pub fn beta_name(format: &Value) -> Option<&'static str> {
    BETA_NAMES.iter().find(|(kind, _)| format["type"] == *kind).map(|&(_, beta)| beta)
}
