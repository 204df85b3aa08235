//! Mono MP3 encoding in which each frame leaves as soon as it is full.
//!
//! rusty_mp3's stream encoder is bypassed: from 32 kHz up it keeps every frame until the end, and it leads
//! with a tag whose frame count cannot be known yet.

use anyhow::Context;
use rusty_mp3::header::FrameHeader;
use rusty_mp3::{Mp3Encode, encoder_header};

/// Transparent for one voice, and valid at every MP3 sample rate.
const BITRATE_KBPS: u32 = 64;

pub(super) struct Mp3Stream {
    codec: Box<Mp3Encode>,
    header: FrameHeader,
    /// Samples short of a whole frame.
    pending: Vec<f32>,
}

impl Mp3Stream {
    pub(super) fn new(rate_hz: u32) -> anyhow::Result<Self> {
        let header = encoder_header(rate_hz, 1, BITRATE_KBPS)
            .with_context(|| format!("MP3 has no sample rate of {rate_hz} Hz"))?;
        Ok(Self { codec: Box::default(), header, pending: Vec::new() })
    }

    pub(super) fn push(&mut self, samples: &[f32]) -> anyhow::Result<Vec<u8>> {
        // The frame encoder trusts its input to be finite and near full scale.
        self.pending.extend(samples.iter().map(|x| if x.is_nan() { 0.0 } else { x.clamp(-1.0, 1.0) }));
        let frame_len = self.header.version.samples_per_frame();
        let mut bytes = Vec::new();
        for frame in self.pending.chunks_exact(frame_len) {
            bytes.extend(self.codec.encode_frame(&self.header, &[frame], None)?);
        }
        self.pending.drain(..self.pending.len() / frame_len * frame_len);
        Ok(bytes)
    }

    pub(super) fn finish(mut self) -> anyhow::Result<Vec<u8>> {
        // Two more frames carry the last sample through the 1,057 samples of encoder and decoder delay.
        let frame_len = self.header.version.samples_per_frame();
        let padded_len = self.pending.len().next_multiple_of(frame_len) + 2 * frame_len;
        self.push(&vec![0.0; padded_len - self.pending.len()])
    }
}
