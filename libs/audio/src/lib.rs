//! Audio as bytes: decoding the files that people upload and encoding the speech that goes back.
//!
//! Everywhere else audio is mono `f32` with full scale at 1. Nothing here knows about models or protocols.

mod decode;
mod encode;
mod error;
#[cfg(test)]
mod signals;
mod wav;

pub use antiphon_pcm::{from_pcm16, to_pcm16};
pub use decode::{decode, decode_while};
pub use encode::{Container, Encoder, encode_file};
pub use error::DecodeError;
