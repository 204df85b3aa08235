//! Apple's Core Audio Format.
//!
//! symphonia's reader is not used: it refuses G.711, 8-bit samples, AMR, a file that is cut short, and one whose
//! writer has not yet given the length of its data.

use symphonia::core::codecs::audio::AudioCodecId;
use symphonia::core::codecs::audio::well_known::*;

use super::bytes::{big, is_name, tail};
use super::{foreign, signature};
use crate::DecodeError;
use crate::decode::codec::amr::Band;
use crate::decode::codec::gsm::Packing;
use crate::decode::codec::{Decoder, Ima4, Opus, parameters};
use crate::decode::timeline::Clock;
use crate::decode::track::{Packet, Track};

const FILE_HEADER_LEN: usize = 8;
const CHUNK_HEADER_LEN: usize = 12;
/// The data begins with a count of its edits.
const EDIT_COUNT_LEN: usize = 4;
/// The packet table begins with counts of packets, of valid frames, of priming frames and of padding frames.
const TABLE_HEADER_LEN: usize = 24;
/// In samples or in bytes, far more than any codec's.
const LONGEST_PACKET: u64 = 1 << 16;

/// Each chunk's name and body, and where it ends.
fn chunks(file: &[u8]) -> impl Iterator<Item = (&[u8], &[u8], usize)> {
    let mut at = FILE_HEADER_LEN;
    std::iter::from_fn(move || {
        let name =
            tail(file, at).get(..4).filter(|name| is_name(name) && !signature::begins_file(&file[at..]))?;
        let (start, len) = (at + CHUNK_HEADER_LEN, big(file, at + 4, 8)?);
        let declared_end = start.saturating_add(len as usize);
        at = match name {
            b"data" => signature::true_end(file, start, declared_end),
            b"pakt" => declared_end.min(file.len()),
            _ => Some(declared_end).filter(|&end| end <= file.len())?,
        };
        Some((name, &file[start..at], at))
    })
}

pub fn len(bytes: &[u8]) -> usize {
    chunks(bytes).last().map_or(bytes.len(), |(_, _, end)| end)
}

pub fn open(file: &[u8]) -> Result<Track<'_>, DecodeError> {
    let chunk = |wanted: &[u8; 4]| chunks(file).find(|(name, ..)| name == wanted).map(|(_, body, _)| body);
    let description = chunk(b"desc").and_then(Description::parse).ok_or(DecodeError::CutHeader)?;
    let data = tail(chunk(b"data").ok_or(DecodeError::CutHeader)?, EDIT_COUNT_LEN);
    let decoder = description.decoder(chunk(b"kuki"))?;
    let Description { rate_hz, packet_bytes, packet_len, .. } = description;
    // A decoder of MPEG audio or Opus takes one packet at a time, even if all are of a size.
    let is_blocks =
        matches!(description.codec, b"lpcm" | b"ulaw" | b"alaw" | b"ima4" | b"agsm" | b"ms\0\x31");
    if is_blocks && packet_bytes <= LONGEST_PACKET {
        return Ok(Track::of_blocks(decoder, data, packet_bytes as usize));
    }

    let missing = DecodeError::damaged("its CAF packet table is missing");
    let table = chunk(b"pakt").or((packet_bytes > 0 && packet_len > 0).then_some(&[])).ok_or(missing)?;
    let priming = big(table, 16, 4).filter(|&priming| priming <= LONGEST_PACKET).unwrap_or_default();
    let (mut data, mut table, mut elapsed) = (data, tail(table, TABLE_HEADER_LEN), -(priming as f64));
    let packets = std::iter::from_fn(move || {
        // The table lists only what varies.
        let mut field = |fixed| if fixed > 0 { Some(fixed) } else { take_varint(&mut table) };
        let (bytes, len) = (field(packet_bytes)?, field(packet_len)?);
        let packet = Packet::at(data.split_off(..bytes as usize)?, elapsed / f64::from(rate_hz));
        elapsed += len as f64;
        Some(packet)
    });
    Ok(Track::new(decoder, Clock::Stamped, packets))
}

