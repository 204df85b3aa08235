//! Decoding an uploaded file to mono at a chosen rate.
//!
//! The format is decided from the bytes. Each packet is mixed and resampled as it is decoded, so memory
//! follows the length of the result and not the file's rate, channels or claims about its size.

mod balance;
mod downmix;
mod mp4;
mod mpeg;
mod opus;

use std::io::Cursor;
use std::panic::{AssertUnwindSafe, catch_unwind};

use antiphon_pcm::Resampler;
use symphonia::core::codecs::audio::{AudioCodecId, AudioDecoder, AudioDecoderOptions, well_known};
use symphonia::core::errors::Error as SymphoniaError;
use symphonia::core::formats::probe::Hint;
use symphonia::core::formats::{FormatReader, TrackType};
use symphonia::core::io::{MediaSource, MediaSourceStream, ReadOnlySource};
use symphonia::core::packet::Packet;
use symphonia::core::units::Duration;

use self::balance::Balance;
use self::downmix::Downmix;
use self::opus::Opus;
use super::{DecodeError, wav};

/// How WebM and Matroska files begin, and AIFF files.
const STREAMABLE_MAGIC: [&[u8]; 2] = [b"\x1a\x45\xdf\xa3", b"FORM"];

/// Decodes a file's main audio track, giving up as soon as it passes `max_seconds`.
///
/// A file that is cut short gives what it has, and a damaged packet is skipped. This blocks for as long as
/// decoding takes, so call it off the threads that serve sockets.
pub fn decode(bytes: Vec<u8>, rate_hz: u32, max_seconds: u32) -> Result<Vec<f32>, DecodeError> {
    decode_while(bytes, rate_hz, max_seconds, &|| true)
}

/// Stops with what it has once the result is no longer wanted.
pub fn decode_while(
    bytes: Vec<u8>,
    rate_hz: u32,
    max_seconds: u32,
    is_wanted: &dyn Fn() -> bool,
) -> Result<Vec<f32>, DecodeError> {
    if bytes.is_empty() {
        return Err(DecodeError::Empty);
    }
    // symphonia has assertions that a malformed file can reach.
    catch_unwind(AssertUnwindSafe(move || read_file(bytes, rate_hz, max_seconds, is_wanted)))
        .unwrap_or_else(|_| Err(DecodeError::Damaged("the decoder could not make sense of it".into())))
}

/// The balance of a stereo file is known only at its end, so the few that need it are read twice.
fn read_file(
    bytes: Vec<u8>,
    rate_hz: u32,
    max_seconds: u32,
    is_wanted: &dyn Fn() -> bool,
) -> Result<Vec<f32>, DecodeError> {
    let mut bytes = mpeg::unwrap(wav::repair(bytes)?)?;
    mp4::repair(&mut bytes);
    opus::check_ogg(&bytes)?;
    let read = |gains| {
        let mut recording = Recording::new(rate_hz, max_seconds, gains);
        read_track(open(&bytes)?.as_mut(), &mut recording, is_wanted)
            .map(|samples| (samples, recording.balance.gains()))
    };
    let gains = match read([1.0; 2])? {
        (samples, None) => return Ok(samples),
        (_, Some(gains)) => gains,
    };
    Ok(read(gains)?.0)
}

fn open(bytes: &[u8]) -> Result<Box<dyn FormatReader + '_>, DecodeError> {
    // Read as a live stream, a file that was cut short is not refused for its size or its lost index.
    let source: Box<dyn MediaSource + '_> = if STREAMABLE_MAGIC.iter().any(|magic| bytes.starts_with(magic)) {
        Box::new(ReadOnlySource::new(Cursor::new(bytes)))
    } else {
        Box::new(Cursor::new(bytes))
    };
    let source = MediaSourceStream::new(source, Default::default());
    Ok(symphonia::default::get_probe().probe(&Hint::new(), source, Default::default(), Default::default())?)
}

fn read_track(
    reader: &mut dyn FormatReader,
    recording: &mut Recording,
    is_wanted: &dyn Fn() -> bool,
) -> Result<Vec<f32>, DecodeError> {
    let (mut track_id, mut decoder) = choose_track(reader)?;
    let mut channels = Vec::new();
    let mut first_fault = None;
    while is_wanted() {
        let packet = match reader.next_packet() {
            Ok(Some(packet)) if packet.track_id == track_id => packet,
            Ok(Some(_)) => continue,
            Ok(None) | Err(SymphoniaError::IoError(_)) => break,
            // Ogg files that were joined end to end start a new track here.
            Err(SymphoniaError::ResetRequired) => {
                (track_id, decoder) = choose_track(reader)?;
                continue;
            }
            Err(fault) => {
                first_fault.get_or_insert(fault.into());
                break;
            }
        };
        match decoder.decode(packet, &mut channels) {
            Ok(rate_hz) => recording.append(&mut channels, rate_hz)?,
            Err(fault) => _ = first_fault.get_or_insert(fault),
        }
    }
    let samples = recording.finish()?;
    match first_fault {
        Some(fault) if samples.is_empty() => Err(fault),
        _ => Ok(samples),
    }
}

