//! The settings, their defaults and their ranges: the default profile, then another profile, then a file.

mod limits;
mod remote;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use serde::Deserialize;
use toml::Table;

pub use self::limits::Limits;
pub use self::remote::{EncoderConfig, Key, RemoteThinkerConfig, base_url};

/// In place of a model, leaves its stage out.
pub const NO_MODEL: &str = "none";

/// Follows a model's name wherever it is listed, if its weights are made up.
pub const RANDOM_WEIGHTS: &str = " (random weights)";

const PROFILES: [(&str, &str); 4] = [
    ("cpu", include_str!("../cpu.toml")),
    ("tiny", include_str!("../tiny.toml")),
    ("qwen3", include_str!("../qwen3.toml")),
    ("qwen3-omni", include_str!("../qwen3-omni.toml")),
];

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    Auto,
    F32,
    Bf16,
    Int8,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub host: String,
    pub port: u16,
    pub device: String,
    pub precision: Precision,
    pub max_batch: usize,
    pub max_sessions: usize,
    pub max_requests: usize,
    pub grace_seconds: u32,
    pub allow_no_key: bool,
    pub allowed_origins: Vec<String>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub limits: Limits,
    pub random_weights: bool,
    /// For calls that set none of their own.
    pub instructions: String,
    pub asr: AsrConfig,
    pub encoder: EncoderConfig,
    pub thinker: ThinkerConfig,
    pub talker: TalkerConfig,
    pub cpu: CpuConfig,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AsrConfig {
    pub model: String,
    pub language: Option<String>,
    pub likely_language: String,
    pub short_window: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ThinkerConfig {
    pub model: String,
    pub temperature: Option<f32>,
    pub context: usize,
    pub cache_tokens: Option<usize>,
    /// Larger pictures are shrunk to this.
    pub image_pixels: usize,
    /// Overrides the size that suits the device.
    pub prefill_chunk: Option<usize>,
    pub remote: RemoteThinkerConfig,
}

impl ThinkerConfig {
    pub fn is_remote(&self) -> bool {
        self.model.contains("://")
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TalkerConfig {
    pub model: String,
    pub voices: Vec<String>,
    pub default_voice: Option<String>,
    pub aliases: BTreeMap<String, String>,
    /// Of a codec talker.
    pub slots: Option<usize>,
    /// These three are Qwen3-TTS's.
    pub context: usize,
    pub language: Option<String>,
    pub instructions: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CpuConfig {
    pub threads: Option<usize>,
    pub instruction_set: Option<String>,
    pub padded: bool,
}

impl Config {
    pub fn layered(profile: &str, file: &str) -> Result<Self> {
        let Some((_, chosen)) = PROFILES.iter().find(|(name, _)| *name == profile) else {
            bail!(
                "there is no profile {profile:?}: choose from {}",
                PROFILES.map(|(name, _)| name).join(", ")
            );
        };
        let mut settings = Table::new();
        for layer in [PROFILES[0].1, chosen, file] {
            overlay(&mut settings, layer.parse()?);
        }
        serde_path_to_error::deserialize(settings)
            .map_err(|error| anyhow::anyhow!("{}: {}", error.path(), error.inner().message()))
    }

    pub fn check(&self) -> Result<()> {
        let counts: [(&str, usize, RangeInclusive<usize>); _] = [
            ("max_batch", self.max_batch, 1..=256),
            ("max_sessions", self.max_sessions, 1..=100_000),
            ("max_requests", self.max_requests, 1..=100_000),
            ("thinker.context", self.thinker.context, 64..=1 << 20),
            ("thinker.cache_tokens", self.thinker.cache_tokens.unwrap_or(0), 0..=1 << 24),
            ("thinker.prefill_chunk", self.thinker.prefill_chunk.unwrap_or(1), 1..=8192),
            ("thinker.image_pixels", self.thinker.image_pixels, 1 << 12..=1 << 24),
            ("talker.slots", self.talker.slots.unwrap_or(1), 1..=4096),
            ("talker.context", self.talker.context, 256..=8192),
            ("cpu.threads", self.cpu.threads.unwrap_or(1), 1..=1024),
        ];
        for (key, value, range) in counts.into_iter().chain(self.limits.ranges()) {
            ensure!(
                range.contains(&value),
                "{key} is {value}, and must be from {} to {}",
                range.start(),
                range.end()
            );
        }
        let temperature = self.thinker.temperature.unwrap_or(0.0);
        ensure!(
            (0.0..=2.0).contains(&temperature),
            "thinker.temperature is {temperature}, and must be from 0 to 2"
        );
        remote::check(self)
    }
}

/// Reads a settings file, a model's JSON or a PEM file as editors save them.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "{} is not UTF-8 text", path.display());
    Ok(text.into())
}

fn overlay(base: &mut Table, layer: Table) {
    for (key, value) in layer {
        match (base.get_mut(&key), value) {
            (Some(toml::Value::Table(inner)), toml::Value::Table(layer)) => overlay(inner, layer),
            (_, value) => _ = base.insert(key, value),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_changes_only_the_keys_it_names() {
        let config = Config::layered("tiny", "max_batch = 3\n[thinker]\ncontext = 512").unwrap();
        assert_eq!((config.max_batch, config.thinker.context, config.port), (3, 512, 8000));
        assert_eq!(config.thinker.model, "HuggingFaceTB/SmolLM2-135M-Instruct");
    }

    #[test]
    fn a_wrong_setting_is_named() {
        let cases = [
            ("[thinker]\ncontxt = 512", "thinker.contxt"),
            ("port = \"eighty\"", "port"),
            ("max_batch = 0", "max_batch is 0"),
            ("[thinker]\ntemperature = nan", "thinker.temperature"),
            ("asr = \"openai/whisper-tiny\"", "asr"),
        ];
        for (file, expected) in cases {
            let error =
                Config::layered("cpu", file).and_then(|config| config.check()).unwrap_err().to_string();
            assert!(error.contains(expected), "{file}: {error}");
        }
    }
}
