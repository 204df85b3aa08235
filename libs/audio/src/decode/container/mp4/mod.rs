//! MP4, m4a, 3GP and QuickTime files.
//!
//! The index points into the file by offset, so nothing can be cut out. What symphonia must not see, such as tags
//! and chapter tracks, is renamed as free space.

mod boxes;
mod timing;

use std::io::Cursor;
use std::ops::Range;

use symphonia::core::formats::FormatReader;
use symphonia::core::io::MediaSourceStream;
use symphonia::default::formats::IsoMp4Reader;

use self::boxes::{Atom, walk};
use self::timing::Timing;
use super::bytes::{big, tail};
use super::foreign;
use crate::DecodeError;
use crate::decode::codec::Decoder;
use crate::decode::codec::amr::Band;
use crate::decode::timeline::Clock;
use crate::decode::track::{self, Track, first_decodable};

/// Of a track header's flags.
const ENABLED: u64 = 1;

pub fn len(bytes: &[u8]) -> usize {
    walk(bytes).last().map_or(bytes.len(), |atom| atom.end)
}

pub fn open(file: &[u8]) -> Result<Track<'_>, DecodeError> {
    let moov = walk(file).find(|atom| atom.kind == b"moov" && atom.descend(&[b"trak"]).is_some());
    let moov = moov.ok_or(DecodeError::NoIndex)?;
    let is_sound = |trak: &Atom<'_>| {
        trak.descend(&[b"mdia", b"hdlr"]).is_some_and(|handler| tail(handler.body, 8).starts_with(b"soun"))
    };
    let flags = |trak: &Atom<'_>| big(trak.descend(&[b"tkhd"])?.body, 1, 3);
    let mut traks: Vec<_> = moov.all(b"trak").filter(is_sound).collect();
    traks.sort_by_cached_key(|trak| flags(trak).unwrap_or_default() & ENABLED == 0);
    first_decodable(traks.into_iter().map(|trak| open_track(file, moov, trak)))
}

fn open_track(file: &[u8], moov: Atom<'_>, trak: Atom<'_>) -> Result<Track<'static>, DecodeError> {
    let incomplete = || DecodeError::damaged("its MP4 track is incomplete");
    let id = trak.descend(&[b"tkhd"]).and_then(Atom::after_dates).ok_or_else(incomplete)? as u32;
    let codec = sample_entry(trak).ok_or_else(incomplete)?.kind;
    let source = MediaSourceStream::new(Box::new(Cursor::new(isolate(file, moov, trak))), Default::default());
    let reader = IsoMp4Reader::try_new(source, Default::default())?;
    let parameters = (reader.tracks().iter().find(|track| track.id == id))
        .and_then(|track| track.codec_params.as_ref()?.audio())
        .filter(|parameters| parameters.codec != Default::default());
    let decoder = match (codec, parameters) {
        (b"samr", _) => Decoder::amr(Band::NarrowBand)?,
        (b"sawb", _) => Decoder::amr(Band::WideBand)?,
        (_, Some(parameters)) => Decoder::new(parameters)?,
        (_, None) => return Err(foreign::refuse_codec(codec, "MP4")),
    };
    let moofs: Vec<_> = walk(file).filter(|atom| atom.kind == b"moof").collect();
    let mut timing = Timing::new(moov, trak, &moofs);
    // An index can claim billions of empty packets, or many tracks that share their bytes.
    let packets = track::packets(reader, id).scan(file.len(), move |bytes_left, packet| {
        *bytes_left = bytes_left.checked_sub(packet.coded.data.len().max(1))?;
        Some(timing.place(packet))
    });
    Ok(Track::new(decoder, Clock::Stamped, packets))
}

fn sample_entry(trak: Atom<'_>) -> Option<Atom<'_>> {
    trak.descend(&[b"mdia", b"minf", b"stbl", b"stsd"])?.children_after(8).next()
}

/// A copy of the file with true sizes, in which only what `chosen` needs is in view.
fn isolate(file: &[u8], moov: Atom<'_>, chosen: Atom<'_>) -> Vec<u8> {
    let mut copy = file.to_vec();
    for atom in walk(file) {
        match atom.kind {
            b"ftyp" | b"moof" => {}
            b"moov" if atom.start != moov.start => relabel(&mut copy, atom.start..atom.end, b"free"),
            // With a 64-bit size, which only a whole box is found to have.
            b"moov" if atom.end - atom.start > 8 + atom.body.len() => {}
            // symphonia would skip the whole of a box that claims to run past the end.
            b"mdat" | b"moov" => relabel(&mut copy, atom.start..atom.end, atom.kind),
            _ => relabel(&mut copy, atom.start..atom.end, b"free"),
        }
    }
    // A track's data in a fragment may be found only by the size of another's, so there the others must stay.
    let is_fragmented = moov.descend(&[b"mvex"]).is_some();
    let stays = |atom: &Atom<'_>| atom.kind == b"trak" && (is_fragmented || atom.start == chosen.start);
    keep_children(&mut copy, moov, |atom| matches!(atom.kind, b"mvhd" | b"mvex") || stays(atom));
    for trak in moov.children().filter(stays) {
        keep_children(&mut copy, trak, |atom| matches!(atom.kind, b"tkhd" | b"mdia"));
        if let Some(entry) = sample_entry(trak).filter(|_| trak.start != chosen.start) {
            relabel(&mut copy, entry.start..entry.end, b"free");
        }
    }
    copy
}

/// Frees all else in `parent`, including whatever follows a child with an impossible size.
fn keep_children(file: &mut [u8], parent: Atom<'_>, is_kept: impl Fn(&Atom<'_>) -> bool) {
    let mut start = parent.end - parent.body.len();
    for kept in parent.children().filter(is_kept) {
        relabel(file, start..kept.start, b"free");
        start = kept.end;
    }
    relabel(file, start..parent.end, b"free");
}

/// Makes a span into one box, if there is room for its header.
fn relabel(file: &mut [u8], span: Range<usize>, kind: &[u8]) {
    let size = (span.len() as u32).to_be_bytes();
    if let Some(header) = file[span].get_mut(..8) {
        header.copy_from_slice(&[&size, kind].concat());
    }
}
