//! Single requests to the hub: what a file is, and its bytes.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use reqwest::blocking::{self, RequestBuilder, Response};
use reqwest::header::{CONTENT_RANGE, RANGE};
use reqwest::redirect::Policy;
use reqwest::{StatusCode, Url};

use crate::retry::Fault;
use crate::{checksum, settings};

const MOST_REDIRECTS: usize = 10;
const READ_BYTES: usize = 256 << 10;

pub struct Client {
    endpoint: Url,
    token: Option<String>,
    /// Stops at a redirect to another host, since it is the hub's own answer that describes a file.
    for_metadata: blocking::Client,
    /// Its timeout applies to each read.
    for_content: blocking::Client,
}

/// One file of one revision.
#[derive(Clone, Copy)]
pub struct Address<'a> {
    /// `owner/name`.
    pub repository: &'a str,
    pub revision: &'a str,
    pub file: &'a str,
}

pub struct Metadata {
    pub commit: String,
    /// Safe as a file's name.
    pub etag: String,
    pub size: Option<u64>,
}

impl Client {
    pub fn new() -> Result<Self> {
        let client = |timeout, redirects| {
            let builder =
                blocking::Client::builder().user_agent(concat!("antiphon/", env!("CARGO_PKG_VERSION")));
            anyhow::Ok(builder.timeout(settings::timeout(timeout)?).redirect(redirects).build()?)
        };
        let within_hub = Policy::custom(|attempt| {
            let is_same_host = attempt.previous().first().map(Url::origin) == Some(attempt.url().origin());
            if is_same_host && attempt.previous().len() <= MOST_REDIRECTS {
                attempt.follow()
            } else {
                attempt.stop()
            }
        });
        Ok(Self {
            endpoint: settings::endpoint()?,
            token: settings::token(),
            for_metadata: client("HF_HUB_ETAG_TIMEOUT", within_hub)?,
            for_content: client("HF_HUB_DOWNLOAD_TIMEOUT", Policy::limited(MOST_REDIRECTS))?,
        })
    }

    /// Absent if the hub has no such file or revision.
    pub fn metadata(&self, address: Address) -> Result<Option<Metadata>, Fault> {
        let response = self.send(self.for_metadata.head(self.url(address)))?;
        let (status, field) = (response.status(), |name| header(&response, name));
        if status == StatusCode::NOT_FOUND && field("x-error-code") != Some("RepoNotFound") {
            return Ok(None);
        }
        if matches!(status.as_u16(), 401 | 403 | 404) {
            return Err(Fault::Permanent(anyhow!(
                "no such folder, and Hugging Face does not serve {}/{}: check the name, or set HF_TOKEN if the \
                 model is gated ({status})",
                address.repository,
                address.file
            )));
        }
        if !status.is_success() && !status.is_redirection() {
            return Err(refusal(&response));
        }
        let etag = field("x-linked-etag").or(field("etag"));
        let etag = etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"')).filter(|etag| {
            etag.starts_with(char::is_alphanumeric)
                && etag.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
        });
        let commit = field("x-repo-commit").filter(|commit| checksum::is_hex(commit, 40));
        // A proxy's page of apology may come with a 200.
        let (etag, commit) = etag
            .zip(commit)
            .ok_or_else(|| Fault::transient(anyhow!("the answer lacks the hub's ETag or X-Repo-Commit")))?;
        let size = field("x-linked-size").or(field("content-length").filter(|_| status.is_success()));
        Ok(Some(Metadata {
            commit: commit.into(),
            etag: etag.into(),
            size: size.and_then(|size| size.parse().ok()),
        }))
    }

    /// Adds to `partial` what it lacks of a file of `size` bytes.
    pub fn resume(&self, address: Address, size: Option<u64>, partial: &Path) -> Result<(), Fault> {
        let mut output = File::options().create(true).append(true).open(partial)?;
        let mut length = output.metadata()?.len();
        if size.is_some_and(|size| length >= size) {
            return Ok(());
        }
        let request = self.for_content.get(self.url(address));
        let mut response =
            self.send(if length > 0 { request.header(RANGE, format!("bytes={length}-")) } else { request })?;
        let range = header(&response, CONTENT_RANGE.as_str()).unwrap_or_default();
        match response.status() {
            StatusCode::PARTIAL_CONTENT if range.starts_with(&format!("bytes {length}-")) => {}
            StatusCode::OK => length = 0,
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE => {
                output.set_len(0)?;
                return Err(Fault::transient(anyhow!("the hub cannot go on from byte {length}")));
            }
            _ => return Err(refusal(&response)),
        }
        output.set_len(length)?;

        let (bar, mut buffer) = (progress_bar(address.file, length, size), vec![0; READ_BYTES]);
        while size.is_none_or(|size| length < size) {
            let read = match response.read(&mut buffer) {
                Ok(0) if size.is_none() => break,
                Ok(read @ 1..) => read,
                _ => return Err(Fault::transient(anyhow!("it broke off or stalled after {length} bytes"))),
            };
            output.write_all(&buffer[..read])?;
            length += read as u64;
            bar.set_position(length);
        }
        Ok(output.sync_all()?)
    }

    fn url(&self, Address { repository, revision, file }: Address) -> Url {
        let mut url = self.endpoint.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty()
                .extend(repository.split('/'))
                .extend(["resolve", revision])
                .extend(file.split('/'));
        }
        url
    }

    fn send(&self, request: RequestBuilder) -> Result<Response, Fault> {
        let request = self.token.iter().fold(request, RequestBuilder::bearer_auth);
        // The URL of a redirect is signed, and must stay out of the log.
        request
            .send()
            .map_err(reqwest::Error::without_url)
            .context("the hub did not answer")
            .map_err(Fault::transient)
    }
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

fn refusal(response: &Response) -> Fault {
    let wait = header(response, "retry-after").and_then(|seconds| seconds.parse().ok());
    Fault::Transient(anyhow!("the hub answered {}", response.status()), wait.map(Duration::from_secs))
}

/// It is drawn only on a terminal.
fn progress_bar(name: &str, position: u64, size: Option<u64>) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}");
    let bar = size.map_or_else(ProgressBar::no_length, ProgressBar::new).with_position(position);
    let bar = bar.with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    bar.with_message(name.to_owned()).with_finish(ProgressFinish::AndClear)
}
