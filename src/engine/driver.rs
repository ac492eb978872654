//! The engine's face to a host: events in, effects out.

use std::borrow::Cow;
use std::rc::Rc;

use super::caps::Caps;
use super::effect::{Effect, Flow};
use super::event::{Event, PausedRequests};
use super::gather::bodies::Body;
use super::settle::metering::{Properties, ResponseHeaders};
use super::stream::{Phase, Stream};
use super::streams::Streams;
use super::timer::Timer;
use crate::budget::Budget;
use crate::config::{Config, RuleId};
use crate::id::{CallId, StreamId};
use crate::invariant::Required;
use crate::reply::{Told, rate_limit_headers};
use crate::request::Request;
use crate::store::memory::{Counters, MemoryStore};
use crate::store::redis::{Failure, RedisClient};
use crate::store::{Heartbeat, Stores};
use crate::telemetry::Annotation;
use crate::time::{Instant, Now};

/// Envoy nests each local reply inside the one before, and about 400 overflow the stack.
const MAX_ANSWERS_PER_RUN: usize = 100;
/// Requests that a run evaluates may be resumed in it too, which takes from the same stack.
const MAX_ARRIVALS: usize = 50;

/// The rate limiter of one thread: an Envoy worker, `slidegate replay`, or a test.
///
/// It owns every request from its arrival to its last byte, and every charge until that is settled.
/// It does no I/O and reads no clock. A host tells it what happens, and does what it asks.
///
/// # Events
///
/// | When | The host calls |
/// | --- | --- |
/// | A request's headers arrive | [`Event::BodyFollows`] if one does, then [`Engine::on_request`], and pauses the request if told to |
/// | The reader sees its body | [`Event::RequestBody`] and [`Event::RequestEnd`], while [`Engine::wants_request_body`] |
/// | That body outgrows the host's buffer | [`Engine::on_full_buffer`] |
/// | It is let through | If [`Engine::wants_response_body`], removes `Accept-Encoding` unless it is signed, and later gives [`Event::Uploaded`] and [`Event::ResponseBody`] |
/// | Its response's headers arrive | [`Engine::on_response`], [`Engine::handle`] with [`Event::Status`] if [`Engine::wants_status`], then [`Engine::response_headers`] |
/// | A gRPC response's trailers arrive | [`Engine::handle`] with [`Event::Status`], if its headers had none |
/// | It ends, in any way and any phase | [`Engine::on_properties`], then [`Engine::handle`] with [`Event::End`] |
/// | It ends upstream with no response | The same, or with [`Event::Interrupted`] |
/// | It comes back after an internal redirect | [`Engine::handle`] with [`Event::Redirect`], then as for a new request |
/// | A call is answered, or fails | [`Engine::handle`] with [`Event::Reply`] |
/// | The timer fires | [`Engine::handle`] with [`Event::Timer`] |
/// | Memory is short, and it has had no request lately | [`Engine::rules_in_use`], then [`Engine::set_config`] |
/// | Another engine takes the new requests | [`Engine::retire`] |
///
/// # Effects
///
/// An event changes the engine's state, but asks nothing more of the host. [`Engine::run`] does the
/// work that events have left, and returns [`Effect`]s: resume or answer a request, make a call, set
/// the timer, count and log. The host carries them out in order.
///
/// # The order of calls
///
/// 1. Pass on each event as it happens.
/// 2. After any event and any run, if [`Engine::has_work`], arrange for a run. Let the events of
///    the same turn of the event loop come first: the requests between two runs share a call to
///    Redis. A run does a bounded amount of work, so it can leave some for the next.
/// 3. Carry out all effects of one run before starting the next.
/// 4. Drop the engine only after [`Effect::Retired`], or when all streams have ended, all calls
///    have their replies and no work is left. Otherwise grants go unsettled, or refunds unsent.
///
/// A run at any other time does no harm. [`Phase`] lists what a stream goes through on the way.
pub struct Engine {
    config: Rc<Config>,
    reads_statuses: bool,
    streams: Streams,
    /// Set from a request that has left work until the run that follows.
    is_batching: bool,
    /// Requests that are evaluated in that run.
    arrivals: Vec<StreamId>,
    /// Streams that end in the next run, unless their requests come back first.
    interrupted: Vec<StreamId>,
    /// The stream that the next request continues.
    redirected: Option<StreamId>,
    /// The next request's stream if it has a body, and whether a reader sees that.
    announced: Option<(StreamId, bool)>,
    replies: Vec<(CallId, Result<Vec<u8>, Failure>)>,
    timer: Timer,
    duty: Duty,
}

