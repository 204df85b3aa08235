//! The jitter buffer.
//!
//! Its listener is a recogniser and not a loudspeaker, so audio need not come out at an even pace. A packet that is
//! next in order leaves at once, and a clean line pays no delay. Only a gap is waited for. When nothing comes at all,
//! as under silence suppression, the clock supplies lost frames, so that the caller's pause still ends the turn.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::{Codec, FRAME, Packet};

/// How long a gap is waited for. That grows by a frame for each packet that misses it, and shrinks again slowly.
const SHORTEST_WAIT: Duration = Duration::from_millis(60);
const LONGEST_WAIT: Duration = Duration::from_millis(200);
const SHRINK_PER_PACKET: Duration = Duration::from_micros(20);
const MOST_PACKETS: usize = 128;

pub enum Step<'a> {
    Play {
        packet: Packet,
        ticks: u32,
    },
    /// At most a frame. `following` is the packet that starts where this ends.
    Lost {
        ticks: u32,
        following: Option<&'a Packet>,
    },
}

struct Queued {
    packet: Packet,
    ticks: u32,
    arrived: Instant,
}

/// Times are RTP timestamps, extended so that they do not wrap.
struct Source {
    ssrc: u32,
    /// Where the last real packet ended.
    played: i64,
    /// Where the output has got to. It is past `played` by what has been given up for lost.
    next: i64,
    /// What was lost before the latest packet to follow a loss.
    last_gap: Range<i64>,
    /// When the next frame is lost, if no packet has come by then.
    starves_at: Instant,
}

pub struct JitterBuffer {
    codec: Codec,
    /// Absent until the first packet.
    source: Option<Source>,
    queue: BTreeMap<i64, Queued>,
    wait: Duration,
}

impl JitterBuffer {
    pub fn new(codec: Codec) -> Self {
        Self { codec, source: None, queue: BTreeMap::new(), wait: SHORTEST_WAIT }
    }

    pub fn push(&mut self, packet: Packet, now: Instant) {
        let Some(ticks) = packet.ticks() else { return };
        let second = i64::from(self.codec.clock_rate());
        let time_in = |source: &Source| {
            source.next + i64::from(packet.timestamp.wrapping_sub(source.next as u32).cast_signed())
        };
        // A PBX that bridges the call anew starts another stream, often under the same SSRC.
        let is_continued = |source: &Source| {
            source.ssrc == packet.ssrc
                && (source.played - second..source.next + second).contains(&time_in(source))
        };
        let source = self.source.take().filter(is_continued).unwrap_or_else(|| {
            self.queue.clear();
            let start = packet.timestamp.into();
            Source { ssrc: packet.ssrc, played: start, next: start, last_gap: 0..0, starves_at: now }
        });
        let (time, source) = (time_in(&source), self.source.insert(source));
        if time < source.played {
            if source.last_gap.contains(&time) {
                self.wait = (self.wait + FRAME).min(LONGEST_WAIT);
            }
            return;
        }
        // What was given up for lost may only have been held up. Words matter more than the clock, so it is played.
        source.next = source.next.min(time);
        self.wait = (self.wait - SHRINK_PER_PACKET).max(SHORTEST_WAIT);
        self.queue.entry(time).or_insert(Queued { packet, ticks, arrived: now });
    }

    /// When [`pop`](Self::pop), having given all that it had, will have more even if no packet comes.
    pub fn deadline(&self) -> Option<Instant> {
        let gap_seen = self.queue.values().map(|queued| queued.arrived).min();
        Some(gap_seen.map_or(self.source.as_ref()?.starves_at, |seen| seen + self.wait))
    }

    pub fn pop(&mut self, now: Instant) -> Option<Step<'_>> {
        let is_due = self.deadline()? <= now || self.queue.len() >= MOST_PACKETS;
        let (source, frame) = (self.source.as_mut()?, self.codec.frame_ticks());
        if let Some(first) = self.queue.first_entry().filter(|first| *first.key() <= source.next) {
            let (time, Queued { packet, ticks, arrived }) = first.remove_entry();
            if time > source.played {
                source.last_gap = source.played..time;
            }
            source.played = time + i64::from(ticks);
            source.next = source.played;
            source.starves_at = arrived + FRAME * ticks.div_ceil(frame) + self.wait + FRAME;
            return Some(Step::Play { packet, ticks });
        }
        if !is_due {
            return None;
        }
        let first = self.queue.first_key_value().filter(|(time, _)| **time - source.next <= frame.into());
        let ticks = first.map_or(frame, |(time, _)| (time - source.next) as u32);
        source.next += i64::from(ticks);
        source.starves_at += FRAME;
        Some(Step::Lost { ticks, following: first.map(|(_, queued)| &queued.packet) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each arrival is a time in ms and the number of a frame. The result has `number@ms` for each frame played, and
    /// `-@ms` for each one lost, or `fec@ms` if the packet after it was at hand.
    fn played(arrivals: &[(u64, u32)], until: u64) -> String {
        let (mut buffer, start, mut steps) = (JitterBuffer::new(Codec::Pcmu), Instant::now(), Vec::new());
        for ms in 0..=until {
            let now = start + Duration::from_millis(ms);
            for &(_, frame) in arrivals.iter().filter(|(at, _)| *at == ms) {
                // The timestamps wrap in the second frame.
                let timestamp = (frame * 160).wrapping_sub(200);
                let payload = [frame as u8; 160].into();
                buffer.push(Packet { ssrc: 7, timestamp, codec: Codec::Pcmu, payload }, now);
            }
            while let Some(step) = buffer.pop(now) {
                steps.push(match step {
                    Step::Play { packet, .. } => format!("{}@{ms}", packet.payload[0]),
                    Step::Lost { following: Some(_), .. } => format!("fec@{ms}"),
                    Step::Lost { following: None, .. } => format!("-@{ms}"),
                });
            }
        }
        steps.join(" ")
    }

    #[test]
    fn only_a_gap_is_waited_for() {
        let cases = [
            ("in order", &[(0, 0), (35, 1), (40, 2)][..], 40, "0@0 1@35 2@40"),
            ("reordered", &[(0, 0), (40, 2), (55, 1)], 60, "0@0 1@55 2@55"),
            ("duplicated", &[(0, 0), (1, 0), (20, 1), (21, 0)], 30, "0@0 1@20"),
            ("lost", &[(0, 0), (60, 3), (80, 4)], 120, "0@0 -@120 fec@120 3@120 4@120"),
            ("too late", &[(0, 0), (40, 2), (110, 1)], 120, "0@0 fec@100 2@100"),
            ("silence suppressed", &[(0, 0)], 140, "0@0 -@100 -@120 -@140"),
            ("held up", &[(0, 0), (125, 1), (125, 2)], 130, "0@0 -@100 -@120 1@125 2@125"),
            ("a new stream", &[(0, 0), (20, 200), (40, 201), (60, 3)], 60, "0@0 200@20 201@40 3@60"),
        ];
        for (name, arrivals, until, expected) in cases {
            assert_eq!(played(arrivals, until), expected, "{name}");
        }
    }

    #[test]
    fn a_packet_that_misses_its_wait_lengthens_the_next() {
        let arrivals = [(0, 0), (40, 2), (110, 1), (115, 4), (185, 3)];
        assert_eq!(played(&arrivals, 190), "0@0 fec@100 2@100 3@185 4@185");
    }
}
