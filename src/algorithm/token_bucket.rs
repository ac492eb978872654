//! The token bucket. Twin of `lua/token_bucket.lua`.

use super::bucket::{Bucket, multiply_divide};
use super::{Meter, Millis, Quota, Receipt};

/// Holds the tokens that are missing, so that a changed burst keeps the count.
#[derive(Clone, Debug, PartialEq)]
pub struct TokenBucket(pub Bucket);

impl Meter for TokenBucket {
    fn adopt(&mut self, quota: &Quota, now: Millis) {
        self.0.adopt(quota, now);
    }

    fn used(&self, _: &Quota, now: Millis) -> u64 {
        self.0.at(now).used
    }

    fn falls_to(&self, _: &Quota, now: Millis, level: u64) -> Millis {
        self.0.at(now).falls_to(level)
    }

    fn charge(&mut self, _: &Quota, now: Millis, cost: u64) -> Receipt {
        self.0 = self.0.at(now);
        self.0.used += cost;
        Receipt { at: self.0.time, mark: 0 }
    }

    /// What has refilled since may be this very charge, so only the rest comes back.
    fn refund(&mut self, _: &Quota, now: Millis, cost: u64, receipt: Receipt) {
        let mut bucket = self.0.at(now);
        if !(bucket.since..=bucket.time).contains(&receipt.at) {
            return;
        }
        let (mut refilled, part) =
            multiply_divide(bucket.time - receipt.at, bucket.limit, 0, bucket.period);
        if refilled >= cost {
            return;
        }
        if part > bucket.drained {
            bucket.drained += bucket.period;
            refilled += 1;
        }
        bucket.drained -= part;
        bucket.lower(cost - refilled);
        self.0 = bucket;
    }

    fn expires_at(&self) -> Millis {
        self.0.falls_to(0)
    }

    fn to_numbers(&self, put: &mut dyn FnMut(u64)) {
        self.0.numbers().into_iter().for_each(put);
    }
}
