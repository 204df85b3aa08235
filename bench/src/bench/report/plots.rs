//! A report's figures as charts. A server has the same colour in all of them.

use std::collections::BTreeMap;

use super::chart::{Chart, Mark, Series};
use super::{Calls, Level, Measurement, Report, Requests, Results, Spread};

const FIRST_AUDIO: &str = "Milliseconds from the end of speech";
/// Of one series. The JSON report has the rest.
const MOST_DOTS: usize = 1500;

type Points = Vec<[f64; 2]>;

pub fn all(report: &Report) -> Vec<Chart> {
    let mut charts = vec![first_audio(report), decoding(report), super::turn_taking::chart(report)];
    let mut kinds: Vec<_> = report.servers.iter().flat_map(loads).map(Requests::kind).collect();
    kinds.sort();
    kinds.dedup();
    charts.extend(kinds.iter().map(|kind| route(report, kind)));
    if let Some(title) = heaviest_common_run(report) {
        charts.extend([distribution, over_time, by_turn].map(|chart| chart(report, &title)));
    }
    // A trend needs two places.
    charts.retain(|chart| {
        let mut places = chart.series.iter().flat_map(|series| &series.points).map(|[x, _]| x);
        places.next().is_some_and(|first| places.any(|x| x != first))
    });
    charts
}

/// The series of each server, by what follows its name in the legend.
pub fn series(report: &Report, of: impl Fn(&Results) -> Vec<(String, Mark, Points)>) -> Vec<Series> {
    let (mut all, mut stalls) = (Vec::new(), Vec::new());
    for (colour, server) in report.servers.iter().enumerate() {
        for (what, mark, mut points) in of(server) {
            points.sort_by(|one, other| one[0].total_cmp(&other[0]));
            if mark == Mark::Rings {
                stalls.extend(points);
            } else {
                all.push(Series { label: format!("{}{what}", server.name), colour, mark, points });
            }
        }
    }
    all.push(Series { label: "with a stall".into(), colour: 0, mark: Mark::Rings, points: thinned(stalls) });
    all
}

fn median_and_p95(spreads: impl Iterator<Item = (f64, Option<Spread>)>) -> Vec<(String, Mark, Points)> {
    let (medians, tails) =
        spreads.filter_map(|(x, spread)| Some(([x, spread?.p50], [x, spread?.p95]))).unzip();
    vec![(", median".into(), Mark::Line, medians), (", p95".into(), Mark::Dashes, tails)]
}

/// Of the runs that had the same load beside them as the server's first, which is usually none.
pub fn first_audio(report: &Report) -> Chart {
    let series = series(report, |server| {
        let beside = |run: &Measurement| run.requests.as_ref().map(Requests::title);
        let first = server.runs.first().and_then(beside);
        let runs =
            || server.runs.iter().filter(|run| beside(run) == first).filter_map(|run| run.calls.as_ref());
        let mut lines = median_and_p95(runs().map(|calls| (calls.callers.into(), calls.first_audio_ms)));
        let stalled = runs().filter(|calls| calls.stalled > 0);
        let rings = stalled.filter_map(|calls| Some([calls.callers.into(), calls.first_audio_ms?.p95]));
        lines.push((String::new(), Mark::Rings, rings.collect()));
        lines
    });
    let random =
        if report.servers.iter().any(|server| server.random_weights) { ", on random weights" } else { "" };
    let title = format!("First audio against callers{random}");
    Chart { title, x_label: "Callers at once", y_label: FIRST_AUDIO, counts: true, series }
}

fn decoding(report: &Report) -> Chart {
    let series = series(report, |server| {
        let points = server.decoding.iter().map(|decoding| [decoding.streams.into(), decoding.tokens_per_s]);
        vec![(String::new(), Mark::Line, points.collect())]
    });
    let y_label = "Tokens a second, of all streams";
    Chart { title: "Decoding".into(), x_label: "Streams at once", y_label, counts: true, series }
}

/// Those with the same callers beside them as the first run.
fn loads(server: &Results) -> impl Iterator<Item = &Requests> {
    let callers = |run: &Measurement| run.calls.as_ref().map(|calls| calls.callers);
    let first = server.runs.first().and_then(callers);
    server.runs.iter().filter(move |run| callers(run) == first).filter_map(|run| run.requests.as_ref())
}

