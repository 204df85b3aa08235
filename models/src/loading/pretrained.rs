//! A pretrained model in Hugging Face's layout: its config.json, which is read once, and the files around it.

use std::cell::OnceCell;
use std::path::PathBuf;

use antiphon_config::Config;
use anyhow::{Context, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::loading::scheme::Scheme;
use crate::loading::shards::shard_files;
use crate::loading::source::{Source, read_json};

/// What a model may have beside its config.json and its weights.
const OPTIONAL_FILES: [&str; 6] = [
    "generation_config.json",
    "preprocessor_config.json",
    "tokenizer_config.json",
    "tokenizer.json",
    "chat_template.jinja",
    "chat_template.json",
];
/// The files that older models have in place of tokenizer.json.
const OLDER_TOKENIZER: [&str; 2] = ["vocab.json", "merges.txt"];

pub struct Pretrained {
    /// As the user gave it.
    pub name: String,
    pub source: Source,
    config: OnceCell<(PathBuf, Value)>,
}

impl Pretrained {
    pub fn new(name: &str, source: Source) -> Self {
        Self { name: name.to_owned(), source, config: OnceCell::new() }
    }

    /// `name` is a folder or a Hugging Face id. Nothing is read or downloaded yet.
    pub fn open(name: &str) -> Result<Self> {
        Ok(Self::new(name, Source::open(name)?))
    }

    pub fn with_random_weights_if(self, is_random: bool) -> Self {
        if is_random { Self { source: self.source.with_random_weights(), ..self } } else { self }
    }

    pub fn checking_again(self) -> Self {
        Self { source: self.source.checking_again(), config: OnceCell::new(), ..self }
    }

    /// The parts of config.json that `T` describes.
    pub fn config<T: DeserializeOwned>(&self) -> Result<T> {
        let (path, config) = match self.config.get() {
            Some(read) => read,
            None => {
                let path = self.source.file("config.json")?;
                let config = read_json(&path)?;
                self.config.get_or_init(|| (path, config))
            }
        };
        serde_path_to_error::deserialize(config)
            .with_context(|| format!("cannot understand {}", path.display()))
    }

    pub fn model_type(&self) -> Result<String> {
        #[derive(Deserialize)]
        struct Typed {
            model_type: String,
        }
        Ok(self.config::<Typed>()?.model_type)
    }

    /// generation_config.json, or config.json, where older models keep these settings.
    pub fn generation_config<T: DeserializeOwned>(&self) -> Result<T> {
        self.source.optional_json("generation_config.json")?.map_or_else(|| self.config(), Ok)
    }

    /// The generation config's `eos_token_id`, which may be one id or a list.
    pub fn end_tokens(&self) -> Result<Vec<u32>> {
        let named = &self.generation_config::<Value>()?["eos_token_id"];
        let listed = named.as_array().map_or(std::slice::from_ref(named), |list| list);
        Ok(listed.iter().filter_map(|id| u32::try_from(id.as_u64()?).ok()).collect())
    }

    /// Fetches the configs, the tokenizer and the chat template. Do so before any weights, since a cached model
    /// that has its weights is taken to have all of these too.
    pub fn small_files(&self) -> Result<Vec<PathBuf>> {
        let source = &self.source;
        let mut files = vec![source.file("config.json")?];
        for file in OPTIONAL_FILES {
            files.extend(source.optional_file(file)?);
        }
        for file in OLDER_TOKENIZER.iter().filter(|_| !source.has_local("tokenizer.json")) {
            files.extend(source.optional_file(file)?);
        }
        Ok(files)
    }

    /// Fetches what [`shard_files`] does, or nothing if the weights are random. Weights that could not be read are
    /// refused first.
    pub fn weight_files(&self, folder: &str, wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>> {
        Scheme::of(&self.source, folder)?;
        if self.source.is_random() { Ok(Vec::new()) } else { shard_files(&self.source, folder, wanted) }
    }
}

/// The `files` of a family whose models are one safetensors checkpoint: the small files, then all the weights.
pub fn checkpoint_files(model: &Pretrained, _: &Config) -> Result<Vec<PathBuf>> {
    Ok([model.small_files()?, model.weight_files("", |_| true)?].concat())
}
