//! Files as people bring them: WAV is built here, and the rest come from `fixtures/make.sh`.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::signals::{RATE_HZ, amplitude, tone, wav_file};
use crate::{Container, Encoder};

macro_rules! fixture {
    ($name:literal) => {
        ($name, include_bytes!(concat!("../../fixtures/", $name)).as_slice())
    };
}

/// Each holds half a second of 440 Hz at amplitude 0.5.
const COMPRESSED: [(&str, &[u8]); 18] = [
    fixture!("tone.mp3"),
    fixture!("tone.flac"),
    fixture!("vorbis.ogg"),
    fixture!("vorbis-live.webm"),
    fixture!("opus.ogg"),
    fixture!("opus-live.webm"),
    fixture!("opus-fragmented.mp4"),
    fixture!("opus-surround.ogg"),
    fixture!("tone.aiff"),
    fixture!("tone.mp2"),
    fixture!("lossless.m4a"),
    fixture!("index-first.m4a"),
    fixture!("index-last.m4a"),
    fixture!("fragmented.mp4"),
    fixture!("video.mp4"),
    fixture!("video.mkv"),
    fixture!("video-1.mpeg"),
    fixture!("video-2.mpeg"),
];

/// One way of storing a sample in a WAV file.
#[derive(Clone, Copy)]
struct Coding {
    codec: u16,
    bits: u16,
    write: fn(f32) -> Vec<u8>,
}

const INTEGER_16: Coding = Coding { codec: 1, bits: 16, write: |x| top_bytes(x, 2) };
const FLOAT_32: Coding = Coding { codec: 3, bits: 32, write: |x| x.to_le_bytes().into() };

fn top_bytes(sample: f32, count: usize) -> Vec<u8> {
    ((sample * 2f32.powi(31)) as i32).to_le_bytes()[4 - count..].into()
}

fn wav(coding: Coding, extensible: bool, rate_hz: u32, channels: &[Vec<f32>]) -> Vec<u8> {
    let words = |words: &[u16]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>();
    let block_bytes = channels.len() as u16 * coding.bits / 8;
    let mut format = words(&[if extensible { 0xfffe } else { coding.codec }, channels.len() as u16]);
    format.extend([rate_hz, rate_hz * u32::from(block_bytes)].map(u32::to_le_bytes).concat());
    format.extend(words(&[block_bytes, coding.bits]));
    if extensible {
        // The extension's length, the valid bits, an empty speaker mask and the codec's GUID.
        format.extend(words(&[22, coding.bits.min(24), 0, 0]));
        format.extend(words(&[coding.codec, 0, 0, 0x10, 0x80, 0xaa00, 0x3800, 0x719b]));
    }
    let frames = (0..channels[0].len()).flat_map(|n| channels.iter().map(move |channel| channel[n]));
    let data: Vec<u8> = frames.flat_map(coding.write).collect();
    [wav::header(&format, Some(data.len())), data].concat()
}

fn read(file: impl Into<Vec<u8>>) -> Result<Vec<f32>, DecodeError> {
    decode(file.into(), RATE_HZ, 10)
}

#[test]
fn every_wav_layout_gives_the_same_samples() {
    let codings = [
        Coding { codec: 1, bits: 8, write: |x| vec![(x * 128.0 + 128.0).round() as u8] },
        INTEGER_16,
        Coding { codec: 1, bits: 24, write: |x| top_bytes(x, 3) },
        Coding { codec: 1, bits: 32, write: |x| top_bytes(x, 4) },
        FLOAT_32,
        Coding { codec: 3, bits: 64, write: |x| f64::from(x).to_le_bytes().into() },
    ];
    let mut rng = StdRng::seed_from_u64(3);
    let expected = tone(440.0, RATE_HZ, 640);
    for coding in codings {
        for (count, rate_hz) in (1..=8).zip([192_000, 96_000, 48_000, 44_100, 44_101, 22_050, 16_000, 8_000])
        {
            let channels = vec![tone(440.0, rate_hz, rate_hz as usize / 25); count];
            let extensible = rng.random();
            let case = format!("{} bits, {count} x {rate_hz} Hz, extensible: {extensible}", coding.bits);
            let samples = read(wav(coding, extensible, rate_hz, &channels)).expect(&case);
            assert_eq!(samples.len(), expected.len(), "{case}");
            // The tone starts and stops abruptly, so the filter rings at both ends. Half a sample of
            // misalignment is an error of 0.043.
            assert!((100..540).all(|n| (samples[n] - expected[n]).abs() < 0.05), "{case}");
        }
    }
}

