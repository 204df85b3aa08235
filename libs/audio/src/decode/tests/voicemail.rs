//! The formats that telephones and memo applications write.

use codec_core::codecs::amr::AmrCodec;
use codec_core::types::{CodecConfig, VariableRateCodec};

use super::*;

#[test]
fn every_voicemail_and_memo_format_gives_the_tone() {
    let other_tags = [
        ("G.722 by its other tag", patched(fixture!("g722.wav").1, b"fmt ", 8, &[0x65, 0])),
        ("MP2 in WAV", {
            let (format, data) = (&fixture!("mp3.wav").1[22..36], fixture!("tone.mp2").1);
            [&wav::header(&[&[0x50, 0], format].concat(), Some(data.len())), data].concat()
        }),
    ];
    for (name, file) in MEMOS.map(|(name, file)| (name, file.to_vec())).into_iter().chain(other_tags) {
        let samples = read(file).expect(name);
        assert!((8_000..10_500).contains(&samples.len()), "{name}: {} samples", samples.len());
        assert!(has_tone(&samples, 0.15) && has_tone(&samples, 0.35), "{name}");
    }
}

#[test]
fn adpcm_is_clean_and_not_only_loud() {
    // G.722's filters delay it by 22 samples.
    let expected = tone(440.0, RATE_HZ, 8_000);
    for ((name, file), delay) in [(fixture!("g722.wav"), 22), (fixture!("ima4.caf"), 0)] {
        let samples = read(file).unwrap();
        assert!((2_400..7_200).all(|n| (samples[n + delay] - expected[n]).abs() < 0.02), "{name}");
    }
}

#[test]
fn a_pause_in_amr_keeps_its_length_in_either_band() {
    let mut encoder = AmrCodec::new(&CodecConfig::amr_wb()).unwrap();
    let pcm: Vec<_> = tone(440.0, RATE_HZ, 8_000).iter().map(|sample| (sample * 32_768.0) as i16).collect();
    let wide = pcm.chunks(320).map(|pcm| encoder.encode_frame(pcm).unwrap());
    let wide: Vec<_> = wide.flat_map(|frame| [vec![frame.mode << 3 | 4], frame.data].concat()).collect();
    let narrow = &fixture!("tone.amr").1[6..];
    for (magic, speech, silence_type) in [("#!AMR\n", narrow, 8), ("#!AMR-WB\n", &wide, 9)] {
        // One frame that describes the silence, then 49 that were not sent.
        let pause = [&[silence_type << 3 | 4, 0, 0, 0, 0, 0][..], &[0x7c; 49]].concat();
        let samples = read([magic.as_bytes(), speech, &pause, speech].concat()).unwrap();
        assert_eq!(samples.len(), 32_000, "{magic}");
        assert!(has_tone(&samples, 0.3) && !has_tone(&samples, 1.2) && has_tone(&samples, 1.8), "{magic}");
    }
}

/// ffmpeg does not write this, though every iPhone does.
#[test]
fn aac_in_caf_is_heard_without_its_priming() {
    let adts = fixture!("tone.aac").1;
    let (mut rest, mut sizes, mut data) = (adts, Vec::new(), vec![0; 4]);
    while let [_, _, _, _, high, low, ..] = *rest {
        let packet = &rest.split_off(..usize::from(u16::from_be_bytes([high, low]) >> 5)).unwrap()[7..];
        sizes.extend([0x80 | (packet.len() >> 7) as u8, packet.len() as u8 & 0x7f]);
        data.extend(packet);
    }
    let chunk = |name: &[u8], body: &[u8]| [name, &(body.len() as u64).to_be_bytes(), body].concat();
    let layout = [0, 0, 1_024, 1, 0].map(u32::to_be_bytes).concat();
    let description = chunk(b"desc", &[&16_000f64.to_be_bytes()[..], b"aac ", &layout].concat());
    let table =
        chunk(b"pakt", &[[0, 9, 0, 8_000, 1_024, 192].map(u32::to_be_bytes).concat(), sizes].concat());
    let file = [&b"caff\0\x01\0\0"[..], &description, &table, &chunk(b"data", &data)].concat();
    assert!(read(file).unwrap() == read(adts).unwrap()[1_024..]);
}
