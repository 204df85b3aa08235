//! Resolves each way of naming a Piper voice to its file.

use std::path::Path;

use anyhow::{Result, bail};

use crate::loading::source::Source;

const VOICES_REPOSITORY: &str = "rhasspy/piper-voices";
pub const DEFAULT_VOICE: &str = "en_US-ljspeech-medium";

/// Finds the `.onnx` file of `VOICE`, `FILE.onnx`, `FOLDER`, `FOLDER:VOICE`, `REPOSITORY` or `REPOSITORY:VOICE`.
/// An `@REVISION` may follow the repository or the voice.
pub fn locate(model: &str) -> Result<(Source, String)> {
    let path = Path::new(model);
    if let Some((folder, file)) = path.parent().zip(path.file_name()).filter(|_| path.is_file()) {
        return Ok((Source::Folder(folder.to_owned()), file.to_string_lossy().into_owned()));
    }
    let (location, voice) = match model.rsplit_once(':').filter(|_| !path.exists()) {
        Some((location, voice)) => (location, Some(voice)),
        None if !path.exists() && model.split('@').next().and_then(catalogue_path).is_some() => {
            (VOICES_REPOSITORY, Some(model))
        }
        None => (model, None),
    };
    let (voice, source) = match voice.and_then(|voice| voice.split_once('@')) {
        Some((voice, revision)) => (Some(voice), Source::open(&format!("{location}@{revision}"))?),
        None => (voice, Source::open(location)?),
    };
    let is_catalogue = location.split('@').next() == Some(VOICES_REPOSITORY);
    let file = match (&source, voice) {
        (Source::Folder(folder), None) => only_voice(folder)?,
        (_, voice) => {
            let voice = voice.unwrap_or(DEFAULT_VOICE);
            let flat = format!("{voice}.onnx");
            let catalogued = catalogue_path(voice).filter(|_| !source.has_local(&flat));
            catalogued.filter(|file| is_catalogue || source.has_local(file)).unwrap_or(flat)
        }
    };
    Ok((source, file))
}

/// Where Piper's own collection keeps a voice named `language_REGION-speaker-quality`.
fn catalogue_path(voice: &str) -> Option<String> {
    let [locale, speaker, quality] = voice.split('-').collect::<Vec<_>>()[..] else { return None };
    let (language, _) = locale.split_once('_').filter(|_| !voice.contains(['/', '.']))?;
    Some(format!("{language}/{locale}/{speaker}/{quality}/{voice}.onnx"))
}

fn only_voice(folder: &Path) -> Result<String> {
    let names = std::fs::read_dir(folder)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut voices: Vec<String> =
        names.filter(|name| name.ends_with(".onnx") && !name.starts_with('.')).collect();
    match voices.len() {
        0 => bail!("the folder holds no Piper voice (an .onnx file with its .onnx.json)"),
        1 => Ok(voices.remove(0)),
        _ => bail!("the folder holds several voices: give the path of one of {}", voices.join(", ")),
    }
}
