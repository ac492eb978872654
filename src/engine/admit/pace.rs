//! When a line for room asks again.

use crate::algorithm::Quota;
use crate::time::{Instant, Millis};

/// Nobody knows when a slot will be free. A line asks after a quarter of its own age, within these bounds.
const SLOT_POLL: [Millis; 2] = [Millis(25), MAX_IDLE];
/// The longest that a line knowingly leaves room unused.
pub const MAX_IDLE: Millis = Millis(250);
/// For a counter that can get room before its time, by a refund or by a larger share.
const EARLY_POLL: Millis = Millis::seconds(1);
const MAX_LOSSES: u64 = 32;

#[derive(Default)]
pub struct Pace {
    formed_at: Instant,
    pub due: Instant,
    /// When there will be room, as far as that can be known.
    room_at: Instant,
    /// Whether it waits for a counter whose charges can come back before their time.
    has_refunds: bool,
    /// Set if one of this worker's streams has given room back since the line last asked.
    is_freed: bool,
    /// Set from a pause until the first answer after it.
    is_racing: bool,
    /// By how many it has lost more of those races than it has won.
    losses: u64,
}

impl Pace {
    pub fn new(now: Instant) -> Self {
        Self { formed_at: now, ..Self::default() }
    }

    pub fn on_ask(&mut self) {
        self.is_freed = false;
    }

    pub fn on_answer(&mut self, is_refused: bool, now: Instant) {
        if self.is_racing && self.due <= now {
            let change = if is_refused { 1 } else { -1 };
            self.losses = self.losses.saturating_add_signed(change).min(MAX_LOSSES);
        }
        self.resume(now);
    }

    pub fn resume(&mut self, now: Instant) {
        (self.due, self.room_at, self.is_racing) = (now, now, false);
    }

    /// For a refusal with this wait.
    pub fn pause(&mut self, quota: &Quota, wait: Millis, has_refunds: bool, now: Instant) {
        // Where permits come back one by one, every worker's line would ask for each. So one that asks in
        // vain lets some pass, as long as they are not lost: a bucket saves them, and a window gets them late.
        let refill = quota.capacity().saturating_mul(quota.period.0) / quota.limit.max(1);
        let harmless = Millis(refill / if quota.is_bucket() { 2 } else { 10 }).min(wait + MAX_IDLE);
        let (pause, [least, most]) = (wait.max(harmless.min(wait * (1 + self.losses))), SLOT_POLL);
        let pause = match has_refunds || quota.tenant.is_some() {
            _ if has_refunds && self.is_freed => Millis(1),
            _ if quota.is_in_flight() => (now.since(self.formed_at) / 4).min(most).max(least),
            true => pause.min(EARLY_POLL),
            false => pause,
        };
        self.room_at = if quota.is_in_flight() { now } else { now + wait };
        (self.due, self.has_refunds, self.is_racing) = (now + pause, has_refunds, true);
    }

    /// For room that may have been given back. Returns whether the line now asks earlier, at this time.
    pub fn hasten(&mut self, time: Instant) -> bool {
        self.is_freed = true;
        let is_earlier = self.has_refunds && time < self.due;
        self.due = if is_earlier { time } else { self.due };
        is_earlier
    }

    /// Whether there will be no room by then.
    pub fn rules_out(&self, deadline: Instant, now: Instant) -> bool {
        self.due > now && self.room_at > deadline
    }
}
