//! The Qwen3 speech and vision families: Omni, and ASR, TTS and VL, which each build one stage from Omni's
//! parts.
//!
//! `codec`, `multimodal` and `language` are the parts that they share.

mod asr;
mod codec;
mod language;
mod multimodal;
mod omni;
#[cfg(test)]
mod testing;
mod tts;
mod vl;

pub use self::asr::Qwen3Asr;
pub use self::omni::Qwen3Omni;
pub use self::tts::Qwen3Tts;
pub use self::vl::Qwen3Vl;
