//! Audio as people save it gives the words of the clean file, and what is not speech gives none.

use std::f32::consts::TAU;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use reqwest::multipart::{Form, Part};

use crate::harness::{QUESTION, Server, assert_refused, json_of, text, upload, wav, words};

const SAVED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/server/rest/saved");
const RATE: u32 = 24_000;

#[derive(Clone, Copy, Debug)]
enum Coding {
    Integer(usize),
    Extensible(usize),
    Float,
    MuLaw,
    ALaw,
}

async fn say(server: &Server, sentence: &str) -> Vec<f32> {
    let pcm = server.say(sentence).await;
    pcm.as_chunks().0.iter().map(|&bytes| f32::from(i16::from_le_bytes(bytes)) / 32_768.0).collect()
}

/// `channels` are at [`RATE`], and each new sample is the mean of those that it covers.
fn wav_of(coding: Coding, rate: u32, channels: &[Vec<f32>]) -> Vec<u8> {
    let (codec, bytes) = match coding {
        Coding::Integer(bytes) => (1, bytes),
        Coding::Extensible(bytes) => (0xfffe, bytes),
        Coding::Float => (3, 4),
        Coding::ALaw => (6, 1),
        Coding::MuLaw => (7, 1),
    };
    let write = |sample: f32| match coding {
        Coding::Float => sample.to_le_bytes().to_vec(),
        // The curves that G.711 follows in straight pieces.
        Coding::MuLaw => vec![!(u8::from(sample < 0.0) << 7 | ((255.0 * sample.abs()).ln_1p() * 23.0) as u8)],
        Coding::ALaw => {
            let level = 87.6 * sample.abs();
            vec![
                0x55 ^ (u8::from(sample >= 0.0) << 7 | ((level.min(1.0) + level.max(1.0).ln()) * 23.3) as u8),
            ]
        }
        _ if bytes == 1 => vec![(sample * 127.0 + 128.5) as u8],
        _ => ((sample * 2f32.powi(31)) as i32).to_le_bytes()[4 - bytes..].to_vec(),
    };
    let source = |frame: usize| frame * RATE as usize / rate as usize;
    let mut data = Vec::new();
    for frame in 0..channels[0].len() * rate as usize / RATE as usize {
        for channel in channels {
            let covered = &channel[source(frame)..source(frame + 1).max(source(frame) + 1)];
            data.extend(write(covered.iter().sum::<f32>() / covered.len() as f32));
        }
    }
    let (count, bits) = (channels.len() as u32, 8 * bytes as u32);
    let block = count * bytes as u32;
    let mut format = vec![codec | count << 16, rate, rate * block, block | bits << 16];
    if let Coding::Extensible(_) = coding {
        format.extend([22 | bits << 16, 0, 1, 0x0010_0000, 0xaa00_0080, 0x719b_3800]);
    }
    let chunk = |name: &[u8], body: Vec<u8>| [name, &(body.len() as u32).to_le_bytes(), &body].concat();
    let format = chunk(b"WAVEfmt ", format.into_iter().flat_map(u32::to_le_bytes).collect());
    chunk(b"RIFF", [format, chunk(b"data", data)].concat())
}

fn stereo(left: Vec<f32>, right: Vec<f32>) -> Vec<u8> {
    wav_of(Coding::Integer(2), RATE, &[left, right])
}

fn scaled(samples: &[f32], gain: f32) -> Vec<f32> {
    samples.iter().map(|sample| sample * gain).collect()
}

#[tokio::test]
async fn every_saved_format_gives_the_words_of_the_clean_wav() {
    let server = Server::usual().await;
    let paths = std::fs::read_dir(SAVED).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths.filter(|path| !path.ends_with("make.sh")).collect();
    assert_eq!(paths.len(), 9);
    for path in paths {
        assert_eq!(
            words(&server.hear_file(std::fs::read(&path).unwrap()).await),
            words(QUESTION),
            "{path:?}"
        );
    }
}

#[tokio::test]
async fn a_wav_is_read_to_its_end_whatever_its_sizes_say() {
    let server = Server::usual().await;
    let clean = wav(&server.say(QUESTION).await);
    let size = clean.len() as u32 - 44;
    for size in [0, u32::MAX, size - 3, size + 36] {
        let mut file = clean.clone();
        file[4..8].copy_from_slice(&size.to_le_bytes());
        file[40..44].copy_from_slice(&size.to_le_bytes());
        assert_eq!(words(&server.hear_file(file).await), words(QUESTION), "size {size}");
    }
}

