//! Mono Opus in Ogg, in pages short enough to play as they come.
//!
//! opus-pure is as close to the source as libopus is (docs/performance.md), and unlike its bindings needs no cmake.

use anyhow::{Context, Result};
use opus_pure::{Application, MAX_PACKET_BYTES, OggOpusWriter, OpusEncoder, OpusHead};

use super::Codec;

const BITRATE_BPS: i32 = 32_000;
/// About a tenth of a second.
const PAGE_BYTES: usize = 400;
const FRAMES_PER_SECOND: usize = 50;
/// Ogg counts Opus samples at this rate, whatever the encoder's.
const GRANULE_RATE_HZ: usize = 48_000;

pub(super) struct Opus {
    encoder: OpusEncoder,
    ogg: OggOpusWriter<Vec<u8>>,
    rate_hz: usize,
}

impl Opus {
    pub(super) fn new(rate_hz: u32) -> Result<Self> {
        let mut encoder = OpusEncoder::new(rate_hz.try_into()?, 1, Application::Audio)
            .with_context(|| format!("Opus has no sample rate of {rate_hz} Hz"))?;
        encoder.bitrate_bps = BITRATE_BPS;
        let mut ogg = OggOpusWriter::new(Vec::new(), OpusHead::for_encoder(&encoder, rate_hz))?;
        ogg.set_page_target(PAGE_BYTES);
        Ok(Self { encoder, ogg, rate_hz: rate_hz as usize })
    }

    /// A player keeps the first `kept` samples of the frame.
    fn write(&mut self, frame: &[f32], kept: usize) -> Result<()> {
        let mut packet = [0; MAX_PACKET_BYTES];
        let len = self.encoder.encode(frame, frame.len(), &mut packet)?;
        Ok(self
            .ogg
            .write_packet_with_duration(&packet[..len], (kept * GRANULE_RATE_HZ / self.rate_hz) as u32)?)
    }
}

impl Codec for Opus {
    fn frame_len(&self) -> usize {
        self.rate_hz / FRAMES_PER_SECOND
    }

    fn encode(&mut self, frame: &[f32], out: &mut Vec<u8>) -> Result<()> {
        self.write(frame, frame.len())?;
        out.append(self.ogg.get_mut().context("the Ogg stream is closed")?);
        Ok(())
    }

    fn finish(mut self: Box<Self>, mut rest: Vec<f32>, out: &mut Vec<u8>) -> Result<()> {
        // Silence carries the last sample through the encoder's delay, and the last page says where to stop.
        let (end, frame_len) = (rest.len() + self.encoder.lookahead(), self.frame_len());
        rest.resize(end.next_multiple_of(frame_len), 0.0);
        for (index, frame) in rest.chunks(frame_len).enumerate() {
            self.write(frame, frame_len.min(end - index * frame_len))?;
        }
        out.extend(self.ogg.finish()?);
        Ok(())
    }
}
