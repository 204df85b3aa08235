//! The settings of calls that arrive over WebRTC or SIP, and of call records.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use serde::Deserialize;
use url::Url;

use crate::{Config, Key};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebRtcConfig {
    /// The UDP port of all calls. By default it has the HTTP port's number.
    pub port: Option<u16>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SipConfig {
    /// For UDP and TCP.
    pub port: Option<u16>,
    pub tls_port: Option<u16>,
    /// Each call takes one even port of these.
    pub rtp_ports: Ports,
    /// The peers that may call without credentials.
    pub allow: Vec<Network>,
    /// With the password, what other peers must prove, and what the registrar is given.
    pub username: Option<String>,
    pub password: Option<Key>,
    /// The PBX to register to, as a SIP URI.
    pub registrar: Option<String>,
    pub require_srtp: bool,
    /// What is said first, word for word.
    pub greeting: Option<String>,
    /// The URL that decides on each call. Without one, all are answered.
    pub webhook: Option<String>,
    pub webhook_secret: Option<Key>,
}

impl SipConfig {
    pub fn is_on(&self) -> bool {
        self.port.or(self.tls_port).is_some()
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecordsConfig {
    /// Without it, no records are kept.
    pub folder: Option<PathBuf>,
    /// Whether a stereo recording goes beside each record.
    pub audio: bool,
}

/// Written as `10000-19999`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Ports(pub RangeInclusive<u16>);

impl FromStr for Ports {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let port = |text: &str| text.trim().parse::<u16>().ok().filter(|&port| port > 0);
        let ends = text.split_once('-').and_then(|(first, last)| port(first).zip(port(last)));
        let ends = ends.filter(|(first, last)| first < last);
        let (first, last) = ends.with_context(|| format!("{text:?} is not a range like 10000-19999"))?;
        Ok(Self(first..=last))
    }
}

impl TryFrom<String> for Ports {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

/// One address, or a block such as `192.0.2.0/24`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(pub IpNet);

impl FromStr for Network {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let network = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
        network.map(Self).with_context(|| format!("{text:?} is not an address, or a block like 192.0.2.0/24"))
    }
}

impl TryFrom<String> for Network {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

pub fn check(Config { sip, records, public_address, replica, tls_cert, limits, .. }: &Config) -> Result<()> {
    ensure!(
        public_address.is_none_or(|address| !address.is_unspecified() && !address.is_multicast()),
        "public_address must be the address at which callers reach this server"
    );
    let is_plain = |name: &String| {
        (1..=63).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
    };
    ensure!(replica.as_ref().is_none_or(is_plain), "replica must be 1 to 63 letters, digits and hyphens");
    ensure!(!records.audio || records.folder.is_some(), "--record-audio needs a folder: add --records");
    if !sip.is_on() {
        let needs_port = sip.registrar.is_some() || sip.webhook.is_some() || sip.greeting.is_some();
        ensure!(!needs_port, "a SIP registrar, webhook or greeting needs --sip-port or --sip-tls-port");
        return Ok(());
    }
    ensure!(sip.tls_port.is_none() || tls_cert.is_some(), "--sip-tls-port needs --tls-cert and --tls-key");
    ensure!(
        sip.username.is_some() == sip.password.is_some(),
        "SIP credentials need both --sip-username and ANTIPHON_SIP_PASSWORD"
    );
    ensure!(sip.registrar.is_none() || sip.username.is_some(), "--sip-registrar needs --sip-username");
    ensure!(
        sip.greeting.as_ref().is_none_or(|text| text.chars().count() <= limits.speech_characters),
        "sip.greeting is over the limit of {} characters (limits.speech_characters)",
        limits.speech_characters
    );
    if let Some(webhook) = &sip.webhook {
        ensure!(
            Url::parse(webhook).is_ok_and(|url| ["http", "https"].contains(&url.scheme())),
            "sip.webhook must be like http://127.0.0.1:8080/webhook"
        );
        ensure!(
            sip.webhook_secret.is_some(),
            "--sip-webhook needs ANTIPHON_SIP_WEBHOOK_SECRET, to sign with"
        );
    }
    Ok(())
}
