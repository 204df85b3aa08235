//! The actors of a conversation, and the scheduling of the device they share.
//!
//! Each call has a [`Call`] (a Session and an Ingest actor). Each server has one set of [`Stages`] (the Asr,
//! Thinker and Talker actors), which batch across calls and offer their steps to one [`Device`]. Models are
//! seen only through the contracts in [`asr`], [`thinker`] and [`talker`]: this crate knows nothing of tensors,
//! model families, HTTP or JSON.

pub mod asr;
mod budget;
mod device;
pub mod encoder;
pub mod faults;
mod flow;
pub mod ingest;
mod ingest_threads;
mod metrics;
mod models;
mod payload;
mod player;
mod schedule;
pub mod session;
mod stages;
mod supervision;
pub mod talker;
#[cfg(test)]
mod tests;
pub mod thinker;
mod turn;

pub use antiphon_pcm::{AudioFormat, RateError, Resampler, SPEECH_RATE, WIRE_RATE, from_pcm16, to_pcm16};
pub use budget::{Budget, ComputeDevice};
pub use device::Device;
pub use flow::{Delivery, OutputSink, Permit, RequestHandle};
pub use ingest_threads::IngestThreads;
pub use metrics::MetricRegistry;
pub use models::{EncoderPlacement, Models, Processors, TalkerModel, TalkerProcessor, ThinkerPlacement};
pub use payload::Payload;
pub use schedule::Priority;
pub use session::Call;
pub use stages::Stages;
pub use turn::{Failure, RemoteFuture, TurnId};
