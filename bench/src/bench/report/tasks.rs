//! The records of `--tasks`, and how they are put into words.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::table::Table;
use super::tables::by_server;
use super::{Report, Results, Spread};

/// One folder's tasks.
#[derive(Serialize, Deserialize)]
pub struct TaskSet {
    pub folder: String,
    pub at_once: u32,
    pub score: TaskScore,
    pub tasks: Vec<ScoredTask>,
}

#[derive(Serialize, Deserialize)]
pub struct TaskScore {
    pub tasks: usize,
    pub right: usize,
    /// Whatever the arguments. It includes the tasks that rightly had no call.
    pub right_tool: usize,
    pub missing_arguments: usize,
    pub invented_arguments: usize,
    pub wrong_arguments: usize,
    pub markup: usize,
    pub errors: usize,
    pub call_ms: Option<Spread>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct ScoredTask {
    /// Of the labels. The file or the text may be empty.
    pub line: usize,
    pub file: String,
    pub text: String,
    pub expected: Option<ToolCall>,
    #[serde(flatten)]
    pub reply: TaskReply,
    pub verdict: Verdict,
    pub arguments: ArgumentFaults,
    /// The reply's text held a call's tags, JSON, or a tool's name.
    pub markup: bool,
    pub error: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct TaskReply {
    pub heard: Option<String>,
    pub said: String,
    pub calls: Vec<ToolCall>,
    /// From the end of the turn until the first call was whole.
    pub call_ms: Option<f64>,
    pub cut_short: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolCall {
    pub name: String,
    /// A string, if they were not JSON.
    pub arguments: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Right,
    WrongArguments,
    ExtraCalls,
    WrongTool,
    NoCall,
    UnwantedCall,
    #[default]
    Failed,
}

/// The arguments' names.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ArgumentFaults {
    pub missing: Vec<String>,
    pub invented: Vec<String>,
    pub wrong: Vec<String>,
}

impl TaskSet {
    pub fn of(folder: String, at_once: u32, tasks: Vec<ScoredTask>) -> Self {
        Self { folder, at_once, score: TaskScore::of(tasks.iter()), tasks }
    }

    /// With the right calls that were spoilt by markup.
    fn misses(&self) -> impl Iterator<Item = &ScoredTask> {
        self.tasks.iter().filter(|task| task.verdict != Verdict::Right || task.markup)
    }
}

impl TaskScore {
    fn of<'a>(tasks: impl Iterator<Item = &'a ScoredTask> + Clone) -> Self {
        let sum = |count: fn(&ScoredTask) -> usize| tasks.clone().map(count).sum();
        Self {
            tasks: sum(|_| 1),
            right: sum(|task| (task.verdict == Verdict::Right).into()),
            right_tool: sum(|task| {
                matches!(task.verdict, Verdict::Right | Verdict::WrongArguments | Verdict::ExtraCalls).into()
            }),
            missing_arguments: sum(|task| task.arguments.missing.len()),
            invented_arguments: sum(|task| task.arguments.invented.len()),
            wrong_arguments: sum(|task| task.arguments.wrong.len()),
            markup: sum(|task| task.markup.into()),
            errors: sum(|task| task.error.is_some().into()),
            call_ms: Spread::of(tasks.clone().filter_map(|task| task.reply.call_ms)),
        }
    }

    pub fn of_all(server: &Results) -> Self {
        Self::of(server.task_sets.iter().flat_map(|set| &set.tasks))
    }

    pub fn percent(&self) -> Option<f64> {
        (self.tasks > 0).then(|| 100.0 * self.right as f64 / self.tasks as f64)
    }
}

impl ScoredTask {
    fn place(&self, set: &TaskSet) -> String {
        let file = if self.file.is_empty() { String::new() } else { format!(" ({})", self.file) };
        format!("{}, line {}{file}", set.folder, self.line)
    }

