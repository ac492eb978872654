//! A counter of any algorithm. Twin of `lua/decide.lua`.

use super::bucket::Bucket;
use super::fixed_window::FixedWindow;
use super::leaky_bucket::LeakyBucket;
use super::meter::Meter;
use super::quota::{Algorithm, MAX_DELAY, Quota};
use super::reading::{Fit, Reading, Receipt};
use super::sliding_window::SlidingWindow;
use super::token_bucket::TokenBucket;
use crate::time::{Millis, Timestamp};

/// One client's state under one rule.
pub struct Counter(Box<dyn Meter + Send>);

impl Counter {
    /// A counter that nothing has been spent from.
    pub fn new(quota: &Quota, now: Timestamp) -> Self {
        Self(match quota.algorithm {
            Algorithm::SlidingWindow => Box::new(SlidingWindow::new(quota, now)),
            Algorithm::FixedWindow | Algorithm::Calendar(_) => Box::new(FixedWindow::default()),
            Algorithm::TokenBucket { .. } => Box::new(TokenBucket(Bucket::new(quota, now))),
            Algorithm::LeakyBucket { .. } => Box::new(LeakyBucket::new(quota, now)),
        })
    }

    /// Reads back what [`Counter::to_numbers`] wrote.
    pub fn from_numbers(quota: &Quota, mut numbers: impl Iterator<Item = u64>) -> Option<Self> {
        Some(Self(match quota.algorithm {
            Algorithm::SlidingWindow => Box::new(SlidingWindow::from_numbers(numbers)?),
            Algorithm::FixedWindow | Algorithm::Calendar(_) => {
                Box::new(FixedWindow::from_numbers(numbers)?)
            }
            Algorithm::TokenBucket { .. } => {
                Box::new(TokenBucket(Bucket::from_numbers(&mut numbers)?))
            }
            Algorithm::LeakyBucket { .. } => Box::new(LeakyBucket::from_numbers(numbers)?),
        }))
    }

    pub fn to_numbers(&self, mut put: impl FnMut(u64)) {
        self.0.to_numbers(&mut put);
    }

    /// From this time on, the counter may be forgotten.
    pub fn expires_at(&self) -> Timestamp {
        self.0.expires_at()
    }

    /// Says whether `cost` fits. If it does and `charge` is set, spends it and gives a receipt.
    pub fn decide(
        &mut self,
        quota: &Quota,
        cost: u64,
        charge: bool,
        now: Timestamp,
    ) -> (Reading, Option<Receipt>) {
        self.0.adopt(quota, now);
        let mut used = self.0.used(quota, now);
        let delay =
            if quota.holds_requests() { self.time_to(quota, now, used, 0) } else { Millis::ZERO };
        let wait = (quota.capacity().checked_sub(cost)).map(|level| {
            self.time_to(quota, now, used, level).max(delay.saturating_sub(MAX_DELAY))
        });
        let (fit, receipt) = match wait {
            None => (Fit::Never, None),
            Some(Millis::ZERO) if charge => {
                used += cost;
                (Fit::Now { delay }, Some(self.0.charge(quota, now, cost)))
            }
            Some(Millis::ZERO) => (Fit::AT_ONCE, None),
            Some(wait) => (Fit::After(wait), None),
        };
        let more_room = used.min(quota.capacity()).saturating_sub(1);
        (Reading { fit, used, reset: self.time_to(quota, now, used, more_room) }, receipt)
    }

    /// Gives back as much of a charge as can be without ever admitting too much.
    pub fn refund(&mut self, quota: &Quota, cost: u64, receipt: Receipt, now: Timestamp) {
        self.0.refund(quota, now, cost, receipt);
    }

    fn time_to(&self, quota: &Quota, now: Timestamp, used: u64, level: u64) -> Millis {
        if used <= level { Millis::ZERO } else { self.0.falls_to(quota, now, level).since(now) }
    }
}
