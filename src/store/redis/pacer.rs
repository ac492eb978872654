//! Makes batches larger when a worker is short of CPU.
//!
//! A call costs Envoy as much as a few whole requests. A worker that collects several requests in
//! one turn is busy, and gains more by sharing a call than it loses by waiting for the last one's
//! reply. A worker that is not busy never waits.

use crate::time::{Instant, Millis};

/// A call with this many requests shows a busy worker.
const BUSY: usize = 4;
/// This many requests are worth a call at any time.
const ENOUGH: usize = 32;
const MAX_PAUSE: Millis = Millis(5);

pub struct Pacer {
    pause: Millis,
    /// In the calls that are going out together, one for each node.
    requests: usize,
    paused_until: Option<Instant>,
}

impl Pacer {
    pub fn new(timeout: Millis) -> Self {
        Self { pause: MAX_PAUSE.min(timeout / 20), requests: 0, paused_until: None }
    }

    pub fn on_call(&mut self, requests: usize) {
        self.requests += requests;
        self.paused_until = None;
    }

    /// All that could be sent has been.
    pub fn on_last_call(&mut self, now: Instant) {
        if std::mem::take(&mut self.requests) >= BUSY && self.pause > Millis::ZERO {
            self.paused_until = Some(now + self.pause);
        }
    }

    pub fn stop_pausing(&mut self) {
        self.paused_until = None;
    }

    pub fn on_timer(&mut self, now: Instant) {
        self.paused_until.take_if(|until| *until <= now);
    }

    /// Until when this many requests wait for more, if they do.
    pub fn holds(&self, requests: usize) -> Option<Instant> {
        self.paused_until.filter(|_| (1..ENOUGH).contains(&requests))
    }
}
