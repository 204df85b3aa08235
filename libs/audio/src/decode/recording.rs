//! The result so far, and the checks that every decoded packet must pass to join it.

use antiphon_pcm::Resampler;

use super::balance::Balance;
use super::downmix::Downmix;
use super::timeline::Timeline;
use super::track::Track;
use crate::DecodeError;

pub(super) struct Recording {
    rate_hz: u32,
    max_seconds: u32,
    /// Without the gaps, which `timeline` holds.
    samples: Vec<f32>,
    timeline: Timeline,
    /// For the sides of a stereo packet.
    gains: [f32; 2],
    balance: Balance,
    /// Absent until the first packet tells its rate.
    stretch: Option<Stretch>,
}

/// A run of packets at one rate. Most files have only one.
struct Stretch {
    rate_hz: u32,
    downmix: Downmix,
    resampler: Resampler,
}

impl Recording {
    pub fn new(rate_hz: u32, max_seconds: u32, gains: [f32; 2]) -> Self {
        let (samples, timeline, balance) = Default::default();
        Self { rate_hz, max_seconds, samples, timeline, gains, balance, stretch: None }
    }

    /// Adds a track at the end. Damaged packets are passed over, unless they are most of it.
    pub fn play(&mut self, track: Track<'_>, is_wanted: &dyn Fn() -> bool) -> Result<(), DecodeError> {
        let Track { mut decoder, clock, packets } = track;
        self.timeline.begin_track(clock);
        let (mut channels, mut first_fault) = (Vec::new(), None);
        let (mut decoded, mut lost) = (0u64, 0u64);
        for packet in packets.take_while(|_| is_wanted()).filter(|packet| !packet.is_skipped) {
            if packet.coded.data.is_empty() {
                self.timeline.lose();
                continue;
            }
            match decoder.decode(&packet, &mut channels) {
                Ok(rate_hz) => {
                    decoded += 1;
                    self.append(&mut channels, rate_hz)?;
                    let len = channels.first().map_or(0, Vec::len);
                    self.timeline.place(packet.start_s, len as f64 / f64::from(rate_hz));
                }
                Err(fault) => {
                    lost += 1;
                    first_fault.get_or_insert(fault);
                    self.timeline.lose();
                }
            }
        }
        first_fault.filter(|_| lost > decoded).map_or(Ok(()), Err)
    }

    /// The gains with which a stereo recording should be read again, if its sides are far apart.
    pub fn better_gains(&mut self) -> Option<[f32; 2]> {
        std::mem::take(&mut self.balance).gains()
    }

    pub fn finish(mut self) -> Result<Vec<f32>, DecodeError> {
        if let Some(stretch) = &mut self.stretch {
            self.samples.extend(stretch.resampler.finish());
        }
        let (most, too_long) = (self.max_samples(), self.too_long());
        self.timeline.fill(self.samples, self.rate_hz, most).ok_or(too_long)
    }

    fn append(&mut self, channels: &mut [Vec<f32>], rate_hz: u32) -> Result<(), DecodeError> {
        if !channels.iter().flatten().all(|sample| sample.is_finite()) {
            return Err(DecodeError::NotFinite);
        }
        if channels.len() == 2 {
            channels
                .iter_mut()
                .zip(self.gains)
                .for_each(|(side, gain)| side.iter_mut().for_each(|x| *x *= gain));
        }
        // Float files can hold values large enough to overflow the sums that follow.
        channels.iter_mut().flatten().for_each(|sample| *sample = sample.clamp(-1.0, 1.0));

        if let Some(mut ended) = self.stretch.take_if(|stretch| stretch.rate_hz != rate_hz) {
            self.samples.extend(ended.resampler.finish());
        }
        let stretch = match &mut self.stretch {
            Some(stretch) => stretch,
            None => {
                let resampler = Resampler::new(rate_hz, self.rate_hz)?;
                self.stretch.insert(Stretch { rate_hz, downmix: Downmix::new(rate_hz), resampler })
            }
        };
        self.balance.measure(channels, rate_hz);
        self.samples.extend(stretch.resampler.push(&stretch.downmix.mix(channels)));
        if self.samples.len() as u64 > self.max_samples() { Err(self.too_long()) } else { Ok(()) }
    }

    fn max_samples(&self) -> u64 {
        u64::from(self.max_seconds) * u64::from(self.rate_hz)
    }

    fn too_long(&self) -> DecodeError {
        DecodeError::TooLong { max_seconds: self.max_seconds }
    }
}
