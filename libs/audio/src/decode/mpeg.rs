//! Taking the sound out of an MPEG program stream (`.mpg`, `.mpeg`).
//!
//! symphonia has no reader for these. It finds most of the audio frames all the same, but loses each one that is
//! split between two packets.

use super::DecodeError;

const START_CODE: &[u8] = &[0, 0, 1];
const PACK: u8 = 0xba;
/// Streams from this one up have a length after their code.
const SYSTEM_HEADER: u8 = 0xbb;
const AUDIO: std::ops::RangeInclusive<u8> = 0xc0..=0xdf;

/// The first MPEG audio stream of a program stream. Any other file is returned as it is.
pub(super) fn unwrap(file: Vec<u8>) -> Result<Vec<u8>, DecodeError> {
    if file.strip_prefix(START_CODE).and_then(<[u8]>::first) != Some(&PACK) {
        return Ok(file);
    }
    let (mut audio, mut chosen, mut rest) = (Vec::new(), None, &file[..]);
    while let Some(start) = rest.windows(START_CODE.len()).position(|bytes| bytes == START_CODE) {
        rest = &rest[start + START_CODE.len()..];
        let &[stream @ SYSTEM_HEADER..=u8::MAX, high, low, ref after @ ..] = rest else { continue };
        let packet;
        (packet, rest) = after.split_at(after.len().min(u16::from_be_bytes([high, low]).into()));
        if AUDIO.contains(&stream) && *chosen.get_or_insert(stream) == stream {
            audio.extend(payload(packet).unwrap_or_default());
        }
    }
    if audio.is_empty() { Err(DecodeError::NoAudioTrack) } else { Ok(audio) }
}

fn payload(mut packet: &[u8]) -> Option<&[u8]> {
    // MPEG-2 gives its header's length.
    if packet.first()? >> 6 == 0b10 {
        return packet.get(3 + usize::from(*packet.get(2)?)..);
    }
    // MPEG-1 has stuffing, then perhaps a buffer size, then one time, two or none.
    loop {
        packet = match packet.first()? >> 4 {
            0xf => &packet[1..],
            0x4..=0x7 => packet.get(2..)?,
            0x3 => return packet.get(10..),
            0x2 => return packet.get(5..),
            _ => return packet.get(1..),
        };
    }
}
