//! The `HF_*` variables, read as Hugging Face's own clients read them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::Url;

const DEFAULT_ENDPOINT: &str = "https://huggingface.co";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);

pub fn endpoint() -> Result<Url> {
    let text = variable("HF_ENDPOINT").unwrap_or_else(|| DEFAULT_ENDPOINT.into());
    let url = Url::parse(&text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.with_context(|| format!("HF_ENDPOINT must be like {DEFAULT_ENDPOINT}"))
}

pub fn cache_folder() -> PathBuf {
    path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).unwrap_or_else(|| home().join("hub"))
}

pub fn token() -> Option<String> {
    let stored =
        || std::fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or_else(|| home().join("token"))).ok();
    let token = variable("HF_TOKEN").or_else(stored)?.trim().to_owned();
    (!token.is_empty() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")).then_some(token)
}

pub fn is_offline() -> bool {
    is_on("HF_HUB_OFFLINE")
}

/// How long the hub may be silent. `name` is the variable that gives it in seconds.
pub fn timeout(name: &str) -> Result<Duration> {
    let Some(text) = variable(name) else { return Ok(DEFAULT_TIMEOUT) };
    let seconds = text.trim().parse().ok().filter(|&seconds: &f64| seconds > 0.0);
    let seconds = seconds.with_context(|| format!("{name} is {text:?}, and must be a number of seconds"))?;
    Ok(Duration::from_secs_f64(seconds.min(u32::MAX.into())))
}

fn home() -> PathBuf {
    let caches =
        || path("XDG_CACHE_HOME").unwrap_or_else(|| path("HOME").unwrap_or("/tmp".into()).join(".cache"));
    path("HF_HOME").unwrap_or_else(|| caches().join("huggingface"))
}

fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn path(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}
