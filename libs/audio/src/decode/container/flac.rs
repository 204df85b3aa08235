//! FLAC files, reduced to their stream information and frames.

use std::io::{Cursor, Read};

use symphonia::default::formats::FlacReader;

use super::bytes::{big, scan_to, tail};
use super::signature;
use crate::DecodeError;
use crate::decode::timeline::Clock;
use crate::decode::track::{Track, live_stream};

/// The magic number and the block of stream information, which always comes first.
const HEADER_LEN: usize = 42;
const FIRST_BLOCK: usize = 4;
const LAST_BLOCK_FLAG: u8 = 0x80;

/// Where the frames begin. If the blocks' lengths do not lead to one, the reader must search the metadata for it.
fn frames_start(file: &[u8]) -> usize {
    /// Keeps the walk short, since a failed one is not paid for by the bytes that it passed.
    const MOST_BLOCKS: usize = 1_024;
    let mut at = FIRST_BLOCK;
    for _ in 0..MOST_BLOCKS {
        match (tail(file, at), big(file, at + 1, 3)) {
            ([0xff, 0xf8 | 0xf9, ..], _) => return at.max(HEADER_LEN),
            (_, Some(len)) => at += 4 + len as usize,
            (_, None) => break,
        }
        if file.get(at..).is_none_or(signature::begins_file) {
            break;
        }
    }
    HEADER_LEN
}

/// Frames do not give their length, so the file runs until another begins.
pub fn len(bytes: &[u8]) -> usize {
    let start = frames_start(bytes);
    // FLAC's two sync words are also AAC's, and the equal frames of a long silence can pass for a run of those.
    let own_sync = if tail(bytes, start).starts_with(b"\xff\xf9") { b"\xff\xf9" } else { b"\xff\xf8" };
    scan_to(bytes, start, |rest| !rest.starts_with(own_sync) && signature::begins_file_or_stream(rest))
}

pub fn open(file: &[u8]) -> Result<Track<'_>, DecodeError> {
    let mut header = *file.first_chunk::<HEADER_LEN>().ok_or(DecodeError::CutHeader)?;
    header[FIRST_BLOCK] = LAST_BLOCK_FLAG;
    let frames = tail(file, frames_start(file));
    let reader = FlacReader::try_new(live_stream(Cursor::new(header).chain(frames)), Default::default())?;
    // A piece cut from a longer file keeps the numbers of its frames, and yet is played from its first.
    let is_piece = !matches!(frames, [0xff, _, _, _, 0, ..]);
    Ok(Track::of_reader(reader, Clock::Counted)?.counted_from((!is_piece).then_some(0.0)))
}