/// symphonia finds Opus packets in its containers, but cannot decode them.
enum Decoder {
    Symphonia(Box<dyn AudioDecoder>),
    Opus(Box<Opus>),
}

impl Decoder {
    /// Puts the packet's samples in `channels`, and returns their rate.
    fn decode(&mut self, mut packet: Packet, channels: &mut Vec<Vec<f32>>) -> Result<u32, DecodeError> {
        let decoder = match self {
            Self::Symphonia(decoder) => decoder,
            Self::Opus(opus) => return opus.decode(&packet, channels).map(|()| opus::RATE_HZ),
        };
        // symphonia trims whatever lies past an MP3's length, which may be a guess or cover only the first
        // of several joined files. Keeping the encoder's padding is the lesser harm.
        if decoder.codec_params().codec == well_known::CODEC_ID_MP3 {
            packet.trim_end = Duration::ZERO;
        }
        let audio = decoder.decode(&packet)?;
        audio.copy_to_vecs_planar(channels);
        Ok(audio.spec().rate())
    }
}

fn choose_track(reader: &dyn FormatReader) -> Result<(u32, Decoder), DecodeError> {
    let (track_id, parameters) = reader
        .default_track(TrackType::Audio)
        .and_then(|track| Some((track.id, track.codec_params.as_ref()?.audio()?)))
        .ok_or(DecodeError::NoAudioTrack)?;
    if parameters.codec == well_known::CODEC_ID_OPUS {
        let header = parameters.extra_data.as_deref().unwrap_or_default();
        return Ok((track_id, Decoder::Opus(Box::new(Opus::new(header)?))));
    }
    let codecs = symphonia::default::get_codecs();
    if codecs.get_audio_decoder(parameters.codec).is_none() {
        return Err(DecodeError::Unsupported(missing_codec_name(parameters.codec).into()));
    }
    Ok((
        track_id,
        Decoder::Symphonia(codecs.make_audio_decoder(parameters, &AudioDecoderOptions::default())?),
    ))
}

fn missing_codec_name(codec: AudioCodecId) -> &'static str {
    match codec {
        well_known::CODEC_ID_AC3 | well_known::CODEC_ID_EAC3 => "Dolby Digital audio",
        well_known::CODEC_ID_DCA => "DTS audio",
        well_known::CODEC_ID_MP1 => "MPEG Layer I audio",
        _ => "the audio track's codec",
    }
}

/// The result so far, and the checks that every decoded packet must pass to join it.
struct Recording {
    rate_hz: u32,
    max_seconds: u32,
    samples: Vec<f32>,
    /// For the sides of a stereo packet.
    gains: [f32; 2],
    balance: Balance,
    /// Absent until the first packet tells its rate.
    stretch: Option<Stretch>,
}

/// A run of packets at one rate. Most files have only one.
struct Stretch {
    rate_hz: u32,
    downmix: Downmix,
    resampler: Resampler,
}

impl Recording {
    fn new(rate_hz: u32, max_seconds: u32, gains: [f32; 2]) -> Self {
        Self { rate_hz, max_seconds, samples: Vec::new(), gains, balance: Balance::default(), stretch: None }
    }

    fn append(&mut self, channels: &mut [Vec<f32>], rate_hz: u32) -> Result<(), DecodeError> {
        if !channels.iter().flatten().all(|sample| sample.is_finite()) {
            return Err(DecodeError::NotFinite);
        }
        if channels.len() == 2 {
            channels
                .iter_mut()
                .zip(self.gains)
                .for_each(|(side, gain)| side.iter_mut().for_each(|x| *x *= gain));
        }
        // Float files can hold values large enough to overflow the sums that follow.
        channels.iter_mut().flatten().for_each(|sample| *sample = sample.clamp(-1.0, 1.0));

        if let Some(mut ended) = self.stretch.take_if(|stretch| stretch.rate_hz != rate_hz) {
            self.samples.extend(ended.resampler.finish());
        }
        let stretch = match &mut self.stretch {
            Some(stretch) => stretch,
            None => {
                let resampler = Resampler::new(rate_hz, self.rate_hz)?;
                self.stretch.insert(Stretch { rate_hz, downmix: Downmix::new(rate_hz), resampler })
            }
        };
        self.balance.measure(channels, rate_hz);
        self.samples.extend(stretch.resampler.push(&stretch.downmix.mix(channels)));
        self.check_length()
    }

    fn finish(&mut self) -> Result<Vec<f32>, DecodeError> {
        if let Some(stretch) = &mut self.stretch {
            self.samples.extend(stretch.resampler.finish());
        }
        self.check_length()?;
        Ok(std::mem::take(&mut self.samples))
    }

    fn check_length(&self) -> Result<(), DecodeError> {
        if self.samples.len() as u64 > u64::from(self.max_seconds) * u64::from(self.rate_hz) {
            return Err(DecodeError::TooLong { max_seconds: self.max_seconds });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
