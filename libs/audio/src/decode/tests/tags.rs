//! A tag never costs the audio, however broken it is.

use super::*;

#[test]
fn a_tag_around_a_file_changes_nothing() {
    let ape_field =
        |flags: u32| [&b"APETAGEX"[..], &[2_000, 72, 1, flags, 0, 0].map(u32::to_le_bytes).concat()].concat();
    let ape = [ape_field(5 << 29), noise(40, 1), ape_field(1 << 31)].concat();
    let id3v1 = [&b"TAG"[..], &[b'x'; 125]].concat();
    let cases = [
        ("ID3 that holds a file", id3(2_501, fixture!("tone.mp3").1), Vec::new()),
        ("ID3 that is too short", id3(10, &noise(900, 2)), Vec::new()),
        ("ID3 that is too long", id3(1_400, &noise(900, 3)), Vec::new()),
        ("ID3 that runs past the end", id3(16_000, b"TIT2"), Vec::new()),
        ("ID3 at the end", Vec::new(), id3(900, &noise(900, 4))),
        ("APE and ID3v1", Vec::new(), [ape, id3v1].concat()),
        ("a few zeros", Vec::new(), vec![0; 6]),
    ];
    let files = [
        fixture!("tone.mp3"),
        fixture!("tone.aac"),
        fixture!("tone.flac"),
        fixture!("opus.ogg"),
        fixture!("g722.wav"),
        fixture!("index-last.m4a"),
    ];
    for (name, file) in files {
        let expected = read(file).unwrap();
        for (case, before, after) in &cases {
            // What follows the samples of a WAV file is more samples, unless it is a tag.
            let after = if name.ends_with("wav") && after.len() == 6 { &[][..] } else { after };
            assert!(read([before, file, after].concat()).as_ref() == Ok(&expected), "{name}: {case}");
        }
    }
}

#[test]
fn a_broken_block_of_flac_metadata_changes_nothing() {
    let file = fixture!("tone.flac").1;
    let expected = read(file).unwrap();
    // A seek table, comments, a cue sheet and a picture, each with a length that is right, short or long.
    for (kind, len) in [3, 4, 5, 6].into_iter().flat_map(|kind| [(kind, 200), (kind, 17), (kind, 255)]) {
        let tagged = [&file[..42], &[kind, 0, 0, len], &noise(200, kind.into()), &file[42..]].concat();
        assert!(read(tagged).as_ref() == Ok(&expected), "block {kind} of {len} bytes");
    }
}

#[test]
fn broken_metadata_inside_a_file_changes_nothing() {
    // Where to write 8 bytes of nonsense: a name in the file, and an offset from it.
    let cases: [(_, &[u8], isize); 7] = [
        (fixture!("chapters.m4b"), b"ilst", 4),
        (fixture!("chapters.m4b"), b"udta", -4),
        (fixture!("chapters.m4b"), b"gmhd", -4),
        (fixture!("video.mp4"), b"esds", 8),
        (fixture!("opus.ogg"), b"OpusTags", 8),
        (fixture!("video.mkv"), b"DURATION", -3),
        (fixture!("opus.caf"), b"chan", 12),
    ];
    for ((name, file), landmark, offset) in cases {
        let expected = read(file).expect(name);
        let outcome = read(patched(file, landmark, offset, &[0xf7; 8]));
        assert!(has_tone(&expected, 0.2) && outcome == Ok(expected), "{name} at {}", landmark.escape_ascii());
    }
}

#[test]
fn a_chunk_that_lies_about_its_size_does_not_hide_the_samples() {
    let (wav, aiff) = (fixture!("g722.wav").1, fixture!("tone.aiff").1);
    for (file, samples, tag) in
        [(wav, b"data", b"LIST\xff\xff\xff\x7fab"), (aiff, b"SSND", b"ID3 \0\0\0\x05ab")]
    {
        let (before, after) = file.split_at(position(file, samples));
        assert!(read([before, tag, after].concat()).unwrap() == read(file).unwrap());
    }
}
