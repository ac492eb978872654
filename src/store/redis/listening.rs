//! A clock that runs only while the worker could have read a reply.
//!
//! A reply takes several turns of Envoy's event loop to reach the filter, and a worker that is busy
//! or stalled takes long over each. That time is not Redis's, and if it counted, a flood could bring
//! on `on_error`. So while a call is out the timer ticks, which takes a turn too, and a tick counts
//! for little more than it was set for, however late it comes.

use crate::time::{Instant, Millis};

/// A call gets at least this many turns, however long they take, or one for each millisecond of a
/// shorter timeout. One that must first open a connection needs several more than the others.
const TURNS_PER_TIMEOUT: u64 = 20;

pub struct ListeningClock {
    most_per_tick: Millis,
    counted: Millis,
    last_tick: Instant,
}

impl ListeningClock {
    pub fn new(timeout: Millis) -> Self {
        let most_per_tick = (timeout / TURNS_PER_TIMEOUT).max(Millis(1));
        Self { most_per_tick, counted: Millis::ZERO, last_tick: Instant::default() }
    }

    pub fn read(&self, now: Instant) -> Millis {
        self.counted + now.since(self.last_tick).min(self.most_per_tick)
    }

    pub fn tick(&mut self, now: Instant) {
        (self.counted, self.last_tick) = (self.read(now), now);
    }

    /// When to tick next, on the way to the reading `goal`. It is early enough that a tick which
    /// is a little late, as all are, still counts in full.
    pub fn next_tick(&self, goal: Millis) -> Instant {
        let step = (self.most_per_tick * 3 / 5).max(Millis(1));
        self.last_tick + step.min(goal.saturating_sub(self.counted))
    }
}
