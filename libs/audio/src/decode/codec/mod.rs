//! One decoder for every codec, whichever crate does the work. Nothing here knows about containers.

mod aac;
pub mod amr;
pub mod gsm;
mod ima4;
mod opus;

use audio_codec::g722::G722Decoder;
use symphonia::core::audio::Channels;
use symphonia::core::codecs::audio::{AudioCodecId, AudioCodecParameters, AudioDecoder, well_known};

use self::amr::Amr;
use self::gsm::Gsm;
pub use self::ima4::Ima4;
pub use self::opus::Opus;
use super::track::Packet;
use crate::DecodeError;

/// Whatever the header says: RTP has taught many writers to call it 8 kHz.
const G722_RATE_HZ: u32 = 16_000;
/// More than any layout has. A header that claims thousands would cost a buffer for each.
const MOST_CHANNELS: u32 = 64;

pub enum Decoder {
    Symphonia(Box<dyn AudioDecoder>),
    Opus(Box<Opus>),
    Amr(Box<Amr>),
    Gsm(Box<Gsm>),
    G722(Box<G722Decoder>),
    Ima4(Ima4),
}

/// The least that a decoder needs to be told, for a container that symphonia does not read.
pub fn parameters(
    codec: AudioCodecId,
    rate_hz: u32,
    channels: u32,
) -> Result<AudioCodecParameters, DecodeError> {
    if !(1..=MOST_CHANNELS).contains(&channels) {
        return Err(DecodeError::Unsupported(format!("audio with {channels} channels")));
    }
    let mut parameters = AudioCodecParameters::new();
    parameters.for_codec(codec).with_sample_rate(rate_hz).with_channels(Channels::Discrete(channels as u16));
    Ok(parameters)
}

impl Decoder {
    pub fn new(parameters: &AudioCodecParameters) -> Result<Self, DecodeError> {
        let codecs = symphonia::default::get_codecs();
        let make =
            |parameters| Ok(Self::Symphonia(codecs.make_audio_decoder(parameters, &Default::default())?));
        match parameters.codec {
            well_known::CODEC_ID_OPUS => {
                Ok(Self::Opus(Opus::new(parameters.extra_data.as_deref().unwrap_or_default())?.into()))
            }
            well_known::CODEC_ID_AAC => make(&aac::low_complexity_core(parameters)?),
            codec if codecs.get_audio_decoder(codec).is_some() => make(parameters),
            codec => Err(DecodeError::Unsupported(missing_codec_name(codec).into())),
        }
    }

    pub fn amr(band: amr::Band) -> Result<Self, DecodeError> {
        Ok(Self::Amr(Amr::new(band)?.into()))
    }

    pub fn gsm(packing: gsm::Packing, rate_hz: u32) -> Self {
        Self::Gsm(Gsm::new(packing, rate_hz).into())
    }

    /// At 64 kbit/s, the only rate that files use.
    pub fn g722() -> Self {
        Self::G722(G722Decoder::new().into())
    }

    /// Puts the packet's audible samples in `channels`, and returns their rate.
    pub fn decode(&mut self, packet: &Packet, channels: &mut Vec<Vec<f32>>) -> Result<u32, DecodeError> {
        let data = &packet.coded.data[..];
        let mut put = |decoded: Vec<Vec<i16>>, rate_hz| {
            let scale = |channel: Vec<i16>| channel.into_iter().map(|x| f32::from(x) / 32_768.0).collect();
            *channels = decoded.into_iter().map(scale).collect();
            rate_hz
        };
        let rate_hz = match self {
            // Its header and its container may both tell of the encoder's delay, which is dropped only once.
            Self::Opus(opus) => return opus.decode(packet, channels).map(|()| opus::RATE_HZ),
            Self::Amr(amr) => put(vec![amr.decode(data)?], amr.rate_hz()),
            Self::Gsm(gsm) => put(vec![gsm.decode(data)], gsm.rate_hz),
            Self::Ima4(ima4) => put(ima4.decode(data), ima4.rate_hz),
            Self::G722(g722) => {
                let mut samples = vec![0; 2 * data.len()];
                g722.decode_frame_into(data, &mut samples).map_err(DecodeError::damaged)?;
                put(vec![samples], G722_RATE_HZ)
            }
            Self::Symphonia(decoder) => {
                let audio = decoder.decode(&packet.coded)?;
                audio.copy_to_vecs_planar(channels);
                audio.spec().rate()
            }
        };
        let hidden = (packet.hidden_s * f64::from(rate_hz)).round() as usize;
        channels.iter_mut().for_each(|channel| drop(channel.drain(..hidden.min(channel.len()))));
        Ok(rate_hz)
    }
}

fn missing_codec_name(codec: AudioCodecId) -> &'static str {
    match codec {
        well_known::CODEC_ID_AC3 | well_known::CODEC_ID_EAC3 => "Dolby Digital audio",
        well_known::CODEC_ID_DCA => "DTS audio",
        well_known::CODEC_ID_MP1 => "MPEG Layer I audio",
        _ => "the audio track's codec",
    }
}
