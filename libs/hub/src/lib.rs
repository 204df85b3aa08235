//! Model files from Hugging Face, through the cache that its Python library uses.
//!
//! A file is checked against the hub's size and hash before it is used, and all the files of one model come from one
//! commit. Downloads resume, time out and retry, and processes that share a cache wait for each other.
//!
//! The `hf-hub` crate is not used, because its download does none of this and cannot be made to from outside.

mod cache;
mod checksum;
mod client;
mod repository;
mod retry;
mod settings;

pub use repository::Repository;

/// The model has no such file, as far as can be known. Any other error leaves that open.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Absent(pub String);
