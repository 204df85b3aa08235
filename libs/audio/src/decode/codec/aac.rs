//! Telling the AAC that symphonia can decode from the AAC that must be refused.

use symphonia::core::codecs::audio::AudioCodecParameters;

use crate::DecodeError;

/// Audio object types (ISO/IEC 14496-3, section 1.5.1).
const LOW_COMPLEXITY: u16 = 2;
const HIGH_EFFICIENCY: [u16; 2] = [5, 29];
/// In place of a rate's index, it says that the rate is written out.
const EXPLICIT_RATE: u16 = 15;

/// HE-AAC is AAC-LC at half the rate, with hints for making up the treble. Speech is whole without them, so this
/// describes only the core.
pub fn low_complexity_core(parameters: &AudioCodecParameters) -> Result<AudioCodecParameters, DecodeError> {
    let refuse = |name: &str| Err(DecodeError::Unsupported(name.into()));
    let mut core = parameters.clone();
    let mut channels = parameters.channels.as_ref().map_or(0, |channels| channels.count());
    // 5 bits of object type, 4 of the core's rate, 4 of channel layout, and 3 that depend on the type.
    let config =
        parameters.extra_data.as_deref().and_then(<[u8]>::first_chunk).map(|c| u16::from_be_bytes(*c));
    if let Some(config) = config.filter(|config| config >> 7 & 15 != EXPLICIT_RATE) {
        let kept_bits = match config >> 11 {
            // Without the bit that says that the core is layered on another coder.
            LOW_COMPLEXITY => 0x07fc,
            kind if HIGH_EFFICIENCY.contains(&kind) => 0x07f8,
            1 => return refuse("AAC Main"),
            4 => return refuse("AAC-LTP"),
            23 => return refuse("AAC-LD"),
            _ => return refuse("AAC other than AAC-LC and HE-AAC, such as AAC-ELD or xHE-AAC,"),
        };
        channels = usize::from(config >> 3 & 15);
        core.with_extra_data((LOW_COMPLEXITY << 11 | config & kept_bits).to_be_bytes().into());
    }
    // Layout 0 is one that the stream spells out, because it is none of the usual ones.
    if (1..=2).contains(&channels) { Ok(core) } else { refuse("multichannel AAC") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn high_efficiency_is_read_as_its_core() {
        // 22,050 Hz in stereo or mono, however the doubling of the rate is announced.
        let cases: [(&[u8], [u8; 2]); 3] = [
            (&[0x2b, 0x92, 0x08, 0x00], [0x13, 0x90]),
            (&[0x13, 0x90, 0x56, 0xe5, 0xa0], [0x13, 0x90]),
            (&[0xeb, 0x8a, 0x08, 0x00], [0x13, 0x88]),
        ];
        for (config, expected) in cases {
            let core = low_complexity_core(AudioCodecParameters::new().with_extra_data(config.into()));
            assert_eq!(core.unwrap().extra_data.as_deref(), Some(&expected[..]));
        }
    }
}
