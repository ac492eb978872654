//! Values read from Redis, kept by each worker.

use lru::LruCache;

use crate::policy::Lookup;
use crate::time::{Instant, Millis};

/// After a failure, the last known value serves this long before Redis is asked again.
const AFTER_FAILURE: Millis = Millis::seconds(1);

#[derive(Default)]
struct Entry {
    /// Empty if Redis has none, or has never answered.
    value: Box<[u8]>,
    refresh_at: Instant,
    expires: Instant,
    is_fetching: bool,
}

/// What a request that wants a value must do.
#[derive(Debug, PartialEq)]
pub struct Need {
    /// Ask Redis, and give the result to [`LookupCache::on_fetched`].
    pub must_fetch: bool,
    /// The cached value is missing or too old, so the next one is worth waiting for.
    pub is_expired: bool,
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

    /// The last known value, however old. Empty if there is none.
    pub fn get(&self, lookup: &Lookup) -> &[u8] {
        self.entries.peek(lookup).map_or(&[], |entry| &entry.value)
    }

    pub fn is_fetching(&self, lookup: &Lookup) -> bool {
        self.entries.peek(lookup).is_some_and(|entry| entry.is_fetching)
    }

    /// Of the requests that want one value, only the first is told to fetch it.
    pub fn need(&mut self, lookup: &Lookup, now: Instant) -> Need {
        let entry = self.entries.get_or_insert_mut_ref(lookup, Entry::default);
        let must_fetch = !entry.is_fetching && now >= entry.refresh_at;
        entry.is_fetching |= must_fetch;
        let need = Need { must_fetch, is_expired: now >= entry.expires };
        if self.entries.len() > self.cap {
            self.entries.pop_lru();
        }
        need
    }

    /// Without a `value`, Redis failed, and the last known one stays.
    pub fn on_fetched(&mut self, lookup: &Lookup, value: Option<Vec<u8>>, now: Instant) {
        let Some(entry) = self.entries.peek_mut(lookup) else { return };
        let life = if value.is_some() { lookup.life } else { lookup.life.min(AFTER_FAILURE) };
        if let Some(value) = value {
            entry.value = value.into();
        }
        // A value in use is fetched again halfway through its life, so busy clients never wait.
        (entry.refresh_at, entry.expires, entry.is_fetching) = (now + life / 2, now + life, false);
    }
}
