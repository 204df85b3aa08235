//! The settings, with their defaults and allowed ranges.
//!
//! Three layers apply in order: the default profile, the chosen profile, and the user's file. The binary lays
//! flags and variables over the result. docs/configuration.md describes every key.

mod calls;
mod limits;
mod remote;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use serde::Deserialize;
use toml::Table;

pub use self::calls::{Network, Ports, RecordsConfig, SipConfig, WebRtcConfig};
pub use self::limits::Limits;
pub use self::remote::{EncoderConfig, Key, RemoteThinkerConfig, base_url};

/// Given in place of a model's name, this leaves the stage out.
pub const NO_MODEL: &str = "none";

/// Follows a model's name wherever it is listed, if its weights are random.
pub const RANDOM_WEIGHTS: &str = " (random weights)";

const PROFILES: [(&str, &str); 6] = [
    ("cpu", include_str!("../cpu.toml")),
    ("agent", include_str!("../agent.toml")),
    ("natural", include_str!("../natural.toml")),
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
    Int4,
    Fp8,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub host: String,
    pub port: u16,
    /// Where WebRTC and SIP callers reach this server, if that is none of its own addresses.
    pub public_address: Option<IpAddr>,
    /// Goes into the ids of WebRTC and SIP calls, so that a balancer can route by them.
    pub replica: Option<String>,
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
    /// The system prompt for sessions that set none of their own.
    pub instructions: String,
    /// A JSON file with the session that every call starts from.
    pub session: Option<PathBuf>,
    /// More such files, whose instructions and tools are only kept in the prefix cache.
    pub warm_sessions: Vec<PathBuf>,
    pub asr: AsrConfig,
    pub encoder: EncoderConfig,
    pub thinker: ThinkerConfig,
    pub talker: TalkerConfig,
    pub cloning: CloningConfig,
    pub turns: TurnsConfig,
    pub webrtc: WebRtcConfig,
    pub sip: SipConfig,
    pub records: RecordsConfig,
    pub cpu: CpuConfig,
    pub cuda: CudaConfig,
    /// The dotted keys that the user's file sets, and the model settings that flags or variables set. A profile's
    /// own keys are not among them.
    #[serde(skip)]
    pub user_keys: BTreeSet<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AsrConfig {
    pub model: String,
    /// In place of the common `device`.
    pub device: Option<String>,
    pub language: Option<String>,
    pub likely_language: String,
    pub short_window: bool,
    pub call_context: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ThinkerConfig {
    pub model: String,
    /// In place of the common `device`.
    pub device: Option<String>,
    pub temperature: Option<f32>,
    /// In place of the model's own.
    pub top_p: Option<f32>,
    pub top_k: Option<u32>,
    pub context: usize,
    pub cache_tokens: Option<usize>,
    /// Larger images are shrunk to this many pixels.
    pub image_pixels: usize,
    /// Overrides the size that suits the device.
    pub prefill_chunk: Option<usize>,
    pub tool_format: ToolFormatChoice,
    /// Whether tool calls are held to what the conversation supports. By default only a small model's are.
    pub ground_arguments: Option<bool>,
    pub remote: RemoteThinkerConfig,
}

/// How a model is told of its tools, and asked to call them.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ToolFormatChoice {
    /// As it was trained, if that is known.
    Auto,
    Smollm2,
    /// In plain instructions, as for a model that was not trained on tools.
    Prompted,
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
    /// In place of the common `device`.
    pub device: Option<String>,
    pub voices: Vec<String>,
    pub default_voice: Option<String>,
    pub aliases: BTreeMap<String, String>,
    /// What to say in place of each word or phrase.
    pub pronunciations: BTreeMap<String, String>,
    /// How many speech streams a codec talker can have in progress.
    pub slots: Option<usize>,
    /// The rows of text and speech that each slot of a codec talker holds.
    pub context: usize,
    pub language: Option<String>,
    pub instructions: Option<String>,
    /// Whether a codec talker takes its likeliest codes. That is for comparing it with a reference, since such speech
    /// may never end.
    pub greedy: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CloningConfig {
    /// Where cloned voices and their consents are kept. Without it, cloning is off.
    pub folder: Option<PathBuf>,
    /// Also the most consents.
    pub max_voices: usize,
    /// Whether every new voice must rest on a consent record, which rules out inline cloning.
    pub require_consent: bool,
    /// Whether calls and chat also clone in context, which delays their first sound.
    pub replies_in_context: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TurnsConfig {
    /// An ONNX file of Smart Turn v3 in place of the built-in one, or [`NO_MODEL`].
    pub model: Option<String>,
    pub suppress_echo: bool,
    /// Whether talk that is far quieter than the caller's counts as silence.
    pub ignore_background: bool,
    /// Whether a session may ask for noise reduction.
    pub noise_reduction: bool,
    /// Whether a quiet server hears and prefills a turn while it is still being spoken.
    pub streaming_prefill: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CpuConfig {
    pub threads: Option<usize>,
    /// With this many threads or more, each stage has a group of them.
    pub groups_from: usize,
    /// The sizes of those groups, on any number of cores.
    pub stage_threads: Option<StageThreads>,
    pub instruction_set: Option<String>,
    pub padded: bool,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StageThreads {
    pub asr: usize,
    pub thinker: usize,
    pub talker: usize,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CudaConfig {
    /// Whether cuBLAS also does the products of a few rows, in place of the kernels that fuse their neighbours.
    pub prefer_cublas: bool,
    /// Whether a codec's vocoder runs on the tensor cores like its talker, which leaves a sample eight bits.
    pub bf16_vocoder: bool,
}

impl Config {
    /// Lays the TOML text `file` over the named profile.
    pub fn layered(profile: &str, file: &str) -> Result<Self> {
        let Some((_, chosen)) = PROFILES.iter().find(|(name, _)| *name == profile) else {
            bail!(
                "there is no profile {profile:?}: choose from {}",
                PROFILES.map(|(name, _)| name).join(", ")
            );
        };
        let (mut settings, file) = (PROFILES[0].1.parse()?, file.parse()?);
        let user_keys = dotted_keys(&file);
        for layer in [chosen.parse()?, file] {
            overlay(&mut settings, layer);
        }
        let config = serde_path_to_error::deserialize(settings)
            .map_err(|error| anyhow::anyhow!("{}: {}", error.path(), error.inner().message()))?;
        Ok(Self { user_keys, ..config })
    }

    /// Whether one model is both the thinker and the talker.
    pub fn has_own_talker(&self) -> bool {
        self.talker.model == self.thinker.model
    }

    /// Whether the end-of-turn model is loaded. A disaggregated encoder takes no calls.
    pub fn detects_turn_ends(&self) -> bool {
        self.turns.model.as_deref() != Some(NO_MODEL) && !self.encoder.only
    }

    /// Refuses values that are out of range or that contradict each other, and names the key.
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
            ("cloning.max_voices", self.cloning.max_voices, 1..=10_000),
            ("cpu.threads", self.cpu.threads.unwrap_or(1), 1..=1024),
            ("cpu.stage_threads.asr", self.cpu.stage_threads.map_or(1, |own| own.asr), 1..=1024),
            ("cpu.stage_threads.thinker", self.cpu.stage_threads.map_or(1, |own| own.thinker), 1..=1024),
            ("cpu.stage_threads.talker", self.cpu.stage_threads.map_or(1, |own| own.talker), 1..=1024),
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
        let top_p = self.thinker.top_p.unwrap_or(1.0);
        ensure!((0.0..=1.0).contains(&top_p), "thinker.top_p is {top_p}, and must be from 0 to 1");
        remote::check(self)
    }

    /// Likewise for the settings that only a server reads, which its own flags may have completed.
    pub fn check_server(&self) -> Result<()> {
        self.check().and_then(|()| calls::check(self))
    }
}

/// Reads a settings file, a model's JSON or a PEM file. A byte-order mark selects the encoding and is dropped.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "{} is not UTF-8 text", path.display());
    Ok(text.into())
}

/// The full name of each value in `table`, such as `thinker.remote.model`.
fn dotted_keys(table: &Table) -> BTreeSet<String> {
    let keys_under = |(key, value): (&String, &toml::Value)| match value.as_table() {
        Some(inner) => dotted_keys(inner).iter().map(|rest| format!("{key}.{rest}")).collect(),
        None => vec![key.clone()],
    };
    table.iter().flat_map(keys_under).collect()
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
    fn the_users_keys_are_those_of_the_file_and_not_those_of_the_profile() {
        let file = "port = 8000\n[asr]\n[thinker.remote]\nguesses = false";
        let keys = Config::layered("qwen3", file).unwrap().user_keys;
        assert_eq!(Vec::from_iter(keys), ["port", "thinker.remote.guesses"]);
    }

    #[test]
    fn a_wrong_setting_is_named() {
        let cases = [
            ("[thinker]\ncontxt = 512", "thinker.contxt"),
            ("port = \"eighty\"", "port"),
            ("user_keys = []", "user_keys"),
            ("max_batch = 0", "max_batch is 0"),
            ("[thinker]\ntemperature = nan", "thinker.temperature"),
            ("[sip]\nallow = [\"192.0.2.0/33\"]", "sip.allow[0]: \"192.0.2.0/33\" is not an address"),
            ("[sip]\nrtp_ports = \"9-1\"", "sip.rtp_ports"),
            ("[sip]\ngreeting = \"Hello\"", "needs --sip-port"),
            ("[sip]\nport = 5060\nusername = \"desk\"", "ANTIPHON_SIP_PASSWORD"),
            ("[sip]\nport = 5060\nwebhook = \"http://127.0.0.1\"", "ANTIPHON_SIP_WEBHOOK_SECRET"),
            ("[sip]\ntls_port = 5061", "--tls-cert"),
            ("replica = \"a_b\"", "replica"),
            ("[records]\naudio = true", "--records"),
            ("public_address = \"0.0.0.0\"", "public_address"),
            ("asr = \"openai/whisper-tiny\"", "asr"),
        ];
        for (file, expected) in cases {
            let error = Config::layered("cpu", file)
                .and_then(|config| config.check_server())
                .unwrap_err()
                .to_string();
            assert!(error.contains(expected), "{file}: {error}");
        }
    }
}
