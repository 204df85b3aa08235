//! A stand-in for Hugging Face on loopback, with commits, hashes and ranges, and whatever faults a test gives it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use tempfile::TempDir;

use crate::harness::{Request, mock};

/// Larger files have the SHA-256 of git-lfs, and are served by a redirect to another host.
const LARGE_BYTES: usize = 4096;

pub type Files = BTreeMap<String, Vec<u8>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// An error page, with this status.
    Page(u16),
    /// The connection is closed, or left silent, after half of the body.
    Cut,
    Stall,
    /// One bit is wrong.
    Corrupt,
    IgnoresRange,
    /// The branch moves to the next commit.
    Moves,
}

/// Is asked about each request, with its file and whether it is for the content.
type ChooseFault = Box<dyn FnMut(&str, bool) -> Option<Fault> + Send>;

pub struct State {
    /// A commit that has been removed has no files.
    pub commits: Vec<Files>,
    /// Where the branches `main` and `dev` are.
    pub main: usize,
    /// Whether it answers for `main` whatever is asked.
    pub is_mirror: bool,
    pub fault: ChooseFault,
    /// Of content.
    pub bytes_sent: usize,
}

pub struct Hub {
    url: String,
    state: Arc<Mutex<State>>,
    pub home: TempDir,
}

pub fn commit_id(number: usize) -> String {
    format!("{number:040x}")
}

pub fn etag(file: &[u8]) -> String {
    hex::encode(match file.len() {
        LARGE_BYTES.. => digest(&SHA256, file),
        length => digest(&SHA1_FOR_LEGACY_USE_ONLY, &[format!("blob {length}\0").as_bytes(), file].concat()),
    })
}

impl Hub {
    pub fn start(commits: Vec<Files>) -> Self {
        let state = Arc::new(Mutex::new(State {
            commits,
            main: 0,
            is_mirror: false,
            fault: Box::new(|_, _| None),
            bytes_sent: 0,
        }));
        let (for_store, for_hub) = (Arc::clone(&state), Arc::clone(&state));
        let store = mock(move |request| answer(&request, &for_store, None));
        let url = mock(move |request| answer(&request, &for_hub, Some(&store)));
        Self { url, state, home: tempfile::tempdir().unwrap() }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn cache(&self) -> PathBuf {
        self.home.path().join("hub/models--some--model")
    }

    pub fn serving<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        for variable in
            ["HF_HUB_OFFLINE", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH"]
        {
            command.env_remove(variable);
        }
        command.env("HF_ENDPOINT", &self.url).env("HF_HOME", self.home.path()).env("NO_PROXY", "127.0.0.1");
        command.env("HF_HUB_ETAG_TIMEOUT", "1").env("HF_HUB_DOWNLOAD_TIMEOUT", "1")
    }

    /// Whether the cache has each of these files of a commit, as the hub does.
    pub fn has_whole(&self, commit: usize, names: &[&str]) -> bool {
        let (folder, state) = (self.cache().join("snapshots").join(commit_id(commit)), self.state());
        names.iter().all(|&name| {
            std::fs::read(folder.join(name)).is_ok_and(|file| file == state.commits[commit][name])
        })
    }
}

pub fn files_in(folder: &Path) -> Files {
    let files = std::fs::read_dir(folder).unwrap().map(Result::unwrap).filter(|entry| entry.path().is_file());
    files
        .map(|entry| (entry.file_name().into_string().unwrap(), std::fs::read(entry.path()).unwrap()))
        .collect()
}

/// `store` is the other host, to which the hub sends requests for large files.
fn answer(request: &Request, state: &Mutex<State>, store: Option<&str>) {
    let (revision, name) = request.path.split_once("/resolve/").unwrap().1.split_once('/').unwrap();
    let mut state = state.lock().unwrap();
    let commit = (0..state.commits.len())
        .find(|&number| revision == commit_id(number) || revision == format!("v{number}"));
    let commit =
        if state.is_mirror || ["main", "dev"].contains(&revision) { Some(state.main) } else { commit };
    let Some((commit, mut file)) =
        commit.and_then(|commit| Some((commit, state.commits[commit].get(name)?.clone())))
    else {
        return request.answer(404, &[], b"");
    };
    let (id, etag, size) = (commit_id(commit), etag(&file), file.len());
    let redirect = store.filter(|_| size >= LARGE_BYTES);
    let is_content = request.method == "GET" && redirect.is_none();
    let fault = (state.fault)(name, is_content);
    let start = request.header("range").filter(|_| fault != Some(Fault::IgnoresRange));
    let start = start.map_or(0, |range| range["bytes=".len()..range.len() - 1].parse().unwrap());
    let is_broken = matches!(fault, Some(Fault::Cut | Fault::Stall));
    let end = if is_broken { size.midpoint(start) } else { size };
    state.bytes_sent += if is_content && !matches!(fault, Some(Fault::Page(_))) { end - start } else { 0 };
    state.main = (state.main + usize::from(fault == Some(Fault::Moves))) % state.commits.len();
    drop(state);

    file[size - 1] ^= u8::from(fault == Some(Fault::Corrupt));
    let mut headers = vec![format!("x-repo-commit: {id}")];
    match (fault, redirect) {
        (Some(Fault::Page(status)), _) => {
            request.answer(status, &["retry-after: 0".into()], b"<h1>Sorry</h1>")
        }
        _ if is_broken && !is_content => {}
        (_, Some(store)) => {
            headers.push(format!("location: {store}/resolve/{id}/{name}\r\netag: \"of-the-redirect\""));
            headers.push(format!("x-linked-etag: \"{etag}\"\r\nx-linked-size: {size}\r\ncontent-length: 0"));
            request.answer(302, &headers, b"");
        }
        (_, None) => {
            headers.push(format!("etag: \"{etag}\"\r\ncontent-length: {}", size - start));
            headers.extend((start > 0).then(|| format!("content-range: bytes {start}-{}/{size}", size - 1)));
            request.answer(if start > 0 { 206 } else { 200 }, &headers, &file[start..end]);
        }
    }
    if fault == Some(Fault::Stall) {
        request.wait_for_hang_up();
    }
}
