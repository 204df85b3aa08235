//! The CPU backend against candle in f64, on every instruction set of this processor and in both precisions.

mod attention;
mod conv;
mod decoder;
mod graphs;
mod harness;
mod invariance;
mod ladder;
mod linear;
mod rowwise;
mod sampling;
