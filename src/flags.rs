//! The flags and `ANTIPHON_*` variables, which are laid over a profile and a config file.

use std::net::IpAddr;
use std::path::PathBuf;

use antiphon_config::{Config, Key, NO_MODEL, Network, Ports, Precision, read_text};
use anyhow::{Context, Result};
use clap::Args;

#[derive(Args, Default)]
#[command(next_help_heading = "Models")]
pub struct ModelFlags {
    /// A built-in set of models: cpu (the default), agent, natural, tiny, qwen3 or qwen3-omni
    #[arg(long, env = "ANTIPHON_PROFILE", value_name = "NAME")]
    profile: Option<String>,
    /// A TOML file of settings, laid over the profile
    #[arg(long, env = "ANTIPHON_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// A JSON file with the instructions, tools and other session settings that every call starts from
    #[arg(long, env = "ANTIPHON_SESSION", value_name = "FILE")]
    session: Option<PathBuf>,
    /// The speech recogniser: a Hugging Face id, a folder, or none
    #[arg(long, env = "ANTIPHON_ASR", value_name = "MODEL")]
    asr: Option<String>,
    /// The language model: a Hugging Face id, a folder, the URL of an OpenAI-compatible server, or none
    #[arg(long, env = "ANTIPHON_THINKER", value_name = "MODEL")]
    thinker: Option<String>,
    /// The voice: a Piper voice's name or .onnx file, a Hugging Face id, a folder, or none
    #[arg(long, env = "ANTIPHON_TALKER", value_name = "MODEL")]
    talker: Option<String>,
    /// Qwen3-Omni, which hears, thinks and speaks: a Hugging Face id or a folder
    #[arg(long, env = "ANTIPHON_OMNI", value_name = "MODEL", conflicts_with = "thinker")]
    omni: Option<String>,
    /// Make up the weights, to measure speed and memory from a model's configs alone. Replies are noise
    #[arg(long, env = "ANTIPHON_RANDOM_WEIGHTS", value_parser = clap::builder::BoolishValueParser::new())]
    random_weights: bool,
    /// More Piper voices, or the Kokoro voices to load; requests choose among them by name
    #[arg(long, env = "ANTIPHON_VOICES", value_name = "MODEL,...", value_delimiter = ',')]
    voices: Option<Vec<String>>,
    /// Switch voice cloning on, and keep the voices in this folder; it needs Qwen3-TTS Base as the talker
    #[arg(long, env = "ANTIPHON_CLONED_VOICES", value_name = "FOLDER")]
    cloned_voices: Option<PathBuf>,
    /// auto, cpu, cuda or cuda:N; auto takes a GPU if it can
    #[arg(long, env = "ANTIPHON_DEVICE")]
    device: Option<String>,
    /// The device of the recogniser and the end-of-turn model, in place of --device
    #[arg(long, env = "ANTIPHON_ASR_DEVICE", value_name = "DEVICE")]
    asr_device: Option<String>,
    /// The device of the language model and its encoders, in place of --device
    #[arg(long, env = "ANTIPHON_THINKER_DEVICE", value_name = "DEVICE")]
    thinker_device: Option<String>,
    /// The device of the voice, in place of --device
    #[arg(long, env = "ANTIPHON_TALKER_DEVICE", value_name = "DEVICE")]
    talker_device: Option<String>,
    /// auto is bf16 on a GPU, and int8 on the CPU; int4 quantises the thinker; on a GPU, int4 and fp8 quantise its talker too
    #[arg(long, env = "ANTIPHON_PRECISION")]
    precision: Option<Precision>,
    /// The most sequences in one step of a stage
    #[arg(long, env = "ANTIPHON_MAX_BATCH", value_name = "N")]
    max_batch: Option<usize>,
    /// The most calls at once
    #[arg(long, env = "ANTIPHON_MAX_SESSIONS", value_name = "N")]
    max_sessions: Option<usize>,
    #[command(flatten)]
    remote: RemoteFlags,
}

#[derive(Args)]
pub struct ServerFlags {
    /// The address to listen on [default: 127.0.0.1]
    #[arg(long, env = "ANTIPHON_HOST")]
    host: Option<String>,
    /// The port to listen on; 0 picks a free one [default: 8000]
    #[arg(long, env = "ANTIPHON_PORT")]
    port: Option<u16>,
    /// Listen beyond loopback although ANTIPHON_API_KEYS is not set
    #[arg(long, env = "ANTIPHON_ALLOW_NO_KEY", value_parser = clap::builder::BoolishValueParser::new())]
    allow_no_key: bool,
    /// The sites whose pages may use the server, such as https://example.com, or *
    #[arg(long, env = "ANTIPHON_ALLOWED_ORIGINS", value_name = "ORIGIN,...", value_delimiter = ',')]
    allowed_origins: Option<Vec<String>>,
    /// Serve HTTPS with this PEM chain of certificates
    #[arg(long, env = "ANTIPHON_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, env = "ANTIPHON_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// The most REST requests at once, running or waiting [default: 256]
    #[arg(long, env = "ANTIPHON_MAX_REQUESTS", value_name = "N")]
    max_requests: Option<usize>,
    /// How long replies get to finish after SIGTERM [default: 30]
    #[arg(long, env = "ANTIPHON_GRACE_SECONDS", value_name = "N")]
    grace_seconds: Option<u32>,
    /// Keep a JSON Lines record of each call in this folder
    #[arg(long, env = "ANTIPHON_RECORDS", value_name = "FOLDER")]
    records: Option<PathBuf>,
    /// Keep a stereo recording beside each record
    #[arg(long, env = "ANTIPHON_RECORD_AUDIO", value_parser = clap::builder::BoolishValueParser::new())]
    record_audio: bool,
    #[command(flatten)]
    calls: CallFlags,
}

