//! Files as people bring them: WAV is built here, and the rest come from `fixtures/make.sh`.

mod damage;
mod joins;
mod refusals;
mod tags;
mod timing;
mod voicemail;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::signals::{RATE_HZ, amplitude, tone, wav_file};
use crate::wav;

macro_rules! fixture {
    ($name:literal) => {
        ($name, include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/", $name)).as_slice())
    };
}
use fixture;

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

/// The same tone, in the formats of voicemail and memos.
const MEMOS: [(&str, &[u8]); 12] = [
    fixture!("tone.amr"),
    fixture!("amr.3gp"),
    fixture!("tone.gsm"),
    fixture!("gsm.wav"),
    fixture!("g722.wav"),
    fixture!("mp3.wav"),
    fixture!("tone.aac"),
    fixture!("tone.au"),
    fixture!("ulaw-piped.caf"),
    fixture!("ima4.caf"),
    fixture!("alac.caf"),
    fixture!("opus.caf"),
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

/// Whether the tone sounds, at about its level, for the tenth of a second from `start_s`.
fn has_tone(samples: &[f32], start_s: f64) -> bool {
    let start = (start_s * f64::from(RATE_HZ)) as usize;
    samples.get(start..start + 1_600).is_some_and(|samples| (amplitude(samples, 440.0) - 0.5).abs() < 0.12)
}

fn position(file: &[u8], bytes: &[u8]) -> usize {
    file.windows(bytes.len()).position(|window| window == bytes).unwrap()
}

/// A copy in which `new` is written `offset` bytes after the first `landmark`.
fn patched(file: &[u8], landmark: &[u8], offset: isize, new: &[u8]) -> Vec<u8> {
    let (mut file, at) = (file.to_vec(), position(file, landmark).strict_add_signed(offset));
    file[at..at + new.len()].copy_from_slice(new);
    file
}

fn noise(len: usize, seed: u64) -> Vec<u8> {
    StdRng::seed_from_u64(seed).random_iter().take(len).collect()
}

/// An ID3v2 tag that claims `len` bytes after its header.
fn id3(len: usize, body: &[u8]) -> Vec<u8> {
    [&b"ID3\x03\0\0\0\0"[..], &[(len >> 7) as u8, len as u8 & 0x7f], body].concat()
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
fn the_default_track_is_heard_or_else_one_that_can_be() {
    let cases = [
        fixture!("default-second.mkv"),
        fixture!("default-second.mp4"),
        fixture!("dolby-first.mkv"),
        fixture!("dolby-first.mp4"),
    ];
    for (name, file) in cases {
        assert!(has_tone(&read(file).expect(name), 0.2), "{name}");
    }
}

#[test]
fn decoding_stops_once_it_is_not_wanted() {
    let file = fixture!("tone.aac").1.repeat(1_000);
    let asked = std::cell::Cell::new(0);
    let samples = decode_while(file, RATE_HZ, 10, &|| asked.replace(asked.get() + 1) < 3);
    assert_eq!(samples.unwrap().len(), 3 * 1_024);
}
