//! Decoding the Opus packets of an Ogg, WebM or MP4 file.

use opus_pure::{MAX_PACKET_SAMPLES, OpusMSDecoder};
use symphonia::core::packet::Packet;

use crate::DecodeError;

pub(super) const RATE_HZ: u32 = 48_000;
/// Of the identification header (RFC 7845, section 5.1), up to its channel mapping family.
const HEADER_LEN: usize = 19;
/// Where it lies in an Ogg file: after the first page's own header.
const OGG_HEADER_START: usize = 28;

/// symphonia passes over an Ogg stream whose channels it cannot place, and then finds the file cut short.
pub(super) fn check_ogg(file: &[u8]) -> Result<(), DecodeError> {
    match file.get(OGG_HEADER_START..OGG_HEADER_START + HEADER_LEN) {
        Some(header) if header.starts_with(b"OpusHead") => Opus::new(header).map(drop),
        _ => Ok(()),
    }
}

pub(super) struct Opus {
    decoder: OpusMSDecoder,
    gain: f32,
    /// Samples of the encoder's delay that are still to be dropped.
    pre_skip: usize,
    interleaved: Vec<f32>,
}

impl Opus {
    pub(super) fn new(header: &[u8]) -> Result<Self, DecodeError> {
        let header: &[u8; HEADER_LEN] = header
            .first_chunk()
            .ok_or_else(|| DecodeError::Damaged("its Opus header is incomplete".into()))?;
        let (version, channels, family) = (header[8], usize::from(header[9]), header[18]);
        // MP4 has the same fields in the other byte order, as version 0.
        let word = if version == 0 { u16::from_be_bytes } else { u16::from_le_bytes };
        let gain_db = f32::from(word([header[16], header[17]]).cast_signed()) / 256.0;
        let decoder = OpusMSDecoder::new(RATE_HZ.cast_signed(), channels, family).map_err(|_| {
            DecodeError::Unsupported(format!("Opus with {channels} channels in mapping family {family}"))
        })?;
        Ok(Self {
            decoder,
            gain: 10f32.powf(gain_db / 20.0),
            pre_skip: word([header[10], header[11]]).into(),
            interleaved: vec![0.0; MAX_PACKET_SAMPLES * channels],
        })
    }

    pub(super) fn decode(
        &mut self,
        packet: &Packet,
        channels: &mut Vec<Vec<f32>>,
    ) -> Result<(), DecodeError> {
        // To the decoder an empty packet is a lost one, for which it would make up sound.
        let len = match &packet.data[..] {
            [] => 0,
            data => self
                .decoder
                .decode(data, MAX_PACKET_SAMPLES, &mut self.interleaved)
                .map_err(|error| DecodeError::Damaged(error.to_string()))?,
        };
        let start = self.pre_skip.min(len);
        self.pre_skip -= start;
        let (end, count) = (len.saturating_sub(packet.trim_end.get() as usize), self.decoder.channels());
        channels.resize_with(count, Vec::new);
        for (index, channel) in channels.iter_mut().enumerate() {
            channel.clear();
            channel.extend((start..end).map(|frame| self.gain * self.interleaved[frame * count + index]));
        }
        Ok(())
    }
}
