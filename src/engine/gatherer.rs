//! Gets the values from Redis that a request needs before its checks are known.

use super::delay_queue::{DelayQueue, Key};
use super::lookup_cache::LookupCache;
use crate::config::Enforcement;
use crate::id::StreamId;
use crate::policy::Lookup;
use crate::request::Attributes;
use crate::store::redis::RedisClient;
use crate::time::Instant;

pub struct Gatherer {
    cache: LookupCache,
    /// Streams with the values that they wait for, until their deadlines.
    waiting: DelayQueue<(StreamId, Vec<Lookup>)>,
}

impl Gatherer {
    pub fn new(cache_cap: usize) -> Self {
        Self { cache: LookupCache::new(cache_cap), waiting: DelayQueue::new() }
    }

    /// Fetches the values that are due, and returns those that the request should wait for. It
    /// never waits for a shadow policy's.
    pub fn fetch(
        &mut self,
        wanted: &[(Lookup, Enforcement)],
        redis: &mut RedisClient,
        now: Instant,
    ) -> Vec<Lookup> {
        let mut awaited = Vec::new();
        for (lookup, enforcement) in wanted {
            if !redis.serves((*enforcement).into()) {
                continue;
            }
            let need = self.cache.need(lookup, now);
            if need.must_fetch && !redis.look_up(lookup) {
                self.cache.on_fetched(lookup, None, now);
            } else if need.is_expired && *enforcement == Enforcement::Enforced {
                awaited.push(lookup.clone());
            }
        }
        awaited
    }

    /// Lookups get half of the request's time, which leaves the other half for its checks.
    pub fn wait(
        &mut self,
        stream: StreamId,
        awaited: Vec<Lookup>,
        redis: &RedisClient,
        now: Instant,
    ) -> Key {
        self.waiting.insert(now + redis.timeout() / 2, (stream, awaited))
    }

    pub fn stop_waiting(&mut self, key: Key) {
        self.waiting.remove(key);
    }

    /// Gives a request the last known values.
    pub fn give(&self, wanted: &[(Lookup, Enforcement)], attributes: &mut Attributes) {
        for (lookup, _) in wanted {
            attributes.give(lookup.attribute, self.cache.get(lookup));
        }
    }

    /// Takes in the values that have come, and returns the streams that now have all of theirs.
    pub fn collect(&mut self, redis: &mut RedisClient, now: Instant) -> Vec<StreamId> {
        let values = redis.take_values();
        if values.is_empty() {
            return Vec::new();
        }
        values.into_iter().for_each(|(lookup, value)| self.cache.on_fetched(&lookup, value, now));
        let is_ready =
            |(_, awaited): &(_, Vec<_>)| !awaited.iter().any(|it| self.cache.is_fetching(it));
        self.waiting.take_early(is_ready).map(|(stream, _)| stream).collect()
    }

    /// A stream that has waited long enough, and goes on with the last known values.
    pub fn pop_overdue(&mut self, now: Instant) -> Option<StreamId> {
        self.waiting.pop_due(now).map(|(stream, _)| stream)
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.waiting.next_due()
    }

    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }
}
