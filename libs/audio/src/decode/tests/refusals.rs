//! What cannot be heard is refused, in words that tell the sender why.

use super::*;

fn assert_causes(cases: impl IntoIterator<Item = (Vec<u8>, &'static str)>) {
    let outcomes =
        cases.into_iter().map(|(file, cause)| (cause, read(file).err().map(|error| error.to_string())));
    let wrong: Vec<_> =
        outcomes.filter(|(cause, said)| !said.as_ref().is_some_and(|said| said.contains(cause))).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn an_error_names_its_cause() {
    let floats = |sample| wav(FLOAT_32, false, RATE_HZ, &[vec![0.0, sample]]);
    let m4a = fixture!("index-first.m4a").1;
    assert_causes([
        (Vec::new(), "empty"),
        (b"Please transcribe this.\n".repeat(50), "not in a known audio format"),
        (b"hi".into(), "not in a known audio format"),
        (floats(f32::NAN), "NaN"),
        (floats(f32::NEG_INFINITY), "infinite"),
        (wav_file(&[0.0], 1_000), "not 1000"),
        (wav_file(&[0.0], 0), "not 0"),
        (wav(Coding { codec: 0x45, ..INTEGER_16 }, false, 8_000, &[vec![0.0]]), "G.726 in a WAV file"),
        (fixture!("tone.flac").1[..30].into(), "cut short"),
        (fixture!("vorbis.ogg").1[..100].into(), "cut short"),
        (m4a[..300].into(), "cut short"),
        (fixture!("index-last.m4a").1[..600].into(), "cut short"),
        (fixture!("opus.ogg").1[..60].into(), "cut short"),
        (fixture!("opus-unplaced.ogg").1.into(), "mapping family 255 is not supported"),
        (fixture!("dolby.mkv").1.into(), "Dolby Digital audio is not supported; send WAV"),
        (fixture!("mute-video.mp4").1.into(), "no audio track"),
        (patched(m4a, b"mp4a", 0, b"abcd"), "the codec \"abcd\" in MP4"),
        (patched(m4a, b"mdat", 300, &[0x23; 2_000]), "damaged"),
    ]);
}

#[test]
fn another_format_is_refused_by_its_name_even_behind_a_tag() {
    // ffmpeg writes none of the last five, so they are a magic number before frames that would decode.
    let decoy = |magic: &[u8]| [magic, fixture!("tone.mp2").1].concat();
    let cases = [
        (fixture!("refused/tone.wma").1.into(), "WMA"),
        (fixture!("refused/tone.spx").1.into(), "Speex"),
        (fixture!("refused/tone.wv").1.into(), "WavPack"),
        (fixture!("refused/tone.tta").1.into(), "TTA"),
        (fixture!("refused/tone.ac3").1.into(), "AC-3"),
        (fixture!("refused/tone.avi").1.into(), "AVI"),
        (fixture!("refused/tone.flv").1.into(), "FLV"),
        (fixture!("refused/tone.ts").1.into(), "MPEG-TS"),
        (fixture!("refused/surround.m4a").1.into(), "multichannel AAC"),
        (decoy(b"MAC \x96\x0f"), "APE"),
        (decoy(b"tBaK"), "TAK"),
        (decoy(b"MPCK"), "Musepack"),
        (decoy(b"DSD \x1c"), "DSF"),
        (decoy(b"MThd"), "MIDI"),
    ];
    let tagged = cases.clone().map(|(file, name)| ([id3(4, b"TIT2"), file].concat(), name));
    assert_causes(cases.into_iter().chain(tagged));
}

#[test]
fn sync_words_in_another_kind_of_file_are_not_audio() {
    let mp2 = fixture!("tone.mp2").1;
    let two_frames = [&noise(500, 6), &mp2[..2 * 288], &noise(500, 7)].concat();
    let one_run = [&noise(500, 8), mp2, &noise(9_000, 9)].concat();
    let documents = [&b"PK\x03\x04"[..], b"%PDF-1.7", b"\xff\xd8\xff\xe0"].map(|magic| [magic, mp2].concat());
    let cyrillic = "Пожалуйста, расшифруйте это. ".repeat(40).into();
    let files =
        (0..20).map(|seed| noise(100_000, seed)).chain(documents).chain([two_frames, one_run, cyrillic]);
    assert_causes(files.map(|file| (file, "not in a known audio format")));
}