#[test]
fn g711_expands_to_the_values_of_the_standard() {
    let cases = [
        (6, [0xd5u8, 0xaa, 0x2a], [8.0, 32_256.0, -32_256.0]),
        (7, [0xff, 0x80, 0], [0.0, 32_124.0, -32_124.0]),
    ];
    for (codec, codes, steps) in cases {
        for extensible in [false, true] {
            let coding = Coding { codec, bits: 8, write: |code| vec![code as u8] };
            let file = wav(coding, extensible, RATE_HZ, &[codes.map(f32::from).into()]);
            assert_eq!(read(file).unwrap(), steps.map(|step| step / 32_768.0), "codec {codec}");
        }
    }
}

#[test]
fn opposed_channels_do_not_cancel() {
    let left = tone(440.0, 48_000, 4_800);
    let right = left.iter().map(|sample| -sample).collect();
    assert!(amplitude(&read(wav(INTEGER_16, false, 48_000, &[left, right])).unwrap(), 440.0) > 0.49);
}

#[test]
fn every_compressed_format_gives_the_tone() {
    for (name, file) in COMPRESSED {
        let samples = read(file).expect(name);
        // Lossy codecs add some silence at the ends.
        assert!((7_700..10_500).contains(&samples.len()), "{name}: {} samples", samples.len());
        let heard = amplitude(&samples[2_400..7_200], 440.0);
        assert!((heard - 0.5).abs() < 0.04, "{name}: amplitude {heard}");
    }
}

#[test]
fn opus_starts_on_time_in_every_container() {
    let expected = tone(440.0, RATE_HZ, 8_000);
    for (name, file) in COMPRESSED.into_iter().filter(|(name, _)| name.starts_with("opus")) {
        let samples = read(file).unwrap();
        // A sixteenth of a millisecond early or late is an error of 0.086.
        assert!((2_400..7_200).all(|n| (samples[n] - expected[n]).abs() < 0.08), "{name}");
    }
}

#[test]
fn a_program_stream_loses_no_frame_between_its_packets() {
    let expected = read(fixture!("tone.mp2").1).unwrap();
    for (name, file) in [fixture!("video-1.mpeg"), fixture!("video-2.mpeg")] {
        assert!(read(file).unwrap() == expected, "{name}");
    }
}

#[test]
fn a_file_cut_short_gives_what_it_has() {
    let wav = wav_file(&tone(440.0, RATE_HZ, 8_000), RATE_HZ);
    let streamable = COMPRESSED.into_iter().filter(|(name, _)| *name != "index-last.m4a");
    for (name, file) in streamable.chain([("wav", &wav[..])]) {
        let (whole, cut) = (read(file).unwrap(), read(&file[..file.len() - 301]).expect(name));
        assert!((2_000..=whole.len()).contains(&cut.len()), "{name}: {} samples", cut.len());
        assert!(cut[..1_500] == whole[..1_500], "{name}");
    }
}

#[test]
fn files_joined_end_to_end_are_heard_in_full() {
    let (mp3, vorbis) = (fixture!("tone.mp3").1, fixture!("vorbis-8k.ogg").1);
    for parts in [[mp3, mp3], [fixture!("vorbis.ogg").1, vorbis], [vorbis, fixture!("opus.ogg").1]] {
        let len = read(parts.concat()).unwrap().len();
        assert!(len >= 15_500, "{len} samples");
    }
}

#[test]
fn very_short_audio_keeps_its_length() {
    for (len, expected) in [(0, 0), (3, 1), (480, 160)] {
        assert_eq!(read(wav_file(&vec![0.1; len], 48_000)).unwrap().len(), expected);
    }
}

#[test]
fn the_length_limit_is_exact() {
    for rate_hz in [8_000, 16_000] {
        let decode_len = |len: u32| decode(wav_file(&vec![0.0; len as usize], rate_hz), RATE_HZ, 1);
        assert!(decode_len(rate_hz).is_ok());
        assert_eq!(decode_len(rate_hz + 1), Err(DecodeError::TooLong { max_seconds: 1 }));
    }
}

#[test]
fn decoding_stops_at_the_length_limit() {
    // Reaching the NaN would give a different error.
    let file = wav(FLOAT_32, false, 8_000, &[[vec![0.0; 12_000], vec![f32::NAN]].concat()]);
    assert_eq!(decode(file, RATE_HZ, 1), Err(DecodeError::TooLong { max_seconds: 1 }));
}

