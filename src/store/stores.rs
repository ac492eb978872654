//! The stores of one engine, and the one way in which a grant ends.

use super::contract::{Crossing, Query, Store};
use super::grant::{Grant, Issuer, Settlement};
use super::heartbeat::Heartbeat;
use super::memory::{Counters, MemoryStore};
use super::redis::RedisClient;
use crate::algorithm::Reading;
use crate::budget::Budget;
use crate::config::Config;
use crate::invariant::Required;
use crate::time::{Instant, Now};

pub struct Stores {
    pub redis: Option<RedisClient>,
    /// The only store without Redis, and the fallback with it.
    pub memory: MemoryStore,
    heartbeat: Heartbeat,
}

impl Stores {
    pub fn new(config: &Config, counters: Box<dyn Counters>, budget: Budget, seed: u64) -> Self {
        Self {
            redis: config.redis.as_ref().map(|settings| RedisClient::new(settings, budget, seed)),
            memory: MemoryStore::new(counters),
            heartbeat: Heartbeat::new(config.divides_quotas()),
        }
    }

    /// The heartbeat is left to the engine that takes this one's place.
    pub fn retire(&mut self, now: Instant) {
        self.heartbeat = Heartbeat::default();
        self.redis.iter_mut().for_each(|redis| redis.retire(now));
    }

    /// The store that is asked first.
    pub fn primary(&mut self) -> &mut dyn Store {
        match &mut self.redis {
            Some(redis) => redis,
            None => &mut self.memory,
        }
    }

    pub fn get(&mut self, issuer: Issuer) -> Option<&mut dyn Store> {
        match issuer {
            Issuer::Redis => Some(self.redis.as_mut()?),
            Issuer::Memory => Some(&mut self.memory),
        }
    }

    /// An amendment goes to the store that made the charge. Redis also gets what the fallback served.
    pub fn settle(&mut self, grant: Grant, settlement: Settlement) {
        if let Some(redis) = &mut self.redis {
            grant.owed_to_redis(settlement).for_each(|owed| redis.owe(owed));
        }
        let issuer = grant.issuer();
        if let Some(amendment) = grant.close(settlement)
            && let Some(store) = self.get(issuer).required("a grant's store exists")
        {
            store.amend(amendment);
        }
    }

    /// Has the fallback keep what Redis said of the query's checks.
    pub fn tell_fallback(&mut self, config: &Config, query: &Query, readings: &[Reading]) {
        let readings = query.checks().iter().zip(readings);
        for (check, reading) in readings.filter(|(check, _)| config.has_fallback(check.rule)) {
            self.memory.follow(check, *reading, query.made);
        }
    }

    /// Those of the store that is asked first. Redis has its own once it is charged what the fallback served.
    pub fn take_crossings(&mut self) -> Vec<Crossing> {
        let in_memory = std::mem::take(&mut self.memory.crossings);
        self.redis.as_mut().map_or(in_memory, RedisClient::take_crossings)
    }

    pub fn beat(&mut self, now: Now) {
        self.redis.iter_mut().for_each(|redis| self.heartbeat.run(redis, &mut self.memory, now));
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.redis.as_ref()?.next_timer().into_iter().chain(self.heartbeat.next_timer()).min()
    }

    /// Whether there is something to do that waits for no event.
    pub fn has_work(&self) -> bool {
        self.memory.is_behind() || self.redis.as_ref().is_some_and(RedisClient::has_work)
    }

    /// Whether stopping now would lose nothing.
    pub fn is_idle(&self) -> bool {
        !self.memory.is_behind() && self.redis.as_ref().is_none_or(RedisClient::is_idle)
    }
}
