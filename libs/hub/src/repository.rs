//! One model's files in a repository: which commit they come from, and how each is checked and fetched.

use std::cell::OnceCell;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::cache::{Cache, DEFAULT_REVISION};
use crate::client::{Address, Client, Metadata};
use crate::retry::{Fault, retrying};
use crate::{Absent, checksum, settings};

/// The first file that is found decides the commit of all later ones, so open one for each model.
pub struct Repository {
    /// `owner/name`.
    id: String,
    revision: String,
    cache: Cache,
    checks_again: bool,
    first: OnceCell<FirstFile>,
    /// Made only when something must be fetched.
    client: OnceCell<Client>,
}

struct FirstFile {
    name: String,
    commit: String,
}

impl Repository {
    /// Absent unless `model` is `owner/name` or `owner/name@revision`. Nothing is read yet.
    pub fn open(model: &str) -> Option<Self> {
        let (id, revision) = model.split_once('@').unwrap_or((model, DEFAULT_REVISION));
        let is_name = |part: &str| {
            part.starts_with(char::is_alphanumeric)
                && part.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
        };
        (id.split('/').count() == 2 && id.split('/').chain(revision.split('/')).all(is_name)).then(|| Self {
            id: id.into(),
            revision: revision.into(),
            cache: Cache::new(&settings::cache_folder(), id),
            checks_again: false,
            first: OnceCell::new(),
            client: OnceCell::new(),
        })
    }

    /// Trusts no earlier check of a cached file.
    pub fn checking_again(self) -> Self {
        Self { checks_again: true, ..self }
    }

    /// Whether the cache has the file, sound or not.
    pub fn is_cached(&self, file: &str) -> bool {
        self.cached(file).is_some()
    }

    /// A sound file in the cache is used without asking the hub. Any other is downloaded.
    pub fn file(&self, file: &str) -> Result<PathBuf> {
        // An index of shards could name any path.
        let is_inside = file.split(['/', '\\']).all(|part| !["", ".", ".."].contains(&part));
        ensure!(is_inside, "{file:?} is not the name of a file in {}", self.id);
        match self.cached(file) {
            Some(path) if self.is_sound(file, &path)? => return Ok(path),
            Some(path) if settings::is_offline() => {
                bail!("{} is damaged: run `antiphon pull` without HF_HUB_OFFLINE to mend it", path.display())
            }
            Some(path) => tracing::warn!("{} is damaged, so it is downloaded again", path.display()),
            None if settings::is_offline() => {
                bail!(Absent(format!("{file} is not cached, and HF_HUB_OFFLINE is set")))
            }
            None => {}
        }
        let metadata = self.look_up(file)?;
        self.download(file, &metadata).map_err(|error| match error.is::<std::io::Error>() {
            true => error.context(format!("cannot store {file} in {}", self.cache.folder().display())),
            false => error,
        })
    }

    fn is_pinned(&self) -> bool {
        checksum::is_hex(&self.revision, 40)
    }

    /// Where the revision was when it was first used here. It stays there, so a model never changes by itself.
    fn known_commit(&self) -> Option<String> {
        if self.is_pinned() { Some(self.revision.clone()) } else { self.cache.commit_of(&self.revision) }
    }

    fn cached(&self, file: &str) -> Option<PathBuf> {
        let path_in = |commit: &str| Some(self.cache.path(commit, file)).filter(|path| path.is_file());
        if self.first.get().is_none() {
            let mut commit = self.known_commit()?;
            // The voices of one repository may have been pulled at different commits.
            if path_in(&commit).is_none() && !self.is_pinned() {
                commit = self.cache.newest_with(file, &self.revision)?;
            }
            path_in(&commit)?;
            self.settle_on(file, commit);
        }
        path_in(&self.first.get()?.commit)
    }

    fn settle_on(&self, file: &str, commit: String) {
        self.first.get_or_init(|| FirstFile { name: file.into(), commit });
    }

    /// A blob is named for its hash, so it can be checked with no network. A file that is no link to one, as in a
    /// cache that was copied, can be checked only by asking the hub.
    fn is_sound(&self, file: &str, path: &Path) -> Result<bool> {
        let etag = fs::read_link(path).ok().and_then(|blob| blob.file_name()?.to_str().map(str::to_owned));
        if let Some(etag) = etag.filter(|etag| checksum::is_hash(etag)) {
            let is_sound = self.has_blob(&etag, None);
            return is_sound.with_context(|| format!("cannot read {}", path.display()));
        }
        if !self.checks_again || settings::is_offline() {
            return Ok(true);
        }
        match self.look_up(file) {
            Ok(Metadata { etag, size, .. }) => Ok(checksum::matches(path, &etag, size)?),
            Err(error) => {
                tracing::warn!("{} is kept unchecked: {error:#}", path.display());
                Ok(true)
            }
        }
    }

