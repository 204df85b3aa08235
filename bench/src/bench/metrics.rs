//! What a server says of itself during a run, if it has a `/metrics` in Prometheus's text format.
//!
//! The few lines that parse it are ours because no crate does so without loss. prometheus-parse drops names with a
//! colon, which all of vLLM's have, and labels that hold a brace or a comma. openmetrics-parser is under the LGPL.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use super::report::{Mean, Metrics};
use super::run::within;
use crate::Endpoint;

const PERIOD: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(5);
const MEMORY: &str = "process_resident_memory_bytes";

/// By name and labels, which keep their braces.
type Samples = BTreeMap<(String, String), f64>;

pub struct Watch<'a> {
    endpoint: &'a Endpoint,
    /// Absent if there are no metrics, or they turn out not to be those of one process.
    span: Option<Span>,
}

impl<'a> Watch<'a> {
    pub async fn start(endpoint: &'a Endpoint) -> Self {
        Self { endpoint, span: scrape(endpoint).await.map(Span::from) }
    }

    pub async fn follow(&mut self) -> Infallible {
        loop {
            sleep(PERIOD).await;
            self.sample().await;
        }
    }

    pub async fn finish(mut self) -> Option<Metrics> {
        self.sample().await;
        self.span.map(Span::gains)
    }

    async fn sample(&mut self) {
        if self.span.is_some()
            && let Some(samples) = scrape(self.endpoint).await
        {
            self.span = self.span.take().and_then(|span| span.extended(samples));
        }
    }
}

async fn scrape(endpoint: &Endpoint) -> Option<Samples> {
    let text = within(PATIENCE, async { Ok(endpoint.get("metrics").await?.text().await?) }).await.ok()?;
    Some(parse(&text)).filter(|samples| !samples.is_empty())
}

fn parse(text: &str) -> Samples {
    let sample = |line: &str| {
        let (name, rest) = line.split_at(line.find(['{', ' '])?);
        let (labels, value) = rest.split_at(rest.rfind('}').map_or(0, |brace| brace + 1));
        let value = value.split_whitespace().next()?.parse().ok().filter(|value: &f64| value.is_finite())?;
        Some(((name.into(), labels.into()), value))
    };
    text.lines().filter(|line| !line.starts_with('#')).filter_map(sample).collect()
}

struct Span {
    first: Samples,
    last: Samples,
    peak_memory: Option<f64>,
}

impl From<Samples> for Span {
    fn from(first: Samples) -> Self {
        Self { peak_memory: memory_in(&first), last: first.clone(), first }
    }
}

impl Span {
    /// A counter that falls means a restart, or replicas that answer in turn. Their differences would mean nothing.
    fn extended(self, last: Samples) -> Option<Self> {
        let mut counters =
            self.last.iter().filter(|((name, _), _)| name.ends_with("_total") || name.ends_with("_count"));
        let steady = counters.all(|(key, before)| last.get(key).unwrap_or(&0.0) >= before);
        let peak_memory = self.peak_memory.into_iter().chain(memory_in(&last)).reduce(f64::max);
        steady.then_some(Self { first: self.first, last, peak_memory })
    }

    fn gains(self) -> Metrics {
        let gain = |name: String, labels: &str| {
            let key = (name, labels.into());
            Some(self.last.get(&key)? - self.first.get(&key).unwrap_or(&0.0))
        };
        let mut metrics = Metrics { peak_memory_bytes: self.peak_memory, ..Metrics::default() };
        for (name, labels) in self.last.keys() {
            let Some(count) = gain(name.clone(), labels).filter(|&count| count > 0.0) else { continue };
            if name.ends_with("_total") {
                metrics.counters.insert(format!("{name}{labels}"), count);
            } else if let Some(family) = name.strip_suffix("_count")
                && let Some(sum) = gain(format!("{family}_sum"), labels)
            {
                metrics.means.insert(format!("{family}{labels}"), Mean { mean: sum / count, count });
            }
        }
        metrics
    }
}

fn memory_in(samples: &Samples) -> Option<f64> {
    samples.get(&(MEMORY.into(), String::new())).copied()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn page(steps: u32, rows: u32, memory: u32) -> Samples {
        parse(&format!(
            "# TYPE batch histogram\nbatch_bucket{{le=\"+Inf\"}} {steps}\nbatch_sum{{stage=\"a }} b\"}} {rows}\n\
             batch_count{{stage=\"a }} b\"}} {steps} 1700000000\nidle_total 7\nrows_total {rows}\r\nodd NaN\n\
             {MEMORY} {memory}\n<html>\n"
        ))
    }

    #[test]
    fn a_run_gets_the_means_and_counts_of_its_own_span() {
        let span = Span::from(page(10, 10, 5)).extended(page(11, 12, 9)).unwrap();
        let expected = json!({
            "means": {"batch{stage=\"a } b\"}": {"mean": 3.0, "count": 4.0}},
            "counters": {"rows_total": 12.0},
            "peak_memory_bytes": 9.0,
        });
        assert_eq!(json!(span.extended(page(14, 22, 6)).unwrap().gains()), expected);
    }

    #[test]
    fn the_metrics_of_several_replicas_are_not_subtracted() {
        assert!(Span::from(page(10, 10, 5)).extended(page(3, 30, 5)).is_none());
    }
}
