//! Stages that run on other servers: a remote thinker behind OpenAI's chat protocol, and a disaggregated encoder.

mod chat;
mod encoder;
mod upstream;

pub use self::chat::ChatServer;
pub use self::encoder::{DisaggregatedEncoder, PRIORITY_HEADER, WirePriority};
pub use self::upstream::http_client;
