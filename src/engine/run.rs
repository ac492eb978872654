//! The steps of [`Engine::run`].

use super::contract::{Effect, PausedRequests};
use super::phases::Phases;
use super::stream::Stream;
use super::{Engine, IGNORED_PER_DEFERRAL, Lifecycle};
use crate::invariant::Required;
use crate::store::{Owner, Query, QueryResult, StoreError};
use crate::time::{Instant, Now};

impl Engine {
    /// Asks nothing more for clients that have left, so that hanging up again and again takes no
    /// place among the waiting and no room in a counter.
    pub(super) fn withdraw_abandoned(&mut self, now: Now) {
        if self.abandoned.is_empty() {
            return;
        }
        for id in std::mem::take(&mut self.abandoned) {
            self.update(id, |stream, phases| stream.abandon(phases, now));
        }
        let is_abandoned = |query: &Query| {
            let stream = query.admission().and_then(|id| self.streams.get(&id.stream));
            stream.is_some_and(Stream::is_abandoned)
        };
        let withdrawn = self.context.stores.redis.as_mut().map(|it| it.withdraw(is_abandoned));
        for query in withdrawn.into_iter().flatten() {
            self.deliver(query, Err(StoreError::Unavailable), now);
        }
    }

    pub(super) fn fire_timers(&mut self, now: Now) {
        let late = self.redis().map(|redis| redis.on_timer(now.steady));
        for (id, group) in late.into_iter().flatten() {
            self.context.reporter.degrade(now.steady);
            self.update(id.stream, |stream, phases| stream.on_late(id, group, phases, now));
        }
        while let Some(id) =
            self.admitter.pop_retry(now.steady).or_else(|| self.slots.pop_due(now.steady))
        {
            self.update(id.stream, |stream, phases| stream.on_timer(id, phases, now));
        }
        self.gatherer.on_timer(now.steady);
        self.ready.extend(self.admitter.on_timer(&mut self.context.stores, now.steady));
    }

    /// Hands out the results, values and failures that Redis has given.
    pub(super) fn deliver_results(&mut self, now: Now) {
        while let Some((query, result)) = self.context.stores.primary().take_result() {
            if let (Owner::Admission(_), Err(error)) = (query.owner, &result) {
                self.context.reporter.store_error(*error, now.steady);
            }
            self.deliver(query, result, now);
        }
        let Some(redis) = &mut self.context.stores.redis else { return };
        self.context.reporter.redis(redis, now.steady);
        for (id, values) in self.gatherer.take_lookups(redis, now.steady) {
            self.update(id, |stream, phases| stream.on_lookups(values, phases));
        }
    }

    fn deliver(&mut self, query: Query, result: QueryResult, now: Now) {
        match query.owner {
            Owner::Account(id) => {
                self.admitter.on_lease(id, &query, result, &mut self.context.stores, now)
            }
            Owner::Admission(id) => {
                let deliver = |stream: &mut Stream, phases: &mut Phases| {
                    stream.on_result(id, query, result, phases, now)
                };
                self.update(id.stream, deliver)
                    .required("a stream is kept until its last query has a result");
            }
        }
    }

    /// Moves on the deferred requests, and then those whose wait is over.
    pub(super) fn answer(&mut self, requests: &dyn PausedRequests, now: Now) -> Vec<Effect> {
        let (mut deferred, most) = (std::mem::take(&mut self.deferred), self.context.caps.answers);
        if self.until_deferral == 0 && deferred.len() == 1 {
            self.until_deferral = IGNORED_PER_DEFERRAL;
        }
        // An answer comes with a count, and a run adds a few effects of its own.
        let answers = (deferred.len() + self.ready.len()).min(most);
        let mut effects = Vec::with_capacity(4 + 2 * answers);
        let mut serve = |engine: &mut Self, id| {
            let effect = engine.update(id, |stream, phases| stream.serve(requests, phases, now));
            effects.extend(effect.flatten());
        };
        deferred.drain(..).for_each(|id| serve(self, id));
        for _ in 0..self.ready.len().min(most) {
            self.ready.pop_front().into_iter().for_each(|id| serve(self, id));
        }
        self.deferred = deferred;
        effects
    }

    pub(super) fn release_responses(&mut self, effects: &mut Vec<Effect>, now: Instant) {
        self.held.retain(|(until, id)| {
            let Some(stream) = self.streams.get(id).filter(|it| it.has_response()) else {
                return false;
            };
            let waits = now < *until && stream.awaits_shadow();
            effects.extend((!waits).then_some(Effect::Release(*id)));
            waits
        });
    }

    pub(super) fn report(&mut self, mut effects: Vec<Effect>, now: Instant) -> Vec<Effect> {
        let has_open_breaker = self.redis().is_some_and(|redis| redis.has_open_breaker());
        let reporter = &mut self.context.reporter;
        self.context.stores.take_crossings().iter().for_each(|it| reporter.crossing(it));
        let is_degraded = reporter.is_degraded(now) || has_open_breaker;
        // Once this engine retires, the gauge belongs to the one that replaces it.
        reporter.set_gauge(is_degraded && self.lifecycle == Lifecycle::Serving);
        effects.extend(reporter.take_effects(now));
        if self.lifecycle == Lifecycle::Retiring && self.is_idle() {
            self.lifecycle = Lifecycle::Retired;
            effects.push(Effect::Retired);
        }
        effects
    }
}
