//! When the packets of an MP4 track are played. symphonia only adds up their durations, and so misses both the
//! time at which each fragment begins and the edit list.

use super::boxes::Atom;
use crate::decode::container::bytes::{big, tail};
use crate::decode::timeline;
use crate::decode::track::Packet;

/// A decoder needs some of the audio before an edit, to start cleanly. Anything earlier is not decoded.
const PRE_ROLL_S: f64 = 0.5;
/// A list with more is read no further, since each costs a pre-roll.
const MOST_EDITS: usize = 1_000;
/// Of those that are asked when they start, since each may cost a pass over the fragments.
const MOST_TRACKS: usize = 16;

/// A stretch of the media, and when it is played.
#[derive(Clone, Copy, Default)]
struct Edit {
    media_s: f64,
    len_s: f64,
    played_s: f64,
}

pub struct Timing {
    /// The index of each fragment's first packet, and its time in the media. The next is last, as in `edits`.
    fragments: Vec<(u64, f64)>,
    edits: Vec<Edit>,
    origin_s: f64,
    index: u64,
    /// From symphonia's time to the media's.
    shift_s: f64,
    /// The time of the last packet that bore one.
    media_s: f64,
}

impl Timing {
    pub fn new(moov: Atom<'_>, trak: Atom<'_>, moofs: &[Atom<'_>]) -> Self {
        let traks = moov.all(b"trak").take(MOST_TRACKS).chain([trak]);
        let earliest_s = traks.map(|trak| start_s(moov, trak, moofs)).fold(f64::MAX, f64::min);
        let (mut fragments, mut edits): (Vec<_>, _) =
            (fragments(trak, moofs).collect(), edits(moov, trak).unwrap_or_default());
        fragments.reverse();
        edits.reverse();
        Self {
            fragments,
            edits,
            origin_s: timeline::origin_s(earliest_s),
            index: 0,
            shift_s: 0.0,
            media_s: 0.0,
        }
    }

    /// Takes each packet in turn. One that no edit plays is skipped.
    pub fn place(&mut self, mut packet: Packet) -> Packet {
        if packet.is_skipped {
            return packet;
        }
        let summed_s = packet.start_s.unwrap_or(self.media_s - self.shift_s);
        while let Some((_, start_s)) = self.fragments.pop_if(|(first, _)| *first <= self.index) {
            self.shift_s = start_s - summed_s;
        }
        self.index += 1;
        self.media_s = summed_s + self.shift_s;
        // The last edit runs on, since writers often leave its length at zero or at that of one fragment.
        while let [_, .., edit] = self.edits[..]
            && self.media_s >= edit.media_s + edit.len_s
        {
            self.edits.pop();
        }
        let edit = self.edits.last().copied().unwrap_or_default();
        packet.hidden_s = (edit.media_s - self.media_s).max(0.0);
        let played_s = edit.played_s + self.media_s + packet.hidden_s - edit.media_s;
        packet.start_s = packet.start_s.map(|_| played_s - self.origin_s);
        packet.is_skipped = packet.hidden_s > PRE_ROLL_S;
        packet
    }
}

fn ticks_per_second(header: Atom<'_>) -> Option<f64> {
    header.after_dates().filter(|&scale| scale > 0).map(|scale| scale as f64)
}

/// When a track's first packet is played.
fn start_s(moov: Atom<'_>, trak: Atom<'_>, moofs: &[Atom<'_>]) -> f64 {
    let media_s =
        fragments(trak, moofs).next().filter(|(first, _)| *first == 0).map_or(0.0, |(_, time_s)| time_s);
    let edit = edits(moov, trak).and_then(|edits| edits.first().copied()).unwrap_or_default();
    edit.played_s + (media_s - edit.media_s).max(0.0)
}

/// For each of the track's fragments that gives its time: the index of its first packet, and that time.
fn fragments(trak: Atom<'_>, moofs: &[Atom<'_>]) -> impl Iterator<Item = (u64, f64)> {
    let scale = trak.descend(&[b"mdia", b"mdhd"]).and_then(ticks_per_second);
    let id = trak.descend(&[b"tkhd"]).and_then(Atom::after_dates);
    let sizes = trak.descend(&[b"mdia", b"minf", b"stbl", b"stsz"]);
    let mut index = sizes.and_then(|sizes| big(sizes.body, 8, 4)).unwrap_or_default();
    let is_own =
        move |traf: &Atom<'_>| traf.descend(&[b"tfhd"]).and_then(|header| big(header.body, 4, 4)) == id;
    let start = move |traf: Atom<'_>| {
        let first = index;
        index += traf.all(b"trun").filter_map(|run| big(run.body, 4, 4)).sum::<u64>();
        let time = traf.descend(&[b"tfdt"])?;
        Some((first, big(time.body, 4, time.time_width())? as f64 / scale?))
    };
    moofs.iter().flat_map(|moof| moof.all(b"traf")).filter(is_own).filter_map(start)
}

/// The edits that play media. An empty edit delays those after it. Packets are read in one pass, so a list that goes
/// back through the media is ignored, and all of it is heard in its stored order.
fn edits(moov: Atom<'_>, trak: Atom<'_>) -> Option<Vec<Edit>> {
    let (list, media) = (trak.descend(&[b"edts", b"elst"])?, trak.descend(&[b"mdia", b"mdhd"])?);
    let (movie_scale, media_scale) = (ticks_per_second(moov.descend(&[b"mvhd"])?)?, ticks_per_second(media)?);
    let media_len_s = big(media.body, 8 + 2 * media.time_width(), media.time_width())? as f64 / media_scale;
    let (width, mut played_s, mut edits) = (list.time_width(), 0.0, Vec::<Edit>::new());
    // An entry has a length, a time in the media, which is -1 if it is empty, and a speed.
    for entry in tail(list.body, 8).chunks_exact(2 * width + 4).take(MOST_EDITS) {
        let (len_s, media_s) =
            (big(entry, 0, width)? as f64 / movie_scale, big(entry, width, width)? as f64 / media_scale);
        if entry[width] >> 7 == 0 {
            // A file in fragments does not know its length, but still hides its encoder's delay.
            if media_s >= media_len_s.max(PRE_ROLL_S) {
                break;
            }
            if edits.last().is_some_and(|last| media_s < last.media_s) {
                return None;
            }
            edits.push(Edit { media_s, len_s, played_s });
        }
        played_s += len_s;
    }
    Some(edits)
}
