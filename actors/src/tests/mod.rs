//! The actors against simulated stages, on a virtual clock.

mod asides;
mod batching;
mod caller;
mod calling;
mod codec;
mod encoding;
mod failure;
mod floor;
mod guessing;
mod guided_decoding;
mod harness;
mod hearing;
mod interruption;
mod listening;
mod pacing;
mod phrase_preparation;
mod prefix_caching;
mod random_orders;
mod remote;
mod simulated;
mod simulated_matcher;
mod simulated_omni;
mod token_feed;
mod turns;
