//! The settings of the stages that run on other servers: the remote thinker and the disaggregated encoder.

use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};
use url::Url;

use crate::{Config, NO_MODEL};

/// Fields of a chat request that may be neither replaced nor left out.
const OWN_FIELDS: [&str; 4] = ["model", "messages", "stream", "n"];

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RemoteThinkerConfig {
    pub model: Option<String>,
    pub key: Option<Key>,
    pub timeout_seconds: f64,
    /// Whether to send it speculative turns, whose replies are discarded if the caller goes on.
    pub guesses: bool,
    /// Fields that are added to every request, in place of any with the same name.
    pub extra: Map<String, Value>,
    /// Fields that are left out of every request.
    pub omit: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EncoderConfig {
    pub only: bool,
    pub url: Option<String>,
    pub key: Option<Key>,
    pub timeout_seconds: f64,
}

/// An API key. It prints as dots, so that it cannot leak into a log.
#[derive(Clone, Deserialize)]
pub struct Key(String);

impl Key {
    /// The key, without the newline that a secret's file often ends in.
    pub fn secret(&self) -> &str {
        self.0.trim()
    }
}

impl From<String> for Key {
    fn from(secret: String) -> Self {
        Self(secret)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("...")
    }
}

/// The base URL of a server, given its address, its base URL or its chat URL.
pub fn base_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let mut url = url.context("it must be like http://127.0.0.1:8080/v1")?;
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "it may not hold a user or a password: set the key instead"
    );
    let path = url.path().trim_end_matches('/').trim_end_matches("/chat/completions").to_owned();
    url.set_path(if path.is_empty() { "/v1" } else { &path });
    Ok(url)
}

pub fn check(Config { thinker, encoder, talker, .. }: &Config) -> Result<()> {
    for (table, seconds) in
        [("thinker.remote", thinker.remote.timeout_seconds), ("encoder", encoder.timeout_seconds)]
    {
        ensure!(
            (0.1..=3600.0).contains(&seconds),
            "{table}.timeout_seconds is {seconds}, and must be from 0.1 to 3600"
        );
    }
    for field in OWN_FIELDS {
        ensure!(!thinker.remote.extra.contains_key(field), "thinker.remote.extra may not set {field}");
        ensure!(
            thinker.remote.omit.iter().all(|name| name != field),
            "thinker.remote.omit may not name {field}"
        );
    }
    if thinker.is_remote() {
        base_url(&thinker.model).context("cannot use the thinker's URL")?;
        ensure!(talker.model != thinker.model, "only --thinker takes a URL");
    }
    if let Some(url) = &encoder.url {
        base_url(url).context("cannot use the encoder's URL")?;
        ensure!(!encoder.only, "--encoder-only runs the encoders here, so it takes no --encoder");
    }
    ensure!(
        !(encoder.only || encoder.url.is_some()) || !(thinker.is_remote() || thinker.model == NO_MODEL),
        "--encoder and --encoder-only need the model whose encoders they are, such as --omni"
    );
    Ok(())
}
