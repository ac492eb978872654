//! The token bucket. Twin of `lua/token_bucket.lua`.

use super::bucket::{Bucket, WRAP, multiply_divide};
use super::meter::{Meter, Refund, Usage};
use super::quota::Quota;
use super::reading::Receipt;
use crate::time::{Millis, Timestamp};

/// Holds the tokens that are missing, so that a changed burst keeps the count.
#[derive(Clone, Debug, PartialEq)]
pub struct TokenBucket(pub Bucket);

impl TokenBucket {
    pub fn from_numbers(mut numbers: impl Iterator<Item = u64>) -> Option<Self> {
        let bucket = Bucket::from_numbers(&mut numbers)?;
        Some(Self(Bucket { fallen: numbers.next().unwrap_or(0), ..bucket }))
    }
}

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
        Receipt { at: self.0.time, mark: self.0.fallen }
    }

    /// The tokens that have come back since the charge may be the very ones that it took. Giving
    /// those back again would let the bucket admit too much, so only the rest is refunded. They
    /// count first against the part of the charge that is kept.
    fn refund(&mut self, _: &Quota, now: Timestamp, Refund { amount, kept, receipt }: Refund) {
        let (mut bucket, cost) = (self.0.at(now), amount + kept);
        if receipt.at < bucket.since {
            return;
        }
        // Time gives the fraction of a token too, but is right only while the rate has not fallen.
        let timed =
            multiply_divide(bucket.time.since(receipt.at).0, bucket.limit, 0, bucket.period.0);
        let counted = bucket.fallen.wrapping_sub(receipt.mark) % WRAP;
        let was_faster = (timed.0 + 2..WRAP / 2).contains(&counted);
        let (mut refilled, part) =
            if was_faster { (counted, bucket.drained) } else { timed }.max((kept, 0));
        if refilled >= cost {
            return;
        }
        if part > bucket.drained {
            bucket.drained += bucket.period.0;
            refilled += 1;
            // The token that is borrowed here will seem to refill.
            bucket.fallen = bucket.fallen.wrapping_sub(1) % WRAP;
        }
        bucket.drained -= part;
        bucket.lower(cost - refilled);
        self.0 = bucket;
    }

    fn rate(&self) -> Option<(u64, Millis)> {
        Some((self.0.limit, self.0.period))
    }

    fn assume(&mut self, _: &Quota, now: Timestamp, usage: Usage) {
        self.0.assume(now, usage);
    }

    fn expires_at(&self) -> Timestamp {
        self.0.falls_to(0)
    }

    fn to_numbers(&self, put: &mut dyn FnMut(u64)) {
        self.0.numbers().into_iter().chain([self.0.fallen]).for_each(put);
    }
}
