//! Task success: whether what a caller says becomes the right tool call. Each task is a Realtime call of its own.

mod attempt;
mod judge;
mod labels;

use anyhow::{Context, Result};
use futures_util::{StreamExt, stream};

pub use self::labels::{Folder, read};
use self::labels::{Task, Utterance};
use super::options::Options;
use super::progress::Progress;
use super::report::{ScoredTask, TaskSet, Verdict};
use super::routes::Server;

/// Turns the labels' texts into speech, once, so that every server hears the same.
pub async fn speak(folders: &mut [Folder], server: &Server<'_>) -> Result<()> {
    for Folder { name, tasks, .. } in folders {
        for task in tasks.iter_mut().filter(|task| matches!(task.utterance, Utterance::Text)) {
            let speech = server.recite(&task.text).await;
            let speech = speech.with_context(|| format!("cannot speak line {} of {name}", task.line))?;
            task.utterance = Utterance::Speech(speech);
        }
    }
    Ok(())
}

/// A task that fails is a miss, so that every score is out of the same number.
pub async fn score(server: &Server<'_>, folder: &Folder, options: &Options, progress: &Progress) -> TaskSet {
    let score = async |task: &Task| {
        let mut scored = ScoredTask {
            line: task.line,
            file: task.file.clone(),
            text: task.text.clone(),
            expected: task.expected.clone(),
            ..ScoredTask::default()
        };
        match attempt::make(server, folder, task, options).await {
            Ok(reply) => {
                (scored.verdict, scored.arguments) = judge::calls(task, &reply.calls);
                scored.markup = judge::holds_markup(&reply.said, folder.tool_names());
                scored.reply = reply;
            }
            Err(error) => scored.error = Some(format!("{error:#}")),
        }
        progress.count("tasks", 1);
        progress.count("right", (scored.verdict == Verdict::Right).into());
        scored
    };
    let at_once = options.load.concurrency[0];
    let mut tasks: Vec<_> =
        stream::iter(&folder.tasks).map(score).buffer_unordered(at_once as usize).collect().await;
    tasks.sort_by_key(|task| task.line);
    TaskSet::of(folder.name.clone(), at_once, tasks)
}
