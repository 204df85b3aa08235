//! Text on its way to a voice.
//!
//! Every voice needs a [`SpeechFilter`], which passes each character through `markup` (what is not meant to be
//! heard goes), `pronunciations` (the operator's table) and `codes` (what is read character by character).
//! For Piper, a [`Phraser`] adds `breaks` (where a phrase ends) and `speakable` (how it is read), and a
//! [`Phonemizer`] turns the result into IPA. Kokoro takes its phonemes from an [`EnglishPhonemizer`].
//! Nothing here knows about audio, models or clocks.

mod abbreviations;
mod breaks;
mod codes;
mod english;
mod filter;
mod g2p;
mod language;
mod markup;
mod phonemizer;
mod phraser;
mod pronunciations;
mod rewriter;
mod scripts;
mod speakable;
#[cfg(test)]
mod tests;

pub use abbreviations::is_title;
pub use english::{TENS, UNDER_TWENTY};
pub use filter::SpeechFilter;
pub use g2p::{Accent, EnglishPhonemizer, PhonemizedWord};
pub use phonemizer::Phonemizer;
pub use phraser::{Phrase, Phraser};
pub use pronunciations::Pronunciations;
pub use speakable::read_english;
