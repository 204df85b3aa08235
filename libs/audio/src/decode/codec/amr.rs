//! Decoding AMR frames as they are stored (RFC 4867, section 5.3): a byte of header, then the bits of 20 ms.

pub use codec_core::codecs::amr::AmrVariant as Band;
use codec_core::codecs::amr::{AmrCodec, AmrFrameType};
use codec_core::types::{CodecConfig, CodedFrame, FrameKind, VariableRateCodec};

use crate::DecodeError;

pub const FRAME_S: f64 = 0.02;
/// Of a frame's header.
const PADDING_BITS: u8 = 0x83;
const QUALITY_BIT: u8 = 0x04;

fn frame_type(band: Band, header: u8) -> Option<AmrFrameType> {
    AmrFrameType::from_index(band, header >> 3 & 15).ok()
}

/// The length of the frame that `header` begins, itself included, if it is a header.
pub fn frame_len(band: Band, header: u8) -> Option<usize> {
    frame_type(band, header).filter(|_| header & PADDING_BITS == 0).map(|kind| 1 + kind.octet_aligned_bytes())
}

pub struct Amr {
    codec: AmrCodec,
    /// The bit rate of the last speech, at which a pause or a loss is also decoded.
    mode: u8,
}

impl Amr {
    pub fn new(band: Band) -> Result<Self, DecodeError> {
        let config = match band {
            Band::NarrowBand => CodecConfig::amr_nb(),
            Band::WideBand => CodecConfig::amr_wb(),
        };
        Ok(Self { codec: AmrCodec::new(&config).map_err(DecodeError::damaged)?, mode: 0 })
    }

    pub fn rate_hz(&self) -> u32 {
        self.codec.variant().sample_rate()
    }

    /// Every frame gives 20 ms, even one that says only that nothing was sent.
    pub fn decode(&mut self, mut frames: &[u8]) -> Result<Vec<i16>, DecodeError> {
        /// 3GP counts the frames of a packet in one byte. A packet of millions would outrun the length limit.
        const MOST_FRAMES: usize = 255;
        let malformed = || DecodeError::damaged("an AMR frame is malformed");
        let mut samples = Vec::new();
        for _ in 0..=MOST_FRAMES {
            let Some((&header, rest)) = frames.split_first() else { return Ok(samples) };
            let frame_type = frame_type(self.codec.variant(), header).ok_or_else(malformed)?;
            let data;
            (data, frames) = rest.split_at_checked(frame_type.octet_aligned_bytes()).ok_or_else(malformed)?;
            let kind = match frame_type {
                AmrFrameType::Speech(mode) => {
                    self.mode = mode.index();
                    FrameKind::Speech
                }
                AmrFrameType::Sid(_) => FrameKind::ComfortNoise,
                AmrFrameType::SpeechLost => FrameKind::Lost,
                AmrFrameType::NoData => FrameKind::NoData,
            };
            let quality_ok = header & QUALITY_BIT != 0;
            let frame = CodedFrame { kind, mode: self.mode, quality_ok, data: data.into() };
            samples.extend(self.codec.decode_frame(&frame).map_err(DecodeError::damaged)?);
        }
        Err(malformed())
    }
}