#[test]
fn huge_floats_are_clipped() {
    let file = wav(FLOAT_32, false, RATE_HZ, &[vec![f32::MAX], vec![f32::MAX]]);
    assert_eq!(read(file).unwrap(), [1.0]);
}

#[test]
fn an_error_names_its_cause() {
    let floats = |sample| wav(FLOAT_32, false, RATE_HZ, &[vec![0.0, sample]]);
    let cases = [
        (Vec::new(), "empty"),
        (b"Please transcribe this.\n".repeat(50), "not in a known audio format"),
        (b"hi".into(), "not in a known audio format"),
        (floats(f32::NAN), "NaN"),
        (floats(f32::NEG_INFINITY), "infinite"),
        (wav_file(&[0.0], 1_000), "not 1000"),
        (wav_file(&[0.0], 0), "not 0"),
        (wav(Coding { codec: 0x31, ..INTEGER_16 }, false, 8_000, &[vec![0.0]]), "GSM"),
        (fixture!("tone.flac").1[..30].into(), "cut short"),
        (fixture!("vorbis.ogg").1[..100].into(), "cut short"),
        (fixture!("index-first.m4a").1[..300].into(), "cut short"),
        (fixture!("index-last.m4a").1[..600].into(), "cut short"),
        (fixture!("opus.ogg").1[..60].into(), "cut short"),
        (fixture!("opus-unplaced.ogg").1.into(), "mapping family 255 is not supported"),
        (fixture!("dolby.mkv").1.into(), "Dolby Digital audio is not supported; send WAV"),
        (fixture!("mute-video.mp4").1.into(), "no audio track"),
    ];
    let outcomes = cases.map(|(file, cause)| (cause, read(file).err().map(|error| error.to_string())));
    let wrong: Vec<_> = outcomes
        .iter()
        .filter(|(cause, said)| !said.as_ref().is_some_and(|said| said.contains(cause)))
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn damage_gives_finite_samples_or_an_error() {
    let mut rng = StdRng::seed_from_u64(4);
    let wav = Encoder::new(Container::Wav, 8_000).unwrap().push(&[0.5; 20]).unwrap();
    for (name, file) in COMPRESSED.into_iter().chain([("wav", &wav[..])]) {
        for round in 0..60 {
            let mut file = file.to_vec();
            for _ in 0..rng.random_range(1..6) {
                let at = rng.random_range(0..file.len());
                file[at] = rng.random();
            }
            let samples = read(file).unwrap_or_default();
            assert!(samples.iter().all(|sample| sample.is_finite()), "{name}, round {round}");
        }
    }
}

#[test]
fn a_panic_in_symphonia_becomes_an_error() {
    // Samples placed before the start of the file overflow a subtraction, where overflow is checked.
    let mut file = fixture!("fragmented.mp4").1.to_vec();
    let run = file.windows(4).position(|name| name == b"trun").unwrap();
    file[run + 12..run + 16].copy_from_slice(&(-1_000_000i32).to_be_bytes());
    let outcome = read(file);
    assert!(!cfg!(debug_assertions) || matches!(outcome, Err(DecodeError::Damaged(_))), "{outcome:?}");
}

#[test]
fn fuzz_audio_headers() {
    let wav = wav_file(&tone(440.0, RATE_HZ, 200), RATE_HZ);
    let with_metadata = [&wav[..], b"LIST\x04\0\0\0INFO"].concat();
    let files =
        COMPRESSED.iter().map(|(_, file)| file.to_vec()).chain(vec![[wav, with_metadata]; 6].concat());
    antiphon_fuzz::fuzz("audio", 1500, files.collect(), antiphon_fuzz::mutate_bytes, |file| {
        // Our own part, where `decode` would hide a panic.
        if let Ok(mut repaired) = wav::repair(file.to_vec()).and_then(mpeg::unwrap) {
            assert!(repaired.len() <= file.len() + 64);
            mp4::repair(&mut repaired);
            opus::check_ogg(&repaired).ok();
        }
        match decode(file.to_vec(), RATE_HZ, 5) {
            Ok(samples) => {
                assert!(
                    samples.len() <= 5 * RATE_HZ as usize && samples.iter().all(|sample| sample.is_finite())
                );
                "x".repeat(samples.len() / 2000)
            }
            Err(error) => error.to_string(),
        }
    });
}
