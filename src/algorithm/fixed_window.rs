//! The fixed window, on a period or on the calendar. Twin of `lua/fixed_window.lua`.

use super::meter::{Meter, Refund, Usage};
use super::quota::{Algorithm, Quota};
use super::reading::Receipt;
use crate::time::Timestamp;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FixedWindow {
    /// When the window's first request came.
    opened: Timestamp,
    closes: Timestamp,
    used: u64,
}

fn closing_time(quota: &Quota, opened: Timestamp) -> Timestamp {
    match quota.algorithm {
        Algorithm::Calendar(unit) => unit.next_boundary(opened),
        _ => opened + quota.period,
    }
}

impl FixedWindow {
    pub fn from_numbers(mut numbers: impl Iterator<Item = u64>) -> Option<Self> {
        Some(Self {
            opened: Timestamp(numbers.next()?),
            closes: Timestamp(numbers.next()?),
            used: numbers.next()?,
        })
    }
}

impl Meter for FixedWindow {
    fn adopt(&mut self, quota: &Quota, now: Timestamp) {
        if self.closes > Timestamp::EPOCH {
            self.closes = closing_time(quota, self.opened);
        }
        // A shorter period may have closed the window, and a longer one does not reopen it.
        if now >= self.closes {
            *self = Self::default();
        }
    }

    fn used(&self, _: &Quota, now: Timestamp) -> u64 {
        if now < self.closes { self.used } else { 0 }
    }

    fn falls_to(&self, _: &Quota, _: Timestamp, _: u64) -> Timestamp {
        self.closes
    }

    fn charge(&mut self, quota: &Quota, now: Timestamp, cost: u64) -> Receipt {
        if now >= self.closes {
            *self = Self { opened: now, closes: closing_time(quota, now), used: 0 };
        }
        self.used += cost;
        Receipt { at: self.opened, mark: 0 }
    }

    fn refund(&mut self, _: &Quota, _: Timestamp, Refund { amount, receipt, .. }: Refund) {
        if receipt.at == self.opened {
            self.used = self.used.saturating_sub(amount);
        }
    }

    fn assume(&mut self, quota: &Quota, _: Timestamp, Usage { used, falls_at, .. }: Usage) {
        // An empty counter says nothing of its window, so the next charge opens one.
        if used == 0 {
            *self = Self::default();
            return;
        }
        // On a calendar, the middle of the window is in the right one even if the clocks differ.
        let is_calendar = matches!(quota.algorithm, Algorithm::Calendar(_));
        let opened = falls_at - if is_calendar { quota.period / 2 } else { quota.period };
        *self = Self { opened, closes: closing_time(quota, opened), used };
    }

    fn expires_at(&self) -> Timestamp {
        self.closes
    }

    fn to_numbers(&self, put: &mut dyn FnMut(u64)) {
        [self.opened.0, self.closes.0, self.used].into_iter().for_each(put);
    }
}
