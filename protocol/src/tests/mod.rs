//! Tests of a session with no socket, no actor and no model. The test plays both the client and the pipeline.

mod harness;
mod input;
mod output;
mod track;
