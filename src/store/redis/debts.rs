//! Extra charges that are known not to have run, until they are sent again.
//!
//! A lost refund leaves a counter too full, which is safe. A lost extra charge is usage for free.

use std::collections::VecDeque;

use crate::store::grant::Amendment;
use crate::time::{Instant, Millis};

const PAUSE: Millis = Millis(250);
/// From the first failure. It outlasts a failover, and bounds the life of a retiring engine.
const PATIENCE: Millis = Millis::seconds(60);
const MAX_DEBTS: usize = 20_000;

#[derive(Default)]
pub struct Debts {
    waiting: VecDeque<Amendment>,
    /// When all of them are sent, so that they share calls.
    due: Option<Instant>,
    /// How many were given up, or may or may not have run, until that is reported.
    pub lost: u64,
}

impl Debts {
    pub fn push(&mut self, extra: Amendment) {
        if self.waiting.len() < MAX_DEBTS {
            self.waiting.push_back(extra);
        } else {
            self.lost += 1;
        }
    }

    /// Those to send now. The pause starts with the first call of this after a [`Debts::push`].
    pub fn take_due(&mut self, now: Instant) -> VecDeque<Amendment> {
        if self.waiting.is_empty() || now < *self.due.get_or_insert(now + PAUSE) {
            return VecDeque::new();
        }
        self.due = None;
        let (before, mut due) = (self.waiting.len(), std::mem::take(&mut self.waiting));
        due.retain_mut(|extra| now < *extra.gives_up.get_or_insert(now + PATIENCE));
        self.lost += (before - due.len()) as u64;
        due
    }

    pub fn has_work(&self) -> bool {
        self.lost > 0 || (self.due.is_none() && !self.is_empty())
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.due
    }

    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}
