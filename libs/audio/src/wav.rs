//! WAV headers: writing ours, and replacing those of uploads with one that a strict reader accepts.

use super::DecodeError;

/// What a writer that cannot seek back puts in place of a size.
const UNKNOWN_SIZE: u32 = u32::MAX;
/// The fields that every `fmt ` chunk has: codec, channels, rate, byte rate, block size and depth.
const BASIC_FORMAT_LEN: usize = 16;

const INTEGER: u16 = 0x01;
const MS_ADPCM: u16 = 0x02;
const FLOAT: u16 = 0x03;
const A_LAW: u16 = 0x06;
const MU_LAW: u16 = 0x07;
const IMA_ADPCM: u16 = 0x11;
const EXTENSIBLE: u16 = 0xfffe;

/// The start of a 16-bit mono WAV file, whose length may not be known yet.
pub(super) fn mono_header(rate_hz: u32, samples: Option<usize>) -> Vec<u8> {
    header(&mono_format(rate_hz), samples.map(|samples| 2 * samples))
}

fn mono_format(rate_hz: u32) -> Vec<u8> {
    let (channels, block_bytes, bits) = (1u16, 2u16, 16u16);
    [
        &INTEGER.to_le_bytes()[..],
        &channels.to_le_bytes(),
        &rate_hz.to_le_bytes(),
        &rate_hz.saturating_mul(block_bytes.into()).to_le_bytes(),
        &block_bytes.to_le_bytes(),
        &bits.to_le_bytes(),
    ]
    .concat()
}

/// Everything before the samples. `format` is the body of the `fmt ` chunk, of even length.
pub(super) fn header(format: &[u8], data_len: Option<usize>) -> Vec<u8> {
    let size = |len: Option<usize>| len.and_then(|len| len.try_into().ok()).unwrap_or(UNKNOWN_SIZE);
    [
        &b"RIFF"[..],
        &size(data_len.map(|len| 20 + format.len() + len)).to_le_bytes(),
        b"WAVEfmt ",
        &size(Some(format.len())).to_le_bytes(),
        format,
        b"data",
        &size(data_len).to_le_bytes(),
    ]
    .concat()
}

/// Reduces a WAV file to its format and samples, with true sizes. Any other file is returned as it is.
pub(super) fn repair(mut file: Vec<u8>) -> Result<Vec<u8>, DecodeError> {
    if !matches!(file.get(..4), Some(b"RIFF" | b"RF64")) {
        return Ok(file);
    }
    if file.get(8..12).ok_or(DecodeError::CutHeader)? != b"WAVE" {
        return Err(DecodeError::UnknownFormat);
    }
    let mut format = None;
    let mut rest = &file[12..];
    let data_len = loop {
        let (name, len, body) = split_chunk(rest).ok_or(DecodeError::CutHeader)?;
        rest = body;
        if name == b"data" {
            break true_data_len(len, body);
        }
        rest = body.get(len.saturating_add(len % 2)..).ok_or(DecodeError::CutHeader)?;
        if name == b"fmt " {
            format = Some(&body[..len]);
        }
    };
    let header = header(&plain_format(format.unwrap_or_default())?, Some(data_len));
    let data_start = file.len() - rest.len();
    file.truncate(data_start + data_len);
    file.splice(..data_start, header);
    Ok(file)
}

/// Returns a chunk's name, its declared length and all the bytes from its body on.
fn split_chunk(bytes: &[u8]) -> Option<(&[u8; 4], usize, &[u8])> {
    let (name, rest) = bytes.split_first_chunk()?;
    let (len, body) = rest.split_first_chunk()?;
    Some((name, u32::from_le_bytes(*len) as usize, body))
}

