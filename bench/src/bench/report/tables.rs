//! A report's figures as tables.

use std::collections::{BTreeMap, BTreeSet};

use super::table::{Row, Table};
use super::{Measurement, Report, Results, Spread, figure, lines, tasks, turn_taking};

const MOST_CAUSES: usize = 8;
const WORST_CLIPS: usize = 15;

/// Those that a terminal has room for.
pub fn summaries(report: &Report) -> Vec<Table> {
    let tables = [
        calls,
        interruptions,
        requests,
        stages,
        timings,
        steps,
        word_errors,
        turn_taking::table,
        tasks::scores,
        troubles,
    ];
    tables.into_iter().filter_map(|table| table(report)).collect()
}

pub fn details(report: &Report) -> Vec<Table> {
    [other_means(report), worst_clips(report), tasks::misses(report)].into_iter().flatten().collect()
}

/// The rows of each server, which `row` starts with the server's name if there is more than one.
pub fn by_server<'a, Rows: IntoIterator<Item = Row>>(
    report: &'a Report,
    rows: impl Fn(&'a Results, &dyn Fn() -> Row) -> Rows,
) -> Vec<Row> {
    let of = |server: &'a Results| {
        rows(server, &|| {
            Row::default().words("Server", (report.servers.len() > 1).then(|| server.name.clone()))
        })
    };
    report.servers.iter().flat_map(of).collect()
}

fn by_run(report: &Report, row: impl Fn(&Measurement, Row) -> Option<Row>) -> Vec<Row> {
    by_server(report, |server, start| {
        let titled =
            |run: &Measurement| start().words("Run", run.title() + if run.pace.kept { "" } else { " (!)" });
        server.runs.iter().filter_map(|run| row(run, titled(run))).collect::<Vec<_>>()
    })
}

impl Row {
    pub fn delays(self, name: &str, spread: Option<Spread>) -> Self {
        let row = self.number(&format!("{name}p50"), spread.map(|spread| spread.p50.round()));
        row.number(&format!("{name}p95"), spread.map(|spread| spread.p95.round()))
    }

    fn spread(self, spread: Option<Spread>) -> Self {
        self.delays("", spread).number("p99", spread.map(|spread| spread.p99.round()))
    }
}

fn calls(report: &Report) -> Option<Table> {
    let rows = by_run(report, |run, row| {
        let calls = run.calls.as_ref()?;
        let row =
            row.count("Replies", calls.replies).spread(calls.first_audio_ms).count("Stalled", calls.stalled);
        let row = row
            .count("Refused", calls.troubles.refusal_count())
            .count("Errors", calls.troubles.error_count());
        let row =
            row.any("Cut short", calls.cut_short).any("Early", calls.early).any("Hung up", calls.hang_ups);
        let row = row.any("False turns", calls.false_turns);
        Some(row.any("Reconnected", calls.reconnections).number("Replies/min", calls.replies_per_minute))
    });
    let note = "From the last sample of speech to the first audio of the reply, so with any pause that ends the turn. \
                A reply stalls if a player that starts 100 ms after that audio ever runs dry.";
    Table::new("First audio, in ms", note, rows)
}

fn interruptions(report: &Report) -> Option<Table> {
    let rows = by_run(report, |run, row| {
        let calls = run.calls.as_ref().filter(|calls| calls.interruptions > 0)?;
        Some(
            row.count("Interruptions", calls.interruptions)
                .spread(calls.fell_silent_ms)
                .count("Played on", calls.played_on),
        )
    });
    let note =
        "From the first word over a reply until the server stops it. One that played on was never stopped.";
    Table::new("Time to fall silent, in ms", note, rows)
}

fn requests(report: &Report) -> Option<Table> {
    let rows = by_run(report, |run, row| {
        let requests = run.requests.as_ref()?;
        let (sums, troubles) = (&requests.sums, &requests.troubles);
        let row = row.count("Answers", requests.answers.len()).spread(sums.total_ms);
        let row = row.delays("First ", sums.first_output_ms).any("Stalled", sums.stalled);
        let row = row.count("Refused", troubles.refusal_count()).count("Errors", troubles.error_count());
        let work = format!("{} {}", figure(sums.work_per_s), requests.route.unit());
        Some(row.number("Answers/s", sums.answers_per_s).figure("Throughput", work))
    });
    let note = "Until the whole answer, and until the first token or audio of one that streams.";
    Table::new("REST requests, in ms", note, rows)
}

fn stages(report: &Report) -> Option<Table> {
    let rows = by_server(report, |server, start| {
        let stages = server.stages.iter().map(|timing| {
            let [work_unit, rate_unit] = timing.stage.units();
            let work = format!("{}, {} {work_unit}", timing.stage.name(), figure(timing.work));
            let row = start()
                .words("Work", work)
                .number("Best ms", timing.best_ms)
                .number("Median ms", timing.median_ms);
            row.figure("Best rate", format!("{} {rate_unit}", figure(timing.per_s)))
        });
        let decoding = server.decoding.iter().map(|decoding| {
            let row = start().words("Work", format!("decoding, {} at once", decoding.streams));
            row.figure("Best rate", format!("{} tokens/s", figure(decoding.tokens_per_s)))
        });
        stages.chain(decoding).collect::<Vec<_>>()
    });
    Table::new("Stages alone", "Whole requests over the socket, with nothing beside them.", rows)
}

