//! Mono 16-bit FLAC, a frame at a time, so that a stream can be sent before its length is known.

use anyhow::{Result, anyhow, ensure};
use flacenc::bitsink::ByteSink;
use flacenc::component::{BitRepr, Stream, StreamInfo};
use flacenc::config;
use flacenc::error::{Verified, Verify};
use flacenc::source::{Fill, FrameBuf};

use super::Codec;
use crate::to_pcm16;

const FRAME_LEN: usize = 1024;

pub(super) struct Flac {
    config: Verified<config::Encoder>,
    info: StreamInfo,
    frames: usize,
}

impl Flac {
    pub(super) fn new(rate_hz: u32) -> Result<Self> {
        // Each frame states its rate, for a player that joins late, and has 16 bits for one in hertz.
        ensure!(rate_hz <= u16::MAX.into(), "a FLAC frame cannot say {rate_hz} Hz");
        let mut info = StreamInfo::new(rate_hz as usize, 1, 16)?;
        info.set_block_sizes(FRAME_LEN, FRAME_LEN)?;
        // 0 means unknown.
        info.set_frame_sizes(0, 0)?;
        let config = config::Encoder::default().into_verified().map_err(|(_, error)| error)?;
        Ok(Self { config, info, frames: 0 })
    }

    pub(super) fn header(&self, samples: Option<usize>) -> Result<Vec<u8>> {
        let mut info = self.info.clone();
        info.set_total_samples(samples.unwrap_or(0));
        bytes_of(&Stream::with_stream_info(info))
    }
}

impl Codec for Flac {
    fn frame_len(&self) -> usize {
        FRAME_LEN
    }

    fn encode(&mut self, frame: &[f32], out: &mut Vec<u8>) -> Result<()> {
        let mut buffer = FrameBuf::with_size(1, FRAME_LEN)?;
        buffer.fill_le_bytes(&to_pcm16(frame), size_of::<i16>()).map_err(failed)?;
        let frame = flacenc::encode_fixed_size_frame(&self.config, &buffer, self.frames, &self.info)
            .map_err(failed)?;
        out.extend(bytes_of(&frame)?);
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

fn bytes_of(part: &impl BitRepr) -> Result<Vec<u8>> {
    let mut sink = ByteSink::new();
    part.write(&mut sink).map_err(failed)?;
    Ok(sink.into_inner())
}

/// flacenc's errors are not `Send`.
fn failed(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("cannot encode FLAC: {error}")
}
