//! The life of every request, from its arrival to its last byte.
//!
//! [`Engine`] is all that a host sees. It hands each event to the request's [`Stream`], which goes
//! through `gather/`, `admit/` and `settle/` in that order.

mod admit;
mod context;
mod contract;
mod delay_queue;
mod gather;
mod phases;
mod reporter;
mod run;
mod settle;
mod stream;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::rc::Rc;

use admit::Admitter;
use context::Context;
pub use contract::*;
use gather::Gatherer;
use phases::Phases;
use reporter::Reporter;
use rustc_hash::FxHashMap;
use settle::Slots;
use stream::Stream;

use crate::budget::Budget;
use crate::config::{Config, RuleId};
use crate::id::{CallId, StreamId};
use crate::invariant::{self, Required};
use crate::order::sort;
use crate::request::{Attributes, Response};
use crate::store::Stores;
use crate::store::memory::Counters;
use crate::store::redis::{Failure, RedisClient};
use crate::telemetry::LogEntry;
use crate::time::{Instant, Millis, Now};

const IGNORED_PER_DEFERRAL: usize = 64;
/// Envoy logs a stream as soon as it ends, and an upstream can be faster than Redis. So under `access_log`,
/// a response waits this long at most for a shadow's verdict.
const MAX_HOLD: Millis = Millis(20);

/// The rate limiter of one thread: an Envoy worker, `slidegate replay`, or a test.
///
/// It owns every request from its arrival to its last byte, and every charge until that is settled.
/// It does no I/O and reads no clock. A host does three things:
///
/// 1. It reports each event as it happens: [`Self::on_request`], [`Self::on_request_body`],
///    [`Self::on_response`], [`Self::on_response_body`], [`Self::on_end`], [`Self::on_reply`], and
///    [`Self::on_timer`] at the time that [`Self::next_timer`] names.
/// 2. Whenever [`Self::has_work`], it calls [`Self::run`], and carries out the [`Effect`]s in order.
///    It lets the other events of the same turn of its event loop come first, since the requests
///    between two runs share a call to Redis. A run at any other time does no harm.
/// 3. It drops the engine only after [`Self::retire`] has led to [`Effect::Retired`], or once all
///    streams have ended and nothing is left to do. Otherwise refunds go unsent.
///
/// Some events take the time as a function, since they often do without it and a clock can be slow.
pub struct Engine {
    context: Context,
    gatherer: Gatherer,
    admitter: Admitter,
    slots: Slots,
    // The host chooses the ids, so no client can craft collisions in this fast hash.
    streams: FxHashMap<StreamId, Stream>,
    reads_statuses: bool,
    /// Set from a reply, or a request that is paused or has left work, until the run that follows.
    is_run_due: bool,
    is_timer_due: bool,
    /// Requests that no policy concerns leave no work, and so would never be deferred. After this many
    /// more, one is all the same, to find out whether others come in its turn.
    until_deferral: usize,
    ready: VecDeque<StreamId>,
    abandoned: Vec<StreamId>,
    /// Requests that are evaluated in the next run.
    deferred: Vec<StreamId>,
    /// Streams that end in the next run, unless their requests come back first.
    interrupted: Vec<StreamId>,
    /// Responses that wait for a shadow's verdict, oldest first, each with the end of its wait.
    held: Vec<(Instant, StreamId)>,
    lifecycle: Lifecycle,
}

