//! The files of the records in progress. A file that fails is left as far as it got, and the other goes on.

use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use prometheus::IntCounter;

use super::recording::{Recording, Sound};

pub enum Job {
    /// `name` has no extension.
    Open {
        name: String,
        began: Instant,
    },
    Line(String),
    Sound(Sound, Instant),
    Close(Instant),
}

impl Job {
    /// The memory that it holds while it waits.
    pub fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Line(json) => json.len(),
                Self::Sound(Sound::Caller(bytes, _), _) => bytes.len(),
                Self::Sound(Sound::Assistant(samples), _) => size_of_val(&samples[..]),
                Self::Open { .. } | Self::Sound(Sound::Stopped, _) | Self::Close(_) => 0,
            }
    }
}

struct Files {
    name: String,
    /// With the length of its whole lines.
    lines: Option<(File, u64)>,
    recording: Option<Recording<BufWriter<File>>>,
}

pub struct Writer {
    folder: PathBuf,
    has_audio: bool,
    lost: IntCounter,
    open: HashMap<u64, Files>,
}

impl Writer {
    pub fn new(folder: PathBuf, has_audio: bool, lost: IntCounter) -> Self {
        Self { folder, has_audio, lost, open: HashMap::new() }
    }

    pub fn carry_out(&mut self, record: u64, job: Job) {
        let files = match (job, self.open.remove(&record)) {
            (Job::Open { name, began }, _) => self.create_files(name, began),
            (Job::Line(json), Some(files)) => Files {
                lines: files.lines.and_then(|lines| self.kept(&files.name, append(lines, &json))),
                ..files
            },
            (Job::Sound(sound, at), Some(files)) => {
                let added = files.recording.map(|mut recording| recording.add(sound, at).map(|()| recording));
                Files { recording: added.and_then(|added| self.kept(&files.name, added)), ..files }
            }
            (Job::Close(at), Some(Files { name, recording: Some(recording), .. })) => {
                self.kept(&name, recording.finish(at));
                return;
            }
            _ => return,
        };
        self.open.insert(record, files);
    }

    fn create_files(&self, name: String, began: Instant) -> Files {
        let create = |extension| create(&self.folder.join(&name).with_extension(extension));
        let lines = self.kept(&name, create("jsonl")).map(|file| (file, 0));
        let recording = self.has_audio.then(|| Recording::new(BufWriter::new(create("wav")?), began));
        let recording = recording.and_then(|recording| self.kept(&name, recording));
        Files { name, lines, recording }
    }

    fn kept<T>(&self, name: &str, result: Result<T>) -> Option<T> {
        let report = |error: &anyhow::Error| {
            tracing::warn!("cannot write the record {name}: {error:#}");
            self.lost.inc();
        };
        result.inspect_err(report).ok()
    }
}

/// What callers said is for the server's own user to read.
fn create(path: &Path) -> Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    Ok(options.write(true).create_new(true).open(path)?)
}

/// A line that did not fit is taken back, so that what is left can still be parsed.
fn append((mut file, len): (File, u64), json: &str) -> Result<(File, u64)> {
    file.write_all(json.as_bytes()).inspect_err(|_| _ = file.set_len(len))?;
    Ok((file, len + json.len() as u64))
}
