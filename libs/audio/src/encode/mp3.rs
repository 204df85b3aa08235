//! Mono MP3 encoding in which each frame leaves as soon as it is full.
//!
//! LAME comes a little closer to the source (docs/performance.md), but it is under the LGPL and needs make.
//!
//! rusty_mp3's stream encoder is bypassed: from 32 kHz up it keeps every frame until the end, and it leads
//! with a tag whose frame count cannot be known yet.

use anyhow::{Context, Result};
use rusty_mp3::header::FrameHeader;
use rusty_mp3::{Mp3Encode, encoder_header};

use super::Codec;

/// Transparent for one voice, and valid at every MP3 sample rate.
const BITRATE_KBPS: u32 = 64;

pub(super) struct Mp3 {
    codec: Box<Mp3Encode>,
    header: FrameHeader,
}

impl Mp3 {
    pub(super) fn new(rate_hz: u32) -> Result<Self> {
        let header = encoder_header(rate_hz, 1, BITRATE_KBPS)
            .with_context(|| format!("MP3 has no sample rate of {rate_hz} Hz"))?;
        Ok(Self { codec: Box::default(), header })
    }
}

impl Codec for Mp3 {
    fn frame_len(&self) -> usize {
        self.header.version.samples_per_frame()
    }

    fn encode(&mut self, frame: &[f32], out: &mut Vec<u8>) -> Result<()> {
        out.extend(self.codec.encode_frame(&self.header, &[frame], None)?);
        Ok(())
    }

    fn finish(mut self: Box<Self>, mut rest: Vec<f32>, out: &mut Vec<u8>) -> Result<()> {
        // Two more frames carry the last sample through the 1,057 samples of encoder and decoder delay.
        let frame_len = self.frame_len();
        rest.resize(rest.len().next_multiple_of(frame_len) + 2 * frame_len, 0.0);
        rest.chunks(frame_len).try_for_each(|frame| self.encode(frame, out))
    }
}
