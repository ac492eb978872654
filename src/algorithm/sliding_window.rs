//! The sliding window. Twin of `lua/sliding_window.lua`.

use std::collections::VecDeque;

use super::meter::{MAX_LAG, Meter, Refund, Usage};
use super::quota::Quota;
use super::reading::Receipt;
use crate::time::{Millis, Timestamp};

/// A period is cut into at most this many entries.
const SLICES: u64 = 120;
/// With its two other members, the set in Redis stays below 128, where its encoding grows eightfold.
const MAX_ENTRIES: usize = 125;
/// Running totals in Redis wrap at 2^52, so the history kept must stay well below that.
const MAX_HISTORY: u64 = 1 << 51;

fn slice_of(period: Millis) -> Millis {
    Millis(period.0.div_ceil(SLICES).max(1))
}

/// The cost of the requests of one slice, dated at the last of them.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Entry {
    time: Timestamp,
    cost: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SlidingWindow {
    /// A rule's period can differ from one request to the next. History is kept for the longest
    /// period in recent use, so that a request with a short one does not erase what the others see.
    horizon: Millis,
    /// When the horizon shrinks to the current period, unless a request renews it first.
    horizon_lapses: Timestamp,
    /// Nothing is known of this time or earlier.
    baseline: Timestamp,
    entries: VecDeque<Entry>,
    /// The sum of all entries.
    total: u64,
}

impl SlidingWindow {
    pub fn new(quota: &Quota, now: Timestamp) -> Self {
        Self {
            horizon: quota.period,
            horizon_lapses: now + quota.period * 2,
            baseline: Timestamp(now.0.saturating_sub(1)),
            entries: VecDeque::new(),
            total: 0,
        }
    }

    pub fn from_numbers(mut numbers: impl Iterator<Item = u64>) -> Option<Self> {
        let (horizon, horizon_lapses) = (Millis(numbers.next()?), Timestamp(numbers.next()?));
        let baseline = Timestamp(numbers.next()?);
        let (mut entries, mut time, mut total) = (VecDeque::new(), baseline, 0);
        while let Some(gap) = numbers.next() {
            let cost = numbers.next()?;
            time = time + Millis(gap);
            total += cost;
            entries.push_back(Entry { time, cost });
        }
        Some(Self { horizon, horizon_lapses, baseline, entries, total })
    }

    fn newest(&self) -> Timestamp {
        self.entries.back().map_or(self.baseline, |entry| entry.time)
    }

    /// No entry is older than the one before it, nor as old as the baseline.
    fn clamp(&self, now: Timestamp) -> Timestamp {
        now.max(self.newest()).max(self.baseline + Millis(1))
    }

    /// How many of the oldest entries have left the window.
    fn expired(&self, period: Millis, now: Timestamp) -> usize {
        let now = self.clamp(now);
        self.entries.iter().take_while(|entry| entry.time + period <= now).count()
    }

    fn trim(&mut self, quota: &Quota, now: Timestamp) {
        let keep = if self.total > MAX_HISTORY { quota.period } else { self.horizon };
        for entry in self.entries.drain(..self.expired(keep, now)) {
            self.baseline = entry.time;
            self.total -= entry.cost;
        }
    }

    /// Takes this much out of the entries from this one on, oldest first.
    fn remove(&mut self, first: usize, mut cost: u64) {
        while let Some(entry) = self.entries.get_mut(first).filter(|_| cost > 0) {
            let removed = entry.cost.min(cost);
            (entry.cost, self.total, cost) =
                (entry.cost - removed, self.total - removed, cost - removed);
            if entry.cost == 0 {
                self.entries.remove(first);
            }
        }
    }

