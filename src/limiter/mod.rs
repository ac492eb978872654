//! From checks to a verdict: batching, remembered refusals, breakers and the fallback.
//!
//! There is no I/O here. The host feeds [`Limiter`] requests, replies and the time, and takes calls
//! and answers out of it.

mod breakers;
mod courier;
mod engine;
mod held;
mod job;
mod outbox;
mod pacer;
mod refusals;
mod ticket;
mod values;
mod verdict;

pub use courier::{Call, CallId};
pub use engine::{Answer, Limiter};
pub use verdict::{Decision, Finding, Verdict};

use crate::algorithm::Millis;

/// This many requests may wait for Redis, and as many for their turn in a leaky bucket.
pub const MAX_WAITING: usize = 20_000;

/// The host's handle on a request that waits.
pub trait Waiter: Clone {
    /// Whether the client has hung up.
    fn has_left(&self) -> bool;
}

/// One moment on two clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Never moves backwards. For deadlines and caches.
    pub steady: Millis,
    /// Since the Unix epoch. For the memory store and for headers.
    pub wall: Millis,
}
