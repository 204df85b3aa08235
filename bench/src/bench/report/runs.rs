//! The record of one run: every turn and request, and their sums. These types are the JSON report.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{counted, figure};
use crate::bench::routes::Route;

#[derive(Default, Serialize, Deserialize)]
pub struct Measurement {
    pub seconds: f64,
    pub pace: Pace,
    pub calls: Option<Calls>,
    pub requests: Option<Requests>,
    pub metrics: Option<Metrics>,
}

impl Measurement {
    pub fn title(&self) -> String {
        Self::title_of(self.calls.as_ref().map(|calls| calls.callers), self.requests.as_ref())
    }

    pub fn title_of(callers: Option<u32>, requests: Option<&Requests>) -> String {
        let parts =
            [callers.map(|callers| counted(callers as usize, "caller")), requests.map(Requests::title)];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" beside ")
    }

    pub fn troubles(&self) -> impl Iterator<Item = &Troubles> {
        let of_calls = self.calls.iter().map(|calls| &calls.troubles);
        of_calls.chain(self.requests.iter().map(|requests| &requests.troubles))
    }

    /// Why its callers were not served well, if they were not.
    pub fn fault(&self, limit_ms: f64) -> Option<String> {
        let calls = self.calls.as_ref()?;
        let delay = match calls.first_audio_ms {
            Some(Spread { p95, .. }) => (p95 > limit_ms).then(|| format!("a p95 of {} ms", figure(p95))),
            None => Some("no reply".into()),
        };
        let counts = [
            (calls.stalled, "stall"),
            (calls.cut_short, "cut"),
            (calls.false_turns, "false turn"),
            (calls.troubles.refusal_count(), "refusal"),
            (calls.troubles.error_count(), "error"),
        ];
        let counts =
            counts.into_iter().filter(|&(count, _)| count > 0).map(|(count, noun)| counted(count, noun));
        let faults = delay.into_iter().chain(counts).reduce(|faults, fault| format!("{faults}, {fault}"))?;
        Some(if self.pace.kept { faults } else { faults + ", while the harness itself fell behind" })
    }
}

/// Percentiles by nearest rank, so each is a value that occurred.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Spread {
    pub p50: f64,
    pub p95: f64,
    pub p99: f64,
    pub max: f64,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let (max, percentile) =
            (*values.last()?, |percent: usize| values[(values.len() * percent).div_ceil(100) - 1]);
        Some(Self { p50: percentile(50), p95: percentile(95), p99: percentile(99), max })
    }
}

/// How late the harness's own clock ran.
#[derive(Default, Serialize, Deserialize)]
pub struct Pace {
    pub kept: bool,
    pub late_ms: Option<Spread>,
}

/// A refusal is a 429 or 503. An error is anything else that went wrong. Both are counted by cause.
#[derive(Default, Serialize, Deserialize)]
pub struct Troubles {
    pub errors: BTreeMap<String, usize>,
    pub refusals: BTreeMap<String, usize>,
    pub refusal_ms: Option<Spread>,
    #[serde(skip)]
    pub each_refusal_ms: Vec<f64>,
}

impl Troubles {
    pub fn error_count(&self) -> usize {
        self.errors.values().copied().fold(0, usize::saturating_add)
    }

    pub fn refusal_count(&self) -> usize {
        self.refusals.values().copied().fold(0, usize::saturating_add)
    }

