//! A client for any server that speaks OpenAI's protocols, and the commands built on it.

pub mod bench;
mod endpoint;
mod socket;
pub mod talk;
mod track;

use std::path::Path;

use antiphon_pcm::WIRE_RATE;
use anyhow::{Context, Result};

pub use self::endpoint::Endpoint;
use antiphon_audio as audio;

/// An Antiphon server puts this after the name of a model whose weights are made up.
const RANDOM_WEIGHTS: &str = " (random weights)";
const LONGEST_QUESTION_SECONDS: u32 = 590;

/// An audio file of any kind, at [`WIRE_RATE`].
pub fn read_question(path: &Path) -> Result<Vec<f32>> {
    let decode = || anyhow::Ok(audio::decode(std::fs::read(path)?, WIRE_RATE, LONGEST_QUESTION_SECONDS)?);
    decode().with_context(|| format!("cannot read {}", path.display()))
}

fn seconds_of(samples: &[f32]) -> f64 {
    samples.len() as f64 / f64::from(WIRE_RATE)
}