/// Seven bits a byte, with the top bit set on all but the last.
fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let digits = bytes.split_off(..=bytes.iter().take(5).position(u8::is_ascii)?)?;
    Some(digits.iter().fold(0, |value, digit| value << 7 | u64::from(digit & 0x7f)))
}

struct Description<'a> {
    rate_hz: u32,
    codec: &'a [u8],
    flags: u64,
    /// Zero if it varies, as is `packet_len`, which counts the samples of one channel.
    packet_bytes: u64,
    packet_len: u64,
    channels: u32,
}

impl<'a> Description<'a> {
    fn parse(body: &'a [u8]) -> Option<Self> {
        Some(Self {
            rate_hz: (f64::from_bits(big(body, 0, 8)?).round() as u32).max(1),
            codec: body.get(8..12)?,
            flags: big(body, 12, 4)?,
            packet_bytes: big(body, 16, 4)?,
            packet_len: big(body, 20, 4)?.min(LONGEST_PACKET),
            channels: big(body, 24, 4)? as u32,
        })
    }

    fn decoder(&self, cookie: Option<&[u8]>) -> Result<Decoder, DecodeError> {
        let refusal = || foreign::refuse_codec(self.codec, "CAF");
        let plain = |codec| parameters(codec, self.rate_hz, self.channels);
        let parameters = match (self.codec, self.channels) {
            (b"opus", _) => return Ok(Decoder::Opus(Opus::headerless(self.channels as usize, 0)?.into())),
            (b"ima4", _) => return Ok(Decoder::Ima4(Ima4::new(self.rate_hz, self.channels)?)),
            (b"samr", 1) => return Decoder::amr(Band::NarrowBand),
            (b"agsm", 1) => return Ok(Decoder::gsm(Packing::Marked, self.rate_hz)),
            (b"ms\0\x31", 1) => return Ok(Decoder::gsm(Packing::Paired, self.rate_hz)),
            (b"lpcm", _) => plain(self.pcm_codec().ok_or_else(refusal)?)?,
            (b"ulaw", _) => plain(CODEC_ID_PCM_MULAW)?,
            (b"alaw", _) => plain(CODEC_ID_PCM_ALAW)?,
            (b".mp2", _) => plain(CODEC_ID_MP2)?,
            (b".mp3", _) => plain(CODEC_ID_MP3)?,
            (b"aac ", _) => plain(CODEC_ID_AAC)?,
            (b"alac", _) => plain(CODEC_ID_ALAC)?.with_extra_data(alac_config(cookie).into()).clone(),
            _ => return Err(refusal()),
        };
        Decoder::new(&parameters)
    }

    fn pcm_codec(&self) -> Option<AudioCodecId> {
        let (is_float, is_little_endian) = (self.flags & 1 != 0, self.flags & 2 != 0);
        let orders = match (is_float, self.packet_bytes.checked_div(self.channels.into())?) {
            (false, 1) => [CODEC_ID_PCM_S8; 2],
            (false, 2) => [CODEC_ID_PCM_S16BE, CODEC_ID_PCM_S16LE],
            (false, 3) => [CODEC_ID_PCM_S24BE, CODEC_ID_PCM_S24LE],
            (false, 4) => [CODEC_ID_PCM_S32BE, CODEC_ID_PCM_S32LE],
            (true, 4) => [CODEC_ID_PCM_F32BE, CODEC_ID_PCM_F32LE],
            (true, 8) => [CODEC_ID_PCM_F64BE, CODEC_ID_PCM_F64LE],
            _ => return None,
        };
        Some(orders[usize::from(is_little_endian)])
    }
}

/// The decoder's 24 bytes, without the two QuickTime atoms that older writers put before them.
fn alac_config(cookie: Option<&[u8]>) -> &[u8] {
    let cookie = cookie.unwrap_or_default();
    let config = if tail(cookie, 4).starts_with(b"frma") { tail(cookie, 24) } else { cookie };
    config.get(..24).unwrap_or(config)
}
