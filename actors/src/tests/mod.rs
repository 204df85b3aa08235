//! The actors against simulated stages, on a virtual clock.
