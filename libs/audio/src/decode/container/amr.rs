//! AMR files (RFC 4867, section 5): a line that names the band, then frames.

use super::bytes::tail;
use crate::DecodeError;
use crate::decode::codec::Decoder;
use crate::decode::codec::amr::{Band, FRAME_S, frame_len};
use crate::decode::timeline::Clock;
use crate::decode::track::{Packet, Track};

/// Frames have no sync word, so after damage a header is believed only if this many in a row are the same.
const FRAMES_TO_SYNC: usize = 3;

pub fn open(file: &[u8], band: Band) -> Result<Track<'_>, DecodeError> {
    let mut rest = file.strip_prefix(band.storage_magic()).ok_or(DecodeError::CutHeader)?;
    let len_at = move |bytes: &[u8]| frame_len(band, *bytes.first()?);
    let begins_run = move |bytes: &[u8]| {
        let repeats = |len| (1..FRAMES_TO_SYNC).all(|frame| bytes.get(frame * len) == bytes.first());
        len_at(bytes).is_some_and(repeats)
    };
    let mut elapsed = 0;
    let packets = std::iter::from_fn(move || {
        if len_at(rest).is_none() {
            let lost_bytes = (1..rest.len()).find(|&at| begins_run(&rest[at..]))?;
            rest = tail(rest, lost_bytes);
            // The lost frames were most likely of the size of those around them, unless these are a pause.
            let len = len_at(rest)?;
            elapsed += if len > 1 { (lost_bytes + len / 2) / len } else { 1 };
        }
        let frame;
        (frame, rest) = rest.split_at_checked(len_at(rest)?)?;
        elapsed += 1;
        Some(Packet::at(frame, (elapsed - 1) as f64 * FRAME_S))
    });
    Ok(Track::new(Decoder::amr(band)?, Clock::Counted, packets))
}
