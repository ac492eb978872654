//! Things that wait for a time.

use std::collections::BTreeMap;

use crate::time::Instant;

/// An item's place: by its time, and among equals by the order in which they came.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(Instant, u64);

pub struct DelayQueue<T> {
    items: BTreeMap<Key, T>,
    inserted: u64,
}

impl<T> DelayQueue<T> {
    pub fn new() -> Self {
        Self { items: BTreeMap::new(), inserted: 0 }
    }

    pub fn insert(&mut self, due: Instant, item: T) -> Key {
        self.inserted += 1;
        let key = Key(due, self.inserted);
        self.items.insert(key, item);
        key
    }

    /// Does nothing if the item has already been taken.
    pub fn remove(&mut self, key: Key) {
        self.items.remove(&key);
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn first(&self) -> Option<&T> {
        self.items.first_key_value().map(|(_, item)| item)
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.items.first_key_value().map(|(Key(due, _), _)| *due)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<T> {
        self.items.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}
