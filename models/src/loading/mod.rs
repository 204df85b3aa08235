//! From a model's name to its files, and from its files to weights on a backend.

pub mod checkpoint;
pub mod onnx;
pub mod pretrained;
mod scheme;
pub mod seeded;
mod shards;
pub mod source;
