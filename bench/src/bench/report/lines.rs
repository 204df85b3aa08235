//! The line that is printed as each measurement ends.

use std::io::Write;

use super::records::WordErrors;
use super::{
    Calls, Capacity, Decoding, Measurement, Requests, Spread, StageTiming, TaskSet, Troubles, counted,
    figure, printable,
};

pub const RANDOM_WEIGHTS: &str =
    "RANDOM WEIGHTS: this measures the speed of the models' shapes, with replies of a fixed length";

/// A closed pipe is no reason to lose the files.
pub fn print(line: &str) {
    writeln!(std::io::stdout(), "{}", printable(line)).ok();
}

pub fn decoding(Decoding { streams, tokens_per_s }: &Decoding) -> String {
    format!("decoding, {streams:>3} at once: {tokens_per_s:7.1} tokens/s")
}

pub fn stage(timing: &StageTiming) -> String {
    let [work, best, rate] = [timing.work, timing.best_ms, timing.per_s].map(figure);
    let [work_unit, rate_unit] = timing.stage.units();
    format!("{}: {work} {work_unit} in {best} ms, {rate} {rate_unit}", timing.stage.name())
}

pub fn run(run: &Measurement) -> impl Iterator<Item = String> {
    let warning = lost_pace(run).map(|warning| format!("WARNING: {warning}"));
    [run.calls.as_ref().map(calls), run.requests.as_ref().map(requests), warning].into_iter().flatten()
}

pub fn lost_pace(run: &Measurement) -> Option<String> {
    let Spread { p99, max, .. } = run.pace.late_ms.filter(|_| !run.pace.kept)?;
    Some(format!(
        "the harness fell behind its own clock, by {p99:.0} ms at p99 and {max:.0} ms at most, so these figures may \
         wrong the server. Give the harness a core or a machine of its own."
    ))
}

fn calls(calls: &Calls) -> String {
    let Calls { callers, stalled, replies, .. } = calls;
    let delay = calls
        .first_audio_ms
        .map_or("no first audio".into(), |delay| format!("first audio {}", spread(delay)));
    format!(
        "callers,  {callers:>3} at once: {delay}; {stalled} of {replies} replies stalled{}",
        troubles(&calls.troubles)
    )
}

fn requests(requests: &Requests) -> String {
    let answers = match requests.sums.total_ms {
        Some(total) => {
            format!("{}; {} {}", spread(total), figure(requests.sums.work_per_s), requests.route.unit())
        }
        None => "no answer".into(),
    };
    format!("{}: {answers}{}", requests.title(), troubles(&requests.troubles))
}

fn spread(Spread { p50, p95, .. }: Spread) -> String {
    format!("{p50:.0} ms median, {p95:.0} ms p95")
}

fn troubles(troubles: &Troubles) -> String {
    let counts = [(troubles.refusal_count(), "refusal"), (troubles.error_count(), "error")];
    counts
        .into_iter()
        .filter(|&(count, _)| count > 0)
        .map(|(count, noun)| format!("; {}", counted(count, noun)))
        .collect()
}

pub fn capacity(Capacity { limit_ms, callers, too_many, obstacle }: &Capacity) -> String {
    let carried =
        format!("{} within a p95 of {} ms", counted(*callers as usize, "caller"), figure(*limit_ms));
    match too_many.zip(obstacle.as_ref()) {
        Some((too_many, obstacle)) => format!("{carried}; {too_many} had {obstacle}"),
        None => format!("at least {carried}, where --most-callers ended the search"),
    }
}

pub fn tasks(TaskSet { folder, score, .. }: &TaskSet) -> String {
    format!("tasks in {folder}: {} of {} right", score.right, score.tasks)
}

pub fn word_errors(WordErrors { clips, words, errors, percent, .. }: &WordErrors) -> String {
    let share = percent.map(|percent| format!("{percent:.1}%, ")).unwrap_or_default();
    format!("word errors: {share}{errors} in {} of {}", counted(*words, "word"), counted(*clips, "clip"))
}
