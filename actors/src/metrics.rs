//! What the stages count, for Prometheus.

use prometheus::core::Collector;
use prometheus::{
    Counter, Gauge, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec,
    Opts, Registry,
};

const SECONDS: [f64; 16] =
    [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.35, 0.5, 0.6, 0.75, 1.0, 2.0, 5.0, 15.0];
const BATCH_SIZES: [f64; 12] = [1.0, 2.0, 3.0, 4.0, 6.0, 8.0, 12.0, 16.0, 32.0, 64.0, 128.0, 256.0];

/// Makes metrics whose names start with `antiphon_`, and keeps them for a report.
#[derive(Default)]
pub struct MetricRegistry(pub Registry);

impl MetricRegistry {
    pub fn counter(&self, name: &str, help: &str) -> IntCounter {
        self.keep(IntCounter::with_opts(options(name, help)))
    }

    pub fn counters(&self, name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
        self.keep(IntCounterVec::new(options(name, help), labels))
    }

    pub fn gauge(&self, name: &str, help: &str) -> IntGauge {
        self.keep(IntGauge::with_opts(options(name, help)))
    }

    pub fn fractional_gauge(&self, name: &str, help: &str) -> Gauge {
        self.keep(Gauge::with_opts(options(name, help)))
    }

    pub fn durations(&self, name: &str, help: &str, label: &str) -> HistogramVec {
        self.histograms(name, help, label, &SECONDS)
    }

    fn gauges(&self, name: &str, help: &str, label: &str) -> IntGaugeVec {
        self.keep(IntGaugeVec::new(options(name, help), &[label]))
    }

    fn histograms(&self, name: &str, help: &str, label: &str, bounds: &[f64]) -> HistogramVec {
        self.keep(HistogramVec::new(
            HistogramOpts::from(options(name, help)).buckets(bounds.into()),
            &[label],
        ))
    }

    fn keep<M: Collector + Clone + 'static>(&self, metric: prometheus::Result<M>) -> M {
        let kept = metric.and_then(|metric| self.0.register(Box::new(metric.clone())).map(|()| metric));
        kept.expect("a metric's name is well formed, and its own")
    }
}

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("antiphon")
}

pub(crate) struct Metrics {
    pub registry: MetricRegistry,
    pub active_pages: IntGauge,
    pub idle_pages: IntGauge,
    pub all_pages: IntGauge,
    pub preemptions: IntCounter,
    pub prompt_tokens: IntCounter,
    pub cached_tokens: IntCounter,
    pub reply_tokens: IntCounter,
    pub stalls: IntCounter,
    pub stall_seconds: Counter,
    pub excess_seconds: Counter,
    turns: IntGaugeVec,
    batch_sizes: HistogramVec,
    waits: HistogramVec,
    steps: HistogramVec,
    failures: IntCounterVec,
}

/// One stage's share.
#[derive(Clone)]
pub(crate) struct StageMetrics {
    pub turns: IntGauge,
    pub batch_sizes: Histogram,
    pub waits: Histogram,
    pub steps: Histogram,
    pub failures: IntCounter,
}

impl Default for Metrics {
    fn default() -> Self {
        let all = MetricRegistry::default();
        let pages = all.gauges(
            "kv_pages",
            "KV cache pages that replies hold, or that wait in the prefix cache.",
            "state",
        );
        let stalled =
            options("stall_seconds_total", "Time that callers' players spent in underrun during a reply.");
        Self {
            active_pages: pages.with_label_values(&["active"]),
            idle_pages: pages.with_label_values(&["idle"]),
            all_pages: all.gauge("kv_pages_limit", "Pages in the KV cache."),
            preemptions: all
                .counter("kv_preemptions_total", "Sequences preempted from the KV cache, to be recomputed."),
            prompt_tokens: all.counter("prompt_tokens_total", "Tokens of the prompts that were answered."),
            cached_tokens: all.counter("cached_tokens_total", "Prompt tokens served by the prefix cache."),
            reply_tokens: all.counter("reply_tokens_total", "Tokens generated."),
            stalls: all.counter("stalls_total", "Underruns of a caller's player during a reply."),
            stall_seconds: all.keep(Counter::with_opts(stalled)),
            excess_seconds: all.keep(Counter::with_opts(options(
                "excess_seconds_total",
                "Device time for calls' work beyond their share, which yields to other calls.",
            ))),
            turns: all.gauges("stage_turns", "Turns that a stage holds, waiting or running.", "stage"),
            batch_sizes: all.histograms("batch_size", "Sequences in a step.", "stage", &BATCH_SIZES),
            waits: all.durations("step_wait_seconds", "A step's wait for the device.", "stage"),
            steps: all.durations("step_seconds", "A step's time on the device.", "stage"),
            failures: all.counters("step_failures_total", "Steps that failed or panicked.", &["stage"]),
            registry: all,
        }
    }
}

impl Metrics {
    pub fn of(&self, stage: &str) -> StageMetrics {
        StageMetrics {
            turns: self.turns.with_label_values(&[stage]),
            batch_sizes: self.batch_sizes.with_label_values(&[stage]),
            waits: self.waits.with_label_values(&[stage]),
            steps: self.steps.with_label_values(&[stage]),
            failures: self.failures.with_label_values(&[stage]),
        }
    }
}
