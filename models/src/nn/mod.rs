//! The layers that several families share, each written once on any backend.

pub mod block;
pub mod conv;
pub mod decoder;
pub mod injection;
pub mod mel;
