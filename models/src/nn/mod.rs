//! The layers that several families share, each written once on any backend.

pub mod block;
pub mod conv;
pub mod decoder;
pub mod graph_capture;
pub mod injection;
pub mod mel;
pub mod mrope;
pub mod packing;
pub mod whisper_layers;