    fn sum_up(&mut self) {
        self.refusal_ms = Spread::of(self.each_refusal_ms.drain(..));
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Answered,
    Interrupted,
    HungUp,
    /// The server or the socket ended a reply before its time.
    CutShort,
    /// The socket ended before a reply began.
    Unanswered,
    /// The only reply began before the question was over.
    Early,
    /// The server heard a new turn in the room, when the caller was only listening.
    FalseTurn,
    Failed,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Turn {
    pub caller: u32,
    /// Its place in its conversation, from 1.
    pub turn: usize,
    pub at_s: f64,
    pub question: String,
    pub outcome: Outcome,
    /// From the last sample of speech, so it includes any pause that ends a turn.
    pub first_audio_ms: Option<f64>,
    pub stalls: u32,
    pub stalled_ms: f64,
    pub reply_ms: f64,
    /// For a question that talks over the previous reply: from its first word until that reply was stopped.
    pub fell_silent_ms: Option<f64>,
    /// It talked over the previous reply, which was never stopped.
    pub played_on: bool,
    pub heard: String,
    pub said: String,
    pub input_tokens: Option<u64>,
    /// The `timings` of its `response.done`.
    pub server_timings: BTreeMap<String, f64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Calls {
    pub callers: u32,
    pub admitted: usize,
    /// Turns with a first audio, and how many of them stalled.
    pub replies: usize,
    pub stalled: usize,
    pub first_audio_ms: Option<Spread>,
    pub replies_per_minute: f64,
    pub interruptions: usize,
    pub fell_silent_ms: Option<Spread>,
    pub played_on: usize,
    pub hang_ups: usize,
    pub cut_short: usize,
    pub early: usize,
    /// Absent from older reports.
    #[serde(default)]
    pub false_turns: usize,
    /// Calls that the server ended, by their close code.
    pub closed: BTreeMap<String, usize>,
    pub reconnections: usize,
    pub replayed_items: usize,
    #[serde(flatten)]
    pub troubles: Troubles,
    pub turns: Vec<Turn>,
}

impl Calls {
    pub fn summed_up(mut self, length: Duration) -> Self {
        self.troubles.sum_up();
        self.turns.sort_by(|one, other| one.at_s.total_cmp(&other.at_s));
        let count = |counts: &dyn Fn(&Turn) -> bool| self.turns.iter().filter(|turn| counts(turn)).count();
        let ending = |outcome| count(&|turn| turn.outcome == outcome);
        let replies = count(&|turn| turn.first_audio_ms.is_some());
        Self {
            replies,
            stalled: count(&|turn| turn.stalls > 0),
            first_audio_ms: Spread::of(self.turns.iter().filter_map(|turn| turn.first_audio_ms)),
            replies_per_minute: rate(60.0 * replies as f64, length),
            interruptions: ending(Outcome::Interrupted),
            fell_silent_ms: Spread::of(self.turns.iter().filter_map(|turn| turn.fell_silent_ms)),
            played_on: count(&|turn| turn.played_on),
            hang_ups: ending(Outcome::HungUp),
            cut_short: ending(Outcome::CutShort),
            early: ending(Outcome::Early),
            false_turns: ending(Outcome::FalseTurn),
            ..self
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Concurrency(u32),
    /// Poisson arrivals a second.
    Rate(f64),
}

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub at_s: f64,
    pub first_output_ms: Option<f64>,
    pub total_ms: f64,
    /// Tokens, or seconds of audio.
    pub work: f64,
    pub stalled: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Requests {
    pub route: Route,
    pub level: Level,
    pub upload_s: Option<f64>,
    #[serde(flatten)]
    pub sums: RequestSums,
    #[serde(flatten)]
    pub troubles: Troubles,
    pub answers: Vec<Request>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct RequestSums {
    pub first_output_ms: Option<Spread>,
    pub total_ms: Option<Spread>,
    pub answers_per_s: f64,
    pub work_per_s: f64,
    pub stalled: usize,
}

impl Requests {
    pub fn new(route: Route, level: Level, upload_s: Option<f64>) -> Self {
        Self {
            route,
            level,
            upload_s,
            sums: RequestSums::default(),
            troubles: Troubles::default(),
            answers: Vec::new(),
        }
    }

    /// Without the level.
    pub fn kind(&self) -> String {
        let length = self.upload_s.map(|seconds| format!(" of {} s", figure(seconds)));
        format!("{}{}", self.route.name(), length.unwrap_or_default())
    }

    pub fn title(&self) -> String {
        match self.level {
            Level::Concurrency(lanes) => format!("{}, {lanes} at once", self.kind()),
            Level::Rate(rate) => format!("{}, {rate} a second", self.kind()),
        }
    }

    pub fn summed_up(mut self, length: Duration) -> Self {
        self.troubles.sum_up();
        self.answers.sort_by(|one, other| one.at_s.total_cmp(&other.at_s));
        let answers = || self.answers.iter();
        self.sums = RequestSums {
            first_output_ms: Spread::of(answers().filter_map(|answer| answer.first_output_ms)),
            total_ms: Spread::of(answers().map(|answer| answer.total_ms)),
            answers_per_s: rate(answers().count() as f64, length),
            work_per_s: rate(answers().map(|answer| answer.work).sum(), length),
            stalled: answers().filter(|answer| answer.stalled).count(),
        };
        self
    }
}

fn rate(amount: f64, length: Duration) -> f64 {
    if amount > 0.0 && !length.is_zero() { amount / length.as_secs_f64() } else { 0.0 }
}

/// What the server's `/metrics` gained during the run.
#[derive(Default, Serialize, Deserialize)]
pub struct Metrics {
    /// Of its histograms and summaries.
    pub means: BTreeMap<String, Mean>,
    pub counters: BTreeMap<String, f64>,
    /// Looked at once a second.
    pub peak_memory_bytes: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Mean {
    pub mean: f64,
    pub count: f64,
}
