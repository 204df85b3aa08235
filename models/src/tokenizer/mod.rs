//! Text to tokens and back.

pub mod file;
pub mod stand_in;
pub mod vocabulary;