    fn has_blob(&self, etag: &str, size: Option<u64>) -> std::io::Result<bool> {
        if !self.checks_again && self.cache.was_checked(etag) {
            return Ok(true);
        }
        let blob = self.cache.blob(etag);
        let is_sound = blob.is_file() && checksum::matches(&blob, etag, size)?;
        if is_sound {
            self.cache.note_checked(etag);
        }
        Ok(is_sound)
    }

    /// Asks the hub about a file at the model's commit, which the first file decides.
    fn look_up(&self, file: &str) -> Result<Metadata> {
        let Some(first) = self.first.get() else {
            let metadata = self.look_up_first(file)?;
            self.settle_on(file, metadata.commit.clone());
            return Ok(metadata);
        };
        if let Some(metadata) = self.ask(&first.commit, file)? {
            return Ok(metadata);
        }
        if self.ask(&first.commit, &first.name)?.is_some() {
            bail!(Absent(format!("{} has no {file}", self.id)));
        }
        // What has been read of the old commit may not fit the new one, so only another start can use that.
        let gone = format!("Hugging Face no longer has commit {} of {}", first.commit, self.id);
        let latest = self.ask(&self.revision, &first.name)?.context(gone.clone())?;
        self.download(&first.name, &latest)?;
        self.cache.move_revision(&self.revision, self.known_commit().as_deref(), &latest.commit)?;
        bail!("{gone}: start again to use its latest commit")
    }

    fn look_up_first(&self, file: &str) -> Result<Metadata> {
        let absent = || match &*self.revision {
            DEFAULT_REVISION => Absent(format!("{} has no {file}", self.id)),
            revision => Absent(format!("{} has no revision {revision}, or no {file} in it", self.id)),
        };
        let known = self.known_commit();
        if let Some(metadata) = known.as_deref().map(|commit| self.ask(commit, file)).transpose()?.flatten() {
            return Ok(metadata);
        }
        // The file may have been added since, as a new voice is.
        let latest = self.ask(&self.revision, file)?.ok_or_else(absent)?;
        if known.is_some() {
            return Ok(latest);
        }
        let cannot = || format!("cannot write to {}", self.cache.folder().display());
        match self.cache.move_revision(&self.revision, None, &latest.commit).with_context(cannot)? {
            // Another process got there first, and one commit between them saves a download.
            other if other != latest.commit => Ok(self.ask(&other, file)?.unwrap_or(latest)),
            _ => Ok(latest),
        }
    }

    fn ask(&self, revision: &str, file: &str) -> Result<Option<Metadata>> {
        let client = self.client()?;
        let metadata =
            retrying(file, || 0, || client.metadata(Address { repository: &self.id, revision, file }))?;
        // A mirror that keeps one commit may answer for it whatever is asked.
        let is_commit = checksum::is_hex(revision, 40);
        Ok(metadata.filter(|metadata| !is_commit || metadata.commit.eq_ignore_ascii_case(revision)))
    }

    fn download(&self, file: &str, Metadata { commit, etag, size }: &Metadata) -> Result<PathBuf> {
        let (client, _lock) = (self.client()?, self.cache.lock(etag)?);
        if !self.has_blob(etag, *size)? {
            tracing::info!(bytes = size, "downloading {}/{file}", self.id);
            let partial = self.cache.blob(&format!("{etag}.incomplete"));
            let attempt = || {
                client.resume(Address { repository: &self.id, revision: commit, file }, *size, &partial)?;
                if checksum::matches(&partial, etag, *size)? {
                    return Ok(());
                }
                fs::remove_file(&partial)?;
                Err(Fault::transient(anyhow!("what came does not have the hub's size and hash")))
            };
            retrying(file, || partial.metadata().map_or(0, |partial| partial.len()), attempt)?;
            fs::rename(&partial, self.cache.blob(etag))?;
            self.cache.note_checked(etag);
        }
        self.cache.note_revision(commit, &self.revision)?;
        Ok(self.cache.link(commit, file, etag)?)
    }

    fn client(&self) -> Result<&Client> {
        match self.client.get() {
            Some(client) => Ok(client),
            None => Client::new().map(|client| self.client.get_or_init(|| client)),
        }
    }
}
