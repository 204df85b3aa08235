//! The share of recent time that a device has been busy.

use std::time::Duration;

use tokio::time::Instant;

/// Time fades with this constant, which is about a spoken question.
const MEMORY: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Utilization {
    /// The share when the last step ended, and that time.
    last: Option<(f64, Instant)>,
}

impl Utilization {
    /// Takes a step that has just ended.
    pub fn add(&mut self, took: Duration, now: Instant) {
        self.last = Some((self.at(now) + 1.0 - fading(took), now));
    }

    pub fn at(&self, now: Instant) -> f64 {
        self.last.map_or(0.0, |(share, then)| share * fading(now - then))
    }
}

fn fading(age: Duration) -> f64 {
    (-age.div_duration_f64(MEMORY)).exp()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_settles_at_the_busy_share_and_then_fades() {
        let (mut utilization, start, step) =
            (Utilization::default(), Instant::now(), Duration::from_millis(20));
        (0..=300).for_each(|number| utilization.add(step, start + 5 * step * number));
        let percent = |seconds| (100.0 * utilization.at(start + Duration::from_secs(seconds))).round();
        assert_eq!([30, 33, 60].map(percent), [20.0, 7.0, 0.0]);
    }
}