#[derive(Clone, Copy, PartialEq)]
enum Lifecycle {
    Serving,
    Retiring,
    /// A probe's reply can still come, and must start nothing new.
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
        let stores = Stores::new(&config, counters, budget.clone(), seed);
        let reads_statuses = config.reads_statuses();
        let reporter = Reporter::new(config.clone());
        let context = Context { config, caps, budget, stores, reporter };
        Self {
            gatherer: Gatherer::new(&context),
            admitter: Admitter::new(&context, seed),
            slots: Slots::new(),
            context,
            streams: FxHashMap::default(),
            reads_statuses,
            is_run_due: false,
            is_timer_due: false,
            ready: VecDeque::new(),
            abandoned: Vec::new(),
            until_deferral: IGNORED_PER_DEFERRAL,
            deferred: Vec::new(),
            interrupted: Vec::new(),
            held: Vec::new(),
            lifecycle: Lifecycle::Serving,
        }
    }

    pub fn on_request(&mut self, arrival: Arrival, now: impl FnOnce() -> Now) -> Flow {
        let Arrival { stream: id, request, body, redirected_from } = arrival;
        let earlier = self.interrupted.pop_if(|last| Some(*last) == redirected_from);
        // A batch is evaluated faster than its requests one by one, where the host's code and the
        // engine's push each other out of the CPU's caches. A request with a body cannot wait for
        // that, since the engine would miss the chunks that come before the run.
        let may_defer =
            body == RequestBody::Absent && self.deferred.len() < self.context.caps.deferred;
        if may_defer && (self.is_run_due || self.until_deferral == 0) {
            self.open(id, body, earlier);
            self.deferred.push(id);
            self.is_run_due = true;
            return Flow::Pause;
        }
        let config = self.context.config.clone();
        let mut attributes = Attributes::new(&config, request);
        if earlier.is_none() && body == RequestBody::Absent && self.gatherer.ignores(&attributes) {
            self.until_deferral = self.until_deferral.saturating_sub(1);
            return Flow::Pass(Pass::default());
        }
        self.open(id, body, earlier);
        let flow = self.update(id, |stream, phases| stream.gather(&mut attributes, phases, now()));
        let flow = flow.unwrap_or(Flow::Pause);
        let is_limited = !matches!(flow, Flow::Pass(Pass { annotation: None, .. }));
        // A busy worker holds its queries back for a larger call, and so has no work. That is when
        // the rest of the turn's requests gain the most from being deferred.
        self.is_run_due |= (may_defer && flow == Flow::Pause) || (is_limited && self.has_work());
        flow
    }

    /// False for a request that has passed since no policy concerns it. It has left no work, and a
    /// host need not report its other events.
    pub fn follows(&self, id: StreamId) -> bool {
        self.streams.contains_key(&id)
    }

    /// With an empty chunk, it only asks what is wanted.
    pub fn on_request_body(&mut self, id: StreamId, chunk: &[u8], is_last: bool) -> BodyInterest {
        self.gatherer.on_body(id, chunk, is_last)
    }

    /// A response that an [`Effect::Reply`] has asked for need not be reported.
    pub fn on_response(
        &mut self,
        id: StreamId,
        response: &dyn Response,
        requests: &dyn PausedRequests,
        now: impl FnOnce() -> Now,
    ) -> ResponseFlow {
        let mut flow = ResponseFlow::default();
        if let Some(stream) = self.streams.get(&id).filter(|it| it.is_counted()) {
            let (status, now) = (self.reads_statuses.then(|| response.status()).flatten(), now());
            if stream.awaits_shadow() && !stream.has_response() {
                self.held.push((now.steady + MAX_HOLD, id));
                (flow.is_held, self.is_run_due) = (true, true);
            }
            flow.wants_trailers = self.reads_statuses && status.is_none();
            self.update_with_predecessors(id, &mut |stream, phases| {
                stream.on_response(response, status, &mut flow, phases, now.steady)
            });
        } else if self.gatherer.overflow(id).is_some() && response.status() == Some(413) {
            let report = |stream: &mut Stream, phases: &mut Phases| {
                stream.on_overflow(requests.get(id)?, phases, now())
            };
            flow.annotation = self.update(id, report).flatten();
        }
        flow
    }

    /// Returns whether more of it is wanted.
    pub fn on_response_body(&mut self, id: StreamId, chunk: &[u8]) -> bool {
        let mut wants_more = false;
        self.update_with_predecessors(id, &mut |stream, _| {
            wants_more |= stream.on_response_body(chunk)
        });
        wants_more
    }

    /// Under `access_log`, what is to be logged of a stream whose [`Self::on_end`] comes next.
    pub fn log_entry(&mut self, id: StreamId, end: End) -> Option<LogEntry> {
        let (stream, phases) = self.lend(id)?;
        stream.log_entry(end, &phases)
    }

    /// Every stream gets exactly one of these, whether its response was sent, cut off or never begun.
    ///
    /// One that a rule has counted, and that ends upstream with no response, may be in an internal redirect.
    /// This then returns true, and the stream can be the next arrival's `redirected_from` until the next run.
    pub fn on_end(&mut self, id: StreamId, end: End) -> bool {
        if self.reads_statuses {
            self.update_with_predecessors(id, &mut |stream, phases| {
                stream.note(end, &phases.cx.config)
            });
        }
        let may_return = self.update(id, Stream::end_unless_interrupted) == Some(false);
        self.interrupted.extend(may_return.then_some(id));
        may_return
    }

    /// Redis's replies to a call's commands. Every call gets exactly one of these.
    pub fn on_reply(&mut self, call: CallId, replies: Result<&[u8], &Failure>, now: Now) {
        self.is_run_due = true;
        if let Some(redis) = self.redis().required("only Redis is called") {
            redis.on_reply(call, replies, now);
        }
    }

    /// It may come early. Replies that are waiting to be read must come before it, or they count as late.
    pub fn on_timer(&mut self) {
        self.is_timer_due = true;
    }

    /// Any event and any run can change this.
    pub fn next_timer(&self) -> Option<Instant> {
        let Context { stores, reporter, .. } = &self.context;
        let timers = [
            self.gatherer.next_timer(),
            self.admitter.next_timer(),
            self.slots.next_timer(),
            reporter.next_timer(),
            stores.next_timer(),
            self.held.first().map(|(until, _)| *until),
        ];
        timers.into_iter().flatten().min().filter(|_| self.lifecycle != Lifecycle::Retired)
    }

    pub fn has_work(&self) -> bool {
        let has_work = self.is_run_due
            || self.is_timer_due
            || !self.interrupted.is_empty()
            || !self.ready.is_empty()
            || !self.abandoned.is_empty()
            || self.gatherer.has_body()
            || self.admitter.wants_leases()
            || self.context.reporter.has_effects()
            || self.context.stores.has_work();
        match self.lifecycle {
            Lifecycle::Serving => has_work,
            Lifecycle::Retiring => has_work || self.is_idle(),
            Lifecycle::Retired => false,
        }
    }

    /// Does the work that events have left.
    pub fn run(&mut self, requests: &dyn PausedRequests, now: Now) -> Vec<Effect> {
        if self.lifecycle == Lifecycle::Retired {
            return Vec::new();
        }
        self.is_run_due = false;
        for id in std::mem::take(&mut self.interrupted) {
            self.update(id, Stream::end);
        }
        self.withdraw_abandoned(now);
        if std::mem::take(&mut self.is_timer_due) {
            self.fire_timers(now);
        }
        while let Some(body) = self.gatherer.take_body() {
            self.update(body.stream, |stream, phases| stream.on_body(body, phases, now));
        }
        self.deliver_results(now);
        let mut effects = self.answer(requests, now);

        self.admitter.end_run(&mut self.context.stores, now);
        self.context.stores.beat(now);
        loop {
            let call = self.redis().and_then(|redis| redis.next_call(now));
            // What was to be sent can have failed instead, behind a breaker that has opened.
            self.deliver_results(now);
            let Some(call) = call else { break };
            effects.push(Effect::Call(call));
        }
        self.release_responses(&mut effects, now.steady);
        self.context.stores.memory.catch_up(now.wall);
        self.report(effects, now.steady)
    }

    /// Asks the engine to finish what it has begun, since another takes the new requests.
    /// [`Effect::Retired`] says when it has: among the effects returned here, or those of a later run.
    pub fn retire(&mut self, now: Now) -> Vec<Effect> {
        self.lifecycle = Lifecycle::Retiring;
        self.admitter.close_leases(&mut self.context.stores, now.steady);
        self.context.stores.retire(now.steady);
        self.report(Vec::new(), now.steady)
    }

    /// The rules, in order, that a [`Config::remnant`] must have to take the configuration's place.
    /// Nothing while anything needs the whole policy.
    pub fn rules_in_use(&self) -> Option<Vec<RuleId>> {
        let mut rules = Vec::new();
        let is_quiet = !self.context.reporter.has_effects() && !self.admitter.has_leases();
        // A change that is still on its way can cross a share, whose line needs its rule.
        let notifies = self.context.config.rules().any(|(_, rule)| !rule.notify().is_empty());
        let is_quiet = is_quiet && (!notifies || self.context.stores.is_idle());
        is_quiet.then(|| self.streams.values().try_for_each(|it| it.add_rules(&mut rules)))??;
        sort(&mut rules);
        rules.dedup();
        Some(rules)
    }

    /// Swaps the configuration for such a remnant, or back. With a remnant it must get no request.
    pub fn set_config(&mut self, config: Rc<Config>, seed: u64) {
        (self.context.reporter.config, self.context.config) = (config.clone(), config);
        // The caches go with the configuration that they were filled under.
        (self.gatherer, self.admitter) =
            (Gatherer::new(&self.context), Admitter::new(&self.context, seed));
        self.streams.shrink_to_fit();
    }

    fn open(&mut self, id: StreamId, body: RequestBody, earlier: Option<StreamId>) {
        let stream = Stream::new(id, body, earlier.and_then(|earlier| self.streams.get(&earlier)));
        if self.streams.insert(id, stream).is_some() {
            invariant::broken("no two streams have one id");
        }
    }

    fn lend(&mut self, id: StreamId) -> Option<(&mut Stream, Phases<'_>)> {
        let Self { streams, gatherer, admitter, slots, ready, abandoned, context, .. } = self;
        let phases = Phases { gatherer, admitter, slots, ready, abandoned, cx: context };
        Some((streams.get_mut(&id)?, phases))
    }

    /// Has a stream take a step, and forgets it if that was its last.
    fn update<T>(
        &mut self,
        id: StreamId,
        act: impl FnOnce(&mut Stream, &mut Phases) -> T,
    ) -> Option<T> {
        let (stream, mut phases) = self.lend(id)?;
        let result = act(stream, &mut phases);
        if stream.has_ended() {
            self.clean_up(id);
        }
        Some(result)
    }

    /// For a stream that has ended. The same request's streams before an internal redirect end with it.
    fn clean_up(&mut self, id: StreamId) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let predecessor = stream.take_predecessor();
        if stream.is_over() {
            self.streams.remove(&id);
        }
        predecessor.and_then(|predecessor| self.update(predecessor, Stream::end));
    }

    /// A redirected request's last response settles all of its streams. `act` must end none.
    fn update_with_predecessors(
        &mut self,
        id: StreamId,
        act: &mut dyn FnMut(&mut Stream, &mut Phases),
    ) {
        let mut next = Some(id);
        while let Some((stream, mut phases)) = next.and_then(|id| self.lend(id)) {
            act(stream, &mut phases);
            next = stream.predecessor();
        }
    }

    fn redis(&mut self) -> Option<&mut RedisClient> {
        self.context.stores.redis.as_mut()
    }

    fn is_idle(&self) -> bool {
        self.streams.is_empty() && self.context.stores.is_idle()
    }

    /// How much is held of what each cap is for.
    #[cfg(test)]
    pub fn held(&self) -> Caps {
        self.admitter.held(self.gatherer.held())
    }
}
