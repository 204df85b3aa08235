//! What was measured, and the ways to show it. Any text in a record may be a server's or a manifest's, so each way
//! escapes all of it.

mod chart;
mod html;
pub mod lines;
mod plots;
mod records;
mod runs;
mod table;
mod tables;
mod tasks;
mod turn_taking;

use std::fs::OpenOptions;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::records::{Capacity, Decoding, Results, ScoredClip, Stage, StageTiming};
pub use self::runs::{
    Calls, Level, Mean, Measurement, Metrics, Outcome, Pace, Request, Requests, Spread, Troubles, Turn,
};
pub use self::tasks::{ArgumentFaults, ScoredTask, TaskReply, TaskSet, ToolCall, Verdict};
pub use self::turn_taking::{Endpointing, TurnScore};
use super::options::Output;
use super::read_text;

/// Raised when a field changes its meaning.
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Report {
    format: u32,
    servers: Vec<Results>,
}

impl Report {
    /// Servers of the same name are told apart by a number.
    pub fn of(mut servers: Vec<Results>) -> Self {
        for index in 1..servers.len() {
            if servers[..index].iter().any(|earlier| earlier.name == servers[index].name) {
                servers[index].name += &format!(" ({})", index + 1);
            }
        }
        Self { format: FORMAT, servers }
    }

    /// The servers of all the files, under new `names` as far as those go.
    pub fn read(files: &[PathBuf], names: &[String]) -> Result<Self> {
        let mut servers = Vec::new();
        for file in files {
            let report =
                Self::read_one(file).with_context(|| format!("cannot use the report {}", file.display()))?;
            servers.extend(report.servers);
        }
        servers.iter_mut().zip(names).for_each(|(server, name)| server.name.clone_from(name));
        Ok(Self::of(servers))
    }

    fn read_one(file: &Path) -> Result<Self> {
        let json: Value = read_text(file)?.parse().context("it is not JSON")?;
        ensure!(json["format"] == FORMAT, "it is not what `bench --json` writes, with \"format\": {FORMAT}");
        Ok(serde_path_to_error::deserialize(json)?)
    }

    pub fn errors(&self) -> usize {
        self.servers.iter().map(Results::errors).sum()
    }
}

/// So that a long run is not lost to a misspelt folder.
pub fn check_writable(output: &Output) -> Result<()> {
    for path in [&output.json, &output.html, &output.svg].into_iter().flatten() {
        let existed = path.symlink_metadata().is_ok();
        OpenOptions::new().append(true).create(true).open(path).with_context(|| cannot_write(path))?;
        if !existed {
            std::fs::remove_file(path)?;
        }
    }
    Ok(())
}

/// Prints the missed tasks and the tables, and writes the files that were asked for.
pub fn publish(report: &Report, output: &Output) -> Result<()> {
    tasks::miss_lines(report).iter().for_each(|line| lines::print(line));
    for table in tables::summaries(report) {
        lines::print("");
        table.lines().iter().for_each(|line| lines::print(line));
    }
    let write = |path: &Option<PathBuf>, text: &dyn Fn() -> Result<String>| {
        let Some(path) = path else { return Ok(()) };
        text().and_then(|text| Ok(std::fs::write(path, text + "\n")?)).with_context(|| cannot_write(path))?;
        eprintln!("wrote {}", path.display());
        anyhow::Ok(())
    };
    write(&output.json, &|| Ok(serde_json::to_string_pretty(report)?))?;
    write(&output.html, &|| html::page(report))?;
    let plot = || plots::first_audio(report).svg().or_else(|| turn_taking::chart(report).svg());
    write(&output.svg, &|| plot().context("no caller heard a reply"))
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// To a tenth.
pub fn ms(duration: Duration) -> f64 {
    (duration.as_secs_f64() * 1e4).round() / 10.0
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// About three significant digits, with commas between thousands.
fn figure(value: f64) -> String {
    if value.abs() >= 99.95 || value.fract() == 0.0 {
        let digits = format!("{:.0}", value.abs());
        let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
        return format!("{}{}", if value < 0.0 { "-" } else { "" }, groups.join(","));
    }
    format!("{value:.0$}", if value.abs() >= 9.995 { 1 } else { 2 })
}

/// Without the characters that command a terminal, and that XML cannot hold.
fn printable(text: &str) -> String {
    text.replace(
        |character: char| character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}'),
        " ",
    )
}

#[cfg(test)]
mod tests;
