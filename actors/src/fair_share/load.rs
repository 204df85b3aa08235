//! Whether the host is keeping up with the audio of its calls. Audio beyond a call's share is left out, so that no one
//! client can close the door on the rest.

use std::time::Duration;

use tokio::time::Instant;

/// The time over which the figures are averaged.
const MEMORY: Duration = Duration::from_secs(1);
/// The rest is for the callers who are silent now, and cost several times as much when they speak.
const MOST_BUSY: f64 = 0.7;
const LATE: Duration = Duration::from_millis(100);
/// Fewer calls cannot fill a thread, so if they are late, the cause is their own.
const FEWEST_LATE_CALLS: f64 = 8.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct InputLoad {
    /// The share of the ingest threads' time that is in use.
    pub busy: f64,
    /// How many calls' worth of audio is coming in, and how much of that is processed late.
    pub calls: f64,
    pub late_calls: f64,
}

impl InputLoad {
    /// Lateness also covers the sockets' threads and the cores themselves, which have other work beside the calls'.
    pub fn is_overloaded(self) -> bool {
        self.busy > MOST_BUSY || self.late_calls > FEWEST_LATE_CALLS.max(self.calls / 2.0)
    }
}

/// Exponential moving averages.
pub(super) struct LoadMeter {
    threads: f64,
    load: InputLoad,
    at: Instant,
}

impl LoadMeter {
    pub fn new(threads: usize, now: Instant) -> Self {
        Self { threads: threads.max(1) as f64, load: InputLoad::default(), at: now }
    }

    pub fn add(&mut self, audio: Duration, cost: Duration, delay: Duration, now: Instant) {
        let (InputLoad { busy, calls, late_calls }, audio) = (self.read(now), audio.div_duration_f64(MEMORY));
        self.at = self.at.max(now);
        self.load = InputLoad {
            busy: busy + cost.div_duration_f64(MEMORY) / self.threads,
            calls: calls + audio,
            late_calls: late_calls + if delay > LATE { audio } else { 0.0 },
        };
    }

    pub fn read(&self, now: Instant) -> InputLoad {
        let (kept, InputLoad { busy, calls, late_calls }) =
            ((-(now - self.at).div_duration_f64(MEMORY)).exp(), self.load);
        InputLoad { busy: busy * kept, calls: calls * kept, late_calls: late_calls * kept }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_threads_or_many_late_calls_are_overload_until_they_pass() {
        let ms = Duration::from_millis;
        // The threads, the calls, what 20 ms of each costs in microseconds, and how many of them are late.
        let cases = [
            ((1, 500, 20, 0), false),
            ((1, 500, 30, 0), true),
            ((2, 500, 30, 0), false),
            ((1, 500, 20, 100), false),
            ((1, 500, 20, 300), true),
            ((1, 4, 20, 4), false),
        ];
        for (case @ (threads, calls, cost, late), expected) in cases {
            let start = Instant::now();
            let (mut meter, end) = (LoadMeter::new(threads, start), start + ms(5000));
            for (packet, call) in (1..=250).flat_map(|packet| (0..calls).map(move |call| (packet, call))) {
                let delay = ms(if call < late { 300 } else { 5 });
                meter.add(ms(20), Duration::from_micros(cost), delay, start + ms(20 * packet));
            }
            assert_eq!(meter.read(end).is_overloaded(), expected, "{case:?}: {:?}", meter.read(end));
            assert!(!meter.read(end + ms(5000)).is_overloaded(), "{case:?}");
        }
    }
}
