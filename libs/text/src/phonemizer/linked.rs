//! English phonemes from the `espeak-ng` crate, and the data folder that it needs.
//!
//! The crate reads its data from disk on every call. That is unpacked into the user's cache folder, or into a
//! private temporary one where there is none to write to, and unpacked again if a cleaner takes any of it.

use std::fs;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result, anyhow};
use espeak_ng::EspeakNg;
use tempfile::TempDir;

/// The crate sounds the silent "e" of "nineteen" and "ninety", and so of most years.
const CORRECTIONS: [(&str, &str); 3] =
    [("nˈaɪnɪtˌi", "nˈaɪnti"), ("nˈaɪnɪti", "nˈaɪnti"), ("nˈaɪnɪɾi", "nˈaɪnti")];

pub struct Linked {
    voice: String,
    cache: Option<PathBuf>,
    data: Mutex<Arc<Data>>,
}

impl Linked {
    pub fn new(voice: &str) -> Result<Self> {
        let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|cache| cache.is_absolute());
        let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".cache")));
        Self::with_cache(voice, cache.map(|cache| cache.join("antiphon")))
    }

    fn with_cache(voice: &str, cache: Option<PathBuf>) -> Result<Self> {
        // Neither the family in "gmw/en" nor the variant in "en+f3" changes the phonemes.
        let name = voice.rsplit('/').next().and_then(|name| name.split('+').next()).unwrap_or(voice);
        let voice = name.to_ascii_lowercase().replace('_', "-");
        Ok(Self { data: Mutex::new(Arc::new(Data::unpack(&voice, cache.as_deref())?)), voice, cache })
    }

    pub fn ipa(&self, clause: &str) -> Result<String> {
        let data = self.intact_data()?;
        let ipa = self.translate(clause, &data);
        // Checked again afterwards: a voice file lost during the call would silently change the accent.
        if data.is_intact() { ipa } else { self.translate(clause, &*self.intact_data()?) }
    }

    fn translate(&self, clause: &str, data: &Data) -> Result<String> {
        let (voice, folder) = (self.voice.as_str(), data.folder.as_path());
        catch_unwind(|| EspeakNg::with_data_dir(voice, folder)?.text_to_phonemes(clause))
            .map_err(|_| anyhow!("the espeak-ng crate panicked"))?
            .with_context(|| format!("cannot make phonemes for the voice {voice:?}"))
            .map(|ipa| CORRECTIONS.iter().fold(ipa, |ipa, (wrong, right)| ipa.replace(wrong, right)))
    }

    fn intact_data(&self) -> Result<Arc<Data>> {
        let mut data = self.data.lock().unwrap_or_else(PoisonError::into_inner);
        if !data.is_intact() {
            *data = Arc::new(Data::unpack(&self.voice, self.cache.as_deref())?);
        }
        Ok(Arc::clone(&data))
    }
}

struct Data {
    folder: PathBuf,
    /// Relative to `folder`.
    files: Vec<PathBuf>,
    _temporary: Option<TempDir>,
}

impl Data {
    fn unpack(voice: &str, cache: Option<&Path>) -> Result<Self> {
        if let Some(cached) = cache.and_then(|cache| Self::cached(voice, cache).ok()) {
            return Ok(cached);
        }
        Self::write(voice, &std::env::temp_dir()).with_context(|| {
            format!(
                "cannot unpack espeak's data in {}; TMPDIR names another folder",
                std::env::temp_dir().display()
            )
        })
    }

    /// A fresh copy tells which files there should be, and is renamed into place unless they are there.
    fn cached(voice: &str, cache: &Path) -> std::io::Result<Self> {
        fs::create_dir_all(cache)?;
        let fresh = Self::write(voice, cache)?;
        let folder = cache.join(format!("espeak-{}-{voice}", env!("CARGO_PKG_VERSION")));
        let cached = Self { folder, files: fresh.files.clone(), _temporary: None };
        if !cached.is_intact() {
            fs::remove_dir_all(&cached.folder).ok();
            fs::rename(&fresh.folder, &cached.folder)?;
        }
        Ok(cached)
    }

    fn write(voice: &str, parent: &Path) -> std::io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let folder = builder.prefix("antiphon-espeak-").tempdir_in(parent)?;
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
        let relative =
            |file: PathBuf| file.strip_prefix(root).map(Path::to_owned).map_err(std::io::Error::other);
        let files = entries.map(|entry| relative(entry?.path())).collect::<std::io::Result<_>>()?;
        Ok(Self { folder: root.to_owned(), files, _temporary: Some(folder) })
    }

    fn is_intact(&self) -> bool {
        self.files.iter().all(|file| self.folder.join(file).exists())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_e_of_nineteen_is_silent() -> Result<()> {
        assert_eq!(Linked::with_cache("en", None)?.ipa("nineteen")?.trim(), "nˈaɪntiːn");
        Ok(())
    }

    #[test]
    fn deleted_data_is_unpacked_again() -> Result<()> {
        let cache = tempfile::tempdir()?;
        for cache in [Some(cache.path().to_owned()), None] {
            let engine = Linked::with_cache("en-us", cache)?;
            let expected = engine.ipa("hello water")?;
            fs::remove_file(engine.intact_data()?.folder.join("lang/en-US"))?;
            assert_eq!(engine.ipa("hello water")?, expected);
            fs::remove_dir_all(&engine.intact_data()?.folder)?;
            assert_eq!(engine.ipa("hello water")?, expected);
        }
        Ok(())
    }

    #[test]
    fn starts_that_never_clean_up_leave_one_folder() -> Result<()> {
        let cache = tempfile::tempdir()?;
        for _ in 0..3 {
            std::mem::forget(Linked::with_cache("en", Some(cache.path().to_owned()))?);
        }
        assert_eq!(fs::read_dir(cache.path())?.count(), 1);
        Ok(())
    }
}
