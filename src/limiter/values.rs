//! Values read from Redis, cached per worker, and the requests that wait for them.

use lru::LruCache;

use crate::algorithm::Millis;
use crate::policy::Lookup;

const MAX_VALUES: usize = 50_000;
/// After a failure, the last known value serves this long before Redis is asked again.
const AFTER_FAILURE: Millis = 1000;

#[derive(Default)]
struct Entry {
    /// Empty for a miss.
    value: Box<[u8]>,
    refresh_at: Millis,
    expires: Millis,
    is_asked: bool,
}

struct Waiting<W> {
    waiter: W,
    cold: Vec<Lookup>,
    deadline: Millis,
}

pub struct Values<W> {
    cache: LruCache<Lookup, Entry>,
    /// By deadline, since all wait equally long.
    waiting: Vec<Waiting<W>>,
}

/// What a lookup needs at the moment.
pub struct Need {
    pub must_ask: bool,
    pub is_cold: bool,
}

impl<W> Values<W> {
    pub fn new() -> Self {
        Self { cache: LruCache::unbounded(), waiting: Vec::new() }
    }

    /// Empty if there is none.
    pub fn get(&self, lookup: &Lookup) -> &[u8] {
        self.cache.peek(lookup).map_or(&[], |entry| &entry.value)
    }

    /// If Redis must be asked, the caller does so, and reports with `store` or `keep`.
    pub fn need(&mut self, lookup: &Lookup, now: Millis) -> Need {
        if self.cache.len() > MAX_VALUES {
            self.cache.pop_lru();
        }
        let entry = self.cache.get_or_insert_mut_ref(lookup, Entry::default);
        let must_ask = !entry.is_asked && now >= entry.refresh_at;
        entry.is_asked |= must_ask;
        Need { must_ask, is_cold: now >= entry.expires }
    }

    /// A value in use is refreshed halfway through its life, so that busy clients never wait.
    pub fn store(&mut self, lookup: &Lookup, value: &[u8], life: Millis, now: Millis) {
        if let Some(entry) = self.cache.peek_mut(lookup) {
            *entry = Entry {
                value: value.into(),
                refresh_at: now + life / 2,
                expires: now + life,
                is_asked: false,
            };
        }
    }

    /// Redis failed, so the last known value stays.
    pub fn keep(&mut self, lookup: &Lookup, life: Millis, now: Millis) {
        let value = self.get(lookup).to_vec();
        self.store(lookup, &value, life.min(AFTER_FAILURE), now);
    }

    pub fn wait(&mut self, waiter: W, cold: Vec<Lookup>, deadline: Millis) {
        self.waiting.push(Waiting { waiter, cold, deadline });
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    pub fn next_deadline(&self) -> Option<Millis> {
        self.waiting.first().map(|waiting| waiting.deadline)
    }

    /// The requests that have all their values, or have waited long enough.
    pub fn take_ready(&mut self, now: Millis) -> impl Iterator<Item = W> {
        let is_settled =
            |lookup: &Lookup| self.cache.peek(lookup).is_none_or(|entry| !entry.is_asked);
        (self
            .waiting
            .extract_if(.., move |it| now >= it.deadline || it.cold.iter().all(is_settled)))
        .map(|waiting| waiting.waiter)
    }
}
