//! A caller's audio on its way to the server: paced, encoded, and then lost or delayed as on a bad line. It is told
//! the time, and touches no socket.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use antiphon_pcm::{Resampler, WIRE_RATE};
use antiphon_rtp::{Codec, Encoder, FRAME};
use anyhow::Result;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::time::Instant;

use super::line::Datagram;

/// Audio that comes later than this follows a pause in sending, and its timestamps say so.
const LATEST_FRAMES: u32 = 5;

#[derive(Clone, Copy, Default)]
pub struct Impairment {
    /// The chance that a packet is lost.
    pub loss: f64,
    /// Each packet is up to this much earlier or later than the mean, as with netem.
    pub jitter: Duration,
    pub seed: u64,
}

pub struct Uplink {
    resampler: Resampler,
    encoder: Encoder,
    /// What has been encoded, and the part of a frame after that.
    frames: VecDeque<Arc<[u8]>>,
    partial: Vec<f32>,
    began: Instant,
    next_frame: u32,
    impairment: Impairment,
    random: StdRng,
    /// By when they arrive, and then by the order in which they left.
    in_flight: BTreeMap<(Instant, u64), Datagram>,
    launched: u64,
}

impl Uplink {
    pub fn new(codec: Codec, impairment: Impairment, now: Instant) -> Result<Self> {
        Ok(Self {
            resampler: Resampler::new(WIRE_RATE, codec.encoder_rate())?,
            encoder: Encoder::new(codec)?,
            frames: VecDeque::new(),
            partial: Vec::new(),
            began: now,
            next_frame: 0,
            impairment,
            random: StdRng::seed_from_u64(impairment.seed),
            in_flight: BTreeMap::new(),
            launched: 0,
        })
    }

    /// `opus` is the same audio, if it has been encoded already.
    pub fn queue(&mut self, samples: &[f32], opus: Option<Arc<[u8]>>, now: Instant) -> Result<()> {
        let current = (now - self.began).div_duration_f64(FRAME) as u32;
        if !self.is_speaking() && current > self.next_frame + LATEST_FRAMES {
            self.next_frame = current;
        }
        if let Some(frame) = opus.filter(|_| self.encoder.codec() == Codec::Opus) {
            self.frames.push_back(frame);
            return Ok(());
        }
        self.partial.extend(self.resampler.push(samples));
        let frames = self.partial.chunks_exact(self.encoder.codec().frame_len());
        let rest = frames.remainder().into();
        for frame in frames {
            self.frames.push_back(self.encoder.encode(frame)?.into());
        }
        self.partial = rest;
        Ok(())
    }

    pub fn is_speaking(&self) -> bool {
        !self.frames.is_empty()
    }

    /// A frame may leave a little early, so that a caller who keeps its own pace is never held up here.
    fn frame_due(&self) -> Option<Instant> {
        self.is_speaking().then(|| self.began + FRAME * self.next_frame.saturating_sub(LATEST_FRAMES))
    }

    /// Its number and its payload.
    pub fn next_frame(&mut self, now: Instant) -> Option<(u32, Arc<[u8]>)> {
        self.frame_due().filter(|&due| due <= now)?;
        self.next_frame += 1;
        Some((self.next_frame - 1, self.frames.pop_front()?))
    }

    pub fn launch(&mut self, datagram: Datagram, now: Instant) {
        let delay = (2 * self.impairment.jitter).mul_f64(self.random.random());
        self.launched += 1;
        if !self.random.random_bool(self.impairment.loss) {
            self.in_flight.insert((now + delay, self.launched), datagram);
        }
    }

    pub fn next_arrival(&mut self, now: Instant) -> Option<Datagram> {
        Some(self.in_flight.first_entry().filter(|first| first.key().0 <= now)?.remove())
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.in_flight.keys().next().map(|&(arrival, _)| arrival).into_iter().chain(self.frame_due()).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn audio_leaves_in_real_time_and_a_bad_line_loses_and_reorders_its_share() {
        let (start, jitter) = (Instant::now(), Duration::from_millis(40));
        let mut uplink = Uplink::new(Codec::Opus, Impairment { loss: 0.05, jitter, seed: 1 }, start).unwrap();
        uplink.queue(&vec![0.0; 40 * WIRE_RATE as usize], None, start).unwrap();
        let (mut frames, mut now) = (Vec::new(), start);
        while let Some(deadline) = uplink.deadline() {
            now = deadline;
            while let Some((frame, _)) = uplink.next_frame(now) {
                uplink.launch((frame.to_le_bytes().into(), ([127, 0, 0, 1], 1).into()), now);
            }
            frames.extend(
                uplink.next_arrival(now).map(|(bytes, _)| u32::from_le_bytes(bytes.try_into().unwrap())),
            );
        }
        let overtaken_by = frames.windows(2).map(|pair| pair[0].saturating_sub(pair[1])).max();
        assert!(
            (1870..1930).contains(&frames.len()) && (3..=8).contains(&overtaken_by.unwrap()),
            "{}",
            frames.len()
        );
        assert_eq!((now - start).as_secs_f64().round(), 40.0);
    }
}
