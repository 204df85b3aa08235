//! Knowing where a file of a readable format begins.
//!
//! Each signature fixes 46 bits or more, well beyond its magic number, so audio does not imitate one by chance.

use super::bytes::{find, is_name, matches, scan_to};
use super::{frames, tags};
use crate::decode::codec::amr::Band;

#[derive(Clone, Copy)]
pub enum Format {
    Aiff,
    Amr(Band),
    Au,
    Caf,
    Flac,
    Matroska,
    Mp4,
    Ogg,
    ProgramStream,
    Wav,
}

const EBML: &[u8] = b"\x1a\x45\xdf\xa3";
const SIGNATURES: [(&[u8], Format); 11] = [
    (b"RIFF????WAVE", Format::Wav),
    (b"RF64????WAVE", Format::Wav),
    (b"FORM????AIF", Format::Aiff),
    (b"#!AMR\n", Format::Amr(Band::NarrowBand)),
    (b"#!AMR-WB\n", Format::Amr(Band::WideBand)),
    (b".snd\0\0??????\0\0\0", Format::Au),
    (b"caff\0\x01??desc", Format::Caf),
    (b"fLaC?\0\0\x22", Format::Flac),
    (b"\0\0??ftyp", Format::Mp4),
    (b"OggS\0\x02", Format::Ogg),
    (EBML, Format::Matroska),
];

impl Format {
    /// The format of bytes that are known to begin a file, even one that is cut short in its signature.
    pub fn of(file: &[u8]) -> Option<Self> {
        // Too short a mark to search for, and one that every packet of the stream repeats.
        if file.starts_with(b"\0\0\x01\xba") {
            return Some(Self::ProgramStream);
        }
        let fits = |signature: &[u8]| {
            matches(file, signature)
                || file.first() != Some(&0)
                    && file.len() >= 4
                    && signature.get(..file.len()).is_some_and(|start| matches(file, start))
        };
        SIGNATURES.into_iter().find(|(signature, _)| fits(signature)).map(|(_, format)| format)
    }
}

/// Whether a file, or the tag that leads one, begins here.
pub fn begins_file(bytes: &[u8]) -> bool {
    match bytes.first() {
        Some(b'I') => tags::id3v2_len(bytes).is_some(),
        Some(0x1a) => {
            let names = |kind| find(&bytes[..bytes.len().min(64)], 0, kind).is_some();
            bytes.starts_with(EBML) && (names(b"webm") || names(b"matroska"))
        }
        Some(first) => {
            SIGNATURES.iter().any(|(signature, _)| signature[0] == *first && matches(bytes, signature))
        }
        None => false,
    }
}

/// Where the next file begins, at `from` or later. Without one, the end.
pub fn next_file(bytes: &[u8], from: usize) -> usize {
    scan_to(bytes, from, begins_file)
}

/// What ends a compressed format that gives no length: a file, or bare MP3 or AAC, which has no signature.
pub fn begins_file_or_stream(bytes: &[u8]) -> bool {
    begins_file(bytes) || frames::begins_long_stream(bytes)
}

/// The end of the data that begins at `start`. It is as declared if a named chunk or another file follows it.
/// Otherwise the data may have been cut short, with another file joined on.
pub fn true_end(bytes: &[u8], start: usize, declared_end: usize) -> usize {
    let is_boundary =
        |after: &[u8]| after.is_empty() || after.get(..4).is_some_and(is_name) || begins_file(after);
    if bytes.get(declared_end..).is_some_and(is_boundary) {
        return declared_end;
    }
    let end = declared_end.min(bytes.len());
    (start..end).find(|&at| begins_file(&bytes[at..])).unwrap_or(end)
}
