//! The Qwen3 speech and vision models: Omni, and its small relatives, which are each one stage made of its parts.

pub mod asr;
pub mod codec;
pub mod language;
pub mod media;
pub mod omni;
#[cfg(test)]
mod tests;
pub mod tts;
pub mod vl;
