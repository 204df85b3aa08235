//! Sun's `.au` files: six big-endian words, a note, then the samples.

use symphonia::core::codecs::audio::well_known::*;

use super::bytes::{big, tail};
use super::signature;
use crate::DecodeError;
use crate::decode::codec::{Decoder, parameters};
use crate::decode::track::Track;

const HEADER_LEN: usize = 24;

/// The offset of the samples, their length, their encoding, their rate and their channels.
fn header(file: &[u8]) -> Option<[u32; 5]> {
    let header = file.get(..HEADER_LEN)?;
    Some([4, 8, 12, 16, 20].map(|at| big(header, at, 4).unwrap_or_default() as u32))
}

/// A writer that cannot seek back gives a length of zero, or one that runs past the end.
pub fn len(bytes: &[u8]) -> usize {
    let Some([start, len, ..]) = header(bytes) else { return bytes.len() };
    let end = if len == 0 { usize::MAX } else { (start as usize).saturating_add(len as usize) };
    signature::true_end(bytes, HEADER_LEN, end)
}

pub fn open(file: &[u8]) -> Result<Track<'_>, DecodeError> {
    let [start, _, encoding, rate_hz, channels] = header(file).ok_or(DecodeError::CutHeader)?;
    let data = tail(file, start as usize);
    let (codec, sample_bytes) = match encoding {
        1 => (CODEC_ID_PCM_MULAW, 1),
        2 => (CODEC_ID_PCM_S8, 1),
        3 => (CODEC_ID_PCM_S16BE, 2),
        4 => (CODEC_ID_PCM_S24BE, 3),
        5 => (CODEC_ID_PCM_S32BE, 4),
        6 => (CODEC_ID_PCM_F32BE, 4),
        7 => (CODEC_ID_PCM_F64BE, 8),
        24 if channels == 1 => return Ok(Track::of_blocks(Decoder::g722(), data, 1)),
        27 => (CODEC_ID_PCM_ALAW, 1),
        23 | 25 | 26 => return Err(DecodeError::Unsupported("G.726 in a Sun AU file".into())),
        _ => return Err(DecodeError::Unsupported(format!("encoding {encoding} in a Sun AU file"))),
    };
    let decoder = Decoder::new(&parameters(codec, rate_hz, channels)?)?;
    Ok(Track::of_blocks(decoder, data, sample_bytes * channels as usize))
}