#[derive(Clone, Copy, PartialEq)]
enum Duty {
    Serving,
    Retiring,
    /// A probe's reply or a wake-up can still come, and must start nothing new.
    Retired,
}

impl Engine {
    /// `counters` holds the memory store, and `seed` starts the randomness of `retry_jitter` and hashes.
    pub fn new(
        config: Rc<Config>,
        counters: Box<dyn Counters>,
        caps: Caps,
        budget: Budget,
        seed: u64,
    ) -> Self {
        let redis = config.redis.as_ref().map(|it| RedisClient::new(it, budget.clone(), seed));
        let heartbeat = Heartbeat::new(config.divides_quotas());
        let stores = Stores { redis, memory: MemoryStore::new(counters), heartbeat };
        let reads_statuses = config.rules().any(|(_, rule)| rule.reads_status());
        Self {
            reads_statuses,
            streams: Streams::new(config.clone(), stores, caps, budget, seed),
            is_batching: false,
            arrivals: Vec::new(),
            interrupted: Vec::new(),
            redirected: None,
            announced: None,
            replies: Vec::new(),
            timer: Timer::default(),
            duty: Duty::Serving,
            config,
        }
    }

    /// Makes it act as in an outage, with a breaker that never closes.
    pub(super) fn cut_off_from_redis(&mut self) {
        self.redis().into_iter().for_each(RedisClient::cut_off);
    }

    /// The time comes as a function, since a busy engine does without it and reading Envoy's clock
    /// is a host call.
    pub fn on_request(
        &mut self,
        id: StreamId,
        request: &dyn Request,
        now: impl FnOnce() -> Now,
    ) -> Flow {
        let announced = self.announced.take().filter(|(stream, _)| *stream == id);
        let body = announced.map_or(Body::Absent, |(_, has_reader)| Body::Announced { has_reader });
        self.streams.insert(id, self.redirected.take(), body);
        // Once a run is due, the turn's other requests are evaluated in it. That is faster than one by
        // one, where Envoy's code and the module's push each other out of the CPU's caches. A body
        // would have passed by then.
        if self.is_batching && announced.is_none() && self.arrivals.len() < MAX_ARRIVALS {
            self.arrivals.push(id);
            return Flow::Pause;
        }
        let flow = self.streams.evaluate(id, request, now());
        self.is_batching = flow != Flow::Continue && self.has_work();
        flow
    }

    pub fn handle(&mut self, event: Event) {
        match event {
            Event::BodyFollows { stream, has_reader } => {
                self.announced = Some((stream, has_reader))
            }
            Event::RequestBody(id, chunk) => self.streams.bodies_mut().on_chunk(id, &chunk),
            Event::RequestEnd(id) => self.streams.bodies_mut().on_end(id),
            Event::Uploaded(id, bytes) => self.streams.meter(id, &mut |it| it.on_upload(bytes)),
            Event::ResponseBody(id, chunk) => self.streams.meter(id, &mut |it| it.on_body(&chunk)),
            Event::Status(id, status) => self.streams.on_status(id, status),
            Event::End(id) => self.streams.on_end(id),
            Event::Interrupted(id) => self.interrupted.push(id),
            Event::Redirect(id) => {
                self.redirected = self.interrupted.pop_if(|interrupted| *interrupted == id)
            }
            Event::Reply(call, body) => self.replies.push((call, body)),
            Event::Timer => self.timer = Timer::Fired,
        }
    }

