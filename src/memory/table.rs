//! Counters for one thread, in memory that follows the number of active clients.

use std::collections::HashMap;

use super::Store;
use crate::algorithm::{Counter, Millis, Quota, Reading};
use crate::policy::Check;

const LEAST_BETWEEN_SWEEPS: usize = 64;

#[derive(Default)]
pub struct Table {
    counters: HashMap<Box<str>, Counter>,
    until_sweep: usize,
}

impl Table {
    pub fn counters(&self) -> usize {
        self.counters.len()
    }

    pub fn update_key(
        &mut self,
        key: &str,
        quota: &Quota,
        now: Millis,
        act: impl Fn(&mut Counter) -> Reading,
    ) -> Reading {
        self.sweep_when_due(now);
        if let Some(counter) = self.counters.get_mut(key).filter(|it| now < it.expires_at()) {
            return act(counter);
        }
        let mut counter = Counter::new(quota, now);
        let reading = act(&mut counter);
        if reading.receipt().is_some() {
            self.counters.insert(key.into(), counter);
        }
        reading
    }

    /// A sweep that leaves n counters is followed by n updates without one: O(1) amortised.
    fn sweep_when_due(&mut self, now: Millis) {
        if self.until_sweep == 0 {
            self.counters.retain(|_, counter| now < counter.expires_at());
            self.until_sweep = self.counters.len().max(LEAST_BETWEEN_SWEEPS);
            self.counters.shrink_to(2 * self.until_sweep);
        }
        self.until_sweep -= 1;
    }
}

impl Store for Table {
    fn update(
        &mut self,
        check: &Check,
        now: Millis,
        act: impl Fn(&mut Counter) -> Reading,
    ) -> Reading {
        self.update_key(check.key.as_str(), &check.quota, now, act)
    }
}
