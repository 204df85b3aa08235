//! Mono 16-bit FLAC (RFC 9639), a frame at a time: the best fixed predictor, and one Rice code for its errors.

use anyhow::{Context, Result};

use super::Codec;
use crate::to_pcm16;

const FRAME_LEN: usize = 1024;
const HIGHEST_ORDER: usize = 4;
const LARGEST_RICE_PARAMETER: u32 = 14;

pub(super) struct Flac {
    rate_hz: u16,
    frames: u64,
}

impl Flac {
    pub(super) fn new(rate_hz: u32) -> Result<Self> {
        let rate_hz = rate_hz.try_into().with_context(|| format!("a FLAC frame cannot say {rate_hz} Hz"))?;
        Ok(Self { rate_hz, frames: 0 })
    }

    pub(super) fn header(&self, samples: Option<usize>) -> Vec<u8> {
        // The only metadata block is the stream's description, of 34 bytes. In it, 0 means unknown.
        let mut bits = Bits { bytes: b"fLaC\x80\0\0\x22".into(), free: 0 };
        let (frame_len, frame_bytes, more_channels, depth_less_one) = (FRAME_LEN as u64, 0, 0, 15);
        bits.put(&[(frame_len, 16), (frame_len, 16), (frame_bytes, 24), (frame_bytes, 24)]);
        bits.put(&[(self.rate_hz.into(), 20), (more_channels, 3), (depth_less_one, 5)]);
        bits.put(&[(samples.unwrap_or(0) as u64, 36)]);
        let unknown_checksum = vec![0; 16];
        [bits.bytes, unknown_checksum].concat()
    }
}

impl Codec for Flac {
    fn frame_len(&self) -> usize {
        FRAME_LEN
    }

    fn encode(&mut self, frame: &[f32], out: &mut Vec<u8>) -> Result<()> {
        // The sync code; then that the length and the rate follow the number; then one channel of 16 bits.
        let mut bits = Bits { bytes: vec![0xff, 0xf8, 0x7d, 0x08], free: 0 };
        bits.put_number(self.frames);
        bits.put(&[(frame.len() as u64 - 1, 16), (self.rate_hz.into(), 16)]);
        bits.put(&[(checksum(&bits.bytes, 0x07, 8), 8)]);

        let pcm = to_pcm16(frame);
        let samples: Vec<i32> =
            pcm.as_chunks().0.iter().map(|&bytes| i16::from_le_bytes(bytes).into()).collect();
        let (order, errors) = predict(&samples);
        bits.put(&[(0b0001_0000 | (order as u64) << 1, 8)]);
        samples[..order].iter().for_each(|&sample| bits.put(&[(sample as u64, 16)]));
        let mean = errors.iter().sum::<u64>() / errors.len() as u64;
        let parameter = mean.max(1).ilog2().min(LARGEST_RICE_PARAMETER);
        bits.put(&[(parameter.into(), 10)]);
        for error in errors {
            (0..error >> parameter).for_each(|_| bits.put(&[(0, 1)]));
            bits.put(&[(1, 1), (error, parameter)]);
        }

        bits.free = 0;
        bits.put(&[(checksum(&bits.bytes, 0x8005, 16), 16)]);
        out.extend(bits.bytes);
        self.frames += 1;
        Ok(())
    }

    fn finish(mut self: Box<Self>, mut rest: Vec<f32>, out: &mut Vec<u8>) -> Result<()> {
        // Decoders take a stream without a frame for one that was cut short.
        if self.frames == 0 && rest.is_empty() {
            rest.push(0.0);
        }
        if rest.is_empty() { Ok(()) } else { self.encode(&rest, out) }
    }
}

/// A fixed predictor's errors are the differences of its order. Returns the smallest, with their signs folded in.
fn predict(samples: &[i32]) -> (usize, Vec<u64>) {
    let differences = std::iter::successors(Some(samples.to_vec()), |lower| {
        (lower.len() > 1).then(|| lower.windows(2).map(|pair| pair[1] - pair[0]).collect())
    });
    let fold = |error: &i32| u64::from((error << 1 ^ error >> 31).cast_unsigned());
    let folded =
        differences.take(HIGHEST_ORDER + 1).map(|errors| errors.iter().map(fold).collect::<Vec<_>>());
    folded.enumerate().min_by_key(|(_, errors)| errors.iter().sum::<u64>()).unwrap_or_default()
}

/// A cyclic redundancy check, in the low `width` bits.
fn checksum(bytes: &[u8], polynomial: u64, width: u32) -> u64 {
    let shift = |sum: u64, _| sum << 1 ^ if sum >> (width - 1) & 1 == 1 { polynomial } else { 0 };
    bytes.iter().fold(0, |sum, &byte| (0..8).fold(sum ^ u64::from(byte) << (width - 8), shift))
}

struct Bits {
    bytes: Vec<u8>,
    /// Unused bits of the last byte.
    free: u32,
}

impl Bits {
    /// The low bits of each `(value, width)`, highest first.
    fn put(&mut self, fields: &[(u64, u32)]) {
        for bit in fields.iter().flat_map(|&(value, width)| (0..width).rev().map(move |at| value >> at & 1)) {
            if self.free == 0 {
                self.bytes.push(0);
            }
            self.free = (self.free + 7) % 8;
            let last = self.bytes.len() - 1;
            self.bytes[last] |= (bit as u8) << self.free;
        }
    }

    /// In UTF-8's manner, which `char` cannot do for every number.
    fn put_number(&mut self, number: u64) {
        if number < 0x80 {
            return self.put(&[(number, 8)]);
        }
        let more = (number.ilog2() - 1) / 5;
        self.put(&[(u64::MAX, more + 1), (0, 1), (number >> (6 * more), 6 - more)]);
        (0..more).rev().for_each(|byte| self.put(&[(0b10, 2), (number >> (6 * byte), 6)]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frame_numbers_are_written_as_utf8_is() {
        for character in ['\0', '\x7f', '\u{80}', '\u{7ff}', '\u{800}', '\u{ffff}', '\u{10000}', char::MAX] {
            let mut bits = Bits { bytes: Vec::new(), free: 0 };
            bits.put_number(character.into());
            assert_eq!(bits.bytes, character.to_string().into_bytes(), "{character:?}");
        }
    }
}