    /// Makes room in a full window. One entry's permits move to the next, so they come back late
    /// and never early.
    fn fold_closest_pair(&mut self, quota: &Quota, now: Timestamp) {
        // Folding across the window's edge would bring expired permits back into it.
        let edge = self.expired(quota.period, now);
        let closest = (self.entries.iter().zip(self.entries.iter().skip(1)).enumerate())
            .filter(|(index, _)| index + 1 != edge)
            .min_by_key(|(_, (earlier, later))| later.time.since(earlier.time))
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
    fn adopt(&mut self, quota: &Quota, now: Timestamp) {
        let lead = self.newest().since(now);
        if lead > quota.period.max(self.horizon).max(MAX_LAG) && lead.0 <= self.baseline.0 {
            (self.baseline, self.horizon_lapses) = (self.baseline - lead, now + self.horizon * 2);
            self.entries.iter_mut().for_each(|entry| entry.time = entry.time - lead);
        }
        let now = self.clamp(now);
        let renews = quota.period == self.horizon && self.horizon_lapses < now + quota.period;
        if renews || quota.period > self.horizon || now >= self.horizon_lapses {
            self.horizon = quota.period;
            self.horizon_lapses = now + quota.period * 2;
        }
    }

    fn used(&self, quota: &Quota, now: Timestamp) -> u64 {
        let expired = self.entries.iter().take(self.expired(quota.period, now));
        self.total - expired.map(|entry| entry.cost).sum::<u64>()
    }

    fn falls_to(&self, quota: &Quota, _: Timestamp, level: u64) -> Timestamp {
        let mut left = self.total;
        let enough = self.entries.iter().find(|entry| {
            left -= entry.cost;
            left <= level
        });
        enough.map_or(Timestamp::EPOCH, |entry| entry.time + quota.period)
    }

    fn charge(&mut self, quota: &Quota, now: Timestamp, cost: u64) -> Receipt {
        let now = self.clamp(now);
        let resolution =
            if quota.capacity() <= SLICES { Millis(1) } else { slice_of(quota.period) };
        self.trim(quota, now);
        match self.entries.back_mut() {
            Some(newest) if newest.time >= now.rounded_down(resolution) => {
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

    fn backdate(&mut self, quota: &Quota, now: Timestamp, cost: u64, age: Millis) {
        let time = now - age;
        self.trim(quota, now);
        self.baseline = self.baseline.min(time - Millis(1));
        let index = self.entries.partition_point(|entry| entry.time < time);
        let is_full = self.entries.len() >= MAX_ENTRIES;
        match self.entries.get_mut(if is_full { index.min(MAX_ENTRIES - 1) } else { index }) {
            // In a full window it shares an entry, which has the later of the two times.
            Some(entry) if is_full || entry.time == time => {
                *entry = Entry { time: entry.time.max(time), cost: entry.cost + cost }
            }
            _ => self.entries.insert(index, Entry { time, cost }),
        }
        self.total += cost;
    }

    fn refund(&mut self, _: &Quota, _: Timestamp, Refund { amount, receipt, .. }: Refund) {
        if receipt.at <= self.baseline {
            return;
        }
        let index = self.entries.partition_point(|entry| entry.time < receipt.at);
        if self.entries.iter().skip(index).map(|entry| entry.cost).sum::<u64>() >= amount {
            self.remove(index, amount);
        }
    }

    /// A reading dates only the oldest permits. The others keep the time at which they were first
    /// seen here, so that they come back about as gradually as they would in Redis.
    fn assume(
        &mut self,
        quota: &Quota,
        now: Timestamp,
        Usage { used, level, falls_at, .. }: Usage,
    ) {
        if let Some(unseen @ 1..) = used.checked_sub(self.used(quota, now)) {
            self.charge(quota, now, unseen);
        }
        // A request with a longer period can see what has left this one's window.
        let mut history: Vec<_> = self.entries.drain(..self.expired(quota.period, now)).collect();
        self.total -= history.iter().map(|entry| entry.cost).sum::<u64>();
        self.remove(0, self.total.saturating_sub(level));
        let mut oldest = Entry { time: falls_at - quota.period, cost: used - level };
        while let Some(entry) = self.entries.pop_front_if(|entry| entry.time <= oldest.time) {
            oldest.cost += entry.cost;
        }
        if oldest.cost > 0 {
            self.baseline = self.baseline.min(oldest.time - Millis(1));
            self.entries.push_front(oldest);
            self.total += used - level;
        }
        history.retain(|entry| entry.time < oldest.time);
        for entry in history.into_iter().rev() {
            self.entries.push_front(entry);
            self.total += entry.cost;
        }
        if self.entries.len() > MAX_ENTRIES {
            self.fold_closest_pair(quota, now);
        }
    }

    fn expires_at(&self) -> Timestamp {
        // As in the script, which rounds up so that most charges need no expiry command.
        let step = slice_of(self.horizon);
        self.newest().rounded_down(step) + step + self.horizon
    }

    fn to_numbers(&self, put: &mut dyn FnMut(u64)) {
        [self.horizon.0, self.horizon_lapses.0, self.baseline.0].into_iter().for_each(&mut *put);
        let mut previous = self.baseline;
        for entry in &self.entries {
            put(entry.time.since(previous).0);
            put(entry.cost);
            previous = entry.time;
        }
    }
}
