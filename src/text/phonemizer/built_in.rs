//! English phonemes from the `espeak-ng` crate, and the data folder that it needs.
//!
//! The crate reads its data from disk on every call. Each engine unpacks a private copy under a random name,
//! so processes and users share nothing, and unpacks it again if a cleaner of temporary files has taken any.

use std::fs;
use std::panic::catch_unwind;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, anyhow};
use espeak_ng::EspeakNg;
use tempfile::TempDir;

/// The crate sounds the silent "e" of "nineteen" and "ninety", and so of most years.
const CORRECTIONS: [(&str, &str); 3] =
    [("nˈaɪnɪtˌi", "nˈaɪnti"), ("nˈaɪnɪti", "nˈaɪnti"), ("nˈaɪnɪɾi", "nˈaɪnti")];

pub struct BuiltIn {
    voice: String,
    data: Mutex<Arc<Data>>,
}

impl BuiltIn {
    pub fn new(voice: &str) -> Result<Self> {
        // Neither the family in "gmw/en" nor the variant in "en+f3" changes the phonemes.
        let name = voice.rsplit('/').next().and_then(|name| name.split('+').next()).unwrap_or(voice);
        let voice = name.to_ascii_lowercase().replace('_', "-");
        Ok(Self { data: Mutex::new(Arc::new(Data::unpack(&voice)?)), voice })
    }

    pub fn ipa(&self, clause: &str) -> Result<String> {
        let data = self.intact_data()?;
        let ipa = self.translate(clause, &data);
        // Checked again afterwards: a voice file lost during the call would silently change the accent.
        if data.is_intact() { ipa } else { self.translate(clause, &*self.intact_data()?) }
    }

    fn translate(&self, clause: &str, data: &Data) -> Result<String> {
        let (voice, folder) = (self.voice.as_str(), data.folder.path());
        catch_unwind(|| EspeakNg::with_data_dir(voice, folder)?.text_to_phonemes(clause))
            .map_err(|_| anyhow!("the espeak-ng crate panicked"))?
            .with_context(|| format!("cannot make phonemes for the voice {voice:?}"))
            .map(|ipa| CORRECTIONS.iter().fold(ipa, |ipa, (wrong, right)| ipa.replace(wrong, right)))
    }

    fn intact_data(&self) -> Result<Arc<Data>> {
        let mut data = self.data.lock().unwrap_or_else(PoisonError::into_inner);
        if !data.is_intact() {
            *data = Arc::new(Data::unpack(&self.voice)?);
        }
        Ok(Arc::clone(&data))
    }
}

struct Data {
    folder: TempDir,
    files: Vec<PathBuf>,
}

impl Data {
    fn unpack(voice: &str) -> Result<Self> {
        Self::write(voice).with_context(|| {
            format!(
                "cannot unpack espeak's data in {}; TMPDIR names another folder",
                std::env::temp_dir().display()
            )
        })
    }

    fn write(voice: &str) -> std::io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.prefix("antiphon-espeak-").tempdir()?;
        let root = folder.path();
        espeak_ng::install_bundled_language(root, "en")?;

        // The crate parses every voice file several times a call, which is most of its time. Keep only ours.
        let voices = root.join("voice-in-use");
        fs::create_dir(&voices)?;
        for entry in fs::read_dir(root.join("lang/gmw"))? {
            let entry = entry?;
            if entry.file_name() == "en" || entry.file_name().eq_ignore_ascii_case(voice) {
                fs::rename(entry.path(), voices.join(entry.file_name()))?;
            }
        }
        for unused in ["lang", "voices", "mbrola_ph"] {
            fs::remove_dir_all(root.join(unused))?;
        }
        fs::rename(voices, root.join("lang"))?;

        let entries = fs::read_dir(root)?.chain(fs::read_dir(root.join("lang"))?);
        let files = entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>()?;
        Ok(Self { folder, files })
    }

    fn is_intact(&self) -> bool {
        self.files.iter().all(|file| file.exists())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deleted_data_is_unpacked_again() -> Result<()> {
        let engine = BuiltIn::new("en-us")?;
        let expected = engine.ipa("hello water")?;
        fs::remove_file(engine.intact_data()?.folder.path().join("lang/en-US"))?;
        assert_eq!(engine.ipa("hello water")?, expected);
        fs::remove_dir_all(engine.intact_data()?.folder.path())?;
        assert_eq!(engine.ipa("hello water")?, expected);
        Ok(())
    }
}
