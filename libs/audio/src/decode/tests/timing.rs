//! Every sound is heard at the time at which a player would play it.

use super::*;

/// The times at which sound starts and stops, to 10 ms.
fn edges_s(samples: &[f32]) -> Vec<f64> {
    let is_loud = samples.chunks(160).map(|block| block.iter().any(|sample| sample.abs() > 0.2));
    let is_loud: Vec<_> = [false].into_iter().chain(is_loud).chain([false]).collect();
    (0..is_loud.len() - 1).filter(|&at| is_loud[at] != is_loud[at + 1]).map(|at| at as f64 / 100.0).collect()
}

fn assert_edges(name: &str, file: &[u8], expected_s: &[f64]) {
    let heard_s = edges_s(&read(file).expect(name));
    // A frame of AAC lasts 64 ms here.
    let agree = heard_s.iter().zip(expected_s).all(|(heard, expected)| (heard - expected).abs() < 0.08);
    assert!(agree && heard_s.len() == expected_s.len(), "{name}: {heard_s:?}");
}

/// `fragmented.mp4`, in which the fragments from the `first` on are `delay_s` later.
fn delayed_fragments(first: usize, delay_s: u64) -> Vec<u8> {
    let mut file = fixture!("fragmented.mp4").1.to_vec();
    let times: Vec<_> =
        (0..file.len()).filter(|&at| file[at..].starts_with(b"tfdt\x01")).skip(first).collect();
    for at in times {
        let time: &mut [u8; 8] = file[at + 8..].first_chunk_mut().unwrap();
        *time = (u64::from_be_bytes(*time) + delay_s * 16_000).to_be_bytes();
    }
    file
}

#[test]
fn audio_that_starts_late_is_heard_late() {
    let fragments = ("fragments", &delayed_fragments(0, 2)[..]);
    for (name, file) in
        [fixture!("late.mp4"), fixture!("late.mkv"), fixture!("late.mpeg"), fixture!("late.ogv"), fragments]
    {
        assert_edges(name, file, &[2.0, 2.5]);
    }
}

#[test]
fn a_gap_in_the_timestamps_is_kept() {
    for (name, file) in [fixture!("gap.webm"), fixture!("gap.ogg"), fixture!("gap.m4a")] {
        assert_edges(name, file, &[0.0, 0.27, 2.27, 2.5]);
    }
    assert_edges("fragments", &delayed_fragments(1, 2), &[0.06, 0.19, 2.19, 2.56]);
}

#[test]
fn a_gap_counts_towards_the_length_limit() {
    assert_eq!(read(delayed_fragments(1, 3_600)), Err(DecodeError::TooLong { max_seconds: 10 }));
}

#[test]
fn the_time_of_day_adds_no_silence() {
    let (from_the_start, half_way) = (delayed_fragments(0, 3_600), delayed_fragments(1, 1_700_000_000));
    let fragments = [("fragments", &from_the_start[..]), ("a clock that is set", &half_way)];
    for (name, file) in
        [fixture!("time-of-day.webm"), fixture!("time-of-day.m4a")].into_iter().chain(fragments)
    {
        assert_edges(name, file, &[0.03, 0.53]);
    }
}

#[test]
fn the_encoders_delay_is_dropped_where_the_file_gives_it() {
    let expected = tone(440.0, RATE_HZ, 8_000);
    for (name, file) in [fixture!("index-first.m4a"), fixture!("tone.mp3")] {
        let samples = read(file).unwrap();
        assert!((2_400..7_200).all(|n| (samples[n] - expected[n]).abs() < 0.08), "{name}");
    }
}

#[test]
fn an_edit_list_chooses_what_is_played() {
    // Each edit is a length in milliseconds, and a start in samples, of which the encoder's delay takes 1,024.
    let cases: [(_, [(u32, u32); 2], _); 4] = [
        ("a late start and a trim", [(1_000, u32::MAX), (0, 5_024)], [1.0, 1.25]),
        ("a cut", [(128, 1_024), (0, 7_168)], [0.0, 0.25]),
        ("halves that were swapped", [(250, 5_024), (250, 1_024)], [0.06, 0.56]),
        ("a start past the end", [(0, u32::MAX), (500, 1 << 30)], [0.06, 0.56]),
    ];
    let file = fixture!("late.mp4").1;
    for (name, edits, expected_s) in cases {
        let entries = edits.map(|(len, start)| [len, start, 1 << 16].map(u32::to_be_bytes).concat()).concat();
        assert_edges(name, &patched(file, b"elst\0\0\0\0\0\0\0\x02", 12, &entries), &expected_s);
    }
}
