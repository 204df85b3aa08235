//! What a container hands over: a decoder, and the packets to feed it, each with its time.

use std::io::Read;

use symphonia::core::errors::Error as SymphoniaError;
use symphonia::core::formats::{FormatReader, TrackType};
use symphonia::core::io::{MediaSourceStream, ReadOnlySource};
use symphonia::core::packet::Packet as Coded;
use symphonia::core::units::{Duration, Timestamp};

use super::codec::Decoder;
use super::timeline::Clock;
use crate::DecodeError;

/// A reader that fails this often in a row is stuck, and not passing over damage.
const MOST_FAULTS_IN_A_ROW: usize = 8;

pub(super) struct Packet {
    /// Empty where the container knows that something was lost.
    pub coded: Coded,
    /// When its first audible sample is played, from the start of its file. Absent if it only follows the last.
    pub start_s: Option<f64>,
    /// How much of its start is decoded but not played, such as the encoder's delay.
    pub hidden_s: f64,
    /// It is not even decoded. It is handed over all the same, so that a long run of such can be interrupted.
    pub is_skipped: bool,
}

impl Packet {
    pub fn new(data: &[u8]) -> Self {
        Self {
            coded: Coded::new(0, Timestamp::ZERO, Duration::ZERO, data),
            start_s: None,
            hidden_s: 0.0,
            is_skipped: false,
        }
    }

    /// Whatever lies before time zero is hidden.
    pub fn at(data: &[u8], start_s: f64) -> Self {
        Self { start_s: Some(start_s.max(0.0)), hidden_s: (-start_s).max(0.0), ..Self::new(data) }
    }
}

pub(super) struct Track<'a> {
    pub decoder: Decoder,
    pub clock: Clock,
    pub packets: Box<dyn Iterator<Item = Packet> + 'a>,
}

impl<'a> Track<'a> {
    pub fn new(decoder: Decoder, clock: Clock, packets: impl Iterator<Item = Packet> + 'a) -> Self {
        Self { decoder, clock, packets: Box::new(packets) }
    }

    /// Data in blocks that all take `block_bytes`. One of PCM is a single sample, so a packet holds many.
    pub fn of_blocks(decoder: Decoder, data: &'a [u8], block_bytes: usize) -> Self {
        const PACKET_BYTES: usize = 4_096;
        let block_bytes = block_bytes.max(1);
        let whole_blocks = &data[..data.len() - data.len() % block_bytes];
        let packets = whole_blocks.chunks(PACKET_BYTES.next_multiple_of(block_bytes)).map(Packet::new);
        Self::new(decoder, Clock::Counted, packets)
    }

    /// The first audio track of one of symphonia's readers.
    pub fn of_reader(reader: impl FormatReader + 'a, clock: Clock) -> Result<Self, DecodeError> {
        let (id, parameters) = reader
            .first_track(TrackType::Audio)
            .and_then(|track| Some((track.id, track.codec_params.as_ref()?.audio()?)))
            .ok_or(DecodeError::NoAudioTrack)?;
        Ok(Self::new(Decoder::new(parameters)?, clock, packets(reader, id)))
    }

    /// Counts time from `origin_s`, or without one from the first packet.
    pub fn counted_from(self, mut origin_s: Option<f64>) -> Self {
        self.retimed(move |start_s| start_s - *origin_s.get_or_insert(start_s))
    }

    pub fn retimed(self, mut retime: impl FnMut(f64) -> f64 + 'a) -> Self {
        let packets =
            self.packets.map(move |packet| Packet { start_s: packet.start_s.map(&mut retime), ..packet });
        Self::new(self.decoder, self.clock, packets)
    }
}

/// The first track that can be decoded. Failing that, the reason why the first cannot.
pub(super) fn first_decodable<'a>(
    tracks: impl Iterator<Item = Result<Track<'a>, DecodeError>>,
) -> Result<Track<'a>, DecodeError> {
    /// Opening a track may cost a pass over the file.
    const MOST_TRIED: usize = 8;
    let mut first_fault = None;
    for track in tracks.take(MOST_TRIED) {
        match track {
            Ok(track) => return Ok(track),
            Err(fault) => _ = first_fault.get_or_insert(fault),
        }
    }
    Err(first_fault.unwrap_or(DecodeError::NoAudioTrack))
}

/// Read as a live stream, a file that was cut short is not refused for its size or its lost index.
pub(super) fn live_stream<'a>(bytes: impl Read + Send + Sync + 'a) -> MediaSourceStream<'a> {
    MediaSourceStream::new(Box::new(ReadOnlySource::new(bytes)), Default::default())
}

/// The reader's packets, of which those of other tracks are skipped.
pub(super) fn packets(mut reader: impl FormatReader, id: u32) -> impl Iterator<Item = Packet> {
    let time_base = reader.tracks().iter().find(|track| track.id == id).and_then(|track| track.time_base);
    let tick_s = time_base.map(|base| f64::from(base.numer.get()) / f64::from(base.denom.get()));
    let next = move || {
        for _ in 0..MOST_FAULTS_IN_A_ROW {
            match reader.next_packet() {
                Ok(packet) => return packet,
                Err(SymphoniaError::IoError(_)) => break,
                Err(_) => {}
            }
        }
        None
    };
    let mut last_pts = None;
    std::iter::from_fn(next).map(move |coded| {
        let is_skipped = coded.track_id != id;
        // The frames that are laced into one Matroska block may all bear the block's time.
        let is_timed = !is_skipped && last_pts.replace(coded.pts) != Some(coded.pts);
        let ticks = coded.pts.get() as f64 + coded.trim_start.get() as f64;
        let start_s = tick_s.filter(|_| is_timed).map(|tick_s| ticks * tick_s);
        Packet { coded, start_s, hidden_s: 0.0, is_skipped }
    })
}
