//! The operations that models are written in, and the devices that run them.
//!
//! A model is generic over [`Backend`]. This crate knows nothing of models or actors, and holds all of
//! Antiphon's `unsafe` code.

mod backend;
pub mod check;
pub mod cpu;
pub mod cuda;
mod experts;
mod ladder;
mod layers;
mod layout;
mod memory_info;
pub mod planner;
mod sampling;
mod stats;
mod streams;
mod unfused;
mod view;
mod weights;

pub use backend::{BLANK, Backend, CacheShape, DeviceKind, Error, PADDING, Precision, Result};
pub use experts::{ExpertShape, Experts, Routing};
pub use ladder::{BucketRows, Graphs, Ladder, RealRows, RowIndex};
pub use layers::{Activation, Conv, Fusion, Gate, Linear, Norm, NormKind, Rotary, Write};
pub use layout::{Layout, LayoutLimits, Mask, PAGE_TOKENS, Position, SPARE_PAGE, Segment, Segments, Span};
pub use memory_info::{Bytes, MemoryInfo};
pub use sampling::{MAX_ADJUSTMENTS, Sampled, Sampler, SamplingParams, TokenMask};
pub use stats::{Counter, DeviceStats};
pub use streams::{Past, Snake, Stream, Streams};
pub use view::{In, Out, View};
pub use weights::{Dtype, Periodic, Quantization, Scales, Storage, StoredMatrix};
