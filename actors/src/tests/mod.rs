//! The actors against simulated stages, on a virtual clock.

mod asides;
mod batching;
mod caching;
mod caller;
mod calling;
mod codec;
mod dictating;
mod encoding;
mod failure;
mod floor;
mod guessing;
mod harness;
mod hearing;
mod interruption;
mod listening;
mod pacing;
mod phrase_preparation;
mod random_orders;
mod remote;
mod simulated;
mod simulated_guide;
mod simulated_omni;
mod tools;
mod turns;
