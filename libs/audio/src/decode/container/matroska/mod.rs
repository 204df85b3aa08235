//! Matroska and WebM files, rewritten as a live stream of one track.
//!
//! symphonia's reader stops for good at the first damaged element, and takes a track that has no default flag for
//! one that is not the default, though the flag is set unless the file clears it.

mod ebml;

use std::io::Cursor;

use symphonia::default::formats::MkvReader;

use self::ebml::*;
use super::bytes::big;
use super::{foreign, signature};
use crate::DecodeError;
use crate::decode::timeline::{self, Clock};
use crate::decode::track::{Track, first_decodable, live_stream};

const DOC_TYPE: u32 = 0x4282;
const TIMESTAMP_SCALE: u32 = 0x2a_d7b1;
const MUXING_APP: u32 = 0x4d80;
const WRITING_APP: u32 = 0x5741;
const BLOCK: u32 = 0xa1;
const TRACK_ENTRY: u32 = 0xae;
const TRACK_NUMBER: u32 = 0xd7;
const TRACK_UID: u32 = 0x73c5;
const TRACK_TYPE: u32 = 0x83;
const FLAG_ENABLED: u32 = 0xb9;
const FLAG_DEFAULT: u32 = 0x88;
const CODEC_ID: u32 = 0x86;
/// The above that a reader needs, then the codec's private data and delay, a frame's duration, and the audio's
/// rate and channels.
const DESCRIPTION: [u32; 7] = [TRACK_NUMBER, TRACK_TYPE, CODEC_ID, 0x63a2, 0x56aa, 0x23_e383, 0xe1];

const AUDIO_TYPE: u64 = 2;
const DEFAULT_TICK_NS: u64 = 1_000_000;

pub fn len(bytes: &[u8]) -> usize {
    walk(bytes).last().map_or_else(|| signature::next_file(bytes, 1), |element| element.end)
}

pub fn open(file: &[u8]) -> Result<Track<'_>, DecodeError> {
    let find = |id| walk(file).find(|element| element.id == id);
    let tracks = find(TRACKS).ok_or(DecodeError::CutHeader)?;
    let tick_ns = find(INFO).and_then(|info| integer(info, TIMESTAMP_SCALE)).unwrap_or(DEFAULT_TICK_NS);
    let mut entries: Vec<_> =
        tracks.children().filter(|&entry| integer(entry, TRACK_TYPE) == Some(AUDIO_TYPE)).collect();
    entries.sort_by_cached_key(|&entry| {
        [FLAG_ENABLED, FLAG_DEFAULT].map(|flag| integer(entry, flag) == Some(0))
    });
    first_decodable(entries.into_iter().map(|entry| open_track(file, entry, tick_ns)))
}

fn integer(parent: Element<'_>, id: u32) -> Option<u64> {
    parent.child(id)?.integer()
}

fn open_track(file: &[u8], entry: Element<'_>, tick_ns: u64) -> Result<Track<'static>, DecodeError> {
    let codec = entry.child(CODEC_ID).map_or(&[][..], |codec| codec.body);
    if foreign::codec_name(codec).is_some() {
        return Err(foreign::refuse_codec(codec, "Matroska"));
    }
    let mut stream = header(entry, tick_ns);
    let earliest_ticks = copy_blocks(file, integer(entry, TRACK_NUMBER), &mut stream);
    let reader = MkvReader::try_new(live_stream(Cursor::new(stream)), Default::default())?;
    match Track::of_reader(reader, Clock::Stamped) {
        Err(DecodeError::NoAudioTrack) => Err(foreign::refuse_codec(codec, "Matroska")),
        track => Ok(track?.counted_from(Some(timeline::origin_s(earliest_ticks * tick_ns as f64 / 1e9)))),
    }
}

/// All that comes before the first block.
fn header(entry: Element<'_>, tick_ns: u64) -> Vec<u8> {
    let element = |id, body: &[u8]| write(id, Some(body));
    let kept = entry.children().filter(|child| DESCRIPTION.contains(&child.id));
    let mut description = element(TRACK_UID, &[1]);
    description.extend(kept.flat_map(|child| element(child.id, child.body)));
    let info = [
        element(TIMESTAMP_SCALE, &tick_ns.to_be_bytes()),
        element(MUXING_APP, b"-"),
        element(WRITING_APP, b"-"),
    ];
    [
        element(EBML, &element(DOC_TYPE, b"matroska")),
        write(SEGMENT, None),
        element(INFO, &info.concat()),
        element(TRACKS, &element(TRACK_ENTRY, &description)),
        cluster(0),
    ]
    .concat()
}

/// Appends one track's blocks, and returns the time of the first block of any track.
fn copy_blocks(file: &[u8], number: Option<u64>, stream: &mut Vec<u8>) -> f64 {
    let (mut cluster_ticks, mut written_ticks, mut earliest_ticks) = (0, 0, None);
    let (mut last_end, mut follows_damage) = (0, false);
    for element in walk(file) {
        follows_damage |= element.start != std::mem::replace(&mut last_end, element.end);
        if element.id == TIMESTAMP {
            // symphonia ends the file at a time that overflows.
            cluster_ticks = element.integer().filter(|ticks| ticks >> 62 == 0).unwrap_or(cluster_ticks);
        }
        let Some(block) = Block::of(element) else { continue };
        earliest_ticks.get_or_insert(cluster_ticks as f64 + f64::from(block.offset_ticks));
        if Some(block.track) != number {
            continue;
        }
        if std::mem::replace(&mut written_ticks, cluster_ticks) != cluster_ticks {
            stream.extend(cluster(cluster_ticks));
        }
        if std::mem::take(&mut follows_damage) {
            // An empty block marks the loss. It must not share the time of the next, as laced frames do.
            stream.extend(write(SIMPLE_BLOCK, Some(&[block.track_field, b"\x7f\xff\0"].concat())));
        }
        stream.extend(write(SIMPLE_BLOCK, Some(block.bytes)));
    }
    earliest_ticks.unwrap_or_default()
}

fn cluster(ticks: u64) -> Vec<u8> {
    [write(CLUSTER, None), write(TIMESTAMP, Some(&ticks.to_be_bytes()))].concat()
}

/// It begins with its track, its time from the cluster's, and a byte of flags.
struct Block<'a> {
    bytes: &'a [u8],
    track_field: &'a [u8],
    track: u64,
    offset_ticks: i16,
}

impl<'a> Block<'a> {
    fn of(element: Element<'a>) -> Option<Self> {
        let bytes = match element.id {
            SIMPLE_BLOCK => element.body,
            BLOCK_GROUP => element.child(BLOCK)?.body,
            _ => return None,
        };
        let (track, width) = varint(bytes)?;
        let offset_ticks = (big(bytes, width, 3)? >> 8) as i16;
        Some(Self { bytes, track_field: &bytes[..width], track, offset_ticks })
    }
}
