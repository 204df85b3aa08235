//! `antiphon pull`: downloads or mends every file that loading would read, with no device and none of the memory.

use std::path::PathBuf;

use antiphon_config::Config;
use anyhow::{Context, Result};

use crate::family::Stage;
use crate::loading::pretrained::Pretrained;
use crate::registry;

/// Prints a line for each model, with the number and the size of its files.
pub fn pull(config: &Config) -> Result<()> {
    for (stage, name) in Stage::to_load(config) {
        let (family, model) = registry::find(stage, name, config).with_context(|| cannot_pull(name))?;
        // The files of its encoders and its own talker are among the thinker's.
        if (stage == Stage::Encoder && !config.encoder.only)
            || (stage == Stage::Talker && config.has_own_talker())
        {
            continue;
        }
        let spec = family.spec();
        report(name, (spec.files)(&model.checking_again(), config))?;
        if spec.settings(stage).is_some_and(|settings| settings.contains(&"talker.voices")) {
            for voice in &config.talker.voices {
                let model = family.open(voice, config).map(Pretrained::checking_again);
                report(voice, model.and_then(|model| (spec.files)(&model, config)))?;
            }
        }
    }
    Ok(())
}

fn cannot_pull(name: &str) -> String {
    format!("cannot pull {name:?}")
}

fn report(name: &str, files: Result<Vec<PathBuf>>) -> Result<()> {
    let files = files.with_context(|| cannot_pull(name))?;
    let bytes = files.iter().map(|file| Ok(file.metadata()?.len())).sum::<Result<u64>>()?;
    println!("{name}: {} files, {:.0} MB", files.len(), bytes as f64 / 1e6);
    Ok(())
}
