//! From a model's name to its files, and from its files to weights on a backend.

pub mod checkpoint;
pub mod onnx;
pub mod pretrained;
pub mod seeded;
pub mod source;
