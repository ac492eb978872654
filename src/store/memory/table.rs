//! Counters for one thread, in memory that follows the number of active clients.

use std::collections::HashMap;

use super::counters::{Counters, Update};
use crate::algorithm::{Counter, Quota, Reading, Receipt};
use crate::policy::Check;
use crate::store::grant::Priority;
use crate::time::Timestamp;

const LEAST_BETWEEN_SWEEPS: usize = 64;

#[derive(Default)]
pub struct Table {
    /// Each with the time from which it may be forgotten.
    counters: HashMap<Box<str>, (Counter, Timestamp)>,
    until_sweep: usize,
}

impl Table {
    #[cfg(test)]
    pub fn counters(&self) -> usize {
        self.counters.len()
    }

    pub fn update_key(
        &mut self,
        key: &str,
        quota: &Quota,
        now: Timestamp,
        update: Update,
    ) -> (Reading, Option<Receipt>) {
        self.sweep_when_due(now);
        if let Some((counter, expires)) = self.counters.get_mut(key).filter(|it| now < it.1) {
            let result = update(counter);
            *expires = counter.expires_at(quota);
            return result;
        }
        let mut counter = Counter::new(quota, now);
        let (reading, receipt) = update(&mut counter);
        if !reading.is_empty() {
            let expires = counter.expires_at(quota);
            self.counters.insert(key.into(), (counter, expires));
        }
        (reading, receipt)
    }

    /// A sweep that leaves n counters is followed by n updates without one: O(1) amortised.
    fn sweep_when_due(&mut self, now: Timestamp) {
        if self.until_sweep == 0 {
            self.counters.retain(|_, (_, expires)| now < *expires);
            self.until_sweep = self.counters.len().max(LEAST_BETWEEN_SWEEPS);
            self.counters.shrink_to(2 * self.until_sweep);
        }
        self.until_sweep -= 1;
    }
}

impl Counters for Table {
    fn update(
        &mut self,
        check: &Check,
        _: Priority,
        now: Timestamp,
        update: Update,
    ) -> (Reading, Option<Receipt>) {
        self.update_key(check.key.as_str(), &check.quota, now, update)
    }
}
