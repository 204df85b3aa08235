//! End-to-end tests: the built binary on the `tiny` profile, used over loopback as a client would use it.
//!
//! The first run downloads the models into Hugging Face's cache.

mod batching;
mod bench;
mod calls;
mod command_line;
#[cfg(target_os = "linux")]
mod gpu;
mod harness;
mod hearing;
mod kokoro;
mod omni;
mod operations;
mod page;
mod qwen3;
mod read_backs;
mod realtime;
mod released;
mod remote_thinker;
mod rest;
