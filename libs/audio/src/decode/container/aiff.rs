//! AIFF and AIFF-C files, reduced to their format and samples.

use std::io::{Cursor, Read};

use symphonia::core::errors::Error as SymphoniaError;
use symphonia::default::formats::AiffReader;

use super::bytes::big;
use super::{foreign, iff};
use crate::DecodeError;
use crate::decode::timeline::Clock;
use crate::decode::track::{Track, live_stream};

/// Where the common chunk of AIFF-C names its codec.
const CODEC: std::ops::Range<usize> = 18..22;

pub fn len(bytes: &[u8]) -> usize {
    let common_end = || iff::chunk(bytes, b"COMM", big).map(|common| common.end);
    iff::samples(bytes, b"SSND", big)
        .and_then(|sound| Some(sound.end.max(common_end()?)))
        .unwrap_or(bytes.len())
}

pub fn open(file: &[u8]) -> Result<Track<'_>, DecodeError> {
    let common =
        iff::chunk(file, b"COMM", big).and_then(|body| file.get(body)).ok_or(DecodeError::CutHeader)?;
    let sound = &file[iff::samples(file, b"SSND", big).ok_or(DecodeError::CutHeader)?];
    let size = |len: usize| (len as u32).to_be_bytes();
    let padding = &[0][..common.len() % 2];
    let chunks =
        [&file[8..12], b"COMM", &size(common.len()), common, padding, b"SSND", &size(sound.len())].concat();
    let header = [&b"FORM"[..], &size(chunks.len() + sound.len()), &chunks].concat();
    match (
        AiffReader::try_new(live_stream(Cursor::new(header).chain(sound)), Default::default()),
        common.get(CODEC),
    ) {
        (Err(SymphoniaError::Unsupported(_)), Some(codec)) => Err(foreign::refuse_codec(codec, "AIFF")),
        (reader, _) => Track::of_reader(reader?, Clock::Counted),
    }
}
