//! One run: callers, REST requests or both against one server, while the harness watches it and itself.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures_util::future::OptionFuture;
use rand::SeedableRng;
use rand::rngs::StdRng;
use tokio::time::{Instant, interval, sleep, sleep_until, timeout};

use super::caller;
use super::load::{self, Load};
use super::metrics::Watch;
use super::options::Options;
use super::player::JITTER_BUFFER;
use super::progress::Progress;
use super::questions::{PACKET, Question};
use super::report::{Measurement, Pace, Spread, Troubles, ms};
use super::routes::Server;
use crate::endpoint::Rejection;

/// After a refusal that names no time, and the least after one that does.
const USUAL_RETRY: Duration = Duration::from_secs(1);
const SOONEST_RETRY: Duration = Duration::from_millis(100);

pub struct Run<'a> {
    pub server: &'a Server<'a>,
    pub options: &'a Options,
    pub progress: &'a Progress,
    pub began: Instant,
    /// Callers stay for as long as there are requests beside them.
    requests_pending: Cell<bool>,
}

pub async fn measure(
    server: &Server<'_>,
    options: &Options,
    questions: &[Question],
    (callers, load): (Option<u32>, Option<&Load>),
    progress: &Progress,
) -> Measurement {
    let mut watch = Watch::start(&server.endpoint).await;
    let run =
        Run { server, options, progress, began: Instant::now(), requests_pending: Cell::new(load.is_some()) };
    let calls = OptionFuture::from(callers.map(|callers| caller::simulate(&run, questions, callers)));
    let requests = OptionFuture::from(load.map(async |load| {
        if callers.is_some() {
            sleep(options.arrivals()).await;
        }
        let requests = load::apply(&run, load).await;
        run.requests_pending.set(false);
        requests
    }));
    let mut lateness_ms = Vec::new();
    let (calls, requests) = tokio::select! {
        results = async { tokio::join!(calls, requests) } => results,
        never = watch.follow() => match never {},
        never = feel_pulse(&mut lateness_ms) => match never {},
    };
    let seconds = run.seconds_at(Instant::now());
    Measurement { seconds, calls, requests, pace: pace_of(lateness_ms), metrics: watch.finish().await }
}

impl Run<'_> {
    pub fn deadline(&self) -> Option<Instant> {
        self.options.duration.map(|duration| self.began + duration)
    }

    /// Whether a caller that is done with `asked` questions should ask another.
    pub fn wants_question(&self, asked: usize) -> bool {
        let quota_left = asked < usize::from(self.options.habits.turns);
        self.requests_pending.get()
            || self.deadline().map_or(quota_left, |deadline| Instant::now() < deadline)
    }

    /// Sleeps, but not across the end of the run.
    pub async fn wait(&self, length: Duration) {
        let now = Instant::now();
        let deadline = self.deadline().filter(|&deadline| deadline > now);
        sleep_until(deadline.map_or(now + length, |deadline| deadline.min(now + length))).await;
    }

    pub fn seconds_at(&self, moment: Instant) -> f64 {
        (moment - self.began).as_millis() as f64 / 1000.0
    }

    /// Each `stream` is its own sequence, the same for every server.
    pub fn random(&self, stream: u32) -> StdRng {
        StdRng::seed_from_u64(self.options.seed.rotate_left(32) ^ u64::from(stream))
    }

    /// Counts what came of something asked at `asked`. If it is a refusal, says how long to stay away.
    pub fn note(&self, troubles: &mut Troubles, error: &anyhow::Error, asked: Instant) -> Option<Duration> {
        let Some(refusal) = Rejection::refusal_in(error) else {
            self.progress.count("errors", 1);
            *troubles.errors.entry(format!("{error:#}")).or_default() += 1;
            return None;
        };
        self.progress.count("refused", 1);
        let flaw = if refusal.retry_after.is_some() { "" } else { " without Retry-After" };
        *troubles.refusals.entry(format!("{}{flaw}", refusal.status.as_u16())).or_default() += 1;
        troubles.each_refusal_ms.push(ms(asked.elapsed()));
        Some(retry_after(refusal, self.options))
    }
}

pub fn retry_after(refusal: &Rejection, options: &Options) -> Duration {
    refusal.retry_after.unwrap_or(USUAL_RETRY).min(options.timeout).max(SOONEST_RETRY)
}

pub async fn within<T>(patience: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(patience, work).await.map_err(|_| anyhow!("no answer within {patience:.0?}"))?
}

/// Notes how late a packet would have left, every 20 ms. It shares the callers' task, so what delays them delays it,
/// while a slow server does not.
async fn feel_pulse(lateness_ms: &mut Vec<f64>) -> std::convert::Infallible {
    let mut clock = interval(PACKET);
    loop {
        lateness_ms.push(ms(clock.tick().await.elapsed()));
    }
}

/// Pace is lost when packets are often a whole packet late, or once late enough to look like a stall.
fn pace_of(lateness_ms: Vec<f64>) -> Pace {
    let late_ms = Spread::of(lateness_ms);
    Pace { kept: late_ms.is_none_or(|late| late.p99 <= ms(PACKET) && late.max <= ms(JITTER_BUFFER)), late_ms }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pace_is_lost_by_frequent_or_long_delays() {
        let kept = |delays: &[f64]| pace_of([&[1.0; 200], delays].concat()).kept;
        assert_eq!([kept(&[]), kept(&[60.0]), kept(&[30.0; 5]), kept(&[150.0])], [true, true, false, false]);
    }

    #[tokio::test]
    async fn the_pulse_feels_a_busy_harness() {
        let mut lateness_ms = Vec::new();
        let busy = async {
            sleep(PACKET).await;
            std::thread::sleep(JITTER_BUFFER * 2);
            sleep(PACKET).await;
        };
        tokio::select! {
            biased;
            never = feel_pulse(&mut lateness_ms) => match never {},
            () = busy => {}
        }
        assert!(!pace_of(lateness_ms).kept);
    }
}
