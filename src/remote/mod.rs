//! Stages that run on other servers: a thinker behind OpenAI's chat protocol, and an encoder tier.

mod chat;
mod encoder;
mod upstream;

pub use self::chat::ChatServer;
pub use self::encoder::{DisaggregatedEncoder, PRIORITIES, PRIORITY_HEADER};
