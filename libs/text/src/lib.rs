//! Text on its way to a voice. Every voice needs its markup removed. For Piper, a streamed reply
//! becomes phrases, and a phrase becomes phonemes.
//!
//! [`Phraser`] passes each character through `markup` (what is not meant to be heard goes), `breaks` (where
//! a phrase ends) and `speakable` (how it is read). [`Phonemizer`] turns the result into IPA. Nothing here
//! knows about audio, models or clocks.

mod abbreviations;
mod breaks;
mod english;
mod language;
mod markup;
mod phonemizer;
mod phraser;
mod speakable;

pub use english::read as read_english;
pub use markup::Stripper;
pub use phonemizer::Phonemizer;
pub use phraser::{Phrase, Phraser};
