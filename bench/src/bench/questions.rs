//! What callers say and requests upload.

use std::path::{Path, PathBuf};
use std::time::Duration;

use antiphon_pcm::WIRE_RATE;
use antiphon_rtp::{Codec, Encoder};
use anyhow::{Context, Result, ensure};

use super::routes::{Server, Upload};
use crate::read_question;
use crate::socket::{Outgoing, append};

pub const WRITTEN: [&str; 5] = [
    "Could you please tell me the name of the capital of France?",
    "Can you explain why the sky is blue during the day?",
    "What could I cook tonight with rice and two onions?",
    "How long does it take to boil an egg properly?",
    "Which planet is the largest one in our solar system?",
];
pub const PACKET: Duration = Duration::from_millis(20);
pub const PACKET_SAMPLES: usize = WIRE_RATE as usize / 50;
/// Speech is what lies above this share of a question's peak.
const SILENCE_LEVEL: f32 = 0.02;
/// The RMS of speech, without its pauses: -20 dBFS.
const SPEAKING_LEVEL: f32 = 0.1;
/// More silence before a question would use up the reply that it is meant to interrupt.
const LONGEST_LEAD_SAMPLES: usize = 10 * PACKET_SAMPLES;
/// Between the questions of a long upload.
const GAP_SAMPLES: usize = WIRE_RATE as usize / 2;
const AUDIO_EXTENSIONS: [&str; 17] = [
    "3gp", "aac", "aif", "aiff", "amr", "au", "caf", "flac", "gsm", "m4a", "mka", "mp3", "mp4", "ogg",
    "opus", "wav", "webm",
];

/// It ends at its last sample of speech, from which first audio is timed.
pub struct Question {
    pub name: String,
    samples: Vec<f32>,
    /// The same at [`SPEAKING_LEVEL`], since one caller asks several questions and is no louder in one than another.
    pub spoken: Vec<f32>,
    /// Ready to send, so that a caller costs this process almost nothing.
    pub packets: Vec<Outgoing>,
    /// The silence before its first word.
    pub lead: Duration,
}

impl Question {
    pub fn new(name: String, mut samples: Vec<f32>) -> Result<Self> {
        let peak = samples.iter().fold(0.0, |peak, sample| sample.abs().max(peak));
        let loud = |sample: &f32| sample.abs() > peak * SILENCE_LEVEL;
        let speech = samples.iter().position(loud).zip(samples.iter().rposition(loud));
        let (first, last) = speech.with_context(|| format!("the question {name} is silent"))?;
        samples.truncate(last + 1);
        let lead = first.min(LONGEST_LEAD_SAMPLES);
        samples.drain(..first - lead);
        let gain = (SPEAKING_LEVEL / active_level(&samples)).min(1.0 / peak);
        let spoken: Vec<_> = samples.iter().map(|sample| sample * gain).collect();
        let packets = spoken.chunks(PACKET_SAMPLES).map(append).collect();
        Ok(Self { name, samples, spoken, packets, lead: PACKET * (lead / PACKET_SAMPLES) as u32 })
    }

    /// Spares the run that work, which would be taken from a server on the same cores.
    pub fn encode_opus(&mut self) -> Result<()> {
        let mut encoder = Encoder::new(Codec::Opus)?;
        for (packet, samples) in self.packets.iter_mut().zip(self.spoken.chunks(PACKET_SAMPLES)) {
            let mut frame = samples.to_vec();
            frame.resize(PACKET_SAMPLES, 0.0);
            packet.opus = Some(encoder.encode(&frame)?.into());
        }
        Ok(())
    }

    pub fn length(&self) -> Duration {
        PACKET * self.packets.len() as u32
    }

    pub fn upload(&self) -> Result<Upload> {
        Upload::of_samples(&self.samples)
    }
}

/// The RMS of the packets within 16 dB of the mean power, much as in ITU-T P.56.
fn active_level(samples: &[f32]) -> f32 {
    let mean = |values: &[f32]| values.iter().sum::<f32>() / values.len() as f32;
    let squares: Vec<_> = samples.iter().map(|sample| sample * sample).collect();
    let least = mean(&squares) / 40.0;
    mean(&Vec::from_iter(squares.chunks(PACKET_SAMPLES).map(mean).filter(|&power| power >= least))).sqrt()
}

/// Reads files, and the recordings in folders by the order of their names.
pub fn read(paths: &[PathBuf]) -> Result<Vec<Question>> {
    let mut questions = Vec::new();
    for path in paths {
        for file in if path.is_dir() { recordings_in(path)? } else { vec![path.clone()] } {
            let name = file.file_name().unwrap_or_default().to_string_lossy().into();
            questions.push(Question::new(name, read_question(&file)?)?);
        }
    }
    Ok(questions)
}

fn recordings_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = folder.read_dir().with_context(|| format!("cannot read {}", folder.display()))?;
    let mut files: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    files.retain(|file| is_recording(file));
    ensure!(!files.is_empty(), "{} holds no recordings ({})", folder.display(), AUDIO_EXTENSIONS.join(", "));
    files.sort();
    Ok(files)
}

/// By its name alone.
pub fn is_recording(file: &Path) -> bool {
    // Such as the ._name.wav that macOS leaves beside a copied file.
    let hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let extension = file.extension().unwrap_or_default();
    !hidden && AUDIO_EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

pub async fn spoken_by(server: &Server<'_>) -> Result<Vec<Question>> {
    let mut questions = Vec::new();
    for text in WRITTEN {
        let samples = server.recite(text).await.context("cannot make questions: give --questions")?;
        questions.push(Question::new(text.into(), samples)?);
    }
    Ok(questions)
}

/// The questions one after another, again and again, for exactly `length`.
pub fn joined(questions: &[Question], length: Duration) -> Result<Upload> {
    let samples =
        questions.iter().cycle().flat_map(|question| question.samples.iter().chain(&[0.0; GAP_SAMPLES]));
    let count = (length.as_secs_f64() * f64::from(WIRE_RATE)) as usize;
    Upload::of_samples(&samples.copied().take(count).collect::<Vec<_>>())
}
