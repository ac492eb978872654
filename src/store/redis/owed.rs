//! Usage that one counter in Redis has yet to be charged, for as long as it would have stayed there.

use crate::algorithm::{Algorithm, Quota, multiply_divide};
use crate::time::{Millis, Timestamp};

/// What is served within this share of its lifetime is merged. Each part that a sliding window is
/// charged rewrites it in Redis, so there are few of them.
const SLICES: u64 = 8;

#[derive(Clone, Copy)]
pub struct Part {
    pub amount: u64,
    /// When the last of it was served.
    pub served: Timestamp,
}

impl Part {
    /// A bucket's usage is charged in full until it has had the time to drain. Each worker has a share
    /// of it, and if each took the refill off its own, that would count many times.
    fn lifetime(self, quota: &Quota) -> Millis {
        match quota.algorithm {
            Algorithm::TokenBucket { .. } | Algorithm::LeakyBucket { .. } => {
                let level = self.amount.max(quota.capacity());
                Millis(multiply_divide(level, quota.period.0, quota.limit, quota.limit).0)
            }
            _ => quota.period,
        }
    }

    fn is_over(self, quota: &Quota, now: Timestamp) -> bool {
        now.since(self.served) >= self.lifetime(quota)
    }

    /// It depends on the time alone, so a part that fails and comes back is not dated any later.
    fn slice(self, quota: &Quota) -> u64 {
        match quota.algorithm {
            Algorithm::Calendar(calendar) => calendar.next_boundary(self.served).0,
            _ => {
                self.served.0 / Self { amount: 0, ..self }.lifetime(quota).0.div_ceil(SLICES).max(1)
            }
        }
    }
}

/// Oldest first.
#[derive(Default)]
pub struct Owed(Vec<Part>);

impl Owed {
    pub fn add(&mut self, quota: &Quota, part: Part, now: Timestamp) {
        let slice = part.slice(quota);
        let place = self.0.partition_point(|known| known.slice(quota) < slice);
        match self.0.get_mut(place).filter(|known| known.slice(quota) == slice) {
            Some(Part { amount, served }) => {
                (*amount, *served) = (amount.saturating_add(part.amount), part.served.max(*served))
            }
            None => self.0.insert(place, part),
        }
        self.forget_past(quota, now);
    }

    pub fn forget_past(&mut self, quota: &Quota, now: Timestamp) {
        self.0.retain(|part| !part.is_over(quota, now));
    }

    pub fn take(&mut self) -> Vec<Part> {
        std::mem::take(&mut self.0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
