//! Values read from Redis, kept by each worker.

use std::rc::Rc;

use lru::LruCache;

use crate::policy::Lookup;
use crate::time::{Instant, Millis};

/// After a failure, the last known value serves this long before Redis is asked again.
const AFTER_FAILURE: Millis = Millis::seconds(1);

pub struct Entry {
    /// Empty if Redis has none.
    pub value: Rc<[u8]>,
    /// A value in use is fetched again halfway through its life, so busy clients never wait.
    pub refresh_at: Instant,
    /// From then on, the next value is worth waiting for.
    pub expires: Instant,
}

impl Entry {
    fn new(value: Rc<[u8]>, life: Millis, now: Instant) -> Self {
        Self { value, refresh_at: now + life / 2, expires: now + life }
    }
}

pub struct LookupCache {
    entries: LruCache<Lookup, Entry>,
    cap: usize,
}

impl LookupCache {
    pub fn new(cap: usize) -> Self {
        // A bounded one would take its memory at once, even for a policy without lookups.
        Self { entries: LruCache::unbounded(), cap }
    }

    /// The last known value, however old.
    pub fn get(&mut self, lookup: &Lookup) -> Option<&Entry> {
        self.entries.get(lookup)
    }

    pub fn on_value(&mut self, lookup: &Lookup, value: Rc<[u8]>, now: Instant) {
        self.entries.put(lookup.clone(), Entry::new(value, lookup.life, now));
        if self.entries.len() > self.cap {
            self.entries.pop_lru();
        }
    }

    pub fn on_failure(&mut self, lookup: &Lookup, now: Instant) {
        if let Some(entry) = self.entries.peek_mut(lookup) {
            *entry = Entry::new(entry.value.clone(), lookup.life.min(AFTER_FAILURE), now);
        }
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.entries.len()
    }
}