    /// Whether a rule has counted a request that was let through.
    pub fn is_counted(&self, id: StreamId) -> bool {
        let is_upstream = |it: &&Stream| matches!(it.phase, Phase::Upstream { .. });
        self.streams.passes(id).take_while(is_upstream).any(Stream::is_counted)
    }

    /// Whether the request must not go on yet.
    pub fn is_paused(&self, id: StreamId) -> bool {
        self.streams.get(id).is_some_and(|stream| stream.phase.is_paused())
    }

    pub fn wants_request_body(&self, id: StreamId) -> bool {
        self.streams.bodies().is_reading(id)
    }

    /// Whether the request waits for a body that has not ended.
    pub fn holds_request_body(&self, id: StreamId) -> bool {
        self.streams.bodies().held_for(id).is_some()
    }

    /// For when the host itself has answered 413, since it has no room for a body that is held.
    pub fn on_full_buffer(
        &mut self,
        id: StreamId,
        request: &dyn Request,
        now: Now,
    ) -> Option<Annotation> {
        self.streams.on_full_buffer(id, request, now)
    }

    /// Once this is false for a request that was let through, it stays so.
    pub fn wants_response_body(&self, id: StreamId) -> bool {
        self.streams.passes(id).any(|it| it.metering.as_ref().is_some_and(|it| it.wants_body()))
    }

    /// Shows it the response's headers. Needed only if [`Engine::wants_status`] says so.
    pub fn on_response(&mut self, id: StreamId, header: ResponseHeaders) {
        self.streams.meter(id, &mut |metering| metering.on_headers(&self.config, header));
    }

    /// Shows it the stream's properties, directly before its end.
    pub fn on_properties(&mut self, id: StreamId, property: Properties) {
        if self.reads_statuses {
            self.streams.meter(id, &mut |it| it.on_properties(&self.config, property));
        }
    }

    /// Whether the response's status can change a charge. Reading it is a host call.
    pub fn wants_status(&self, id: StreamId) -> bool {
        self.reads_statuses && self.is_counted(id)
    }