fn timings(report: &Report) -> Option<Table> {
    let rows = by_run(report, |run, row| {
        let mut timings: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (name, &ms) in
            run.calls.iter().flat_map(|calls| &calls.turns).flat_map(|turn| &turn.server_timings)
        {
            timings.entry(name.trim_end_matches("_ms").replace('_', " ")).or_default().push(ms);
        }
        let mut medians: Vec<_> =
            timings.into_iter().filter_map(|(name, ms)| Some((Spread::of(ms)?.p50, name))).collect();
        medians.sort_by(|one, other| one.0.total_cmp(&other.0));
        (!medians.is_empty())
            .then(|| medians.into_iter().fold(row, |row, (ms, name)| row.number(&name, ms.round())))
    });
    Table::new(
        "The server's own timings, median ms",
        "From the end of speech, as each reply reported them.",
        rows,
    )
}

/// Antiphon's stage timings and batch sizes, which have a table of their own.
const STEPS: [(&str, &str, f64); 2] =
    [("antiphon_batch_size", "batch", 1.0), ("antiphon_step_seconds", "ms", 1e3)];

fn is_a_step(name: &str) -> bool {
    STEPS.iter().any(|(family, ..)| name.starts_with(family))
}

fn steps(report: &Report) -> Option<Table> {
    let rows = by_run(report, |run, mut row| {
        let metrics = run.metrics.as_ref()?;
        let mut cells = Vec::new();
        for (name, mean) in &metrics.means {
            let Some((_, unit, scale)) = STEPS.iter().find(|(family, ..)| name.starts_with(family)) else {
                continue;
            };
            cells.push((format!("{} {unit}", name.split('"').nth(1).unwrap_or("step")), mean.mean * scale));
        }
        cells.extend(metrics.peak_memory_bytes.map(|bytes| ("Peak MB".into(), (bytes / 1e6).round())));
        cells.sort_by(|one, other| one.0.cmp(&other.0));
        for (heading, value) in &cells {
            row = row.number(heading, *value);
        }
        (!cells.is_empty()).then_some(row)
    });
    Table::new(
        "The server's memory and mean steps",
        "From its /metrics: the size and time of each stage's steps.",
        rows,
    )
}

/// Any server's histograms, with a column for each run.
fn other_means(report: &Report) -> Option<Table> {
    let rows = by_server(report, |server, start| {
        let runs = || server.runs.iter().filter_map(|run| Some((run.title(), &run.metrics.as_ref()?.means)));
        let names: BTreeSet<_> =
            runs().flat_map(|(_, means)| means.keys()).filter(|name| !is_a_step(name)).collect();
        let row = |name: &String| {
            let (scale, unit) = if name.contains("_seconds") { (1e3, " ms") } else { (1.0, "") };
            runs().fold(start().words("Metric", name.clone()), |row, (title, means)| {
                row.figure(&title, means.get(name).map(|mean| figure(mean.mean * scale) + unit))
            })
        };
        names.into_iter().map(row).collect::<Vec<_>>()
    });
    Table::new(
        "The server's other metrics",
        "The mean of each histogram in its /metrics, over each run.",
        rows,
    )
}

fn word_errors(report: &Report) -> Option<Table> {
    let rows = by_server(report, |server, start| {
        let rows = server.word_errors.iter().map(|score| {
            let language = score
                .language
                .as_deref()
                .map_or("all", |code| if code.is_empty() { "not given" } else { code });
            let row = start()
                .words("Language", language.to_owned())
                .count("Clips", score.clips)
                .count("Words", score.words);
            row.count("Errors", score.errors)
                .figure("Rate", score.percent.map(|percent| format!("{percent:.1}%")))
        });
        rows.collect::<Vec<_>>()
    });
    Table::new(
        "Word errors",
        "Substitutions, insertions and deletions, whatever the case and punctuation.",
        rows,
    )
}

fn worst_clips(report: &Report) -> Option<Table> {
    let rows = by_server(report, |server, start| {
        let mut clips: Vec<_> = server.clips.iter().filter(|clip| clip.errors > 0).collect();
        clips.sort_by_key(|clip| std::cmp::Reverse(clip.errors));
        let rows = clips.into_iter().take(WORST_CLIPS).map(|clip| {
            let row = start()
                .words("File", clip.file.clone())
                .figure("Errors", format!("{} in {}", clip.errors, clip.words));
            row.words("Said", clip.said.clone()).words("Heard", clip.heard.clone())
        });
        rows.collect::<Vec<_>>()
    });
    Table::new("The clips with the most errors", "The JSON report has them all.", rows)
}

fn troubles(report: &Report) -> Option<Table> {
    let rows = by_server(report, |server, start| {
        let mut rows: Vec<_> = server
            .failures
            .iter()
            .map(|failure| {
                start().words("Run", None).figure("Count", None).words("What happened", failure.clone())
            })
            .collect();
        for run in &server.runs {
            let mut causes = Vec::new();
            for troubles in run.troubles() {
                let delay = troubles
                    .refusal_ms
                    .map(|delay| format!(", in {:.0} ms at p95", delay.p95))
                    .unwrap_or_default();
                causes
                    .extend(troubles.errors.iter().map(|(error, &count)| (count, format!("error: {error}"))));
                causes.extend(
                    troubles
                        .refusals
                        .iter()
                        .map(|(status, &count)| (count, format!("refused with {status}{delay}"))),
                );
            }
            let closed = run.calls.iter().flat_map(|calls| &calls.closed);
            causes
                .extend(closed.map(|(cause, &count)| (count, format!("call closed by the server: {cause}"))));
            causes.sort_by_key(|&(count, _)| std::cmp::Reverse(count));
            let row = || start().words("Run", run.title());
            let causes = causes.into_iter().take(MOST_CAUSES);
            rows.extend(
                causes.map(|(count, cause)| row().count("Count", count).words("What happened", cause)),
            );
            rows.extend(
                lines::lost_pace(run).map(|warning| {
                    row().figure("Count", None).words("What happened", format!("(!) {warning}"))
                }),
            );
        }
        rows
    });
    Table::new("Errors, refusals and warnings", "The most frequent causes in each run.", rows)
}
