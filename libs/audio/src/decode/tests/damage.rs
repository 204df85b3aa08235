//! Damage costs only what it touches, and no input can make our own code panic.

use std::cell::Cell;

use super::*;
use crate::{Container, Encoder};

#[test]
fn damage_does_not_shift_what_follows() {
    // The damage begins at the first of these headers in the file's second half, and has this length.
    let cases: [(_, &[u8], usize); 6] = [
        (fixture!("tone.flac"), b"\xff\xf8", 4),
        (fixture!("tone.mp2"), b"\xff\xf5", 4),
        (fixture!("tone.aac"), b"\xff\xf1", 4),
        (fixture!("tone.amr"), b"\x3c", 4),
        (fixture!("opus-live.webm"), b"\xa3", 4),
        (fixture!("index-first.m4a"), b"\x01", 300),
    ];
    for ((name, file), header, len) in cases {
        let (before, after) = file.split_at(file.len() / 2);
        let damaged = [before, &patched(after, header, 0, &vec![0x23; len])].concat();
        let (whole, heard) = (read(file).unwrap(), read(damaged).expect(name));
        assert!(heard != whole, "{name} is not damaged");
        assert!(
            heard.len().abs_diff(whole.len()) <= 32,
            "{name}: {} of {} samples",
            heard.len(),
            whole.len()
        );
    }
}

#[test]
fn damage_to_the_second_frame_does_not_cost_the_first() {
    let mut file = fixture!("tone.mp2").1.to_vec();
    file[288] = 0;
    assert_eq!(read(file).unwrap().len(), read(fixture!("tone.mp2").1).unwrap().len());
}

#[test]
fn a_damaged_fragment_does_not_end_the_file() {
    let file = fixture!("fragmented.mp4").1;
    let heard = read(patched(file, b"mfhd\0\0\0\0\0\0\0\x02", -12, &[0xfe; 8])).unwrap();
    // The fragments before it hold 0.19 s.
    assert!(has_tone(&heard, 0.08) && has_tone(&heard[heard.len() - 2_000..], 0.0) && heard.len() > 6_000);
}

#[test]
fn damage_gives_finite_samples_or_an_error() {
    let mut rng = StdRng::seed_from_u64(4);
    let wav = Encoder::new(Container::Wav, 8_000).unwrap().push(&[0.5; 20]).unwrap();
    for (name, file) in COMPRESSED.into_iter().chain(MEMOS).chain([("wav", &wav[..])]) {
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
    let outcome = read(patched(fixture!("fragmented.mp4").1, b"trun", 12, &(-1_000_000i32).to_be_bytes()));
    assert!(!cfg!(debug_assertions) || matches!(outcome, Err(DecodeError::Damaged(_))), "{outcome:?}");
}

#[test]
fn fuzz_audio_headers() {
    // `decode` hides every panic, and only those of other crates are excused.
    thread_local!(static WE_PANICKED: Cell<bool> = const { Cell::new(false) });
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        WE_PANICKED.set(panic.location().is_some_and(|location| location.file().starts_with("libs")));
        report(panic);
    }));

    let wav = wav_file(&tone(440.0, RATE_HZ, 200), RATE_HZ);
    let with_metadata = [&wav[..], b"LIST\x04\0\0\0INFO"].concat();
    let tagged = [&id3(4, b"TIT2"), fixture!("tone.mp3").1].concat();
    let timed =
        [fixture!("late.mp4"), fixture!("gap.webm"), fixture!("dolby-first.mkv"), fixture!("chapters.m4b")];
    let files = COMPRESSED.into_iter().chain(MEMOS).chain(timed).map(|(_, file)| file.to_vec());
    let files = files.chain(vec![[wav, with_metadata, tagged]; 4].concat());
    antiphon_fuzz::fuzz("audio", 2500, files.collect(), antiphon_fuzz::mutate_bytes, |file| {
        let outcome = decode(file.to_vec(), RATE_HZ, 5);
        assert!(!WE_PANICKED.get());
        match outcome {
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
