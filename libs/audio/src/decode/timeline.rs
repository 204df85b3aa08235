//! Keeping each sound at the time that its container gives it.
//!
//! Decoded audio is laid end to end, and the gaps are only noted. They are filled once their sum is known to be
//! within the limit, so no timestamp can cost memory, and one that proves wrong can be taken back.

/// A recorder's stamps stray from the count of its samples by less than this.
const JITTER_S: f64 = 0.2;
/// Matroska rounds times to a millisecond.
const ROUNDING_S: f64 = 0.002;
/// A longer step forward is a clock being set, since nobody pauses a recording for so long.
const LONGEST_GAP_S: f64 = 6.0 * 3_600.0;
/// A longer step back is a clock starting again.
const LONGEST_OVERLAP_S: f64 = 1.0;
/// A file in which no track starts sooner is a piece of a longer stream, or is stamped with the time of day.
const LONGEST_LEAD_S: f64 = 30.0;

/// Where a track's times come from.
#[derive(Clone, Copy)]
pub(super) enum Clock {
    /// A count of samples, so the smallest gap is a loss.
    Counted,
    /// A recorder's clock.
    Stamped,
}

/// The time that a player shows as zero, given the earliest of any track in the file.
pub(super) fn origin_s(earliest_s: f64) -> f64 {
    if earliest_s > LONGEST_LEAD_S { earliest_s } else { 0.0 }
}

#[derive(Default)]
pub(super) struct Timeline {
    /// The audio so far, without its gaps.
    decoded_s: f64,
    gaps: Vec<Gap>,
    /// The time that the track's next packet should bear.
    expected_s: f64,
    jitter_s: f64,
    follows_loss: bool,
    /// The track's last step, which the opposite step undoes, and whether it made a gap.
    last_step: Option<(f64, bool)>,
}

struct Gap {
    after_s: f64,
    len_s: f64,
}

impl Timeline {
    /// The track's time zero is the end of all that came before.
    pub fn begin_track(&mut self, clock: Clock) {
        self.jitter_s = match clock {
            Clock::Counted => ROUNDING_S,
            Clock::Stamped => JITTER_S,
        };
        (self.expected_s, self.follows_loss, self.last_step) = (0.0, false, None);
    }

    /// Notes a packet that could not be decoded. The gap that it leaves is real, however short.
    pub fn lose(&mut self) {
        self.follows_loss = true;
    }

    pub fn place(&mut self, start_s: Option<f64>, len_s: f64) {
        if let Some(start_s) = start_s {
            self.step_to(start_s);
        }
        self.decoded_s += len_s;
        self.expected_s += len_s;
    }

    fn step_to(&mut self, start_s: f64) {
        let step_s = start_s - self.expected_s;
        let least_gap_s = if std::mem::take(&mut self.follows_loss) { ROUNDING_S } else { self.jitter_s };
        let undoes = |&mut (last_s, _): &mut (f64, bool)| {
            (last_s + step_s).abs() < self.jitter_s.min(last_s.abs() / 2.0) && last_s.abs() > self.jitter_s
        };
        if let Some((last_s, made_gap)) = self.last_step.take_if(undoes) {
            self.gaps.truncate(self.gaps.len() - usize::from(made_gap));
            self.expected_s -= last_s;
        } else if !(-LONGEST_OVERLAP_S..=least_gap_s).contains(&step_s) {
            let makes_gap = (0.0..=LONGEST_GAP_S).contains(&step_s);
            self.gaps.extend(makes_gap.then_some(Gap { after_s: self.decoded_s, len_s: step_s }));
            (self.expected_s, self.last_step) = (start_s, Some((step_s, makes_gap)));
        }
    }

    /// Puts the gaps into `samples` as silence, unless that would make more than `most` samples.
    pub fn fill(&self, mut samples: Vec<f32>, rate_hz: u32, most: u64) -> Option<Vec<f32>> {
        let count = |seconds: f64| (seconds * f64::from(rate_hz)).round() as usize;
        let mut unmoved = samples.len();
        let mut end = self.gaps.iter().try_fold(unmoved, |len, gap| len.checked_add(count(gap.len_s)))?;
        if end as u64 > most {
            return None;
        }
        samples.resize(end, 0.0);
        for gap in self.gaps.iter().rev() {
            let at = count(gap.after_s).min(unmoved);
            end -= unmoved - at;
            samples.copy_within(at..unmoved, end);
            samples[end - count(gap.len_s)..end].fill(0.0);
            (unmoved, end) = (at, end - count(gap.len_s));
        }
        Some(samples)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    /// Packets of one sample at 10 Hz, each shown as its letter. NaN stands for a damaged one.
    fn play(clock: Clock, starts_s: &[f64]) -> Option<String> {
        let (mut timeline, mut samples) = (Timeline::default(), Vec::new());
        timeline.begin_track(clock);
        for (letter, &start_s) in (b'a'..).zip(starts_s) {
            if start_s.is_nan() {
                timeline.lose();
            } else {
                timeline.place(Some(start_s), 0.1);
                samples.push(f32::from(letter));
            }
        }
        let show = |sample: &f32| if *sample == 0.0 { '.' } else { char::from(*sample as u8) };
        Some(timeline.fill(samples, 10, 12)?.iter().map(show).collect())
    }

    #[test]
    fn only_a_true_gap_becomes_silence() {
        let cases: [(&str, Clock, &[f64], Option<&str>); 12] = [
            ("a late start", Clock::Stamped, &[0.5, 0.6], Some(".....ab")),
            ("two gaps", Clock::Stamped, &[0.0, 0.4, 0.5, 1.0], Some("a...bc....d")),
            ("jitter", Clock::Stamped, &[0.05, 0.25, 0.1, 0.4], Some("abcd")),
            ("a missing frame", Clock::Counted, &[0.0, 0.2], Some("a.b")),
            ("a damaged packet", Clock::Stamped, &[0.0, f64::NAN, 0.2], Some("a.c")),
            ("one stamp far ahead", Clock::Stamped, &[0.0, 900.0, 0.2], Some("abc")),
            ("one stamp far behind", Clock::Stamped, &[0.0, -900.0, 0.2], Some("abc")),
            ("a clock that is set", Clock::Stamped, &[0.0, 1.7e9, 1.7e9 + 0.4], Some("ab...c")),
            ("a clock that restarts", Clock::Stamped, &[0.0, 0.4, -5.0, -4.6], Some("a...bc...d")),
            ("a gap up to the limit", Clock::Stamped, &[0.0, 1.1], Some("a..........b")),
            ("a gap past the limit", Clock::Stamped, &[0.0, 1.2], None),
            ("a gap of an hour", Clock::Stamped, &[0.0, 3_600.0], None),
        ];
        for (name, clock, starts_s, expected) in cases {
            assert_eq!(play(clock, starts_s).as_deref(), expected, "{name}");
        }
    }

    #[test]
    fn no_stamps_lose_or_reorder_a_packet() {
        let mut rng = StdRng::seed_from_u64(5);
        for _ in 0..2_000 {
            let starts_s =
                [(); 5].map(|()| rng.random_range(-1.0..1.0) * [1.0, 1e18][rng.random_range(0..2)]);
            if let Some(heard) = play(Clock::Stamped, &starts_s) {
                assert_eq!(heard.replace('.', ""), "abcde", "{starts_s:?}");
            }
        }
    }
}
