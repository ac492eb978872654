//! The sliding window. Twin of `lua/sliding_window.lua`.

use std::collections::VecDeque;

use super::{Meter, Millis, Quota, Receipt};

/// A period is cut into at most this many entries.
const SLICES: u64 = 120;
/// With its two other members, the set in Redis stays below 128, where its encoding grows eightfold.
const MAX_ENTRIES: usize = 125;
/// Running totals in Redis wrap at 2^52, so the history kept must stay well below that.
const MAX_HISTORY: u64 = 1 << 51;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Entry {
    time: Millis,
    cost: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SlidingWindow {
    /// The longest period in recent use. History is kept this long.
    horizon: Millis,
    horizon_lapses: Millis,
    /// Nothing is known of this time or earlier.
    baseline: Millis,
    entries: VecDeque<Entry>,
    /// The sum of all entries.
    total: u64,
}

impl SlidingWindow {
    pub fn new(quota: &Quota, now: Millis) -> Self {
        Self {
            horizon: quota.period,
            horizon_lapses: now + 2 * quota.period,
            baseline: now.saturating_sub(1),
            entries: VecDeque::new(),
            total: 0,
        }
    }

    pub fn from_numbers(mut numbers: impl Iterator<Item = u64>) -> Option<Self> {
        let (horizon, horizon_lapses) = (numbers.next()?, numbers.next()?);
        let baseline = numbers.next()?;
        let (mut entries, mut time, mut total) = (VecDeque::new(), baseline, 0);
        while let Some(gap) = numbers.next() {
            let cost = numbers.next()?;
            time += gap;
            total += cost;
            entries.push_back(Entry { time, cost });
        }
        Some(Self { horizon, horizon_lapses, baseline, entries, total })
    }

    fn newest(&self) -> Millis {
        self.entries.back().map_or(self.baseline, |entry| entry.time)
    }

    /// Stored time never moves backwards.
    fn clamp(&self, now: Millis) -> Millis {
        now.max(self.newest()).max(self.baseline + 1)
    }

    /// How many of the oldest entries have left the window.
    fn expired(&self, period: Millis, now: Millis) -> usize {
        let now = self.clamp(now);
        self.entries.iter().take_while(|entry| entry.time + period <= now).count()
    }

    fn trim(&mut self, quota: &Quota, now: Millis) {
        let keep = if self.total > MAX_HISTORY { quota.period } else { self.horizon };
        for entry in self.entries.drain(..self.expired(keep, now)) {
            self.baseline = entry.time;
            self.total -= entry.cost;
        }
    }

    /// Moves one entry's permits to the next, so they come back late and never early.
    fn fold_closest_pair(&mut self, quota: &Quota, now: Millis) {
        // Folding across the window's edge would bring expired permits back into it.
        let edge = self.expired(quota.period, now);
        let closest = (self.entries.iter().zip(self.entries.iter().skip(1)).enumerate())
            .filter(|(index, _)| index + 1 != edge)
            .min_by_key(|(_, (earlier, later))| later.time - earlier.time)
            .map(|(index, _)| index);
        if let Some(index) = closest
            && let Some(earlier) = self.entries.remove(index)
            && let Some(later) = self.entries.get_mut(index)
        {
            later.cost += earlier.cost;
        }
    }
}

impl Meter for SlidingWindow {
    fn adopt(&mut self, quota: &Quota, now: Millis) {
        let now = self.clamp(now);
        let renews = quota.period == self.horizon && self.horizon_lapses < now + quota.period;
        if renews || quota.period > self.horizon || now >= self.horizon_lapses {
            self.horizon = quota.period;
            self.horizon_lapses = now + 2 * quota.period;
        }
    }

    fn used(&self, quota: &Quota, now: Millis) -> u64 {
        let expired = self.entries.iter().take(self.expired(quota.period, now));
        self.total - expired.map(|entry| entry.cost).sum::<u64>()
    }

    fn falls_to(&self, quota: &Quota, _: Millis, level: u64) -> Millis {
        let mut left = self.total;
        let enough = self.entries.iter().find(|entry| {
            left -= entry.cost;
            left <= level
        });
        enough.map_or(0, |entry| entry.time + quota.period)
    }

    fn charge(&mut self, quota: &Quota, now: Millis, cost: u64) -> Receipt {
        let now = self.clamp(now);
        let resolution =
            if quota.limit <= SLICES { 1 } else { quota.period.div_ceil(SLICES).max(1) };
        self.trim(quota, now);
        match self.entries.back_mut() {
            Some(newest) if newest.time / resolution == now / resolution => {
                *newest = Entry { time: now, cost: newest.cost + cost };
            }
            _ => {
                if self.entries.len() >= MAX_ENTRIES {
                    self.fold_closest_pair(quota, now);
                }
                self.entries.push_back(Entry { time: now, cost });
            }
        }
        self.total += cost;
        Receipt { at: now, mark: 0 }
    }

    fn refund(&mut self, quota: &Quota, now: Millis, cost: u64, receipt: Receipt) {
        if receipt.at <= self.baseline || receipt.at + quota.period <= self.clamp(now) {
            return;
        }
        let index = self.entries.partition_point(|entry| entry.time < receipt.at);
        let Some(entry) = self.entries.get_mut(index).filter(|entry| entry.cost >= cost) else {
            return;
        };
        entry.cost -= cost;
        self.total -= cost;
        if entry.cost == 0 {
            self.entries.remove(index);
        }
    }

    fn expires_at(&self) -> Millis {
        // Rounded up, so that Redis is spared an expiry command for most charges.
        let step = self.horizon.div_ceil(SLICES).max(1);
        (self.newest() / step + 1) * step + self.horizon
    }

    fn to_numbers(&self, put: &mut dyn FnMut(u64)) {
        [self.horizon, self.horizon_lapses, self.baseline].into_iter().for_each(&mut *put);
        let mut previous = self.baseline;
        for entry in &self.entries {
            put(entry.time - previous);
            put(entry.cost);
            previous = entry.time;
        }
    }
}
