//! The models: the actors' contracts, implemented on any [`Backend`](antiphon_kernels::Backend).
//!
//! [`registry`] lists the model families, each of which has a folder under `families/` and implements
//! [`family::Family`]. They are built from the shared layers in [`nn`], [`loading`] and [`tokenizer`], which cannot
//! import a family. docs/adding-a-model.md is the guide to adding one.

mod budget;
pub mod denoiser;
mod disaggregated;
pub mod echo;
mod error;
mod family;
mod footprint;
mod ignored_settings;
mod language;
mod load;
mod loading;
mod nn;
mod pull;
mod reading;
mod registry;
mod rumble;
pub mod silero;
mod smart_turn;
#[cfg(test)]
mod testing;
mod tokenizer;
pub mod tool_markup;
mod transcription;

pub use self::disaggregated::Transport;
pub use self::family::Stage;
pub use self::footprint::{Footprint, ThinkerCache, footprint};
pub use self::load::{Loaded, load_on_cpu, load_on_cuda, thinker_ladders};
pub use self::pull::pull;