#[derive(Args)]
#[command(next_help_heading = "WebRTC and SIP")]
struct CallFlags {
    /// The address at which callers reach this server, if it is behind a NAT
    #[arg(long, env = "ANTIPHON_PUBLIC_ADDRESS", value_name = "IP")]
    public_address: Option<IpAddr>,
    /// A name to put in call ids, by which a balancer can route sidebands
    #[arg(long, env = "ANTIPHON_REPLICA", value_name = "NAME")]
    replica: Option<String>,
    /// The UDP port of all WebRTC calls [default: the number of --port]
    #[arg(long, env = "ANTIPHON_WEBRTC_PORT", value_name = "N")]
    webrtc_port: Option<u16>,
    /// Answer SIP calls over UDP and TCP on this port, usually 5060
    #[arg(long, env = "ANTIPHON_SIP_PORT", value_name = "N")]
    sip_port: Option<u16>,
    /// Answer SIP calls over TLS on this port, usually 5061, with --tls-cert
    #[arg(long, env = "ANTIPHON_SIP_TLS_PORT", value_name = "N")]
    sip_tls_port: Option<u16>,
    /// The UDP ports for the audio of SIP calls [default: 10000-19999]
    #[arg(long, env = "ANTIPHON_SIP_RTP_PORTS", value_name = "FIRST-LAST")]
    sip_rtp_ports: Option<Ports>,
    /// The addresses or blocks that may call, such as 192.0.2.0/24
    #[arg(long, env = "ANTIPHON_SIP_ALLOW", value_name = "NETWORK,...", value_delimiter = ',')]
    sip_allow: Option<Vec<Network>>,
    /// What other peers must prove, and the registrar is given; its password is ANTIPHON_SIP_PASSWORD
    #[arg(long, env = "ANTIPHON_SIP_USERNAME", value_name = "NAME")]
    sip_username: Option<String>,
    /// Register to this PBX, such as sip:pbx.example.com
    #[arg(long, env = "ANTIPHON_SIP_REGISTRAR", value_name = "URI")]
    sip_registrar: Option<String>,
    /// Refuse SIP calls whose audio is not encrypted
    #[arg(long, env = "ANTIPHON_SIP_REQUIRE_SRTP", value_parser = clap::builder::BoolishValueParser::new())]
    sip_require_srtp: bool,
    /// Say this first on each SIP call
    #[arg(long, env = "ANTIPHON_SIP_GREETING", value_name = "TEXT")]
    sip_greeting: Option<String>,
    /// Let this URL accept or reject each SIP call; its secret is ANTIPHON_SIP_WEBHOOK_SECRET
    #[arg(long, env = "ANTIPHON_SIP_WEBHOOK", value_name = "URL")]
    sip_webhook: Option<String>,
}

impl CallFlags {
    fn apply(self, config: &mut Config) {
        set(&mut config.public_address, self.public_address.map(Some));
        set(&mut config.replica, self.replica.map(Some));
        set(&mut config.webrtc.port, self.webrtc_port.map(Some));
        let sip = &mut config.sip;
        set(&mut sip.port, self.sip_port.map(Some));
        set(&mut sip.tls_port, self.sip_tls_port.map(Some));
        set(&mut sip.rtp_ports, self.sip_rtp_ports);
        set(&mut sip.allow, self.sip_allow);
        set(&mut sip.username, self.sip_username.map(Some));
        set(&mut sip.registrar, self.sip_registrar.map(Some));
        sip.require_srtp |= self.sip_require_srtp;
        set(&mut sip.greeting, self.sip_greeting.map(Some));
        set(&mut sip.webhook, self.sip_webhook.map(Some));
        sip.password = key("ANTIPHON_SIP_PASSWORD", sip.password.take());
        sip.webhook_secret = key("ANTIPHON_SIP_WEBHOOK_SECRET", sip.webhook_secret.take());
    }
}

