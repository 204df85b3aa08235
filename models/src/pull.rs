//! `antiphon pull`: fetches every file that loading would, with no device and none of the memory.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::families::qwen3::tts::VOCODER_FOLDER;
use crate::loading::checkpoint::shard_files;
use crate::loading::source::Source;
use crate::{disaggregated, families::piper, talker_checkpoint};
use antiphon_config::{Config, NO_MODEL};

/// What a model may have beside its config.json and its weights.
const SMALL_FILES: [&str; 6] = [
    "generation_config.json",
    "preprocessor_config.json",
    "tokenizer_config.json",
    "tokenizer.json",
    "chat_template.jinja",
    "chat_template.json",
];
/// In place of tokenizer.json.
const OLDER_TOKENIZER: [&str; 2] = ["vocab.json", "merges.txt"];

pub fn pull(config: &Config) -> Result<()> {
    let Config { asr, thinker, talker, .. } = config;
    if asr.model != NO_MODEL {
        report(&asr.model, checkpoint(&asr.model, config))?;
    }
    if talker.model != NO_MODEL && talker.model != thinker.model {
        report(&talker.model, own_talker(&talker.model, config))?;
        talker.voices.iter().try_for_each(|model| report(model, voice(model)))?;
    }
    if thinker.model != NO_MODEL && !thinker.is_remote() {
        report(&thinker.model, checkpoint(&thinker.model, config))?;
    }
    Ok(())
}

fn report(model: &str, files: Result<Vec<PathBuf>>) -> Result<()> {
    let files = files.with_context(|| format!("cannot pull {model:?}"))?;
    let bytes = files.iter().map(|file| Ok(file.metadata()?.len())).sum::<Result<u64>>()?;
    println!("{model}: {} files, {:.0} MB", files.len(), bytes as f64 / 1e6);
    Ok(())
}

/// Qwen3-TTS with its vocoder, or a Piper voice.
fn own_talker(model: &str, config: &Config) -> Result<Vec<PathBuf>> {
    let Some(Ok((_, source))) = talker_checkpoint(model, Source::open(model).ok()) else {
        return voice(model);
    };
    let mut files = vec![source.file(&format!("{VOCODER_FOLDER}config.json"))?];
    files.extend(checkpoint(model, config)?);
    if !config.random_weights {
        files.extend(shard_files(&source, VOCODER_FOLDER, |_| true)?);
    }
    Ok(files)
}

fn voice(model: &str) -> Result<Vec<PathBuf>> {
    let (source, file) = piper::locate(model)?;
    Ok(vec![source.file(&format!("{file}.json"))?, source.file(&file)?])
}

/// These must come before any weights, since a model that has those is taken to have all its small files too.
pub(super) fn small_files(source: &Source) -> Result<Vec<PathBuf>> {
    let mut files = vec![source.file("config.json")?];
    for file in SMALL_FILES {
        files.extend(source.optional_file(file)?);
    }
    for file in OLDER_TOKENIZER.iter().filter(|_| source.local("tokenizer.json").is_none()) {
        files.extend(source.optional_file(file)?);
    }
    Ok(files)
}

fn checkpoint(model: &str, config: &Config) -> Result<Vec<PathBuf>> {
    let source = Source::open(model)?;
    let mut files = small_files(&source)?;
    if !config.random_weights {
        let towers = config.encoder.only.then(|| disaggregated::towers(&source, config)).transpose()?;
        files.extend(shard_files(&source, "", |tensor| {
            towers.as_ref().is_none_or(|towers| towers.owns(tensor))
        })?);
    }
    Ok(files)
}
