//! Things that wait for a time.

use std::collections::BTreeMap;

use slab::Slab;

use crate::time::Instant;

/// An item's place: by its time, and among equals by the order in which they came.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(Instant, u64);

pub struct DelayQueue<T> {
    /// Places in `items`, so that one tree's code serves all kinds of item.
    order: BTreeMap<Key, usize>,
    items: Slab<T>,
    inserted: u64,
}

impl<T> DelayQueue<T> {
    pub fn new() -> Self {
        Self { order: BTreeMap::new(), items: Slab::new(), inserted: 0 }
    }

    pub fn insert(&mut self, due: Instant, item: T) -> Key {
        self.inserted += 1;
        let key = Key(due, self.inserted);
        self.order.insert(key, self.items.insert(item));
        key
    }

    /// Does nothing if the item has already been taken.
    pub fn remove(&mut self, key: Key) {
        self.take(key);
    }

    fn take(&mut self, key: Key) -> Option<T> {
        self.items.try_remove(self.order.remove(&key)?)
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn first(&self) -> Option<&T> {
        self.items.get(*self.order.first_key_value()?.1)
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.order.first_key_value().map(|(Key(due, _), _)| *due)
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<T> {
        let (first, _) = self.order.first_key_value().filter(|(Key(due, _), _)| *due <= now)?;
        self.take(*first)
    }
}
