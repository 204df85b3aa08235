//! MP3, MP2 and AAC without a container: frames, each found by the length of the one before.
//!
//! Any file holds sync words by chance, so a stream is believed only where several frames follow each other.

mod header;

use symphonia::core::codecs::audio::well_known::CODEC_ID_MP1;

use self::header::{Header, Stream};
use super::bytes::tail;
use super::{Play, tags};
use crate::DecodeError;
use crate::decode::codec::{Decoder, parameters};
use crate::decode::timeline::Clock;
use crate::decode::track::{Packet, Track};

/// Each frame after the first confirms about 16 bits.
const FRAMES_TO_SYNC: usize = 4;
/// More are asked for where a mistake would cut another format's audio short.
const FRAMES_TO_END_FILE: usize = 6;

/// A container's word that the first frame to begin at or after `offset` is played at `time_s`.
pub struct Stamp {
    pub offset: usize,
    pub time_s: f64,
}

/// Counts the frames of one stream at the start, as far as `most`, and says whether they fill `bytes`.
fn run(mut bytes: &[u8], most: usize) -> (usize, bool) {
    let (mut count, mut stream) = (0, None);
    while count < most
        && let Some(header) =
            Header::parse(bytes).filter(|next| *stream.get_or_insert(next.stream) == next.stream)
    {
        count += 1;
        // A last frame that is cut short confirms those before it, but not itself.
        let Some(rest) = bytes.get(header.bytes..) else { return (count, count > 1) };
        bytes = rest;
    }
    (count, count > 0 && bytes.is_empty())
}

/// For bytes that are known to begin a file, which may then be too short for a full run.
pub fn begins_stream(bytes: &[u8]) -> bool {
    matches!(run(bytes, FRAMES_TO_SYNC), (FRAMES_TO_SYNC, _) | (_, true))
}

/// For a place in the compressed audio of another format.
pub fn begins_long_stream(bytes: &[u8]) -> bool {
    run(bytes, FRAMES_TO_END_FILE).0 == FRAMES_TO_END_FILE
}

/// A table in another kind of file may repeat like a run of frames, but not for half of the file.
fn is_mostly_frames(bytes: &[u8]) -> bool {
    let (mut frames, mut covered) = (Frames::new(bytes, &[]), 0);
    while let Some(found) = frames.find(None) {
        frames.at = found;
        while let Some((_, frame)) = frames.peek() {
            frames.at += frame.len();
        }
        covered += frames.at - found;
    }
    2 * covered >= bytes.len()
}

/// Plays each stream in turn. A new one begins with a summary, or with a change of codec, rate or channels.
pub fn read(bytes: &[u8], stamps: &[Stamp], play: Play<'_>) -> Result<(), DecodeError> {
    let mut frames = Frames::new(bytes, stamps);
    if !begins_stream(bytes) {
        let found = frames
            .find(None)
            .filter(|&at| is_mostly_frames(&bytes[at..]))
            .ok_or(DecodeError::UnknownFormat)?;
        // A first frame of the same stream is no chance: the damage lies between the two.
        let stream_at = |at| Header::parse(&bytes[at..]).map(|header| header.stream);
        frames.at = if stream_at(0) == stream_at(found) { 0 } else { found };
    }
    while let Some((header, frame)) = frames.peek() {
        let Stream { codec, rate_hz, channels, .. } = header.stream;
        let decoder = Decoder::new(&parameters(codec, rate_hz, channels)?)?;
        let delay = header.summary(frame).inspect(|_| frames.at += frame.len()).unwrap_or_default();
        let clock = if stamps.is_empty() { Clock::Counted } else { Clock::Stamped };
        let mut packets = frames.packets(header.stream, delay).fuse();
        play(Track::new(decoder, clock, &mut packets))?;
        // What the player left is not a stream of its own.
        packets.for_each(drop);
        frames.origin_s = None;
    }
    Ok(())
}

struct Frames<'a> {
    bytes: &'a [u8],
    at: usize,
    /// Those not yet reached.
    stamps: &'a [Stamp],
    /// The stamped time at which the stream begins. A later stream learns it from its first stamp.
    origin_s: Option<f64>,
}

impl<'a> Frames<'a> {
    fn new(bytes: &'a [u8], stamps: &'a [Stamp]) -> Self {
        Self { bytes, at: 0, stamps, origin_s: Some(0.0) }
    }

    fn peek(&self) -> Option<(Header, &'a [u8])> {
        let rest = tail(self.bytes, self.at);
        let header = Header::parse(rest)?;
        Some((header, rest.get(..header.bytes)?))
    }

    /// Where frames next begin. Less is asked of those that carry on a `known` stream.
    fn find(&self, known: Option<Stream>) -> Option<usize> {
        (self.at..self.bytes.len()).find(|&at| {
            let rest = &self.bytes[at..];
            Header::parse(rest).is_some_and(|header| match run(rest, FRAMES_TO_SYNC) {
                (count, fills) if Some(header.stream) == known => count > 1 || fills,
                // Tables of negative numbers pass for Layer I, which would only be refused.
                (count, _) => count == FRAMES_TO_SYNC && header.stream.codec != CODEC_ID_MP1,
            })
        })
    }

    /// Moves to the next frame after a tag or damage. Returns the count of bytes that were neither tag nor frame.
    fn resync(&mut self, stream: Stream) -> usize {
        self.at = self.bytes.len() - tags::skip(tail(self.bytes, self.at)).len();
        let found = self.find(Some(stream)).unwrap_or(self.bytes.len());
        found - std::mem::replace(&mut self.at, found)
    }

    /// The container's time for the frame at hand, if it gives one.
    fn take_stamp(&mut self, counted_s: f64) -> Option<f64> {
        let reached = self.stamps.iter().take_while(|stamp| stamp.offset <= self.at).count();
        let time_s = self.stamps.split_off(..reached)?.last()?.time_s;
        Some(time_s - *self.origin_s.get_or_insert(time_s - counted_s))
    }

    /// The frames of one stream, whose first `delay` samples are the encoder's.
    fn packets(&mut self, stream: Stream, delay: u64) -> impl Iterator<Item = Packet> {
        let [frame_s, mut hidden_s] =
            [stream.frame_len, delay].map(|len| len as f64 / f64::from(stream.rate_hz));
        let (mut start_s, mut count, mut total_bytes) = (0.0, 0.0, 0.0);
        std::iter::from_fn(move || {
            if self.peek().is_none_or(|(header, _)| header.stream != stream) {
                // Frames bear no time, so the loss is judged from the mean size of those so far.
                start_s +=
                    frame_s * (self.resync(stream) as f64 * count / f64::max(total_bytes, 1.0)).round();
            }
            let (header, frame) = self
                .peek()
                .filter(|(header, frame)| header.stream == stream && header.summary(frame).is_none())?;
            start_s = self.take_stamp(start_s).unwrap_or(start_s);
            let packet = Packet { start_s: Some(start_s), hidden_s, ..Packet::new(&frame[header.payload..]) };
            start_s += (frame_s - hidden_s).max(0.0);
            hidden_s = (hidden_s - frame_s).max(0.0);
            (count, total_bytes) = (count + 1.0, total_bytes + frame.len() as f64);
            self.at += frame.len();
            Some(packet)
        })
    }
}
