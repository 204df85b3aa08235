//! Audio as bytes: decoding the files that people upload and encoding the speech that goes back.
//!
//! Everywhere else audio is mono `f32` with full scale at 1. Nothing here knows about models or protocols.

mod decode;
mod downmix;
mod encode;
mod error;
mod mp3;
mod mp4;
#[cfg(test)]
mod signals;
mod wav;

pub use antiphon_actors::{from_pcm16, to_pcm16};
pub use decode::decode;
pub use encode::{Container, Encoder};
pub use error::DecodeError;
pub use wav::wav_file;
