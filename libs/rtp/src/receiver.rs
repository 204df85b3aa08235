//! From packets, as a network delivers them, to audio with no holes in it.

use std::time::Instant;

use crate::codec::Decoder;
use crate::jitter::{JitterBuffer, Step};
use crate::{Codec, CodecError, Packet};

/// A longer gap is the sender's own silence, or beyond mending.
const MOST_CONCEALED_FRAMES: usize = 5;

pub struct Receiver {
    codec: Codec,
    buffer: JitterBuffer,
    decoder: Decoder,
    lost_in_a_row: usize,
}

impl Receiver {
    /// One that is made for either law of G.711 takes both.
    pub fn new(codec: Codec) -> Result<Self, CodecError> {
        Ok(Self { codec, buffer: JitterBuffer::new(codec), decoder: Decoder::new(codec)?, lost_in_a_row: 0 })
    }

    /// Call [`pull`](Self::pull) after it, and once a frame besides.
    pub fn push(&mut self, packet: Packet, now: Instant) {
        self.buffer.push(packet, now);
    }

    /// Has the next packet start a stream, so that those which were not pushed before it do not count as lost.
    pub fn restart(&mut self) {
        self.buffer = JitterBuffer::new(self.codec);
    }

    /// Appends the audio that is due, at the [decoder's rate](Codec::decoder_rate). Returns how many frames of it
    /// were concealed.
    pub fn pull(&mut self, now: Instant, out: &mut Vec<f32>) -> u64 {
        let ticks_per_sample = self.codec.clock_rate() / self.codec.decoder_rate();
        let (len_of, mut concealed) = (|ticks: u32| (ticks / ticks_per_sample) as usize, 0);
        while let Some(step) = self.buffer.pop(now) {
            let start = out.len();
            match step {
                Step::Play { packet, ticks } => {
                    out.resize(start + len_of(ticks), 0.0);
                    self.decoder.decode(&packet, &mut out[start..]);
                    self.lost_in_a_row = 0;
                }
                Step::Lost { ticks, following } => {
                    // Opus conceals only certain lengths.
                    out.resize(start + len_of(self.codec.frame_ticks()), 0.0);
                    self.lost_in_a_row += 1;
                    if self.lost_in_a_row <= MOST_CONCEALED_FRAMES {
                        self.decoder.conceal(following, &mut out[start..]);
                        concealed += 1;
                    }
                    out.truncate(start + len_of(ticks));
                }
            }
        }
        concealed
    }
}

#[cfg(test)]
mod tests {
    use std::f32::consts::TAU;

    use antiphon_fuzz::{fuzz, mutate_bytes};

    use super::*;
    use crate::{Encoder, FRAME};

    const FRAMES: u32 = 40;

    /// A vowel whose pitch rises from 110 Hz, then silence.
    fn packets(codec: Codec) -> Vec<Packet> {
        let (mut encoder, len) = (Encoder::new(codec).unwrap(), codec.frame_len());
        let sample = |index: usize| {
            let time = index as f32 / codec.encoder_rate() as f32;
            let phase = TAU * (110.0 * time + 10.0 * time * time);
            let vowel: f32 = (1..8).map(|harmonic| (phase * harmonic as f32).sin() / harmonic as f32).sum();
            if time < 0.6 { 0.2 * vowel } else { 0.0 }
        };
        let packet = |frame: u32| {
            let samples: Vec<_> = (0..len).map(|index| sample(frame as usize * len + index)).collect();
            let payload = encoder.encode(&samples).unwrap().into();
            Packet { ssrc: 1, timestamp: frame * codec.frame_ticks(), codec, payload }
        };
        (0..FRAMES).map(packet).collect()
    }

    /// By frame, with the count of those concealed.
    fn heard(codec: Codec, lost: &[u32]) -> (Vec<Vec<f32>>, u64) {
        let (mut receiver, start) = (Receiver::new(codec).unwrap(), Instant::now());
        let (mut samples, mut concealed) = (Vec::new(), 0);
        for (packet, frame) in packets(codec).into_iter().zip(0..) {
            if !lost.contains(&frame) {
                receiver.push(packet, start + FRAME * frame);
            }
            concealed += receiver.pull(start + FRAME * frame, &mut samples);
        }
        (samples.chunks(codec.decoder_rate() as usize / 50).map(Vec::from).collect(), concealed)
    }

    fn energy(samples: impl IntoIterator<Item = f32>) -> f32 {
        samples.into_iter().map(|sample| sample * sample).sum()
    }

    #[test]
    fn a_lost_frame_is_far_closer_to_the_real_one_than_silence_is() {
        for codec in [Codec::Opus, Codec::Pcmu, Codec::Pcma] {
            let ((clean, none), (lossy, concealed)) = (heard(codec, &[]), heard(codec, &[20]));
            assert_eq!((clean.len(), lossy.len(), none, concealed), (FRAMES as usize, FRAMES as usize, 0, 1));
            let error = energy(clean[20].iter().zip(&lossy[20]).map(|(clean, lossy)| clean - lossy));
            let share = error / energy(clean[20].clone());
            assert!(share < 0.2, "{codec:?}: {share}");
        }
    }

    #[test]
    fn a_long_gap_fades_to_silence_and_so_does_the_repeated_packet_of_a_silent_sender() {
        for codec in [Codec::Opus, Codec::Pcmu] {
            let (frames, _) = heard(codec, &Vec::from_iter(10..20));
            let level = |frame: usize| energy(frames[frame].clone()) / energy(frames[9].clone());
            assert!(level(10) > 0.3 && level(16) == 0.0 && level(25) > 0.5 && level(39) < 1e-4, "{codec:?}");
        }
    }

    #[test]
    fn fuzz_received_audio() {
        let flat = |packet: &Packet| {
            let len = packet.payload.len() as u8;
            [&[len][..], &packet.timestamp.to_le_bytes(), &packet.payload].concat()
        };
        let corpus =
            [Codec::Opus, Codec::Pcmu].map(|codec| packets(codec)[..6].iter().flat_map(flat).collect());
        fuzz("received_audio", 1000, corpus.into(), mutate_bytes, |input| {
            let outcome = [Codec::Opus, Codec::Pcmu].map(|codec| {
                let (mut receiver, mut now, mut rest) =
                    (Receiver::new(codec).unwrap(), Instant::now(), input);
                let (mut samples, mut concealed) = (Vec::new(), 0);
                while let Some((&[len, a, b, c, d], after)) = rest.split_first_chunk() {
                    let (payload, after) = after.split_at(after.len().min(len.into()));
                    let timestamp = u32::from_le_bytes([a, b, c, d]);
                    receiver.push(Packet { ssrc: 1, timestamp, codec, payload: payload.into() }, now);
                    concealed += receiver.pull(now, &mut samples);
                    assert!(receiver.buffer.deadline().is_none_or(|deadline| deadline > now));
                    (now, rest) = (now + FRAME, after);
                }
                assert!(samples.iter().all(|sample| sample.is_finite()));
                "x".repeat(concealed.min(8) as usize)
            });
            outcome.join("/")
        });
    }
}
