//! The actors of a conversation, and the scheduling of the device they share.
//!
//! Each call has a [`Call`] (a Session and an Ingest actor). Each server has one set of [`Stages`] (the Asr,
//! EndOfTurn, Encoder, Thinker and Talker actors), which batch across calls and offer their steps to a [`Device`].
//! Models are seen only through the contracts in [`asr`], [`end_of_turn`], [`encoder`], [`thinker`] and [`talker`]: this crate
//! knows nothing of tensors, model families, HTTP or JSON.

mod arbiters;
pub mod asr;
mod backpressure;
mod budget;
mod device;
pub mod encoder;
pub mod end_of_turn;
mod fair_share;
pub mod faults;
pub mod ingest;
mod metrics;
mod models;
mod payload;
mod player;
mod request;
mod schedule;
pub mod session;
mod stages;
mod supervision;
pub mod talker;
#[cfg(test)]
mod tests;
pub mod thinker;
mod turn;
pub mod turn_taking;

pub use antiphon_pcm::{AudioFormat, RateError, Resampler, SPEECH_RATE, WIRE_RATE, from_pcm16, to_pcm16};
pub use arbiters::Arbiters;
pub use backpressure::Permit;
pub use budget::{Budget, ComputeDevice};
pub use device::{Device, Devices};
pub use fair_share::{InputLoad, InputPool, InputShare};
pub use metrics::MetricRegistry;
pub use models::{EncoderPlacement, Models, Processors, TalkerModel, TalkerProcessor, ThinkerPlacement};
pub use payload::Payload;
pub use request::{Delivery, OutputSink, RequestHandle};
pub use schedule::Priority;
pub use session::Call;
pub use stages::Stages;
pub use turn::{Failure, RemoteFuture, TurnId};
