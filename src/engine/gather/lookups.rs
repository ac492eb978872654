//! Gets the values from Redis that a request needs before its checks are known.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::lookup_cache::LookupCache;
use crate::config::Enforcement;
use crate::id::StreamId;
use crate::invariant::Required;
use crate::policy::Lookup;
use crate::request::Attributes;
use crate::store::redis::{Fetched, RedisClient};
use crate::store::{Priority, StoreError};
use crate::time::Instant;

/// One request's values. They are its own, so no flood can push them out of the cache while it waits.
#[derive(Default)]
pub struct LookedUp {
    /// Empty for an absent value, and unset for one that is unavailable: Redis gave none, and there
    /// is no earlier one.
    values: Vec<(Lookup, Option<Rc<[u8]>>)>,
    awaited: usize,
    /// The request has waited out the timeout, and must not do so again.
    pub is_late: bool,
    /// A value is unavailable, but not because Redis fails.
    pub is_shed: bool,
}

impl LookedUp {
    pub fn give(&self, attributes: &mut Attributes) {
        for (lookup, value) in &self.values {
            attributes.give_looked_up(lookup.attribute, &lookup.field, value.as_deref());
        }
    }

    fn take(&mut self, lookup: &Lookup, fetched: Result<Rc<[u8]>, StoreError>) {
        let value = self.values.iter_mut().find(|(awaited, _)| awaited == lookup);
        let Some((_, value)) = value.required("a request waits for its own values") else { return };
        self.awaited -= 1;
        match fetched {
            Ok(fetched) => *value = Some(fetched),
            Err(StoreError::TimedOut) => self.is_late = true,
            Err(StoreError::Unavailable | StoreError::Lost) => {}
            Err(StoreError::Overloaded | StoreError::TryAgain) => {
                (*value, self.is_shed) = (None, true)
            }
        }
    }
}

pub struct Lookups {
    cache: LookupCache,
    /// The lookups that are out, with the streams that wait for each. A request never waits for a
    /// shadow's lookup, so one value can be out twice.
    fetching: BTreeMap<(Priority, Lookup), Vec<StreamId>>,
    waiting: FxHashMap<StreamId, LookedUp>,
}

impl Lookups {
    pub fn new(cache_cap: usize) -> Self {
        let (fetching, waiting) = Default::default();
        Self { cache: LookupCache::new(cache_cap), fetching, waiting }
    }

    /// Adds the `missing` values to those `known`, and fetches the ones that are due if the worker
    /// `has_room`. Returns nothing if the stream must wait for some, which it never does for a shadow
    /// policy's, nor once it has waited out the timeout.
    pub fn get(
        &mut self,
        stream: StreamId,
        mut known: LookedUp,
        missing: Vec<(Lookup, Enforcement)>,
        has_room: bool,
        redis: &mut RedisClient,
        now: Instant,
    ) -> Option<LookedUp> {
        for (lookup, enforcement) in missing {
            let entry = self.cache.get(&lookup);
            let is_due = entry.is_none_or(|it| now >= it.refresh_at);
            let is_awaited = entry.is_none_or(|it| now >= it.expires);
            let mut value = entry.map(|it| it.value.clone());
            let is_enforced = enforcement == Enforcement::Enforced;
            if !has_room && is_awaited && is_enforced {
                (value, known.is_shed) = (None, true);
            } else if has_room
                && is_due
                && let Some(waiters) = self.fetch(lookup.clone(), enforcement.into(), redis, now)
                && is_awaited
                && is_enforced
                && !known.is_late
            {
                waiters.push(stream);
                known.awaited += 1;
            }
            // A shadow policy takes a value that it does not know for absent.
            known.values.push((lookup, value.or_else(|| (!is_enforced).then(Rc::default))));
        }
        if known.awaited == 0 {
            return Some(known);
        }
        self.waiting.insert(stream, known);
        None
    }

    /// The streams that wait for a lookup, unless it is known to fail.
    fn fetch(
        &mut self,
        lookup: Lookup,
        priority: Priority,
        redis: &mut RedisClient,
        now: Instant,
    ) -> Option<&mut Vec<StreamId>> {
        let key = (priority, lookup);
        if !self.fetching.contains_key(&key) && !redis.look_up(&key.1, priority) {
            self.on_failure(&key.1, priority, now);
            return None;
        }
        Some(self.fetching.entry(key).or_default())
    }

    /// A shadow's lookups are the first to fail, which must not keep a value from its refresh.
    fn on_failure(&mut self, lookup: &Lookup, priority: Priority, now: Instant) {
        if priority == Priority::Normal {
            self.cache.on_failure(lookup, now);
        }
    }

    /// Takes in what has come, and returns the streams that wait no longer. Some may have ended.
    pub fn collect(&mut self, redis: &mut RedisClient, now: Instant) -> Vec<(StreamId, LookedUp)> {
        let mut ready = Vec::new();
        for Fetched { lookup, priority, value } in redis.take_lookups() {
            let value = value.map(Rc::<[u8]>::from);
            match &value {
                Ok(value) => self.cache.on_value(&lookup, value.clone(), now),
                Err(_) => self.on_failure(&lookup, priority, now),
            }
            for stream in self.fetching.remove(&(priority, lookup.clone())).unwrap_or_default() {
                let known = self.waiting.get_mut(&stream).required("a waiter is waiting");
                let Some(known) = known else { continue };
                known.take(&lookup, value.clone());
                if known.awaited == 0 {
                    ready.extend(self.waiting.remove_entry(&stream));
                }
            }
        }
        ready
    }

    #[cfg(test)]
    pub fn cached(&self) -> usize {
        self.cache.len()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }
}
