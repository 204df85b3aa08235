//! The turn-taking score: how many turns are cut for how long a wait, beside plain silence.

use serde::{Deserialize, Serialize};

use super::chart::{Chart, Mark};
use super::table::Table;
use super::tables::by_server;
use super::{Report, Spread, plots};

/// Plain silence is plotted at these waits, in milliseconds.
const PLAIN_WAITS: [f64; 9] = [200.0, 300.0, 400.0, 500.0, 650.0, 800.0, 1000.0, 1250.0, 1500.0];

/// How one recording of a whole turn was ended.
#[derive(Serialize, Deserialize)]
pub struct Endpointing {
    pub question: String,
    /// Plain silence cuts the turn if its wait is no longer than this.
    pub longest_pause_ms: f64,
    /// Whether the turn was ended before its last word.
    pub is_cut: bool,
    /// After that word.
    pub wait_ms: f64,
}

/// Of `semantic_vad` at one eagerness. It has at least one turn.
#[derive(Serialize, Deserialize)]
pub struct TurnScore {
    pub eagerness: String,
    pub turns: Vec<Endpointing>,
}

impl TurnScore {
    fn cut(&self) -> usize {
        self.turns.iter().filter(|turn| turn.is_cut).count()
    }

    fn cut_by_silence(&self, wait_ms: f64) -> usize {
        self.turns.iter().filter(|turn| turn.longest_pause_ms >= wait_ms).count()
    }

    fn mean_wait_ms(&self) -> f64 {
        self.turns.iter().map(|turn| turn.wait_ms).sum::<f64>() / self.turns.len().max(1) as f64
    }

    fn percent(&self, count: usize) -> f64 {
        100.0 * count as f64 / self.turns.len().max(1) as f64
    }
}

pub fn table(report: &Report) -> Option<Table> {
    let rows = by_server(report, |server, start| {
        let rows = server.turn_taking.iter().map(|score| {
            let (mean, waits) =
                (score.mean_wait_ms(), Spread::of(score.turns.iter().map(|turn| turn.wait_ms)));
            let (cut, plain) = (score.cut(), score.cut_by_silence(mean));
            let row = start().words("Eagerness", score.eagerness.clone()).count("Turns", score.turns.len());
            let row = row.delays("Wait ", waits).number("Mean wait", mean.round()).count("Cut", cut);
            row.count("Cut by silence", plain).number("Ratio", (plain > 0).then(|| cut as f64 / plain as f64))
        });
        rows.collect::<Vec<_>>()
    });
    let note = "Turns that semantic_vad ended before their last word, and those that plain silence with the same mean \
                wait would have. Waits are in milliseconds of audio.";
    Table::new("Turn-taking", note, rows)
}

pub fn chart(report: &Report) -> Chart {
    let series = plots::series(report, |server| {
        let Some(first) = server.turn_taking.first() else { return Vec::new() };
        let semantic =
            server.turn_taking.iter().map(|score| [score.mean_wait_ms(), score.percent(score.cut())]);
        let plain = PLAIN_WAITS.map(|wait| [wait, first.percent(first.cut_by_silence(wait))]);
        vec![
            (", semantic_vad".into(), Mark::Line, semantic.collect()),
            (", plain silence".into(), Mark::Dashes, plain.into()),
        ]
    });
    let title = "Turns cut against the wait".into();
    Chart {
        title,
        x_label: "Mean wait, in milliseconds",
        y_label: "Percent of turns cut",
        counts: false,
        series,
    }
}
