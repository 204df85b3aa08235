//! Decoding the Opus packets of an Ogg, WebM, MP4 or CAF file, which symphonia cannot.

use opus_pure::{MAX_PACKET_SAMPLES, OpusMSDecoder};

use crate::DecodeError;
use crate::decode::track::Packet;

pub const RATE_HZ: u32 = 48_000;
/// Of the identification header (RFC 7845, section 5.1), up to its channel mapping family.
const HEADER_LEN: usize = 19;

pub struct Opus {
    decoder: OpusMSDecoder,
    gain: f32,
    /// Samples of the encoder's delay that are still to be dropped.
    pre_skip: usize,
    interleaved: Vec<f32>,
}

impl Opus {
    pub fn new(header: &[u8]) -> Result<Self, DecodeError> {
        let header: &[u8; HEADER_LEN] = header
            .first_chunk()
            .ok_or_else(|| DecodeError::Damaged("its Opus header is incomplete".into()))?;
        let (version, channels, family) = (header[8], usize::from(header[9]), header[18]);
        // MP4 has the same fields in the other byte order, as version 0.
        let word = if version == 0 { u16::from_be_bytes } else { u16::from_le_bytes };
        let gain_db = f32::from(word([header[16], header[17]]).cast_signed()) / 256.0;
        let pre_skip = word([header[10], header[11]]).into();
        Ok(Self { gain: 10f32.powf(gain_db / 20.0), pre_skip, ..Self::headerless(channels, family)? })
    }

    pub fn headerless(channels: usize, family: u8) -> Result<Self, DecodeError> {
        let decoder = OpusMSDecoder::new(RATE_HZ.cast_signed(), channels, family).map_err(|_| {
            DecodeError::Unsupported(format!("Opus with {channels} channels in mapping family {family}"))
        })?;
        Ok(Self { decoder, gain: 1.0, pre_skip: 0, interleaved: vec![0.0; MAX_PACKET_SAMPLES * channels] })
    }

    /// The encoder's delay, until decoding begins.
    pub fn delay_s(&self) -> f64 {
        self.pre_skip as f64 / f64::from(RATE_HZ)
    }

    pub fn decode(&mut self, packet: &Packet, channels: &mut Vec<Vec<f32>>) -> Result<(), DecodeError> {
        let len = (self.decoder.decode(&packet.coded.data, MAX_PACKET_SAMPLES, &mut self.interleaved))
            .map_err(DecodeError::damaged)?;
        let start = self.pre_skip.max((packet.hidden_s * f64::from(RATE_HZ)).round() as usize);
        self.pre_skip = self.pre_skip.saturating_sub(len);
        let (end, count) =
            (len.saturating_sub(packet.coded.trim_end.get() as usize), self.decoder.channels());
        channels.resize_with(count, Vec::new);
        for (index, channel) in channels.iter_mut().enumerate() {
            channel.clear();
            channel.extend((start..end).map(|frame| self.gain * self.interleaved[frame * count + index]));
        }
        Ok(())
    }
}