#[tokio::test]
async fn every_depth_rate_and_channel_count_gives_the_same_words() {
    let server = Server::usual().await;
    // At 8 kHz, the smallest Whisper loses the end of "France".
    let sentence = "My brother is reading a book about the ocean.";
    let sound = say(&server, sentence).await;
    let layouts = [
        (Coding::MuLaw, 8_000, 1),
        (Coding::ALaw, 8_000, 2),
        (Coding::Integer(1), 8_000, 1),
        (Coding::Integer(2), 11_025, 3),
        (Coding::Integer(3), 96_000, 2),
        (Coding::Integer(4), 44_100, 1),
        (Coding::Float, 192_000, 2),
        (Coding::Extensible(3), 48_000, 8),
    ];
    for layout @ (coding, rate, channels) in layouts {
        let file = wav_of(coding, rate, &vec![sound.clone(); channels]);
        assert_eq!(words(&server.hear_file(file).await), words(sentence), "{layout:?}");
    }
}

#[tokio::test]
async fn nothing_said_on_either_side_of_a_stereo_file_is_lost() {
    let server = Server::usual().await;
    let answer = "I think that it is Paris.";
    let (first, second) = (say(&server, QUESTION).await, say(&server, answer).await);
    let left = [first.clone(), vec![0.0; second.len()]].concat();
    for gain in [1.0, 0.1, 0.02] {
        let right = [vec![0.0; first.len()], scaled(&second, gain)].concat();
        let heard = server.hear_file(stereo(left.clone(), right)).await;
        assert_eq!(words(&heard), words(&format!("{QUESTION} {answer}")), "the right side at {gain}");
    }
    let cancelling = stereo(scaled(&first, -1.0), first);
    assert_eq!(words(&server.hear_file(cancelling).await), words(QUESTION));
}

#[tokio::test]
async fn very_quiet_speech_is_heard() {
    let server = Server::usual().await;
    let question = say(&server, QUESTION).await;
    let peak = question.iter().fold(0.0, |peak, sample| sample.abs().max(peak));
    for peak_dbfs in [-42.0, -54.0] {
        let quiet = scaled(&question, 10f32.powf(peak_dbfs / 20.0) / peak);
        let heard = server.hear_file(wav_of(Coding::Integer(2), RATE, &[quiet])).await;
        assert_eq!(words(&heard), words(QUESTION), "{peak_dbfs} dBFS");
    }
}

#[tokio::test]
async fn the_format_is_decided_from_the_bytes() {
    let server = Server::usual().await;
    let part = || Part::bytes(std::fs::read(format!("{SAVED}/chromium.webm")).unwrap());
    for part in [
        part(),
        part().file_name("speech.wav").mime_str("audio/wav").unwrap(),
        part().mime_str("text/plain").unwrap(),
    ] {
        let heard = json_of(server.transcription(Form::new().part("file", part)).await).await;
        assert_eq!(words(text(&heard["text"])), words(QUESTION));
    }
}

#[tokio::test]
async fn what_is_not_speech_has_no_words_with_or_without_a_prompt() {
    let server = Server::usual().await;
    let (mut random, len) = (StdRng::seed_from_u64(1), 5 * RATE as usize);
    let hum = |mains: f32| -> Vec<f32> {
        let harmonic =
            |at: usize, number: f32| (TAU * mains * number * at as f32 / RATE as f32).sin() * 0.1 / number;
        (0..len).map(|at| [1.0, 2.0, 3.0, 5.0].map(|number| harmonic(at, number)).iter().sum()).collect()
    };
    let hiss: Vec<f32> = (0..len).map(|_| random.random_range(-0.1..0.1)).collect();
    let sounds = [
        ("no samples", Vec::new()),
        ("10 ms", hiss[..240].to_vec()),
        ("zeros", vec![0.0; len]),
        ("more than a window of zeros", vec![0.0; 8 * len]),
        ("faint hiss", scaled(&hiss, 0.01)),
        ("hiss", hiss),
        ("50 Hz hum", hum(50.0)),
        ("60 Hz hum", hum(60.0)),
    ];
    for (name, samples) in sounds {
        let file = wav_of(Coding::Integer(2), RATE, &[samples]);
        for (prompt, format) in [("", "json"), ("Thank you for watching.", "verbose_json")] {
            let form = upload(file.clone()).text("prompt", prompt).text("response_format", format);
            assert_eq!(json_of(server.transcription(form).await).await["text"], "", "{name}, {prompt:?}");
        }
    }
}

#[tokio::test]
async fn a_file_that_gives_no_audio_is_refused_with_the_cause() {
    let server = Server::usual().await;
    let cases = [
        (Vec::new(), "empty"),
        (b"These bytes are not audio.".into(), "not in a known audio format"),
        (wav(&[0; 100])[..30].into(), "cut short"),
        (wav_of(Coding::Float, RATE, &[vec![0.0, f32::NAN]]), "NaN"),
        (include_bytes!("../../../libs/audio/fixtures/dolby.mkv").into(), "Dolby"),
    ];
    for (file, cause) in cases {
        assert_refused(server.transcription(upload(file)).await, 400, "invalid_audio", cause).await;
    }
}
