//! The leaky bucket. Twin of `lua/leaky_bucket.lua`.

use super::bucket::{Bucket, WRAP};
use super::meter::{Meter, Refund, Usage};
use super::quota::Quota;
use super::reading::Receipt;
use crate::time::{Millis, Timestamp};

/// Holds the backlog. A request's turn comes when all that was ahead of it has drained.
#[derive(Clone, Debug, PartialEq)]
pub struct LeakyBucket {
    backlog: Bucket,
    /// The running total of cost, which tells whether a charge is still the last.
    tail: u64,
}

impl LeakyBucket {
    pub fn new(quota: &Quota, now: Timestamp) -> Self {
        Self { backlog: Bucket::new(quota, now), tail: 0 }
    }

    pub fn from_numbers(mut numbers: impl Iterator<Item = u64>) -> Option<Self> {
        Some(Self { backlog: Bucket::from_numbers(&mut numbers)?, tail: numbers.next()? })
    }
}

impl Meter for LeakyBucket {
    fn adopt(&mut self, quota: &Quota, now: Timestamp) {
        self.backlog.adopt(quota, now);
    }

    fn used(&self, _: &Quota, now: Timestamp) -> u64 {
        self.backlog.at(now).used
    }

    fn falls_to(&self, _: &Quota, now: Timestamp, level: u64) -> Timestamp {
        self.backlog.at(now).falls_to(level)
    }

    fn charge(&mut self, _: &Quota, now: Timestamp, cost: u64) -> Receipt {
        self.backlog = self.backlog.at(now);
        self.backlog.used += cost;
        self.tail = (self.tail + cost) % WRAP;
        Receipt { at: self.backlog.time, mark: self.tail }
    }

    /// Requests behind this one have their turns already, so only the last place can be freed.
    fn refund(&mut self, _: &Quota, now: Timestamp, Refund { amount, receipt, .. }: Refund) {
        if receipt.mark == self.tail && receipt.at >= self.backlog.at(now).since {
            self.backlog = self.backlog.at(now);
            self.backlog.lower(amount);
            self.tail = (self.tail + WRAP - amount) % WRAP;
        }
    }

    fn rate(&self) -> Option<(u64, Millis)> {
        Some((self.backlog.limit, self.backlog.period))
    }

    fn assume(&mut self, _: &Quota, now: Timestamp, usage: Usage) {
        self.backlog.assume(now, usage);
    }

    fn expires_at(&self) -> Timestamp {
        self.backlog.falls_to(0)
    }

    fn to_numbers(&self, put: &mut dyn FnMut(u64)) {
        self.backlog.numbers().into_iter().chain([self.tail]).for_each(put);
    }
}
