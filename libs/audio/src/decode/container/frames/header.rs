//! The headers of MPEG audio frames (MP3, MP2) and of ADTS frames (AAC), which share a sync word.

use symphonia::core::codecs::audio::AudioCodecId;
use symphonia::core::codecs::audio::well_known::{CODEC_ID_AAC, CODEC_ID_MP1, CODEC_ID_MP2, CODEC_ID_MP3};

use crate::decode::container::bytes::{big, tail};

/// For bit rate indices 1 to 14. MPEG-1 has a table for each layer, and the lower rates of MPEG-2 have two.
const KBPS: [[u16; 14]; 5] = [
    [32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416, 448],
    [32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384],
    [32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320],
    [32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256],
    [8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160],
];
const MPEG_1_RATES_HZ: [u32; 3] = [44_100, 48_000, 32_000];
const AAC_RATES_HZ: [u32; 13] =
    [96_000, 88_200, 64_000, 48_000, 44_100, 32_000, 24_000, 22_050, 16_000, 12_000, 11_025, 8_000, 7_350];
/// What an MP3 decoder adds to the encoder's delay, in samples.
const DECODER_DELAY: u64 = 529;

/// What stays the same from frame to frame.
#[derive(Clone, Copy, PartialEq)]
pub struct Stream {
    pub codec: AudioCodecId,
    pub rate_hz: u32,
    pub channels: u32,
    /// The samples of one channel in a frame.
    pub frame_len: u64,
}

#[derive(Clone, Copy)]
pub struct Header {
    pub stream: Stream,
    /// Of the whole frame.
    pub bytes: usize,
    /// Where the part that the decoder takes begins.
    pub payload: usize,
}

impl Header {
    pub fn parse(frame: &[u8]) -> Option<Self> {
        match frame {
            [0xff, second, ..] if second & 0xf6 == 0xf0 => Self::adts(big(frame, 0, 7)?),
            [0xff, 0xe0..=0xff, ..] => Self::mpeg(big(frame, 0, 4)? as usize),
            _ => None,
        }
    }

    fn adts(bits: u64) -> Option<Self> {
        let rate_hz = *AAC_RATES_HZ.get((bits >> 34 & 15) as usize)?;
        // A layout that the stream spells out is counted as the largest.
        let channels = Some((bits >> 30 & 7) as u32).filter(|&layout| layout > 0).unwrap_or(8);
        let (bytes, has_checksum, extra_blocks) =
            ((bits >> 13 & 0x1fff) as usize, bits >> 40 & 1 == 0, bits & 3);
        let payload = if has_checksum { 9 } else { 7 };
        let stream = Stream { codec: CODEC_ID_AAC, rate_hz, channels, frame_len: 1_024 };
        (bytes > payload && extra_blocks == 0).then_some(Self { stream, bytes, payload })
    }

    fn mpeg(bits: usize) -> Option<Self> {
        // MPEG-2 halves the rates, and "MPEG-2.5" halves them again.
        let halvings = [Some(2), None, Some(1), Some(0)][bits >> 19 & 3]?;
        let (codec, table, frame_len, slot_bytes) = match (bits >> 17 & 3, halvings) {
            (3, 0) => (CODEC_ID_MP1, 0, 384, 4),
            (3, _) => (CODEC_ID_MP1, 3, 384, 4),
            (2, 0) => (CODEC_ID_MP2, 1, 1_152, 1),
            (2, _) => (CODEC_ID_MP2, 4, 1_152, 1),
            (1, 0) => (CODEC_ID_MP3, 2, 1_152, 1),
            (1, _) => (CODEC_ID_MP3, 4, 576, 1),
            _ => return None,
        };
        let bytes_per_second = 125 * usize::from(*KBPS[table].get((bits >> 12 & 15).checked_sub(1)?)?);
        let rate_hz = MPEG_1_RATES_HZ.get(bits >> 10 & 3)? >> halvings;
        let slots = frame_len * bytes_per_second / slot_bytes / rate_hz as usize + (bits >> 9 & 1);
        let channels = if bits >> 6 & 3 == 3 { 1 } else { 2 };
        let stream = Stream { codec, rate_hz, channels, frame_len: frame_len as u64 };
        Some(Self { stream, bytes: slots * slot_bytes, payload: 0 })
    }

    /// An MP3 file may begin with a frame that holds a summary in place of audio. If this is one, returns the
    /// samples of delay before the recording.
    pub fn summary(&self, frame: &[u8]) -> Option<u64> {
        let side_info_len = match (self.stream.codec, self.stream.frame_len, self.stream.channels) {
            (CODEC_ID_MP3, 1_152, 2) => 32,
            (CODEC_ID_MP3, 576, 1) => 9,
            (CODEC_ID_MP3, ..) => 17,
            _ => return None,
        };
        let summary = tail(frame, 4 + side_info_len);
        if !summary.starts_with(b"Xing") && !summary.starts_with(b"Info") {
            return tail(frame, 36).starts_with(b"VBRI").then_some(0);
        }
        // Flags announce the counts of frames and bytes, a seek table and a quality. LAME's fields follow.
        let flags = big(summary, 4, 4)?;
        let fields = [4, 4, 100, 4].into_iter().enumerate().filter(|(bit, _)| flags >> bit & 1 == 1);
        let lame = tail(summary, 8 + fields.map(|(_, len)| len).sum::<usize>());
        let is_lame = [b"LAME", b"Lavf", b"Lavc"].iter().any(|encoder| lame.starts_with(*encoder));
        Some(big(lame, 21, 2).filter(|_| is_lame).map_or(0, |bits| (bits >> 4) + DECODER_DELAY))
    }
}
