//! The report as one page, with no script and nothing to fetch.

use anyhow::Result;
use minijinja::Environment;
use minijinja::value::Serde;
use serde_json::{Value, json};

use super::tasks::TaskScore;
use super::{Report, Results, figure, lines, plots, tables};

pub fn page(report: &Report) -> Result<String> {
    let context = json!({
        "servers": report.servers.iter().map(card).collect::<Value>(),
        "charts": plots::all(report).iter().filter_map(|chart| chart.svg()).collect::<Value>(),
        "tables": tables::summaries(report).into_iter().chain(tables::details(report)).collect::<Vec<_>>(),
        "colours": include_str!("chart.css"),
    });
    // The name's ending turns on escaping.
    Ok(Environment::new().render_named_str("report.html", include_str!("page.html"), Serde(context))?)
}

/// A server's headline figures, and what should be known before they are believed.
fn card(server: &Results) -> Value {
    let mut figures = Vec::new();
    let mut add = |value: String, unit: &str, meaning: String| {
        figures.push(json!({"value": value, "unit": unit, "meaning": meaning}))
    };
    let answered = server
        .runs
        .iter()
        .filter_map(|run| Some((run.calls.as_ref()?, run.calls.as_ref()?.first_audio_ms?, run.title())));
    if let Some((_, delay, title)) = answered.clone().min_by_key(|(calls, ..)| calls.callers) {
        add(figure(delay.p50.round()), "ms", format!("median first audio, {title}"));
    }
    if let Some(capacity) = &server.capacity {
        add(capacity.callers.to_string(), "at once", lines::capacity(capacity));
    } else if let Some((calls, delay, title)) = answered.max_by_key(|(calls, ..)| calls.callers) {
        add(figure(delay.p95.round()), "ms", format!("p95 first audio, {title}"));
        add(calls.stalled.to_string(), &format!("of {}", calls.replies), format!("replies stalled, {title}"));
    }
    if let Some(percent) = server.word_errors.first().and_then(|all| all.percent) {
        add(format!("{percent:.1}"), "%", "word errors".into());
    }
    let score = TaskScore::of_all(server);
    if let Some(percent) = score.percent() {
        add(format!("{percent:.1}"), "%", format!("tasks right, {} of {}", score.right, score.tasks));
    }
    let warnings = [
        (server.random_weights, lines::RANDOM_WEIGHTS),
        (
            server.runs.iter().any(|run| !run.pace.kept),
            "The harness itself fell behind in the runs marked (!).",
        ),
        (server.errors() > 0, "There were errors, which are listed below."),
    ];
    let warnings: Value =
        warnings.into_iter().filter_map(|(applies, warning)| applies.then_some(warning)).collect();
    let Results { name, models, workload, harness, date, .. } = server;
    json!({"name": name, "models": models, "workload": workload, "harness": harness, "date": date, "figures": figures, "warnings": warnings})
}