impl ServerFlags {
    pub fn over(self, mut config: Config) -> Result<Config> {
        set(&mut config.host, self.host);
        set(&mut config.port, self.port);
        config.allow_no_key |= self.allow_no_key;
        set(&mut config.allowed_origins, self.allowed_origins);
        set(&mut config.tls_cert, self.tls_cert.map(Some));
        set(&mut config.tls_key, self.tls_key.map(Some));
        set(&mut config.max_requests, self.max_requests);
        set(&mut config.grace_seconds, self.grace_seconds);
        set(&mut config.records.folder, self.records.map(Some));
        config.records.audio |= self.record_audio;
        self.calls.apply(&mut config);
        config.check_server().map(|()| config)
    }
}

#[derive(Args, Default)]
struct RemoteFlags {
    /// The model to ask for when --thinker is a URL; its key is ANTIPHON_THINKER_KEY [default: the first chat model it lists]
    #[arg(long, env = "ANTIPHON_THINKER_MODEL", value_name = "NAME")]
    thinker_model: Option<String>,
    /// An encoder tier to send audio and images to; its key is ANTIPHON_ENCODER_KEY
    #[arg(long, env = "ANTIPHON_ENCODER", value_name = "URL")]
    encoder: Option<String>,
    /// Be an encoder tier: load only the model's audio and vision encoders
    #[arg(long, env = "ANTIPHON_ENCODER_ONLY", value_parser = clap::builder::BoolishValueParser::new())]
    encoder_only: bool,
}

impl ModelFlags {
    pub fn resolve(self) -> Result<Config> {
        let file = self.config.as_deref().map(read_text).transpose()?;
        let config =
            Config::layered(self.profile.as_deref().unwrap_or("cpu"), file.as_deref().unwrap_or_default());
        let mut config = match &self.config {
            Some(path) => config.with_context(|| format!("cannot use {}", path.display()))?,
            None => config?,
        };
        if let Some(omni) = self.omni {
            // A recogniser that the file names stays, to transcribe the caller.
            if !config.user_keys.contains("asr.model") {
                config.asr.model = NO_MODEL.into();
            }
            (config.thinker.model, config.talker.model) = (omni.clone(), omni);
        }
        set(&mut config.session, self.session.map(Some));
        config.random_weights |= self.random_weights;
        set(&mut config.asr.model, self.asr);
        set(&mut config.thinker.model, self.thinker);
        set(&mut config.talker.model, self.talker);
        config.user_keys.extend(self.voices.is_some().then(|| "talker.voices".into()));
        set(&mut config.talker.voices, self.voices);
        set(&mut config.cloning.folder, self.cloned_voices.map(Some));
        set(&mut config.device, self.device);
        set(&mut config.asr.device, self.asr_device.map(Some));
        set(&mut config.thinker.device, self.thinker_device.map(Some));
        set(&mut config.talker.device, self.talker_device.map(Some));
        set(&mut config.precision, self.precision);
        set(&mut config.max_batch, self.max_batch);
        set(&mut config.max_sessions, self.max_sessions);
        self.remote.apply(&mut config);
        config.check()?;
        Ok(config)
    }
}

impl RemoteFlags {
    fn apply(self, config: &mut Config) {
        let (remote, encoder) = (&mut config.thinker.remote, &mut config.encoder);
        remote.model = self.thinker_model.or(remote.model.take()).filter(|name| !name.is_empty());
        remote.key = key("ANTIPHON_THINKER_KEY", remote.key.take());
        let given =
            [("thinker.remote.model", remote.model.is_some()), ("thinker.remote.key", remote.key.is_some())];
        config.user_keys.extend(given.into_iter().filter(|(_, is_set)| *is_set).map(|(key, _)| key.into()));
        encoder.url = self.encoder.or(encoder.url.take()).filter(|url| !url.is_empty());
        encoder.key = key("ANTIPHON_ENCODER_KEY", encoder.key.take());
        encoder.only |= self.encoder_only;
        if encoder.only {
            (config.asr.model, config.talker.model) = (NO_MODEL.into(), NO_MODEL.into());
            config.cloning.folder = None;
        }
    }
}

/// Keys have variables and no flags, since other users can read a command line.
fn key(variable: &str, of_file: Option<Key>) -> Option<Key> {
    std::env::var(variable).ok().map(Key::from).or(of_file).filter(|key| !key.secret().is_empty())
}

fn set<T>(setting: &mut T, given: Option<T>) {
    if let Some(value) = given {
        *setting = value;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flag_counts_as_a_setting_of_the_users() {
        let remote = RemoteFlags { thinker_model: Some("large".into()), ..RemoteFlags::default() };
        let flags = ModelFlags { voices: Some(vec!["john".into()]), remote, ..ModelFlags::default() };
        let (with, without) = (flags.resolve().unwrap(), ModelFlags::default().resolve().unwrap());
        let added: Vec<_> = with.user_keys.difference(&without.user_keys).collect();
        assert_eq!(added, ["talker.voices", "thinker.remote.model"]);
    }
}
