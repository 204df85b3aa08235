//! A folder for each family of models.

pub mod llm;
pub mod piper;
pub mod qwen3;
pub mod whisper;
