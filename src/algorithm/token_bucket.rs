//! The token bucket. Twin of `lua/token_bucket.lua`.

use super::bucket::{Bucket, multiply_divide};
use super::meter::{Meter, Refund, Usage};
use super::quota::Quota;
use super::reading::Receipt;
use crate::time::Timestamp;

/// Holds the tokens that are missing, so that a changed burst keeps the count.
#[derive(Clone, Debug, PartialEq)]
pub struct TokenBucket(pub Bucket);

impl Meter for TokenBucket {
    fn adopt(&mut self, quota: &Quota, now: Timestamp) {
        self.0.adopt(quota, now);
    }

    fn used(&self, _: &Quota, now: Timestamp) -> u64 {
        self.0.at(now).used
    }

    fn falls_to(&self, _: &Quota, now: Timestamp, level: u64) -> Timestamp {
        self.0.at(now).falls_to(level)
    }

    fn charge(&mut self, _: &Quota, now: Timestamp, cost: u64) -> Receipt {
        self.0 = self.0.at(now);
        self.0.used += cost;
        Receipt { at: self.0.time, mark: 0 }
    }

    /// The tokens that have come back since the charge may be the very ones that it took. Giving
    /// those back again would let the bucket admit too much, so only the rest is refunded. They
    /// count first against the part of the charge that is kept.
    fn refund(&mut self, _: &Quota, now: Timestamp, Refund { amount, kept, receipt }: Refund) {
        let (mut bucket, cost) = (self.0.at(now), amount + kept);
        if !(bucket.since..=bucket.time).contains(&receipt.at) {
            return;
        }
        let (mut refilled, part) =
            multiply_divide(bucket.time.since(receipt.at).0, bucket.limit, 0, bucket.period.0)
                .max((kept, 0));
        if refilled >= cost {
            return;
        }
        if part > bucket.drained {
            bucket.drained += bucket.period.0;
            refilled += 1;
        }
        bucket.drained -= part;
        bucket.lower(cost - refilled);
        self.0 = bucket;
    }

    fn assume(&mut self, _: &Quota, now: Timestamp, usage: Usage) {
        self.0.assume(now, usage);
    }

    fn expires_at(&self) -> Timestamp {
        self.0.falls_to(0)
    }

    fn to_numbers(&self, put: &mut dyn FnMut(u64)) {
        self.0.numbers().into_iter().for_each(put);
    }
}
