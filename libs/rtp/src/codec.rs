//! Opus and G.711.

use antiphon_pcm::{AudioFormat, SPEECH_RATE, WIRE_RATE};
use opus_pure::{Application, MAX_PACKET_BYTES, OpusDecoder, OpusEncoder, Signal};

use crate::concealment::Concealer;
use crate::{FRAMES_PER_SECOND, Packet};

const G711_RATE: u32 = 8000;
const OPUS_CLOCK_RATE: u32 = 48_000;
/// Opus's own limit, in frames. G.711 is held to the same.
const LONGEST_PACKET_FRAMES: u32 = 6;
const OPUS_BITRATE_BPS: i32 = 32_000;
/// Of 10. Encoding is most of what a call's transport costs.
const OPUS_COMPLEXITY: i32 = 1;
/// Opus spends bits on FEC only if it is told to expect loss.
const EXPECTED_LOSS_PERCENT: i32 = 10;
/// After this much silence an encoder has nothing left in it, and its last packet can be repeated.
const SETTLING_FRAMES: usize = 4;

pub type CodecError = opus_pure::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Opus,
    Pcmu,
    Pcma,
}

impl Codec {
    /// RTP's ticks in a second.
    pub fn clock_rate(self) -> u32 {
        if self == Self::Opus { OPUS_CLOCK_RATE } else { G711_RATE }
    }

    /// RTP's ticks in a [`FRAME`](crate::FRAME).
    pub fn frame_ticks(self) -> u32 {
        self.clock_rate() / FRAMES_PER_SECOND
    }

    /// The sample rate that its encoder takes. Opus takes the talker's, which spares a resampler.
    pub fn encoder_rate(self) -> u32 {
        if self == Self::Opus { WIRE_RATE } else { G711_RATE }
    }

    /// The sample rate that its decoder gives. Opus gives the recogniser's.
    pub fn decoder_rate(self) -> u32 {
        if self == Self::Opus { SPEECH_RATE } else { G711_RATE }
    }

    /// The samples that its encoder takes at a time.
    pub fn frame_len(self) -> usize {
        (self.encoder_rate() / FRAMES_PER_SECOND) as usize
    }

    fn g711(self) -> AudioFormat {
        if self == Self::Pcma { AudioFormat::ALaw } else { AudioFormat::MuLaw }
    }
}

impl Packet {
    /// Its length in ticks, unless it is empty, malformed or too long.
    pub(crate) fn ticks(&self) -> Option<u32> {
        let ticks = match self.codec {
            Codec::Opus => opus_pure::packet::samples_48k(&self.payload).ok()?,
            Codec::Pcmu | Codec::Pcma => self.payload.len(),
        };
        let longest = LONGEST_PACKET_FRAMES * self.codec.frame_ticks();
        u32::try_from(ticks).ok().filter(|ticks| (1..=longest).contains(ticks))
    }
}

/// Encodes one frame at a time. Most of a call's frames are silence, and those cost nothing.
pub struct Encoder {
    codec: Codec,
    opus: Option<Box<OpusEncoder>>,
    silent_frames: usize,
    payload: Vec<u8>,
}

impl Encoder {
    pub fn new(codec: Codec) -> Result<Self, CodecError> {
        let opus = (codec == Codec::Opus).then(opus_encoder).transpose()?;
        Ok(Self { codec, opus, silent_frames: 0, payload: Vec::new() })
    }

    pub fn codec(&self) -> Codec {
        self.codec
    }

    /// `frame` has [`Codec::frame_len`] samples.
    pub fn encode(&mut self, frame: &[f32]) -> Result<&[u8], CodecError> {
        let is_silent = frame.iter().all(|&sample| sample == 0.0);
        self.silent_frames = if is_silent { self.silent_frames + 1 } else { 0 };
        match &mut self.opus {
            _ if self.silent_frames > SETTLING_FRAMES => {}
            Some(opus) => {
                self.payload.resize(MAX_PACKET_BYTES, 0);
                let len = opus.encode(frame, frame.len(), &mut self.payload)?;
                self.payload.truncate(len);
            }
            None => self.payload = self.codec.g711().encode(frame),
        }
        Ok(&self.payload)
    }
}

fn opus_encoder() -> Result<Box<OpusEncoder>, CodecError> {
    let mut opus = Box::new(OpusEncoder::new(WIRE_RATE.cast_signed(), 1, Application::Voip)?);
    (opus.bitrate_bps, opus.complexity) = (OPUS_BITRATE_BPS, OPUS_COMPLEXITY);
    (opus.use_inband_fec, opus.packet_loss_perc) = (true, EXPECTED_LOSS_PERCENT);
    opus.signal_type = Some(Signal::Voice);
    Ok(opus)
}

pub(crate) enum Decoder {
    Opus(Box<OpusDecoder>),
    G711(Box<Concealer>),
}

impl Decoder {
    pub fn new(codec: Codec) -> Result<Self, CodecError> {
        Ok(match codec {
            Codec::Opus => Self::Opus(Box::new(OpusDecoder::new(SPEECH_RATE.cast_signed(), 1)?)),
            Codec::Pcmu | Codec::Pcma => Self::G711(Box::default()),
        })
    }

    /// `out` is silence of the packet's length, and a damaged packet leaves it so.
    pub fn decode(&mut self, packet: &Packet, out: &mut [f32]) {
        match self {
            Self::Opus(opus) => _ = opus.decode(&packet.payload, out.len(), out),
            Self::G711(concealer) => {
                let samples = packet.codec.g711().decode(&packet.payload);
                out.iter_mut().zip(samples).for_each(|(out, sample)| *out = sample);
                concealer.hear(out);
            }
        }
    }

    /// Makes up one lost frame. The packet that follows it may hold a coarse copy, as Opus's FEC.
    pub fn conceal(&mut self, following: Option<&Packet>, out: &mut [f32]) {
        match (self, following) {
            (Self::Opus(opus), Some(packet)) => _ = opus.decode_fec(&packet.payload, out.len(), out),
            (Self::Opus(opus), None) => _ = opus.decode(&[], out.len(), out),
            (Self::G711(concealer), _) => concealer.conceal(out),
        }
    }
}
