//! Where a model's files come from: a folder, or Hugging Face through its usual cache.

use std::path::{Path, PathBuf};

use antiphon_config::read_text;
use anyhow::{Context, Result, anyhow, bail, ensure};
use hf_hub::progress::{DownloadEvent, Progress, ProgressEvent, ProgressHandler};
use hf_hub::{HFClientSync, HFError};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::de::DeserializeOwned;

use crate::loading::checkpoint::WeightGenerator;
use crate::loading::seeded;

/// A download that failed without saying whether the file exists.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Interrupted(String);

pub enum Source {
    Folder(PathBuf),
    Hub {
        client: HFClientSync,
        owner: String,
        name: String,
    },
    /// The configs and tokenizer of another source, with generated weights.
    Random(Box<Source>, WeightGenerator),
}

impl Source {
    pub fn open(model: &str) -> Result<Self> {
        let path = Path::new(model);
        if path.is_dir() {
            return Ok(Self::Folder(path.to_owned()));
        }
        ensure!(!path.exists(), "{model} is a file: give the folder that holds the model");
        let is_name = |part: &str| {
            part.starts_with(char::is_alphanumeric)
                && part.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
        };
        match model.split_once('/') {
            Some((owner, name)) if is_name(owner) && is_name(name) => {
                Ok(Self::Hub { client: HFClientSync::new()?, owner: owner.into(), name: name.into() })
            }
            _ => bail!("there is no folder {model:?}, and it is not a Hugging Face id (owner/name)"),
        }
    }

    /// For `--random-weights`. The final norm, whatever its name, gets gains of both signs. Otherwise a tied
    /// head would repeat the prompt's closing line break, and leave nothing to read or to say.
    pub fn with_random_weights(self) -> Self {
        Self::Random(Box::new(self), |name, shape, range| {
            let is_last_norm = name.ends_with("model.norm.weight");
            seeded::values(if is_last_norm { "language_model.norm.weight" } else { name }, shape, range)
        })
    }

    pub fn is_random(&self) -> bool {
        matches!(self, Self::Random(..))
    }

    /// The file if it is on this machine already.
    pub fn local(&self, file: &str) -> Option<PathBuf> {
        match self {
            Self::Random(source, _) => source.local(file),
            Self::Folder(folder) => Some(folder.join(file)).filter(|path| path.is_file()),
            Self::Hub { client, owner, name } => {
                client.model(owner, name).download_file().filename(file).local_files_only(true).send().ok()
            }
        }
    }

    /// A cached file is used without asking the hub, so a start with cached models needs no network.
    pub fn file(&self, file: &str) -> Result<PathBuf> {
        if let Some(path) = self.local(file) {
            return Ok(path);
        }
        let (client, owner, name) = match self {
            Self::Hub { client, owner, name } => (client, owner, name),
            Self::Random(source, _) => return source.file(file),
            Self::Folder(_) => bail!("the folder has no {file}"),
        };
        let offline = std::env::var("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
        ensure!(
            !["1", "true", "yes", "on"].contains(&&*offline),
            "{file} is not cached, and HF_HUB_OFFLINE is set"
        );
        let progress = Progress::new(DownloadBar::new(format!("{name}/{file}")));
        client.model(owner, name).download_file().filename(file).progress(progress).send().map_err(|error| match error {
            HFError::RepoNotFound { .. } | HFError::AuthRequired { .. } | HFError::Forbidden { .. } => anyhow!(
                "no such folder, and Hugging Face does not serve {owner}/{name}/{file}: check the name, or set \
                 HF_TOKEN if the model is gated ({error})"
            ),
            HFError::EntryNotFound { .. } => anyhow!("{owner}/{name} has no {file}"),
            error => Interrupted(format!("cannot download {file}: {error}")).into(),
        })
    }

    /// The first of `files` that the model has, preferring one that is on this machine.
    pub fn any_of<'a>(&self, files: &[&'a str]) -> Result<(&'a str, PathBuf)> {
        if let Some(found) = files.iter().find_map(|&file| Some((file, self.local(file)?))) {
            return Ok(found);
        }
        let mut causes = Vec::new();
        for &file in files {
            match self.file(file) {
                Ok(path) => return Ok((file, path)),
                Err(cause) if cause.is::<Interrupted>() => return Err(cause),
                Err(cause) => causes.push(cause.to_string()),
            }
        }
        bail!("{}", causes.join("; "))
    }

    /// A file that a model may lack. The hub is asked only until the weights, which come last, are cached.
    pub fn optional_file(&self, file: &str) -> Result<Option<PathBuf>> {
        let has_weights =
            || crate::loading::checkpoint::ENTRY_FILES.iter().any(|weights| self.local(weights).is_some());
        if self.local(file).is_none() && has_weights() {
            return Ok(None);
        }
        match self.file(file) {
            Ok(path) => Ok(Some(path)),
            Err(cause) if cause.is::<Interrupted>() => Err(cause),
            Err(_) => Ok(None),
        }
    }

    pub fn optional_json<T: DeserializeOwned>(&self, file: &str) -> Result<Option<T>> {
        self.optional_file(file)?.map(|path| read_json(&path)).transpose()
    }

    pub fn json<T: DeserializeOwned>(&self, file: &str) -> Result<T> {
        read_json(&self.file(file)?)
    }
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = read_text(path)?;
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(&text))
        .with_context(|| format!("cannot understand {}", path.display()))
}

struct DownloadBar(ProgressBar);

impl DownloadBar {
    fn new(name: String) -> Self {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}");
        let bar = ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self(bar.with_message(name).with_finish(ProgressFinish::AndClear))
    }
}

impl ProgressHandler for DownloadBar {
    fn on_progress(&self, event: &ProgressEvent) {
        let ProgressEvent::Download(event) = event else { return };
        match event {
            DownloadEvent::Start { total_bytes, .. } => {
                // Read first: the bar is locked while it is suspended.
                let name = self.0.message();
                self.0.suspend(|| tracing::info!(bytes = total_bytes, "downloading {name}"));
                self.0.set_length(*total_bytes);
            }
            DownloadEvent::Progress { files } => {
                files.iter().for_each(|file| self.0.set_position(file.bytes_completed))
            }
            DownloadEvent::AggregateProgress { bytes_completed, .. } => self.0.set_position(*bytes_completed),
            DownloadEvent::Complete => self.0.finish_and_clear(),
        }
    }
}
