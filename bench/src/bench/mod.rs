//! `antiphon bench`: loads any OpenAI-compatible server over its sockets, and reports what its users would feel.
//!
//! | Modules | Job |
//! |---|---|
//! | `options`, `questions`, `manifest` | What to do, and with which recordings |
//! | `survey`, `capacity` | The order of the measurements, in which servers alternate |
//! | `run`, `caller`, `exchange`, `player`, `room`, `load`, `metrics` | Callers and requests, and watching them |
//! | `routes`, `stages`, `words` | Single requests, and what is measured with them alone |
//! | `tasks` | Callers' turns, scored against the tool calls that they should lead to |
//! | `turn_taking` | Where a server ends turns, beside plain silence |
//! | `report` | The records, and their tables, plots and files |

mod caller;
mod capacity;
mod exchange;
mod load;
mod manifest;
mod metrics;
mod options;
mod player;
mod progress;
mod questions;
mod report;
mod room;
mod routes;
mod run;
mod stages;
mod survey;
mod tasks;
mod turn_taking;
mod words;

use std::path::Path;

use anyhow::{Result, ensure};

pub use self::options::Options;
use self::report::{Report, counted};
use super::Endpoint;
use super::endpoint::Transport;

/// `endpoints` is awaited only once the inputs are known to be good, since it may load models.
pub async fn run(options: Options, endpoints: impl Future<Output = Result<Vec<Endpoint>>>) -> Result<()> {
    let output = &options.output;
    report::check_writable(output)?;
    if !output.from.is_empty() {
        return report::publish(&Report::read(&output.from, &output.name)?, output);
    }
    ensure!(
        output.svg.is_none() || options.has_callers() || options.turn_taking,
        "--svg plots callers: give --callers or --capacity, or else --turn-taking"
    );
    ensure!(
        options.load.upload.is_empty() || options.rest.iter().any(|route| route.uploads()),
        "--upload needs --rest transcriptions or translations"
    );
    ensure!(
        !options.lines.is_impaired() || options.lines.transport.iter().any(|&it| it != Transport::WebSocket),
        "--loss and --jitter need --transport webrtc or sip"
    );
    let questions = questions::read(&options.content.questions)?;
    let clips = options.manifest.as_deref().map(manifest::read).transpose()?.unwrap_or_default();
    let folders = options.tasks.iter().map(|folder| tasks::read(folder)).collect::<Result<_>>()?;
    let endpoints = endpoints.await?;

    // A server in this process runs actors on this thread. The callers must neither delay them nor wait for them.
    let measure = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let report = runtime.block_on(survey::conduct(&options, endpoints, questions, &clips, folders))?;
        report::publish(&report, &options.output)?;
        let errors = report.errors();
        ensure!(errors == 0, "{}, listed above", counted(errors, "error"));
        Ok(())
    };
    tokio::task::spawn_blocking(measure).await?
}

/// UTF-8, or what its byte order mark says.
fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path)?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed && !text.contains('\0'), "it is not text in UTF-8: save it in that encoding");
    Ok(text.into())
}