fn route(report: &Report, kind: &str) -> Chart {
    let is_concurrent = |load: &Requests| matches!(load.level, Level::Concurrency(_));
    let counts =
        report.servers.iter().flat_map(loads).find(|load| load.kind() == kind).is_some_and(is_concurrent);
    let series = series(report, |server| {
        let loads = loads(server).filter(|load| load.kind() == kind && is_concurrent(load) == counts);
        median_and_p95(loads.map(|load| match load.level {
            Level::Concurrency(lanes) => (lanes.into(), load.sums.total_ms),
            Level::Rate(rate) => (rate, load.sums.total_ms),
        }))
    });
    let x_label = if counts { "Requests at once" } else { "Requests a second" };
    Chart {
        title: format!("Requests for {kind}"),
        x_label,
        y_label: "Milliseconds to the whole answer",
        counts,
        series,
    }
}

/// The title of the run with callers that the most servers have, and then the one with the most callers.
fn heaviest_common_run(report: &Report) -> Option<String> {
    let runs = report.servers.iter().flat_map(|server| &server.runs);
    let ranked = runs.filter_map(|run| {
        let (callers, title) = (run.calls.as_ref()?.callers, run.title());
        Some((report.servers.iter().filter_map(|server| calls_in(server, &title)).count(), callers, title))
    });
    ranked.max().map(|(.., title)| title)
}

fn calls_in<'a>(server: &'a Results, title: &str) -> Option<&'a Calls> {
    server.runs.iter().find(|run| run.title() == title)?.calls.as_ref()
}

fn replies<'a>(server: &'a Results, title: &str) -> impl Iterator<Item = (&'a super::Turn, f64)> + use<'a> {
    let turns = calls_in(server, title).into_iter().flat_map(|calls| &calls.turns);
    turns.filter_map(|turn| Some((turn, turn.first_audio_ms?)))
}

fn distribution(report: &Report, run: &str) -> Chart {
    let series = series(report, |server| {
        let mut delays: Vec<_> = replies(server, run).map(|(_, ms)| ms).collect();
        delays.sort_by(f64::total_cmp);
        let share = |rank: usize| 100.0 * rank as f64 / delays.len() as f64;
        let steps =
            delays.iter().enumerate().flat_map(|(rank, &ms)| [[ms, share(rank)], [ms, share(rank + 1)]]);
        vec![(String::new(), Mark::Steps, steps.collect())]
    });
    let y_label = "Percent of replies that had begun";
    Chart {
        title: format!("How soon replies begin: {run}"),
        x_label: FIRST_AUDIO,
        y_label,
        counts: false,
        series,
    }
}

fn over_time(report: &Report, run: &str) -> Chart {
    let series = series(report, |server| {
        let dots = |stalls| {
            replies(server, run)
                .filter(|(turn, _)| turn.stalls >= stalls)
                .map(|(turn, ms)| [turn.at_s, ms])
                .collect()
        };
        vec![(String::new(), Mark::Dots, thinned(dots(0))), (String::new(), Mark::Rings, dots(1))]
    });
    Chart {
        title: format!("Each reply: {run}"),
        x_label: "Seconds into the run",
        y_label: FIRST_AUDIO,
        counts: false,
        series,
    }
}

fn by_turn(report: &Report, run: &str) -> Chart {
    let series = series(report, |server| {
        let mut delays: BTreeMap<_, Vec<_>> = BTreeMap::new();
        replies(server, run).for_each(|(turn, ms)| delays.entry(turn.turn).or_default().push(ms));
        let medians =
            delays.into_iter().filter_map(|(turn, delays)| Some([turn as f64, Spread::of(delays)?.p50]));
        vec![(", median".into(), Mark::Line, medians.collect())]
    });
    Chart {
        title: format!("As a call goes on: {run}"),
        x_label: "Turn of the call",
        y_label: FIRST_AUDIO,
        counts: true,
        series,
    }
}

/// Keeps the slowest of each stretch, so that no spike is lost.
fn thinned(points: Points) -> Points {
    let stretches = points.chunks(points.len().div_ceil(MOST_DOTS).max(1));
    stretches
        .filter_map(|stretch| stretch.iter().copied().max_by(|one, other| one[1].total_cmp(&other[1])))
        .collect()
}
