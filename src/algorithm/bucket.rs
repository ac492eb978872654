//! A level that drains at a constant rate, in exact integers. Twin of `lua/bucket.lua`.

use super::meter::{MAX_LAG, Usage};
use super::quota::Quota;
use crate::time::{Millis, Timestamp};

/// Counts and times stop here (317 years), which keeps them exact as Lua's doubles.
const CEILING: u64 = 10_000_000_000_000;

/// Running totals wrap here, for the same reason.
pub const WRAP: u64 = 1 << 52;

/// `(a * b + extra) / divisor`, and the remainder.
pub fn multiply_divide(a: u64, b: u64, extra: u64, divisor: u64) -> (u64, u64) {
    let product = u128::from(a) * u128::from(b) + u128::from(extra);
    let divisor = u128::from(divisor.max(1));
    ((product / divisor).min(CEILING.into()) as u64, (product % divisor) as u64)
}

/// The true level at `time` is `used - drained / period`. Keeping the fraction as an integer means
/// that no rounding adds up, however often the bucket is read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bucket {
    pub time: Timestamp,
    pub used: u64,
    pub drained: u64,
    pub limit: u64,
    pub period: Millis,
    /// An earlier charge was not made in this bucket.
    pub since: Timestamp,
    /// The running total of what has drained.
    pub fallen: u64,
}

impl Bucket {
    pub fn new(quota: &Quota, now: Timestamp) -> Self {
        Self {
            time: now,
            used: 0,
            drained: 0,
            limit: quota.limit,
            period: quota.period,
            since: now,
            fallen: 0,
        }
    }

    pub fn from_numbers(numbers: &mut impl Iterator<Item = u64>) -> Option<Self> {
        Some(Self {
            time: Timestamp(numbers.next()?),
            used: numbers.next()?,
            drained: numbers.next()?,
            limit: numbers.next()?,
            period: Millis(numbers.next()?),
            since: Timestamp(numbers.next()?),
            fallen: 0,
        })
    }

    pub fn numbers(&self) -> [u64; 6] {
        [self.time.0, self.used, self.drained, self.limit, self.period.0, self.since.0]
    }

    /// The bucket as it is at `now`.
    pub fn at(mut self, now: Timestamp) -> Self {
        if self.time > now + MAX_LAG {
            (self.time, self.since) = (now, self.since.min(now));
        } else if now > self.time {
            let (whole, part) =
                multiply_divide(now.since(self.time).0, self.limit, self.drained, self.period.0);
            self.time = now;
            self.drained = part;
            self.fallen = (self.fallen + whole.min(self.used)) % WRAP;
            self.lower(whole);
        }
        self
    }

    pub fn lower(&mut self, amount: u64) {
        self.used = self.used.saturating_sub(amount);
        if self.used == 0 {
            self.drained = 0;
        }
    }

    /// Time that has passed drains at the old rate, and time to come at the new one.
    pub fn adopt(&mut self, quota: &Quota, now: Timestamp) {
        if (self.limit, self.period) != (quota.limit, quota.period) || self.time > now + MAX_LAG {
            let old = self.at(now);
            let drained = if old.period == quota.period { old.drained } else { 0 };
            *self = Self { drained, limit: quota.limit, period: quota.period, ..old };
        }
    }

    pub fn assume(&mut self, now: Timestamp, Usage { used, level, falls_at, .. }: Usage) {
        // What would not drain by `falls_at` must have drained already.
        let to_drain = u128::from(used - level) * u128::from(self.period.0);
        let drains = u128::from(falls_at.since(now).0) * u128::from(self.limit);
        let drained = to_drain.saturating_sub(drains).min(self.period.0.saturating_sub(1).into());
        *self = Self { time: now.max(self.time), used, drained: drained as u64, ..*self };
    }

    pub fn falls_to(&self, level: u64) -> Timestamp {
        if self.used <= level {
            return self.time;
        }
        let rounding = (self.period.0 + self.limit).saturating_sub(self.drained + 1);
        let (wait, _) = multiply_divide(self.used - level - 1, self.period.0, rounding, self.limit);
        self.time + Millis(wait)
    }
}
