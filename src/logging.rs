//! The log, on standard error. Nothing that a caller said or sent is written to it.
//!
//! A thread of its own does the writing, so a full disk, a closed pipe or a reader that has stopped costs lines and
//! nothing else. `tracing-appender` would not count the lines that fail, and may print to a stuck stream as it ends.

use std::io::{self, IsTerminal, Write, stderr};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use anyhow::{Result, bail};
use tracing::Level;
use tracing_subscriber::EnvFilter;

/// The target of the lines about single requests, calls and turns.
pub const TRAFFIC: &str = "antiphon::traffic";

/// Some thousands of lines.
const MAX_QUEUED_BYTES: usize = 1 << 20;
/// How long the last lines get to be written when the program ends.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static QUEUED_BYTES: AtomicUsize = AtomicUsize::new(0);
static LOST_LINES: AtomicU64 = AtomicU64::new(0);

pub fn lost_lines() -> u64 {
    LOST_LINES.load(Relaxed)
}

enum Entry {
    Line(Vec<u8>),
    /// Dropped once all before it has been written.
    Flush(#[expect(dead_code)] Sender<()>),
}

/// Each write is one whole line, and returns at once.
#[derive(Clone)]
pub struct Log(Sender<Entry>);

impl Log {
    pub fn open() -> io::Result<Self> {
        let (sender, entries) = channel();
        std::thread::Builder::new().name("log".into()).spawn(|| write_entries(entries))?;
        Ok(Self(sender))
    }

    /// Sends `tracing`'s events here. `level` is that of Antiphon's own, unless `ANTIPHON_LOG` says otherwise.
    pub fn subscribe(&self, level: Level, is_server: bool) -> Result<()> {
        // These log a client's bad upload or datagram as an error of ours.
        let usual = format!(
            "error,antiphon={level},symphonia=off,str0m=off,rsipstack=off,sctp_proto=off,dimpl=off,{TRAFFIC}={}",
            if is_server { "info" } else { "warn" }
        );
        let (filter, log) =
            (EnvFilter::try_from_env("ANTIPHON_LOG").unwrap_or_else(|_| EnvFilter::new(usual)), self.clone());
        let log = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_target(false)
            .with_writer(move || log.clone());
        match &*std::env::var("ANTIPHON_LOG_FORMAT").unwrap_or_default() {
            "" | "text" => log.with_ansi(stderr().is_terminal()).init(),
            "json" => log.json().flatten_event(true).with_span_list(false).init(),
            other => bail!("ANTIPHON_LOG_FORMAT is {other:?}, and must be text or json"),
        }
        if is_server {
            std::panic::set_hook(Box::new(|panic| {
                tracing::error!(at = panic.location().map(ToString::to_string), "a thread panicked");
                // It may quote the text that it was working on.
                tracing::debug!(cause = panic.payload_as_str(), backtrace = %std::backtrace::Backtrace::capture());
            }));
        }
        Ok(())
    }
}

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let with_line = |queued| (queued < MAX_QUEUED_BYTES).then_some(queued + line.len());
        if QUEUED_BYTES.fetch_update(Relaxed, Relaxed, with_line).is_err()
            || self.0.send(Entry::Line(line.into())).is_err()
        {
            LOST_LINES.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let (written, wait) = channel();
        self.0.send(Entry::Flush(written)).ok();
        wait.recv_timeout(FLUSH_TIMEOUT).ok();
        Ok(())
    }
}

/// Gives the last lines their time, even if the program ends in a panic.
pub struct FlushOnDrop(pub Log);

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        self.0.flush().ok();
    }
}

fn write_entries(entries: Receiver<Entry>) {
    let mut reported = 0;
    for entry in entries {
        let Entry::Line(line) = entry else { continue };
        let is_written = stderr().write_all(&line).is_ok();
        let is_last = QUEUED_BYTES.fetch_sub(line.len(), Relaxed) == line.len();
        let lost = LOST_LINES.fetch_add((!is_written).into(), Relaxed);
        if is_written && is_last && lost > reported {
            tracing::warn!(lines = lost - reported, "part of the log was lost");
            reported = lost;
        }
    }
}
