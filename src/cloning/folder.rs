//! The folder on disk: its format version, and entries that appear and vanish whole.
//!
//! ```text
//! format.json     {"version": 1}
//! voices/ID/      voice.json, sample, and an encoding-MODEL.json for each model that has used it
//! consents/ID/    consent.json, recording
//! staging/        what is being written or deleted
//! ```
//!
//! Everything is written in `staging`, synced, and renamed into place. So neither a crash nor another server that
//! shares the folder can meet half an entry, and no lock is needed.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use antiphon_config::read_text;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

const VERSION: u64 = 1;
const FORMAT_FILE: &str = "format.json";
const STAGING: &str = "staging";
const WRITING: &str = "writing_";
const DELETING: &str = "deleting_";
/// A younger write may be another server's, and still in progress.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
const ID_DIGITS: usize = 24;

#[derive(Deserialize, Serialize)]
struct Format {
    version: u64,
}

/// One kind of entry.
#[derive(Clone, Copy)]
pub struct Kind {
    folder: &'static str,
    pub id_prefix: &'static str,
}

pub const VOICES: Kind = Kind { folder: "voices", id_prefix: "voice_" };
pub const CONSENTS: Kind = Kind { folder: "consents", id_prefix: "cons_" };

impl Kind {
    /// Only a text of this shape ever becomes part of a path.
    pub fn is_id(self, text: &str) -> bool {
        let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        let digits = text.strip_prefix(self.id_prefix);
        digits.is_some_and(|digits| digits.len() == ID_DIGITS && digits.bytes().all(is_digit))
    }
}

/// Ids sort by age, so a page of a list can follow one that has been deleted.
fn fresh_id(prefix: &str) -> String {
    let micros = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
    format!("{prefix}{micros:014x}{:010x}", rand::random::<u64>() >> 24)
}

pub struct Folder(PathBuf);

impl Folder {
    /// Makes the folder if there is none, and changes nothing in one of another version.
    pub fn open(path: &Path) -> Result<Self> {
        let (folder, format_file) = (Self(path.to_owned()), path.join(FORMAT_FILE));
        let is_new = !format_file.try_exists()?;
        if !is_new {
            let Format { version } = serde_json::from_str(&read_text(&format_file)?)
                .with_context(|| format!("{FORMAT_FILE} is damaged"))?;
            ensure!(
                version == VERSION,
                "its format is version {version}, and this release reads only version {VERSION}"
            );
        }
        for name in [VOICES.folder, CONSENTS.folder, STAGING] {
            make_folder(&path.join(name))?;
        }
        if is_new {
            folder.replace(&format_file, &serde_json::to_vec(&Format { version: VERSION })?)?;
        }
        folder.sweep();
        Ok(folder)
    }

    /// The newest comes first.
    pub fn ids(&self, kind: Kind) -> io::Result<Vec<String>> {
        let mut ids = Vec::new();
        for entry in fs::read_dir(self.0.join(kind.folder))? {
            ids.extend(entry?.file_name().into_string().ok().filter(|name| kind.is_id(name)));
        }
        ids.sort_unstable_by(|a, b| b.cmp(a));
        Ok(ids)
    }

    pub fn has(&self, kind: Kind, id: &str) -> io::Result<bool> {
        self.entry(kind, id).map_or(Ok(false), |entry| entry.try_exists())
    }

    pub fn read(&self, kind: Kind, id: &str, file: &str) -> io::Result<Vec<u8>> {
        fs::read(self.entry(kind, id)?.join(file))
    }

    /// Returns the new entry's id once it is safe on disk.
    pub fn add(&self, kind: Kind, files: [(&str, &[u8]); 2]) -> io::Result<String> {
        self.sweep();
        let id = fresh_id(kind.id_prefix);
        self.publish(&self.entry(kind, &id)?, |staged| {
            make_folder(staged)?;
            files.into_iter().try_for_each(|(name, bytes)| write_synced(&staged.join(name), bytes))?;
            sync_folder(staged)
        })?;
        Ok(id)
    }

    /// Adds or replaces one file of an entry. It cannot bring back an entry that was deleted meanwhile.
    pub fn write(&self, kind: Kind, id: &str, file: &str, bytes: &[u8]) -> io::Result<()> {
        self.replace(&self.entry(kind, id)?.join(file), bytes)
    }

    /// Returns whether there was such an entry.
    pub fn remove(&self, kind: Kind, id: &str) -> io::Result<bool> {
        let staged = self.staged(DELETING);
        match self.entry(kind, id).and_then(|entry| fs::rename(entry, &staged)) {
            Err(_) if !self.has(kind, id)? => return Ok(false),
            renamed => renamed?,
        }
        sync_folder(&self.0.join(kind.folder))?;
        discard(&staged);
        Ok(true)
    }

    fn entry(&self, kind: Kind, id: &str) -> io::Result<PathBuf> {
        kind.is_id(id).then(|| self.0.join(kind.folder).join(id)).ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn staged(&self, prefix: &str) -> PathBuf {
        self.0.join(STAGING).join(fresh_id(prefix))
    }

    fn replace(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        self.publish(path, |staged| write_synced(staged, bytes))
    }

    fn publish(&self, path: &Path, write: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let staged = self.staged(WRITING);
        write(&staged).and_then(|()| fs::rename(&staged, path)).inspect_err(|_| discard(&staged))?;
        path.parent().map_or(Ok(()), sync_folder)
    }

    /// Removes what crashes have left behind.
    fn sweep(&self) {
        for entry in fs::read_dir(self.0.join(STAGING)).into_iter().flatten().flatten() {
            let age = entry.metadata().and_then(|file| file.modified()).ok().and_then(|at| at.elapsed().ok());
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with(DELETING) || (name.starts_with(WRITING) && age > Some(ABANDONED_AFTER)) {
                discard(&entry.path());
            }
        }
    }
}

/// People's recordings are for the server's own user to read.
fn make_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

fn write_synced(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    file.write_all(bytes)?;
    file.sync_all()
}

/// Makes the names in a folder durable. Only Unix lets a folder be opened for that.
fn sync_folder(path: &Path) -> io::Result<()> {
    if cfg!(unix) { File::open(path)?.sync_all() } else { Ok(()) }
}

/// What cannot be removed now is left to a later sweep.
fn discard(path: &Path) {
    fs::remove_dir_all(path).or_else(|_| fs::remove_file(path)).ok();
}
