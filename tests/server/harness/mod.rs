//! Runs the binary, and is its client.

mod call;
mod mock;
mod process;
mod server;

use std::time::Duration;

pub use self::call::{Call, Events};
pub use self::mock::{Request, mock};
pub use self::process::{
    Finished, Process, antiphon, assert_fails_naming, config_file, emulated, run, serve, serve_nothing,
    wrapped,
};
pub use self::server::{Neighbour, Server, assert_refused, chunks_of, json_of, run_alone, upload};

/// The limit on any one wait, far beyond what a busy machine needs.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// "What is the capital of France?", at 16 kHz.
pub const QUESTION_FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/reference/question.wav");
pub const QUESTION: &str = "What is the capital of France?";

const RATE: u32 = 24_000;
/// Of the wire's audio: mono, 16 bits.
pub const BYTES_PER_SECOND: usize = RATE as usize * 2;

pub fn silence(seconds: f64) -> Vec<u8> {
    vec![0; (seconds * f64::from(RATE)) as usize * 2]
}

pub fn samples_of(pcm: &[u8]) -> Vec<i16> {
    pcm.as_chunks().0.iter().map(|&bytes| i16::from_le_bytes(bytes)).collect()
}

/// The wire's audio as a file.
pub fn wav(pcm: &[u8]) -> Vec<u8> {
    wav_at(RATE, pcm)
}

pub fn wav_at(rate: u32, pcm: &[u8]) -> Vec<u8> {
    let size = u32::try_from(pcm.len()).unwrap();
    let (format_size, integer_mono, two_bytes_of_16_bits) = ([16, 0, 0, 0], [1, 0, 1, 0], [2, 0, 16, 0]);
    let header = [
        *b"RIFF",
        (size + 36).to_le_bytes(),
        *b"WAVE",
        *b"fmt ",
        format_size,
        integer_mono,
        rate.to_le_bytes(),
        (rate * 2).to_le_bytes(),
        two_bytes_of_16_bits,
        *b"data",
        size.to_le_bytes(),
    ];
    [header.as_flattened(), pcm].concat()
}

/// Text without its case and punctuation.
pub fn words(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(" ").to_lowercase()
}

#[track_caller]
pub fn text(value: &serde_json::Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("expected a string, and got {value}"))
}
