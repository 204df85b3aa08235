//! `/metrics`, in Prometheus's text format.

use actix_web::http::StatusCode;
use actix_web::{HttpResponse, web};
use antiphon_actors::session::Timings;
use antiphon_actors::{InputLoad, MetricRegistry};
use antiphon_kernels::{Counter, DeviceStats};
use prometheus::{HistogramVec, IntCounter, IntCounterVec, TextEncoder};

use super::State;
use super::error::ApiError;
use crate::engine::Engine;
use crate::logging;

/// What the routes count. The stages have their own.
pub struct Metrics {
    registry: MetricRegistry,
    requests: IntCounterVec,
    refusals: IntCounterVec,
    responses: IntCounterVec,
    turns: HistogramVec,
    media_calls: IntCounterVec,
    pub concealed_frames: IntCounter,
    pub lost_records: IntCounter,
}

impl Default for Metrics {
    fn default() -> Self {
        let all = MetricRegistry::default();
        let metrics = Self {
            requests: all.counters("http_requests_total", "Requests answered.", &["route", "status"]),
            refusals: all.counters("refusals_total", "Requests, events and clients turned away.", &["cause"]),
            responses: all.counters("responses_total", "Replies in calls, by how they ended.", &["status"]),
            turns: all.durations("turn_seconds", "From the end of a question to each milestone.", "until"),
            media_calls: all.counters(
                "media_calls_total",
                "WebRTC and SIP calls, by why they ended.",
                &["transport", "cause"],
            ),
            concealed_frames: all.counter(
                "concealed_frames_total",
                "Frames of callers' audio that were made up for lost ones.",
            ),
            lost_records: all
                .counter("records_lost_total", "Files of call records that could not be written whole."),
            registry: all,
        };
        // A rate misses the first step of a series that did not start at 0, and these are the ones to alert on.
        for cause in
            ["too_many_sessions", "too_many_requests", "too_many_bytes", "overloaded", "invalid_api_key"]
        {
            metrics.refusals.with_label_values(&[cause]);
        }
        metrics.responses.with_label_values(&["failed"]);
        metrics
    }
}

impl Metrics {
    pub fn count_request(&self, route: &str, status: StatusCode, error: Option<&ApiError>) {
        self.requests.with_label_values(&[route, status.as_str()]).inc();
        error.into_iter().for_each(|error| self.count_refusal(error));
    }

    pub fn count_refusal(&self, error: &ApiError) {
        self.count_cause_of_refusal(error.code());
    }

    pub fn count_cause_of_refusal(&self, code: &str) {
        self.refusals.with_label_values(&[code]).inc();
    }

    pub fn count_media_call(&self, transport: &str, cause: &str) {
        self.media_calls.with_label_values(&[transport, cause]).inc();
    }

    pub fn count_response(&self, status: &str, timings: Timings) {
        self.responses.with_label_values(&[status]).inc();
        for (milestone, after) in timings.reached() {
            self.turns.with_label_values(&[milestone]).observe(after.as_secs_f64());
        }
    }
}

/// It answers while the models load and while the server drains, too.
pub async fn report(state: web::Data<State>) -> Result<HttpResponse, ApiError> {
    let (now, engine) = (MetricRegistry::default(), state.engine().ok());
    now.gauge("ready", "1 while it takes new work.").set(state.check_ready().is_ok().into());
    let limiters = [
        ("calls", "Calls in progress", &state.calls),
        ("requests", "REST requests in progress", &state.requests),
    ];
    let memory = engine.map(|_| {
        (
            "held_bytes",
            "Bodies and decoded media of REST requests, and calls' buffered audio",
            &state.held_bytes,
        )
    });
    for (name, what, limiter) in limiters.into_iter().chain(memory) {
        now.gauge(name, &format!("{what}.")).set(limiter.reserved() as i64);
        now.gauge(&format!("{name}_limit"), &format!("{what}, at most.")).set(limiter.limit() as i64);
    }
    now.gauge("sip_registered", "1 while it is registered to a PBX.").set(state.media.is_registered().into());
    now.counter("log_lines_lost_total", "Lines that could not be written to the log.")
        .inc_by(logging::lost_lines());
    if let Some(engine) = engine {
        report_input_load(engine.stages.input_pool().load(), &now);
        report_device_stats(engine, &now);
    }

    let registries =
        [&now, &state.metrics.registry].into_iter().chain(engine.map(|engine| engine.stages.metrics()));
    let families: Vec<_> = registries.flat_map(|registry| registry.0.gather()).collect();
    let mut text = TextEncoder::new().encode_to_string(&families).map_err(ApiError::internal)?;
    if let Some(bytes) = resident_bytes() {
        let name = "process_resident_memory_bytes";
        text += &format!("# HELP {name} Memory in use.\n# TYPE {name} gauge\n{name} {bytes}\n");
    }
    Ok(HttpResponse::Ok().content_type("text/plain; version=0.0.4; charset=utf-8").body(text))
}

fn report_input_load(load: InputLoad, report: &MetricRegistry) {
    report
        .gauge("overloaded", "1 while new calls are refused for the load of those in progress.")
        .set(load.is_overloaded().into());
    let gauges = [
        ("ingest_load", "The share of the ingest threads' time that calls' audio takes.", load.busy),
        ("late_calls", "Calls whose audio is processed more than 100 ms after it arrives.", load.late_calls),
    ];
    for (name, help, value) in gauges {
        // They only decay towards zero.
        report.fractional_gauge(name, help).set((value * 100.0).round() / 100.0);
    }
}

/// Summed over the devices.
fn report_device_stats(Engine { stats, stages, .. }: &Engine, report: &MetricRegistry) {
    type Field = fn(&DeviceStats) -> &Counter;
    let counters: [(_, _, Field); _] = [
        ("graph_captures", "Forward passes recorded, all before readiness.", |stats| &stats.captures),
        ("graph_replays", "Recorded passes launched.", |stats| &stats.replays),
        ("real_rows", "Rows of bucketed passes that belonged to callers.", |stats| &stats.real_rows),
        ("padded_rows", "Rows of bucketed passes that only filled a bucket.", |stats| &stats.padded_rows),
        ("gpu_allocations", "Allocations of GPU memory, all before readiness.", |stats| &stats.allocations),
        ("gpu_compilations", "Kernel files compiled and not found on disk.", |stats| &stats.compilations),
        ("gpu_uploads", "Copies from the host to the GPU.", |stats| &stats.uploads),
        ("gpu_synchronizations", "Waits for the GPU.", |stats| &stats.synchronizations),
    ];
    for (name, help, counter) in counters {
        report
            .counter(&format!("{name}_total"), help)
            .inc_by(stats.iter().map(|stats| counter(stats).get()).sum());
    }
    let overruns = "Times that speech was cut off for lasting far longer than its text.";
    report.counter("speech_overruns_total", overruns).inc_by(stages.speech_overruns());
    let passes =
        report.counters("bucket_passes_total", "Bucketed passes, by the size of their bucket.", &["rows"]);
    for (rows, count) in stats.iter().flat_map(|stats| stats.passes()) {
        passes.with_label_values(&[rows.to_string()]).inc_by(count);
    }
}

/// Only on Linux.
fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))?;
    Some(kibibytes.trim().parse::<u64>().ok()? << 10)
}
