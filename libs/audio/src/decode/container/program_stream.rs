//! Taking the sound out of an MPEG program stream (`.mpg`, `.mpeg`), for which symphonia has no reader.

use std::ops::RangeInclusive;

use super::bytes::big;
use super::frames::{self, Stamp};
use super::{Play, signature};
use crate::DecodeError;

const START_CODE: &[u8] = &[0, 0, 1];
/// Streams from this one up have a length after their code.
const SYSTEM_HEADER: u8 = 0xbb;
/// Where a DVD keeps the audio that is not MPEG's.
const PRIVATE: u8 = 0xbd;
const AUDIO: RangeInclusive<u8> = 0xc0..=0xdf;
const VIDEO: RangeInclusive<u8> = 0xe0..=0xef;
const TICKS_PER_SECOND: f64 = 90_000.0;

/// Two program streams end to end are one, whose clock starts again.
pub fn len(bytes: &[u8]) -> usize {
    signature::next_file(bytes, 1)
}

/// Plays the first MPEG audio stream.
pub fn read(file: &[u8], play: Play<'_>) -> Result<(), DecodeError> {
    let (mut audio, mut stamps, mut chosen, mut rest) = (Vec::new(), Vec::new(), None, file);
    let (mut picture_s, mut has_private) = (None, false);
    while let Some(start) = rest.windows(START_CODE.len()).position(|bytes| bytes == START_CODE) {
        rest = &rest[start + START_CODE.len()..];
        let &[stream @ SYSTEM_HEADER..=u8::MAX, high, low, ref after @ ..] = rest else { continue };
        let packet;
        (packet, rest) = after.split_at(after.len().min(u16::from_be_bytes([high, low]).into()));
        let Some((time_s, payload)) = split(packet) else { continue };
        if AUDIO.contains(&stream) && *chosen.get_or_insert(stream) == stream {
            stamps.extend(time_s.map(|time_s| Stamp { offset: audio.len(), time_s }));
            audio.extend(payload);
        } else if VIDEO.contains(&stream) {
            picture_s = picture_s.or(time_s);
        }
        has_private |= stream == PRIVATE;
    }
    // The clock never starts at zero, so time is counted from the first picture or sound.
    let origin_s =
        picture_s.into_iter().chain(stamps.first().map(|stamp| stamp.time_s)).fold(f64::MAX, f64::min);
    stamps.iter_mut().for_each(|stamp| stamp.time_s -= origin_s);
    match (audio.is_empty(), has_private) {
        (false, _) => frames::read(&audio, &stamps, play),
        (true, true) => Err(DecodeError::Unsupported("DVD audio (Dolby Digital, DTS or LPCM)".into())),
        (true, false) => Err(DecodeError::NoAudioTrack),
    }
}

/// A packet's presentation time, if it has one, and its payload.
fn split(mut packet: &[u8]) -> Option<(Option<f64>, &[u8])> {
    // MPEG-2 gives its header's length.
    if packet.first()? >> 6 == 0b10 {
        let payload = packet.get(3 + usize::from(*packet.get(2)?)..)?;
        return Some((time_s(&packet[3..]).filter(|_| packet[1] >> 7 == 1), payload));
    }
    // MPEG-1 has stuffing, then perhaps a buffer size, then one time, two or none.
    loop {
        packet = match packet.first()? >> 4 {
            0xf => &packet[1..],
            0x4..=0x7 => packet.get(2..)?,
            0x3 => return Some((time_s(packet), packet.get(10..)?)),
            0x2 => return Some((time_s(packet), packet.get(5..)?)),
            _ => return Some((None, packet.get(1..)?)),
        };
    }
}

/// 33 bits, in groups of 3, 15 and 15 that each end with a marker bit.
fn time_s(field: &[u8]) -> Option<f64> {
    let bits = big(field, 0, 5)?;
    Some(
        ((bits >> 33 & 7) << 30 | (bits >> 17 & 0x7fff) << 15 | bits >> 1 & 0x7fff) as f64 / TICKS_PER_SECOND,
    )
}
