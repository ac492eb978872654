//! Admitted requests that wait for their turn in a leaky bucket.

use std::collections::BTreeMap;

use super::verdict::Verdict;
use super::{MAX_WAITING, Waiter};
use crate::algorithm::Millis;

const PURGE_INTERVAL: Millis = 100;

pub struct Held<W> {
    /// By the time of their turn, then by arrival.
    turns: BTreeMap<(Millis, u64), (W, Verdict)>,
    arrivals: u64,
    next_purge: Millis,
}

impl<W: Waiter> Held<W> {
    pub fn new() -> Self {
        Self { turns: BTreeMap::new(), arrivals: 0, next_purge: 0 }
    }

    /// Clients that have hung up must not keep the places from those that stay.
    pub fn make_room(&mut self, now: Millis) -> bool {
        if self.turns.len() >= MAX_WAITING && now >= self.next_purge {
            self.turns.retain(|_, (waiter, _)| !waiter.has_left());
            self.next_purge = now + PURGE_INTERVAL;
        }
        self.turns.len() < MAX_WAITING
    }

    pub fn hold(&mut self, waiter: W, verdict: Verdict, until: Millis) {
        self.arrivals += 1;
        self.turns.insert((until, self.arrivals), (waiter, verdict));
    }

    pub fn next_turn(&self) -> Option<Millis> {
        self.turns.first_key_value().map(|((time, _), _)| *time)
    }

    pub fn take_due(&mut self, now: Millis) -> Option<(W, Verdict)> {
        self.turns.first_entry().filter(|turn| turn.key().0 <= now).map(|turn| turn.remove())
    }
}
