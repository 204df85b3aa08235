//! Files that were joined end to end, as by `cat`.

use symphonia::core::checksum::{Crc8Ccitt, Crc16Ansi};
use symphonia::core::io::Monitor;

use super::*;

#[test]
fn files_joined_end_to_end_are_heard_in_full() {
    let wav = wav_file(&tone(440.0, RATE_HZ, 8_000), RATE_HZ);
    let piped = patched(&wav, b"data", 4, &[0xff; 4]);
    let wavs = [("wav", &wav[..]), ("piped wav", &piped)];
    for (name, file) in COMPRESSED.into_iter().chain(MEMOS).chain(wavs) {
        let len = read(file).unwrap().len();
        for (next_name, next) in [(name, file), fixture!("opus-live.webm"), fixture!("tone.flac")] {
            let case = format!("{name} and {next_name}");
            let samples = read([file, next].concat()).expect(&case);
            let expected = len + read(next).unwrap().len();
            assert!(samples.len().abs_diff(expected) <= 1, "{case}: {} samples", samples.len());
            assert!(has_tone(&samples, 0.2) && has_tone(&samples[len..], 0.2), "{case}");
        }
    }
}

#[test]
fn bare_frames_are_heard_after_another_format() {
    // In these, nothing tells the frames from more of the file.
    let has_end =
        |(name, _): &(&str, _)| ![".gsm", ".mpeg", "piped.caf"].iter().any(|end| name.ends_with(end));
    for (name, file) in COMPRESSED.into_iter().chain(MEMOS).filter(has_end) {
        for (next_name, next) in [fixture!("tone.aac"), fixture!("tone.mp2")] {
            assert_eq!(next[0], 0xff, "{next_name} begins with a tag");
            let expected = read(file).unwrap().len() + read(next).unwrap().len();
            let len = read([file, next].concat()).expect(name).len();
            assert!(len.abs_diff(expected) <= 1, "{name} and {next_name}: {len} samples, not {expected}");
        }
    }
}

#[test]
fn a_file_cut_short_does_not_swallow_the_next() {
    let next = fixture!("tone.flac").1;
    let expected = read(next).unwrap();
    let is_whole_without_its_end =
        |(name, _): &(&str, _)| !["index-last.m4a", "alac.caf", "opus.caf"].contains(name);
    for (name, file) in COMPRESSED.into_iter().chain(MEMOS).filter(is_whole_without_its_end) {
        let samples = read([&file[..file.len() - 101], next].concat()).expect(name);
        assert!(samples.len() > 10_000 && samples.ends_with(&expected), "{name}: {} samples", samples.len());
    }
}

#[test]
fn bare_frames_may_change_their_rate_or_codec() {
    let parts = [fixture!("tone.aac").1, fixture!("tone.mp2").1, fixture!("tone.mp3").1];
    let expected: Vec<_> = parts.iter().map(|&part| read(part).unwrap().len()).collect();
    assert_eq!(read(parts.concat()).unwrap().len(), expected.iter().sum::<usize>());
}

#[test]
fn a_magic_number_in_the_audio_does_not_cut_it() {
    let magics = b"RIFF fLaC FORM ftyp caff OggS #!AMR .snd ID3 \x1a\x45\xdf\xa3";
    // Where the length is known, even a whole header is only sound.
    for (inside, is_piped) in [(&magics[..], true), (fixture!("tone.flac").1, false)] {
        let mut file = wav_file(&[0.25; 4_000], RATE_HZ);
        file[100..][..inside.len()].copy_from_slice(inside);
        let file = if is_piped { patched(&file, b"data", 4, &[0xff; 4]) } else { file };
        assert_eq!(read(file).unwrap().len(), 4_000);
    }
}

#[test]
fn a_long_silence_in_flac_is_not_taken_for_aac() {
    // Read as AAC, a frame with one of these numbers is exactly as long as 140 of them.
    let numbers = '\u{3000}'..'\u{3400}';
    let mut file = fixture!("tone.flac").1[..42].to_vec();
    for number in numbers {
        // 1,024 mono samples of 16 bits at 16 kHz. The number is coded as a character is in UTF-8.
        let mut frame = [b"\xff\xf8\xa5\x08", number.to_string().as_bytes()].concat();
        let (mut of_header, mut of_frame) = (Crc8Ccitt::new(0), Crc16Ansi::new(0));
        of_header.process_buf_bytes(&frame);
        frame.extend([of_header.crc(), 0, 0, 0]);
        of_frame.process_buf_bytes(&frame);
        file.extend(frame.into_iter().chain(of_frame.crc().to_be_bytes()));
    }
    assert_eq!(decode(file, RATE_HZ, 100).map(|samples| samples.len()), Ok(1_024 * 1_024));
}

#[test]
fn a_part_that_cannot_be_read_refuses_the_whole() {
    let file = [fixture!("opus.ogg").1, fixture!("refused/tone.wma").1].concat();
    assert!(matches!(read(file), Err(DecodeError::Unsupported(name)) if name.contains("WMA")));
}

#[test]
fn an_upload_may_not_be_all_headers() {
    let refusal = read(wav_file(&[], RATE_HZ).repeat(6_000)).unwrap_err();
    assert!(refusal.to_string().contains("more than 5000 parts"), "{refusal}");
}
