//! Finding the chunks of a WAV or AIFF file, whose sizes are often wrong.

use std::ops::Range;

use super::bytes::{find, is_name, tail};
use super::{frames, signature};

const FILE_HEADER_LEN: usize = 12;
const CHUNK_HEADER_LEN: usize = 8;
/// No writer puts more before the samples.
const MOST_CHUNKS: usize = 256;

/// Reads an integer in the file's byte order.
type Order = fn(&[u8], usize, usize) -> Option<u64>;

/// The name and declared length of the chunk at the start.
fn header(bytes: &[u8], order: Order) -> Option<(&[u8], usize)> {
    Some((bytes.get(..4).filter(|name| is_name(name))?, order(bytes, 4, 4)? as usize))
}

/// The body of the first chunk of this name, as declared. If a chunk before it lies about its size, the name is
/// searched for.
pub fn chunk(file: &[u8], wanted: &[u8; 4], order: Order) -> Option<Range<usize>> {
    let mut at = FILE_HEADER_LEN;
    let walked = (0..MOST_CHUNKS).map_while(|_| {
        let (start, (name, len)) = (at, header(tail(file, at), order)?);
        at = at.saturating_add(CHUNK_HEADER_LEN + len % 2).saturating_add(len);
        Some((start, name))
    });
    let found = { walked }.find(|(_, name)| name == wanted).map(|(start, _)| start);
    let start = found.or_else(|| find(file, FILE_HEADER_LEN, wanted))?;
    let body = start + CHUNK_HEADER_LEN;
    Some(body..body.saturating_add(header(&file[start..], order)?.1))
}

/// Believes the declared end of the samples only if metadata or another file follows it. Otherwise they run on.
pub fn samples(file: &[u8], name: &[u8; 4], order: Order) -> Option<Range<usize>> {
    let declared = chunk(file, name, order)?;
    let is_boundary = |after: &[u8]| {
        after.is_empty()
            || header(after, order).is_some_and(|(_, len)| len <= after.len() - CHUNK_HEADER_LEN)
            || [&b"ID3"[..], b"id3 ", b"TAG", b"APETAGEX", b"LIST"].iter().any(|tag| after.starts_with(tag))
            || signature::begins_file(after)
            || !declared.is_empty() && frames::begins_stream(after)
    };
    // An odd length should be followed by a zero byte, which some writers leave out.
    let is_true = file.get(declared.end..).is_some_and(|after| {
        is_boundary(after) || declared.len() % 2 == 1 && after.strip_prefix(&[0]).is_some_and(is_boundary)
    });
    Some(if is_true { declared } else { declared.start..signature::next_file(file, declared.start) })
}
