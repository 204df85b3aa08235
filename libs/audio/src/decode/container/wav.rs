//! WAV files, reduced to their format and samples under a header that a strict reader accepts.

use std::io::{Cursor, Read};

use symphonia::default::formats::WavReader;

use super::bytes::little;
use super::{Play, frames, iff};
use crate::DecodeError;
use crate::decode::codec::Decoder;
use crate::decode::codec::gsm::Packing;
use crate::decode::timeline::Clock;
use crate::decode::track::{Track, live_stream};

/// The fields that every `fmt ` chunk has: codec, channels, rate, byte rate, block size and depth.
const BASIC_FORMAT_LEN: usize = 16;

const INTEGER: u16 = 0x01;
const MS_ADPCM: u16 = 0x02;
const FLOAT: u16 = 0x03;
const A_LAW: u16 = 0x06;
const MU_LAW: u16 = 0x07;
const IMA_ADPCM: u16 = 0x11;
const GSM: u16 = 0x31;
const MP2: u16 = 0x50;
const MP3: u16 = 0x55;
const G722: u16 = 0x65;
/// The tag that ffmpeg writes.
const G722_OTHER: u16 = 0x028f;
const EXTENSIBLE: u16 = 0xfffe;

pub fn len(bytes: &[u8]) -> usize {
    let format_end = || iff::chunk(bytes, b"fmt ", little).map(|format| format.end);
    iff::samples(bytes, b"data", little)
        .and_then(|data| Some(data.end.max(format_end()?)))
        .unwrap_or(bytes.len())
}

pub fn read(file: &[u8], play: Play<'_>) -> Result<(), DecodeError> {
    let data = &file[iff::samples(file, b"data", little).ok_or(DecodeError::CutHeader)?];
    let incomplete = || DecodeError::damaged("its WAV format chunk is missing or incomplete");
    let format = iff::chunk(file, b"fmt ", little).and_then(|body| file.get(body)).ok_or_else(incomplete)?;
    let layout = format.get(2..BASIC_FORMAT_LEN).ok_or_else(incomplete)?;
    let word_at = |at| little(format, at, 2).map(|word| word as u16).ok_or_else(incomplete);
    let codec = match word_at(0)? {
        // The true codec leads the sub-format GUID.
        EXTENSIBLE => word_at(24)?,
        codec => codec,
    };
    let through_symphonia = |format: &[u8]| {
        let plain = Cursor::new(crate::wav::header(format, Some(data.len()))).chain(data);
        Track::of_reader(WavReader::try_new(live_stream(plain), Default::default())?, Clock::Counted)
    };
    match (codec, word_at(2)?) {
        // Speaker positions and valid bits do not affect a mono mix.
        (INTEGER | FLOAT | A_LAW | MU_LAW, _) => {
            play(through_symphonia(&[&codec.to_le_bytes(), layout, &[0, 0]].concat())?)
        }
        (MS_ADPCM | IMA_ADPCM, _) => play(through_symphonia(format)?),
        (MP2 | MP3, _) => frames::read(data, &[], play),
        (GSM, 1) => {
            let rate_hz = little(format, 4, 4).ok_or_else(incomplete)? as u32;
            play(super::gsm::track(data, Packing::Paired, rate_hz))
        }
        (G722 | G722_OTHER, 1) => play(Track::of_blocks(Decoder::g722(), data, 1)),
        _ => Err(DecodeError::Unsupported(match missing_codec_name(codec) {
            Some(name) => format!("{name} in a WAV file"),
            None => format!("WAV codec {codec:#06x}"),
        })),
    }
}

fn missing_codec_name(codec: u16) -> Option<&'static str> {
    Some(match codec {
        GSM => "multichannel GSM",
        G722 | G722_OTHER => "multichannel G.722",
        0x10 | 0x17 => "Dialogic ADPCM",
        0x14 | 0x42 | 0x0111 | 0xa100 => "G.723",
        0x20 => "Yamaha ADPCM",
        0x22 => "TrueSpeech",
        0x40 | 0x45 | 0x64 => "G.726",
        0x57 | 0x58 => "AMR",
        0x83 | 0x0133 => "G.729",
        0xff | 0x1600 | 0x1610 | 0x706d => "AAC",
        0x0160..=0x0163 => "WMA",
        0x2000 => "Dolby Digital audio",
        0x2001 => "DTS audio",
        0xa109 => "Speex",
        _ => return None,
    })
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