/// Believes the declared length only if metadata follows it. Otherwise the samples run to the end.
fn true_data_len(declared: usize, body: &[u8]) -> usize {
    let is_metadata = |bytes: &[u8]| {
        let is_chunk = split_chunk(bytes).is_some_and(|(name, len, body)| {
            len <= body.len() && name.iter().all(|&byte| byte == b' ' || byte.is_ascii_graphic())
        });
        is_chunk || bytes.starts_with(b"ID3") || bytes.starts_with(b"TAG")
    };
    let Some(after) = body.get(declared..) else { return body.len() };
    // An odd length should be followed by a zero byte, which some writers leave out.
    let after = if declared % 2 == 1 { after.strip_prefix(&[0]).unwrap_or(after) } else { after };
    if after.is_empty() || is_metadata(after) { declared } else { body.len() }
}

/// Rewrites a `fmt ` body in its simplest form. Speaker positions and valid bits do not affect a mono mix.
fn plain_format(format: &[u8]) -> Result<Vec<u8>, DecodeError> {
    let incomplete = || DecodeError::Damaged("its WAV format chunk is missing or incomplete".into());
    let word_at = |at: usize| Some(u16::from_le_bytes(*format.get(at..)?.first_chunk()?));
    let layout = format.get(2..BASIC_FORMAT_LEN).ok_or_else(incomplete)?;
    let codec = match word_at(0) {
        // The true codec leads the sub-format GUID.
        Some(EXTENSIBLE) => word_at(24),
        codec => codec,
    };
    match codec.ok_or_else(incomplete)? {
        codec @ (INTEGER | FLOAT | A_LAW | MU_LAW) => Ok([&codec.to_le_bytes(), layout, &[0, 0]].concat()),
        MS_ADPCM | IMA_ADPCM => Ok(format.to_vec()),
        codec => Err(DecodeError::Unsupported(match codec {
            0x31 => "GSM audio in a WAV file".into(),
            0x55 => "MP3 audio in a WAV file".into(),
            _ => format!("WAV codec {codec:#06x}"),
        })),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::signals::{RATE_HZ, tone, wav_file};
    use crate::{decode, from_pcm16, to_pcm16};

    fn read(file: Vec<u8>) -> Vec<f32> {
        decode(file, RATE_HZ, 10).unwrap()
    }

    #[test]
    fn a_whole_file_has_true_sizes() {
        let expected = b"RIFF\x26\0\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\xc0\x5d\0\0\x80\xbb\0\0\x02\0\x10\0\
                         data\x02\0\0\0\0\x40";
        assert_eq!(wav_file(&[0.5], 24_000), expected);
    }

    #[test]
    fn wrong_sizes_are_read_to_the_end_of_the_file() {
        let samples = from_pcm16(&to_pcm16(&tone(440.0, RATE_HZ, 2_000)));
        let sizes = [0, 1, 36, 3_990, 3_999, 4_000, 4_001, 4_036, 4_044, 0x7fff_ffff, u32::MAX];
        for (riff_size, data_size) in sizes.into_iter().flat_map(|riff| sizes.map(|data| (riff, data))) {
            let mut file = wav_file(&samples, RATE_HZ);
            file[4..8].copy_from_slice(&riff_size.to_le_bytes());
            file[40..44].copy_from_slice(&data_size.to_le_bytes());
            assert!(read(file) == samples, "RIFF size {riff_size}, data size {data_size}");
        }
    }

    #[test]
    fn metadata_is_not_heard() {
        let trailers: [&[u8]; 3] = [b"LIST\x04\0\0\0INFO", b"ID3\x04\0\0\0\0\0\0", b"TAGA title"];
        for trailer in trailers {
            for samples in [&[][..], &[0.5, -0.25]] {
                let file = wav_file(samples, RATE_HZ);
                let odd_chunk = b"junk\x03\0\0\0abc\0";
                assert_eq!(read([&file[..36], odd_chunk, &file[36..], trailer].concat()), samples);
            }
        }
    }

    #[test]
    fn a_header_cut_anywhere_is_named() {
        for len in 4..44 {
            let file = wav_file(&[0.5], RATE_HZ)[..len].to_vec();
            assert_eq!(decode(file, RATE_HZ, 10), Err(DecodeError::CutHeader), "{len} bytes");
        }
    }
}
