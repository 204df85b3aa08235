//! One repository's part of the cache, in the layout of Hugging Face's Python library:
//!
//! ```text
//! models--OWNER--NAME/blobs/ETAG               a file's bytes
//! models--OWNER--NAME/snapshots/COMMIT/FILE    a link to its blob
//! models--OWNER--NAME/refs/REVISION            the commit of a branch or tag
//! .locks/models--OWNER--NAME/ETAG.lock         held while that blob is written
//! ```
//!
//! To that it adds two things. `.locks/models--OWNER--NAME/ETAG.checked` has the size and time of a blob when its hash
//! last matched, which spares each start from reading its models twice. Deleting one costs only that reading. And
//! `models--OWNER--NAME/pulled/COMMIT/REVISION` is an empty file for each revision that a snapshot was pulled for. A
//! snapshot with none is an earlier release's or another program's, and counts as pulled for `main`.

use std::cmp::Reverse;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use crate::checksum;

pub const DEFAULT_REVISION: &str = "main";

pub struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(root: &Path, repository: &str) -> Self {
        let name = format!("models--{}", repository.replace('/', "--"));
        Self { folder: root.join(&name), locks: root.join(".locks").join(name) }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn blob(&self, etag: &str) -> PathBuf {
        self.folder.join("blobs").join(etag)
    }

    /// Where a file is, or would be.
    pub fn path(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit).join(file)
    }

    /// The commit of the newest snapshot that was pulled for this revision and has this file.
    pub fn newest_with(&self, file: &str, revision: &str) -> Option<String> {
        let is_of_revision = |commit: &str| match self.pulled(commit) {
            revisions if revisions.is_dir() => revisions.join(as_file_name(revision)).is_file(),
            _ => revision == DEFAULT_REVISION,
        };
        let snapshots = fs::read_dir(self.folder.join("snapshots")).ok()?.flatten().filter(|snapshot| {
            snapshot.path().join(file).is_file() && snapshot.file_name().to_str().is_some_and(is_of_revision)
        });
        let newest =
            snapshots.min_by_key(|snapshot| Reverse(snapshot.metadata().and_then(|it| it.modified()).ok()));
        newest?.file_name().into_string().ok()
    }

    /// Call it before a file is linked into the snapshot.
    pub fn note_revision(&self, commit: &str, revision: &str) -> io::Result<()> {
        let (revisions, has_snapshot) = (self.pulled(commit), self.path(commit, "").is_dir());
        let implied = (has_snapshot && !revisions.is_dir()).then_some(DEFAULT_REVISION);
        fs::create_dir_all(&revisions)?;
        implied
            .into_iter()
            .chain([revision])
            .try_for_each(|name| fs::write(revisions.join(as_file_name(name)), ""))
    }

    fn pulled(&self, commit: &str) -> PathBuf {
        self.folder.join("pulled").join(commit)
    }

    pub fn commit_of(&self, revision: &str) -> Option<String> {
        let commit = fs::read_to_string(self.folder.join("refs").join(revision)).ok()?;
        Some(commit.trim().to_owned()).filter(|commit| checksum::is_hex(commit, 40))
    }

    /// Moves a branch or tag to `commit`, unless another process has moved it from `from`. Returns where it now is.
    pub fn move_revision(&self, revision: &str, from: Option<&str>, commit: &str) -> io::Result<String> {
        let _lock = self.lock("refs")?;
        if let Some(moved) = self.commit_of(revision).filter(|now| Some(&**now) != from) {
            return Ok(moved);
        }
        self.replace(&self.folder.join("refs").join(revision), |new| fs::write(new, commit))?;
        Ok(commit.into())
    }

    /// Waits for any other process that holds it, and lasts until the file is dropped.
    pub fn lock(&self, name: &str) -> io::Result<File> {
        fs::create_dir_all(&self.locks)?;
        fs::create_dir_all(self.folder.join("blobs"))?;
        let file = File::create(self.locks.join(format!("{name}.lock")))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                tracing::info!("waiting for another process to finish with {}", self.folder.display());
                file.lock()?;
            }
            locked => locked?,
        }
        Ok(file)
    }

    pub fn link(&self, commit: &str, file: &str, etag: &str) -> io::Result<PathBuf> {
        let path = self.path(commit, file);
        // It is relative, so that the cache can be moved.
        #[cfg(unix)]
        let make = |new: &Path| {
            std::os::unix::fs::symlink(
                format!("{}blobs/{etag}", "../".repeat(1 + file.split('/').count())),
                new,
            )
        };
        #[cfg(not(unix))]
        let make = |new: &Path| fs::hard_link(self.blob(etag), new);
        self.replace(&path, make).map(|()| path)
    }

    /// Whether a blob's hash has matched, and it has not changed since.
    pub fn was_checked(&self, etag: &str) -> bool {
        let noted = fs::read_to_string(self.note(etag)).ok();
        noted.is_some() && noted == self.size_and_time(etag)
    }

    /// A read-only cache takes no note, and is checked at each start.
    pub fn note_checked(&self, etag: &str) {
        let Some(state) = self.size_and_time(etag) else { return };
        fs::create_dir_all(&self.locks).and_then(|()| fs::write(self.note(etag), state)).ok();
    }

    fn note(&self, etag: &str) -> PathBuf {
        self.locks.join(format!("{etag}.checked"))
    }

    fn size_and_time(&self, etag: &str) -> Option<String> {
        let blob = self.blob(etag).metadata().ok()?;
        Some(format!("{} {}", blob.len(), blob.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos()))
    }

    /// Readers take no lock, so they must see the old entry or the new one, and nothing between.
    fn replace(&self, path: &Path, make: impl FnMut(&Path) -> io::Result<()>) -> io::Result<()> {
        let folder = path.parent().unwrap_or(&self.folder);
        fs::create_dir_all(folder)?;
        Ok(tempfile::Builder::new().make_in(folder, make)?.persist(path)?)
    }
}

fn as_file_name(revision: &str) -> String {
    revision.replace('/', "%2F")
}
