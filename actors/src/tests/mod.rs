//! The actors against simulated stages, on a virtual clock.

mod audio_prompts;
mod barge_in;
mod batching;
mod caller;
mod codec;
mod encoding;
mod endpointing;
mod failure;
mod guided_decoding;
mod harness;
mod idle_timeout;
mod input_audio;
mod interruption;
mod out_of_band;
mod pacing;
mod phrase_preparation;
mod prefix_caching;
mod random_orders;
mod remote;
mod simulated;
mod simulated_matcher;
mod simulated_omni;
mod speculative_turns;
mod token_feed;
mod tool_calls;
mod turns;
