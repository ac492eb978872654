//! What an algorithm must provide.

use super::quota::Quota;
use super::reading::{Receipt, Rise};
use crate::time::{Millis, Timestamp};

/// A counter whose time is further ahead than this, and a window also by more than its period, shows
/// that the clock was set back. It is moved back too, or it would stand still until the clock had
/// caught up. Less may only be a worker that read the clock a moment before another.
pub const MAX_LAG: Millis = Millis::seconds(1);

/// All that a reading tells of a counter: `used` will have fallen to `level` at `falls_at`.
#[derive(Clone, Copy)]
pub struct Usage {
    pub used: u64,
    pub granted: u64,
    pub level: u64,
    pub falls_at: Timestamp,
}

/// A part of a charge that is to be given back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Refund {
    pub amount: u64,
    /// The rest of the charge.
    pub kept: u64,
    pub receipt: Receipt,
}

/// The state of one algorithm. `Counter` derives waits and resets from these few questions.
pub trait Meter {
    /// Takes on a limit, a period or a clock that may have changed, keeping the count. Called first.
    fn adopt(&mut self, quota: &Quota, now: Timestamp);

    fn used(&self, quota: &Quota, now: Timestamp) -> u64;

    /// When usage will have fallen to `level`, which it is above now.
    fn falls_to(&self, quota: &Quota, now: Timestamp, level: u64) -> Timestamp;

    fn charge(&mut self, quota: &Quota, now: Timestamp, cost: u64) -> Receipt;

    /// Charges usage that was served this long ago.
    fn backdate(&mut self, quota: &Quota, now: Timestamp, cost: u64, _age: Millis) {
        self.charge(quota, now, cost);
    }

    fn refund(&mut self, quota: &Quota, now: Timestamp, refund: Refund);

    /// What has been added to the limit. Only a calendar has this, and the next two.
    fn granted(&self, _: &Quota, _: Timestamp) -> u64 {
        0
    }

    /// A negative amount takes back what was granted.
    fn grant(&mut self, _: &Quota, _: Timestamp, _amount: i64) {}

    /// `refused` is a cost that was not charged. `lua/plan.lua` says how that counts.
    fn raise_peak(&mut self, _: &Quota, _: Timestamp, _refused: Option<u64>) -> Rise {
        Rise::NONE
    }

    /// The limit and period at which a bucket drains.
    fn rate(&self) -> Option<(u64, Millis)> {
        None
    }

    /// Changes as little as it takes for `usage` to be true. The script has no twin of this.
    fn assume(&mut self, quota: &Quota, now: Timestamp, usage: Usage);

    fn expires_at(&self) -> Timestamp;

    /// The state as a list of integers, for the memory store.
    fn to_numbers(&self, put: &mut dyn FnMut(u64));

    /// Only a ban's record has any.
    fn earlier_bans(&self) -> u64 {
        0
    }
}
