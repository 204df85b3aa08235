//! OpenAI's Realtime protocol, with no socket in it.
//!
//! A transport gives a [`Session`] client events and audio samples, and takes server events and audio samples
//! from it. On a [`Track`] the session keeps its audio, and the transport takes a frame at a time. The
//! session reaches the rest of the server only through the traits in [`engine`]: this crate knows nothing of HTTP
//! servers, WebSockets or models.
//!
//! The REST routes share [`Error`], [`json`], [`content`] and [`tools`], which mean the same on every route.

pub mod client_event;
pub mod content;
mod dialect;
pub mod engine;
mod error;
pub mod item;
pub mod json;
pub mod response;
pub mod server_event;
mod session;
mod settings;
#[cfg(test)]
mod tests;
pub mod tools;

pub use client_event::ClientEvent;
pub use dialect::Dialect;
pub use error::{Error, ErrorObject, ErrorType};
pub use server_event::ServerEvent;
pub use session::{AudioChunk, Input, Output, Session};
pub use settings::{Format, MaxTokens, SessionObject, SessionPatch, Track, Transcription};