    fn fault(&self) -> String {
        let ArgumentFaults { missing, invented, wrong } = &self.arguments;
        let mut faults: Vec<_> = [("missing", missing), ("invented", invented), ("wrong", wrong)]
            .into_iter()
            .filter(|(_, keys)| !keys.is_empty())
            .map(|(fault, keys)| format!("{fault} {}", keys.join(", ")))
            .collect();
        let verdict = match self.verdict {
            Verdict::WrongArguments if faults.is_empty() => Some("arguments that are no JSON object"),
            Verdict::WrongArguments | Verdict::Failed => None,
            Verdict::Right => Some("the right decision"),
            Verdict::ExtraCalls => Some("more than one call"),
            Verdict::WrongTool => Some("the wrong tool"),
            Verdict::NoCall => Some("no call"),
            Verdict::UnwantedCall => Some("a call where none was due"),
        };
        let notes = [
            verdict,
            self.markup.then_some("markup in the text"),
            self.reply.cut_short.then_some("cut short"),
        ];
        faults.extend(notes.into_iter().flatten().map(Into::into));
        faults.extend(self.error.iter().map(|error| format!("error: {error}")));
        faults.join("; ")
    }

    fn details(&self) -> [(&'static str, Option<String>); 5] {
        let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let listed = |calls: &[ToolCall]| {
            let calls: Vec<_> =
                calls.iter().map(|call| format!("{} {}", call.name, call.arguments)).collect();
            given(&calls.join(", ")).unwrap_or("no call".into())
        };
        [
            ("Text", given(&self.text)),
            ("Heard", self.reply.heard.as_deref().map(|heard| given(heard).unwrap_or("(nothing)".into()))),
            ("Expected", Some(listed(self.expected.as_slice()))),
            ("Got", self.error.is_none().then(|| listed(&self.reply.calls))),
            ("Reply", given(&self.reply.said)),
        ]
    }
}

pub fn scores(report: &Report) -> Option<Table> {
    let rows = by_server(report, |server, start| {
        let row = |folder: &str, score: &TaskScore| {
            let row = start().words("Folder", folder.to_owned()).count("Tasks", score.tasks);
            let row = row.count("Right", score.right);
            let row = row.figure("Rate", score.percent().map(|percent| format!("{percent:.1}%")));
            let row = row.count("Right tool", score.right_tool).count("Missing", score.missing_arguments);
            let row = row.count("Invented", score.invented_arguments).count("Wrong", score.wrong_arguments);
            row.count("Markup", score.markup).any("Errors", score.errors).delays("Call ms ", score.call_ms)
        };
        let all = (server.task_sets.len() > 1).then(|| row("all", &TaskScore::of_all(server)));
        server.task_sets.iter().map(|set| row(&set.folder, &set.score)).chain(all).collect::<Vec<_>>()
    });
    let note = "A task is right with exactly the expected call, or with none where none is due. Missing, invented and \
                wrong count the arguments of calls to the right tool. Markup counts replies whose text held a call's \
                tags, JSON or a tool's name. Times run from the end of the turn until the call is whole.";
    Table::new("Tasks", note, rows)
}

pub fn misses(report: &Report) -> Option<Table> {
    let rows = by_server(report, |server, start| {
        let misses = server.task_sets.iter().flat_map(|set| set.misses().map(move |task| (set, task)));
        let rows = misses.map(|(set, task)| {
            let row = start().words("Task", task.place(set)).words("Fault", task.fault());
            task.details().into_iter().fold(row, |row, (heading, cell)| row.words(heading, cell))
        });
        rows.collect::<Vec<_>>()
    });
    Table::new("Missed tasks", "With every reply that held markup. The JSON report has all the tasks.", rows)
}

/// A paragraph for each, since their table is too wide for a terminal.
pub fn miss_lines(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for server in &report.servers {
        let label = if report.servers.len() > 1 { format!("{}: ", server.name) } else { String::new() };
        for set in &server.task_sets {
            for task in set.misses() {
                lines.extend([String::new(), format!("{label}{}: {}", task.place(set), task.fault())]);
                let details = task.details().into_iter();
                lines.extend(details.filter_map(|(heading, text)| Some(format!("  {heading:<9} {}", text?))));
            }
        }
    }
    lines
}
