//! Where a model's files come from: a folder, or Hugging Face through its usual cache.

use std::path::{Path, PathBuf};

use antiphon_config::read_text;
use antiphon_hub::{Absent, Repository};
use anyhow::{Context, Result, bail, ensure};
use serde::de::DeserializeOwned;

use crate::loading::checkpoint::WeightGenerator;
use crate::loading::seeded;
use crate::loading::shards::ENTRY_FILES;

pub enum Source {
    Folder(PathBuf),
    Hub(Box<Repository>),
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
        Repository::open(model).map(|repository| Self::Hub(repository.into())).with_context(|| {
            format!("there is no folder {model:?}, and it is not a Hugging Face id (owner/name or owner/name@revision)")
        })
    }

    /// For `antiphon pull`, which trusts no earlier check of a cached file.
    pub fn checking_again(self) -> Self {
        match self {
            Self::Folder(_) => self,
            Self::Hub(repository) => Self::Hub(repository.checking_again().into()),
            Self::Random(source, generator) => Self::Random(source.checking_again().into(), generator),
        }
    }

    /// For `--random-weights`. The final norm, whatever its name, gets gains of both signs. Otherwise a tied
    /// head would repeat the prompt's closing line break, and leave nothing to read or to say.
    pub fn with_random_weights(self) -> Self {
        Self::Random(Box::new(self), |name, shape| {
            let is_last_norm = name.ends_with("model.norm.weight");
            seeded::tensor(if is_last_norm { "language_model.norm.weight" } else { name }, shape)
        })
    }

    pub fn is_random(&self) -> bool {
        matches!(self, Self::Random(..))
    }

    /// Whether the file is on this machine already.
    pub fn has_local(&self, file: &str) -> bool {
        match self {
            Self::Folder(folder) => folder.join(file).is_file(),
            Self::Hub(repository) => repository.is_cached(file),
            Self::Random(source, _) => source.has_local(file),
        }
    }

    /// Downloads it if need be. The error is an [`Absent`] if the model has no such file.
    pub fn file(&self, file: &str) -> Result<PathBuf> {
        match self {
            Self::Folder(folder) if self.has_local(file) => Ok(folder.join(file)),
            Self::Folder(_) => bail!(Absent(format!("the folder has no {file}"))),
            Self::Hub(repository) => repository.file(file),
            Self::Random(source, _) => source.file(file),
        }
    }

    /// The first of `files` that the model has, preferring one that is on this machine.
    pub fn any_of<'a>(&self, files: &[&'a str]) -> Result<(&'a str, PathBuf)> {
        let (local, mut causes) = (files.iter().find(|file| self.has_local(file)), Vec::new());
        for &file in local.into_iter().chain(files) {
            match self.file(file) {
                Err(cause) if cause.is::<Absent>() => causes.push(cause.to_string()),
                found => return found.map(|path| (file, path)),
            }
        }
        bail!(Absent(causes.join("; ")))
    }

    /// A file that a model may lack. The hub is asked only until the weights, which come last, are cached.
    pub fn optional_file(&self, file: &str) -> Result<Option<PathBuf>> {
        if !self.has_local(file) && ENTRY_FILES.iter().any(|weights| self.has_local(weights)) {
            return Ok(None);
        }
        match self.file(file) {
            Err(cause) if cause.is::<Absent>() => Ok(None),
            found => found.map(Some),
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
