//! The Qwen3 speech and vision models: Omni, and its small relatives, which are each one stage made of its parts.

mod asr;
mod codec;
mod language;
mod media;
mod omni;
#[cfg(test)]
mod testing;
mod tts;
mod vl;

pub use self::asr::Qwen3Asr;
pub use self::omni::Qwen3Omni;
pub use self::tts::Qwen3Tts;
pub use self::vl::Qwen3Vl;
