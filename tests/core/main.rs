//! The logic without I/O, on a simulated clock.

#[path = "../support/mod.rs"]
mod support;

mod bridge;
mod limiter;
mod policies;