    /// Gives `set` the headers for the upstream's response. An [`Effect::Reply`] has its own.
    pub fn response_headers(
        &self,
        id: StreamId,
        later: Option<&mut Told>,
        now: impl FnOnce() -> Instant,
        mut set: impl FnMut(Cow<'static, str>, &str),
    ) {
        if self.is_counted(id) {
            let now = now();
            let verdicts =
                self.streams.passes(id).filter_map(|stream| stream.verdict_at(&self.config, now));
            if let Some(verdict) = verdicts.reduce(|later, earlier| later.joined(&earlier).into()) {
                rate_limit_headers(&self.config, &verdict, later, &mut set);
            }
        }
    }

    pub fn has_work(&self) -> bool {
        if self.duty == Duty::Retired {
            return false;
        }
        self.is_batching
            || !self.arrivals.is_empty()
            || !self.interrupted.is_empty()
            || self.streams.has_abandoned()
            || !self.replies.is_empty()
            || !self.streams.bodies().finished.is_empty()
            || self.streams.reporter.has_effects()
            || self.streams.ready() > 0
            || self.streams.wants_leases()
            || self.streams.stores().has_work()
            || self.timer == Timer::Fired
            || self.next_timer().is_some_and(|time| self.timer.is_too_late_for(time))
            || (self.duty == Duty::Retiring && self.is_idle())
    }

    pub fn run(&mut self, requests: &dyn PausedRequests, now: Now) -> Vec<Effect> {
        if self.duty == Duty::Retired {
            return Vec::new();
        }
        for (call, body) in std::mem::take(&mut self.replies) {
            if let Some(redis) = self.redis().required("only Redis is called") {
                redis.on_reply(call, body.as_deref(), now);
            }
        }
        self.interrupted.drain(..).for_each(|id| self.streams.on_end(id));
        self.streams.drop_abandoned(now);
        if self.timer == Timer::Fired {
            self.redis().into_iter().for_each(|redis| redis.on_timer(now.steady));
            self.streams.on_timer(now);
        }
        self.streams.collect_bodies(now);
        self.streams.collect(now);
        // An answer comes with an annotation and a count, and a run adds a few effects of its own.
        let mut effects = Vec::with_capacity(
            4 + 3 * (self.arrivals.len() + self.streams.ready()).min(MAX_ANSWERS_PER_RUN),
        );
        self.is_batching = false;
        for id in self.arrivals.drain(..) {
            self.streams.evaluate_paused(id, requests, now, &mut effects);
        }
        for _ in 0..self.streams.ready().min(MAX_ANSWERS_PER_RUN) {
            self.streams.serve_next(requests, now, &mut effects);
        }
        self.streams.replies.clear();
        self.streams.ask_for_leases(now);
        self.streams.stores_mut().beat(now);

        loop {
            let call = self.redis().and_then(|redis| redis.next_call(now));
            self.streams.collect(now);
            let Some(call) = call else { break };
            effects.push(Effect::Call(call));
        }
        self.streams.stores_mut().memory.catch_up(now.wall);
        self.finish_run(effects, now.steady)
    }

    /// The rules that a [`Config::remnant`] must have to take the configuration's place. Nothing if
    /// none can just now.
    pub fn rules_in_use(&self) -> Option<Vec<RuleId>> {
        self.streams.rules_in_use()
    }

    /// Swaps the configuration for such a remnant, or back. With a remnant it must get no request.
    pub fn set_config(&mut self, config: Rc<Config>, seed: u64) {
        self.streams.set_config(config.clone(), seed);
        self.config = config;
    }

    /// Asks the engine to finish what it has begun. [`Effect::Retired`] says when it has: among the
    /// effects returned here, or those of a later run.
    pub fn retire(&mut self, now: Now) -> Vec<Effect> {
        self.duty = Duty::Retiring;
        self.streams.close_leases(now);
        self.streams.stores_mut().heartbeat = Heartbeat::default();
        self.redis().into_iter().for_each(|redis| redis.retire(now.steady));
        self.finish_run(Vec::new(), now.steady)
    }

    fn finish_run(&mut self, mut effects: Vec<Effect>, now: Instant) -> Vec<Effect> {
        let has_open_breaker = self.redis().is_some_and(|redis| redis.has_open_breaker());
        let is_degraded = self.streams.reporter.is_degraded(now) || has_open_breaker;
        // Once this engine retires, the gauge belongs to the one that replaces it.
        self.streams.reporter.set_gauge(is_degraded && self.duty == Duty::Serving);
        effects.extend(self.streams.reporter.take_effects(now));
        if self.duty == Duty::Retiring && self.is_idle() {
            self.duty = Duty::Retired;
            // Envoy's timer would go on even after its root is gone.
            effects.extend([self.timer.stop(), Effect::Retired]);
        } else {
            effects.extend(self.timer.aim_at(self.next_timer(), now));
        }
        effects
    }

    fn redis(&mut self) -> Option<&mut RedisClient> {
        self.streams.stores_mut().redis.as_mut()
    }

    fn next_timer(&self) -> Option<Instant> {
        let redis = self.streams.stores().next_timer();
        [self.streams.next_timer(), self.streams.reporter.next_timer(), redis]
            .into_iter()
            .flatten()
            .min()
    }

    fn is_idle(&self) -> bool {
        self.streams.is_empty() && self.streams.stores().is_idle()
    }

    #[cfg(test)]
    pub fn held(&self) -> Caps {
        self.streams.held()
    }

    #[cfg(test)]
    pub(super) fn phase(&self, id: StreamId) -> Option<Phase> {
        self.streams.get(id).map(|stream| stream.phase)
    }
}
