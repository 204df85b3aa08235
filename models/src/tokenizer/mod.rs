//! Text to tokens and back.

pub mod file;
pub mod vocabulary;
