//! Opus and G.711.

use antiphon_pcm::{AudioFormat, SPEECH_RATE, WIRE_RATE};
use opus_pure::{Application, MAX_PACKET_BYTES, OpusDecoder, OpusEncoder, Signal};

use crate::concealment::Concealer;
use crate::{FRAMES_PER_SECOND, Packet};

const G711_RATE: u32 = 8000;
const OPUS_CLOCK_RATE: u32 = 48_000;
/// Opus's own limit, in frames. G.711 is held to the same.
const LONGEST_PACKET_FRAMES: u32 = 6;
/// With FEC, and without.
const OPUS_BITRATES_BPS: [i32; 2] = [32_000, 48_000];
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
        let mut encoder = Self { codec, opus, silent_frames: 0, payload: Vec::new() };
        encoder.set_fec(true);
        Ok(encoder)
    }

    /// Only Opus's speech layer has FEC. Its transform layer takes a third of the time, for half as many bits again.
    pub fn set_fec(&mut self, is_on: bool) {
        if let Some(opus) = &mut self.opus {
            (opus.use_inband_fec, opus.bitrate_bps) = (is_on, OPUS_BITRATES_BPS[usize::from(!is_on)]);
            (opus.packet_loss_perc, opus.signal_type) =
                if is_on { (EXPECTED_LOSS_PERCENT, Some(Signal::Voice)) } else { (0, Some(Signal::Music)) };
        }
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
    opus.complexity = OPUS_COMPLEXITY;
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

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use opus_pure::OpusMode;

    use super::*;

    #[test]
    fn opus_changes_its_layer_with_fec_and_the_sound_goes_on() {
        let (mut encoder, mut decoder) =
            (Encoder::new(Codec::Opus).unwrap(), Decoder::new(Codec::Opus).unwrap());
        let tone: Vec<_> =
            (0..480).map(|index| 0.3 * (index as f32 * std::f32::consts::TAU / 120.0).sin()).collect();
        for (has_fec, mode) in
            [(true, OpusMode::Hybrid), (false, OpusMode::CeltOnly), (true, OpusMode::Hybrid)]
        {
            encoder.set_fec(has_fec);
            for frame in 0..10 {
                let (payload, mut heard): (Arc<[u8]>, _) =
                    (encoder.encode(&tone).unwrap().into(), [0.0; 320]);
                assert!(frame < 2 || opus_pure::packet::mode(&payload).unwrap() == mode);
                decoder.decode(&Packet { ssrc: 1, timestamp: 0, codec: Codec::Opus, payload }, &mut heard);
                // The tone's own is 0.21.
                let rms = (heard.iter().map(|sample| sample * sample).sum::<f32>() / 320.0).sqrt();
                assert!((0.14..0.28).contains(&rms), "{has_fec} {frame}: {rms}");
            }
        }
    }
}
