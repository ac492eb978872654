//! A ban, as a counter with room for one that is full while the ban lasts. Twin of `lua/ban.lua`.

use super::meter::{MAX_LAG, Meter, Refund, Usage};
use super::quota::Quota;
use super::reading::Receipt;
use crate::time::{Millis, Timestamp};

/// For how long after its end a ban makes the next one longer.
const MEMORY: Millis = Millis::DAY;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct BanRecord {
    ends: Timestamp,
    /// How many bans there have been.
    step: u64,
}

impl BanRecord {
    pub fn from_numbers(mut numbers: impl Iterator<Item = u64>) -> Option<Self> {
        Some(Self { ends: Timestamp(numbers.next()?), step: numbers.next()? })
    }
}

impl Meter for BanRecord {
    fn adopt(&mut self, quota: &Quota, now: Timestamp) {
        if quota.period > Millis::ZERO && self.ends > now + quota.period + MAX_LAG {
            self.ends = now + quota.period;
        }
    }

    fn used(&self, _: &Quota, now: Timestamp) -> u64 {
        (now < self.ends).into()
    }

    fn falls_to(&self, _: &Quota, _: Timestamp, _: u64) -> Timestamp {
        self.ends
    }

    /// Starts a ban of one period.
    fn charge(&mut self, quota: &Quota, now: Timestamp, _: u64) -> Receipt {
        *self = Self { ends: now + quota.period, step: self.step + 1 };
        Receipt { at: now, mark: 0 }
    }

    fn refund(&mut self, _: &Quota, _: Timestamp, _: Refund) {}

    fn assume(&mut self, _: &Quota, now: Timestamp, Usage { used, falls_at, .. }: Usage) {
        self.step += u64::from(used > 0 && now >= self.ends);
        self.ends = if used > 0 { falls_at } else { self.ends.min(now) };
    }

    fn expires_at(&self) -> Timestamp {
        self.ends + MEMORY
    }

    fn to_numbers(&self, put: &mut dyn FnMut(u64)) {
        [self.ends.0, self.step].into_iter().for_each(put);
    }

    fn earlier_bans(&self) -> u64 {
        self.step
    }
}
