//! Ogg files (RFC 3533). Each link of a chain is a file of its own.

use std::io::Cursor;
use std::ops::Range;

use symphonia::core::checksum::Crc32;
use symphonia::core::io::Monitor;
use symphonia::default::formats::OggReader;

use super::bytes::tail;
use super::{foreign, signature};
use crate::DecodeError;
use crate::decode::codec::Opus;
use crate::decode::timeline::{self, Clock};
use crate::decode::track::{Track, first_decodable, live_stream};

const CAPTURE: &[u8] = b"OggS\0";
const FLAGS: usize = 5;
const FIRST_PAGE_FLAG: u8 = 2;
const SERIAL: Range<usize> = 14..18;
const CHECKSUM: Range<usize> = 22..26;
/// Up to the table of segments, whose length is its last byte.
const HEADER_LEN: usize = 27;

#[derive(Clone, Copy)]
struct Page<'a> {
    header: &'a [u8],
    body: &'a [u8],
    /// In the file.
    end: usize,
}

impl<'a> Page<'a> {
    fn at(file: &'a [u8], start: usize) -> Option<Self> {
        let bytes = file.get(start..).filter(|bytes| bytes.starts_with(CAPTURE))?;
        let (header, rest) = bytes.split_at_checked(HEADER_LEN + usize::from(*bytes.get(HEADER_LEN - 1)?))?;
        let body = rest.get(..header[HEADER_LEN..].iter().map(|&len| usize::from(len)).sum())?;
        Some(Self { header, body, end: start + header.len() + body.len() })
    }

    fn is_first(&self) -> bool {
        self.header[FLAGS] & FIRST_PAGE_FLAG != 0
    }
}

/// The pages of one link, passing over whatever lies between them.
fn pages(file: &[u8]) -> impl Iterator<Item = Page<'_>> {
    let is_boundary =
        |at: usize| tail(file, at).starts_with(CAPTURE) || signature::begins_file(tail(file, at));
    let (mut at, mut has_begun) = (0, false);
    std::iter::from_fn(move || {
        loop {
            let page = Page::at(file, at);
            let is_first = page.is_some_and(|page| page.is_first());
            if at == file.len() || at > 0 && (has_begun || !is_first) && signature::begins_file(&file[at..]) {
                return None;
            }
            has_begun |= !is_first;
            let end = page.map(|page| page.end).filter(|&end| end == file.len() || is_boundary(end));
            at = end.or_else(|| (at + 1..file.len()).find(|&at| is_boundary(at))).unwrap_or(file.len());
            // One that runs over what follows it was cut short.
            if let Some(page) = page.filter(|page| page.end <= at) {
                return Some(page);
            }
        }
    })
}

pub fn len(bytes: &[u8]) -> usize {
    pages(bytes).last().map_or_else(|| signature::next_file(bytes, 1), |page| page.end)
}

pub fn open(file: &[u8]) -> Result<Track<'_>, DecodeError> {
    pages(file).next().ok_or(DecodeError::CutHeader)?;
    let streams = pages(file).take_while(Page::is_first).filter_map(|first| {
        let is_known =
            [&b"OpusHead"[..], b"\x01vorbis", b"\x7fFLAC"].iter().any(|id| first.body.starts_with(id));
        match foreign::codec_name(first.body) {
            Some(name) => Some(Err(DecodeError::Unsupported(name.into()))),
            None => is_known.then(|| open_stream(file, first)),
        }
    });
    first_decodable(streams)
}

fn open_stream(file: &[u8], first: Page<'_>) -> Result<Track<'static>, DecodeError> {
    // symphonia passes over a stream whose channels it cannot place, and then finds the file cut short.
    let delay_s = if first.body.starts_with(b"OpusHead") { Opus::new(first.body)?.delay_s() } else { 0.0 };
    let mut stream = Vec::new();
    for page in pages(file).filter(|page| page.header[SERIAL] == first.header[SERIAL]) {
        stream.extend(mend(page));
    }
    let reader = OggReader::try_new(live_stream(Cursor::new(stream)), Default::default())?;
    // A capture of a broadcast keeps the broadcast's positions, so audio starts late only beside another stream.
    let (is_alone, mut origin_s) = (pages(file).take_while(Page::is_first).nth(1).is_none(), None);
    Ok(Track::of_reader(reader, Clock::Stamped)?.retimed(move |start_s| {
        let origin_s = origin_s.get_or_insert(if is_alone { start_s } else { timeline::origin_s(start_s) });
        // Positions count the encoder's delay, which is not played.
        (start_s - *origin_s - delay_s).max(0.0)
    }))
}

/// Empties Opus's comments and renews the checksum. For one wrong bit symphonia would drop a second of audio, and
/// then play the next page in its place.
fn mend(page: Page<'_>) -> Vec<u8> {
    let mut bytes = [page.header, page.body].concat();
    if page.body.starts_with(b"OpusTags") {
        // The length of the vendor's name, and the count of comments.
        bytes[page.header.len()..].iter_mut().skip(8).take(8).for_each(|byte| *byte = 0);
    }
    bytes[CHECKSUM].fill(0);
    let mut checksum = Crc32::new(0);
    checksum.process_buf_bytes(&bytes);
    bytes[CHECKSUM].copy_from_slice(&checksum.crc().to_le_bytes());
    bytes
}
