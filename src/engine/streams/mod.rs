//! Moves each stream from phase to phase. Here are the streams, and what wakes them.

mod forwarded;
mod outliving;
mod paused;

use std::collections::VecDeque;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::admit::Admitter;
use super::admit::admission::Admission;
use super::admit::replies::Replies;
use super::caps::Caps;
use super::delay_queue::DelayQueue;
use super::gather::Planner;
use super::gather::bodies::{Body, BodyReader, Finished};
use super::reporter::Reporter;
use super::stream::Stream;
use crate::budget::Budget;
use crate::config::{Config, RuleId};
use crate::id::StreamId;
use crate::invariant;
use crate::store::{Owner, StoreError, Stores};
use crate::telemetry::Incident;
use crate::time::{Instant, Now};

const IS_KNOWN: &str = "a stream is kept until nothing more can happen to it";

pub struct Streams {
    config: Rc<Config>,
    caps: Caps,
    budget: Budget,
    planner: Planner,
    admitter: Admitter,
    pub reporter: Reporter,
    pub replies: Replies,
    // The host chooses the ids, so no client can craft collisions in this fast hash.
    streams: FxHashMap<StreamId, Stream>,
    turns: DelayQueue<StreamId>,
    /// Paused streams whose wait is over. Even a refusal that is known at once is queued, because
    /// Envoy refuses a flood 1.5 times as fast when it reads all of a turn's requests first and then
    /// sends all of the replies.
    ready: VecDeque<StreamId>,
    /// Streams that have ended while Redis was deciding them.
    abandoned: Vec<StreamId>,
}

impl Streams {
    pub fn new(config: Rc<Config>, stores: Stores, caps: Caps, budget: Budget, seed: u64) -> Self {
        Self {
            caps,
            planner: Planner::new(config.clone(), caps, budget.clone()),
            budget,
            admitter: Admitter::new(config.clone(), stores, caps, seed),
            reporter: Reporter::new(config.clone()),
            replies: Replies::new(config.clone(), seed),
            streams: FxHashMap::default(),
            turns: DelayQueue::new(),
            ready: VecDeque::new(),
            abandoned: Vec::new(),
            config,
        }
    }

    pub fn get(&self, id: StreamId) -> Option<&Stream> {
        self.streams.get(&id)
    }

    /// A stream, and then those of the same request before each internal redirect.
    pub fn passes(&self, id: StreamId) -> impl Iterator<Item = &Stream> {
        std::iter::successors(self.get(id), |stream| self.get(stream.predecessor?))
    }

    pub fn bodies(&self) -> &BodyReader {
        &self.planner.bodies
    }

    pub fn bodies_mut(&mut self) -> &mut BodyReader {
        &mut self.planner.bodies
    }

    pub fn stores(&self) -> &Stores {
        &self.admitter.stores
    }

    pub fn stores_mut(&mut self) -> &mut Stores {
        &mut self.admitter.stores
    }

    pub fn is_empty(&self) -> bool {
        self.streams.is_empty()
    }

    /// How many [`Streams::serve_next`] has to serve.
    pub fn ready(&self) -> usize {
        self.ready.len()
    }

    pub fn next_timer(&self) -> Option<Instant> {
        let timers =
            [self.admitter.next_timer(), self.turns.next_due(), self.bodies().next_timer()];
        timers.into_iter().flatten().min()
    }

    fn waiting(&self) -> usize {
        self.planner.gatherer.waiting() + self.admitter.waiting() + self.ready.len()
    }

    pub fn insert(&mut self, id: StreamId, predecessor: Option<StreamId>, body: Body) {
        if self.streams.insert(id, Stream { predecessor, body, ..Stream::default() }).is_some() {
            invariant::broken("no two streams have one id");
        }
    }

    /// The rules that have counted a stream's request, before an internal redirect too.
    fn counted(&self, id: StreamId) -> Vec<RuleId> {
        let earlier = self.passes(id).flat_map(|stream| &stream.admissions);
        earlier.flat_map(Admission::checks).map(|check| check.rule).collect()
    }

    /// Hands out the bodies that have been read.
    pub fn collect_bodies(&mut self, now: Now) {
        while let Some(Finished { stream: id, values, is_awaited, buffer }) =
            self.planner.bodies.finished.pop_front()
        {
            let Some(stream) = self.streams.get_mut(&id) else { continue };
            stream.body = Body::Read(values.into());
            stream.buffer = stream.phase.is_paused().then_some(buffer);
            self.ready.extend(is_awaited.then_some(id));
            self.admit_postponed(id, now);
        }
    }

    /// Hands out the results, values and failures that Redis has given.
    pub fn collect(&mut self, now: Now) {
        while let Some((query, result)) = self.admitter.stores.primary().take_result() {
            let id = match query.owner {
                Owner::Admission(id) => id,
                Owner::Account(id) => {
                    let Admitter { leases, stores, .. } = &mut self.admitter;
                    leases.on_result(id, &query, result, stores, now);
                    continue;
                }
            };
            match result {
                Err(StoreError::Unavailable | StoreError::Lost | StoreError::Late) => {
                    self.reporter.degrade(now.steady)
                }
                Err(StoreError::Overloaded) => self.reporter.overload(now.steady),
                _ => {}
            }
            self.step(id, now, |admitter, admission| {
                admitter.on_result(admission, query, result, now)
            });
        }
        let Some(redis) = &mut self.admitter.stores.redis else { return };
        for (id, gathered) in self.planner.gatherer.collect(redis, now.steady) {
            if let Some(stream) = self.streams.get_mut(&id) {
                stream.gathered = Some(gathered.into());
                self.ready.push_back(id);
            }
        }
        redis.take_failures().iter().for_each(|it| self.reporter.failure(it, now.steady));
        self.reporter.count(Incident::UnsettledCharge, redis.take_unsettled());
        self.reporter.count(Incident::LostExtraCharge, redis.take_lost_usage());
    }

    pub fn wants_leases(&self) -> bool {
        self.admitter.leases.has_work()
    }

    pub fn ask_for_leases(&mut self, now: Now) {
        self.admitter.leases.ask(&mut self.admitter.stores, now);
    }

    pub fn close_leases(&mut self, now: Now) {
        self.admitter.leases.close(&mut self.admitter.stores, now.steady);
    }

    pub fn on_timer(&mut self, now: Now) {
        while let Some(id) = self.admitter.pop_due(now.steady) {
            self.step(id, now, |admitter, admission| admitter.on_timer(admission, now));
        }
        self.admitter.leases.on_timer(&mut self.admitter.stores, now.steady);
        self.planner.bodies.on_timer(now.steady);
        self.ready.extend(std::iter::from_fn(|| self.turns.pop_due(now.steady)));
    }

    /// How much is held of what each cap is for.
    #[cfg(test)]
    pub fn held(&self) -> Caps {
        Caps {
            bodies: self.bodies().len(),
            waiting: self.planner.gatherer.waiting() + self.admitter.waiting(),
            delayed: self.turns.len(),
            refusals: self.admitter.flood_guard.len(),
            accounts: self.admitter.leases.len(),
            lookups: self.planner.gatherer.cache.len(),
        }
    }
}
