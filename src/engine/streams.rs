//! Moves each stream from phase to phase.

use std::collections::VecDeque;
use std::rc::Rc;

use fastrand::Rng;
use rustc_hash::FxHashMap;

use super::admission::{Admission, Admitter, Barrier, Purpose};
use super::body_reader::{Body, BodyReader, Finished};
use super::caps::Caps;
use super::delay_queue::DelayQueue;
use super::effect::{Effect, Flow};
use super::event::PausedRequests;
use super::metering::Metering;
use super::planner::{Arrival, Next, Planner};
use super::reporter::Reporter;
use super::stream::{Ending, Phase, Stream};
use crate::config::{Config, Enforcement, Format, RuleId};
use crate::id::{AdmissionId, StreamId};
use crate::invariant::{self, Required};
use crate::policy::Demand;
use crate::reply::LocalReply;
use crate::request::Request;
use crate::store::{Query, StoreError, Stores};
use crate::telemetry::{Annotation, Incident};
use crate::time::{Instant, Millis, Now};
use crate::verdict::Decision;

const IS_KNOWN: &str = "a stream is kept until nothing more can happen to it";
const IS_READABLE: &str = "a paused request can be read";

pub struct Streams {
    config: Rc<Config>,
    caps: Caps,
    planner: Planner,
    admitter: Admitter,
    pub reporter: Reporter,
    rng: Rng,
    // The host chooses the ids, so no client can craft collisions in this fast hash.
    streams: FxHashMap<StreamId, Stream>,
    turns: DelayQueue<StreamId>,
    /// Paused streams whose wait is over. Even a verdict that is known at once is queued, because
    /// Envoy refuses a flood 1.5 times as fast when it reads all of a turn's requests first and then
    /// sends all of the replies.
    ready: VecDeque<StreamId>,
    /// Streams that have ended while Redis was deciding them.
    abandoned: Vec<StreamId>,
}

impl Streams {
    pub fn new(config: Rc<Config>, stores: Stores, caps: Caps, seed: u64) -> Self {
        Self {
            caps,
            planner: Planner::new(config.clone(), caps),
            admitter: Admitter::new(config.clone(), stores, caps.refusals),
            reporter: Reporter::new(config.clone()),
            rng: Rng::with_seed(seed),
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

    /// Gives `act` the metering of a stream, and then those before each internal redirect.
    pub fn meter(&mut self, id: StreamId, act: &mut dyn FnMut(&mut Metering)) {
        let mut next = Some(id);
        while let Some(stream) = next.and_then(|id| self.streams.get_mut(&id)) {
            stream.metering.iter_mut().for_each(|metering| act(metering));
            next = stream.predecessor;
        }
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

    /// Takes a stream out of Gathering, unless it must first wait for some of its values.
    pub fn evaluate(&mut self, id: StreamId, request: &dyn Request, now: Now) -> Flow {
        let (has_room, counted) = (self.waiting() < self.caps.waiting, self.counted(id));
        let Some(stream) = self.streams.get_mut(&id).required(IS_KNOWN) else { return Flow::Pause };
        if stream.phase != Phase::Gathering {
            invariant::broken("a request's checks are worked out only once");
            return Flow::Pause;
        }
        let arrival = Arrival { id, request, counted: &counted, has_room, now: now.steady };
        let redis = self.admitter.stores.redis.as_mut();
        match self.planner.plan(arrival, stream, redis, &mut self.reporter) {
            Next::Gather => {}
            Next::Pass => {
                self.let_through(id, now);
                return Flow::Continue;
            }
            Next::Ask(demand, purpose, barrier) => {
                stream.phase = Phase::Admitting;
                stream.admissions.reserve_exact(1 + stream.shadow_demands.len());
                self.admit(id, demand, purpose, barrier, now);
            }
        }
        Flow::Pause
    }

    fn admit(
        &mut self,
        stream: StreamId,
        demand: Demand,
        purpose: Purpose,
        barrier: Option<Barrier>,
        now: Now,
    ) {
        let cap = self.caps.waiting / if purpose == Purpose::Shadow { 4 } else { 1 };
        let is_full = self.admitter.stores.redis.is_some() && self.waiting() >= cap;
        let Some(Stream { admissions, .. }) = self.streams.get_mut(&stream).required(IS_KNOWN)
        else {
            return;
        };
        let id = AdmissionId { stream, index: admissions.len() };
        let mut admission = self.admitter.open(id, demand, purpose, now);
        if let Some(barrier) = barrier.or(is_full.then_some(Barrier::Overload))
            && admission.bar(barrier)
            && (barrier, admission.enforcement) == (Barrier::Overload, Enforcement::Enforced)
        {
            self.reporter.overload(now.steady);
        }
        self.admitter.advance(&mut admission, now);
        if admissions.push_mut(admission).verdict().is_some() {
            self.on_verdict(id, now);
            self.settle(stream, Some(id.index));
        }
    }

    /// Applies `step` to an admission that waits, and acts on what comes of it.
    fn step(
        &mut self,
        id: AdmissionId,
        now: Now,
        step: impl FnOnce(&mut Admitter, &mut Admission),
    ) {
        let admission =
            self.streams.get_mut(&id.stream).and_then(|it| it.admissions.get_mut(id.index));
        let Some(admission) = admission.required(IS_KNOWN) else {
            return;
        };
        let had_verdict = admission.verdict().is_some();
        step(&mut self.admitter, admission);
        if !had_verdict && admission.verdict().is_some() {
            self.on_verdict(id, now);
        }
        self.settle(id.stream, Some(id.index));
    }

    fn on_verdict(&mut self, id: AdmissionId, now: Now) {
        let Some(stream) = self.streams.get_mut(&id.stream).required(IS_KNOWN) else { return };
        let decided = stream
            .admissions
            .get_mut(id.index)
            .and_then(|it| Some((it.enforcement, it.verdict_mut()?)));
        let Some((enforcement, verdict)) = decided.required("a decided admission has a verdict")
        else {
            return;
        };
        if enforcement == Enforcement::Shadow {
            self.reporter.verdict(verdict, now.steady, || stream.shadow_client.clone());
            return;
        }
        if stream.phase != Phase::Admitting {
            // The client has hung up.
            return;
        }
        if !stream.waived.is_empty() {
            Rc::make_mut(verdict).waived = std::mem::take(&mut stream.waived);
        }
        let delay = verdict.delay();
        if delay > Millis::ZERO && self.turns.len() < self.caps.delayed {
            Rc::make_mut(verdict).age(delay);
            stream.phase = Phase::Delayed(self.turns.insert(now.steady + delay, id.stream));
            return;
        }
        if delay > Millis::ZERO {
            // The request cannot be held, and may not jump the queue.
            self.reporter.overload(now.steady);
            Rc::make_mut(verdict).decision = Decision::Unavailable;
        }
        self.ready.push_back(id.stream);
    }

    /// Takes one stream whose wait is over to its next phase.
    pub fn serve_next(
        &mut self,
        requests: &dyn PausedRequests,
        now: Now,
        effects: &mut Vec<Effect>,
    ) {
        let Some(id) = self.ready.pop_front() else { return };
        match self.streams.get(&id).map(|stream| stream.phase) {
            Some(Phase::Gathering) => self.evaluate_paused(id, requests, now, effects),
            Some(Phase::Admitting | Phase::Delayed(_)) => self.answer(id, requests, now, effects),
            Some(Phase::Upstream { .. }) => invariant::broken("a request is resumed only once"),
            // It ended while it was in the queue.
            Some(Phase::Settled(_)) | None => {}
        }
    }

    pub fn evaluate_paused(
        &mut self,
        id: StreamId,
        requests: &dyn PausedRequests,
        now: Now,
        effects: &mut Vec<Effect>,
    ) {
        if self.streams.contains_key(&id)
            && let Some(request) = requests.get(id).required(IS_READABLE)
            && self.evaluate(id, request, now) == Flow::Continue
        {
            effects.push(Effect::Resume(id));
        }
    }

    fn answer(
        &mut self,
        id: StreamId,
        requests: &dyn PausedRequests,
        now: Now,
        effects: &mut Vec<Effect>,
    ) {
        let Some(stream) = self.streams.get_mut(&id).required(IS_KNOWN) else { return };
        let Some(verdict) = stream.verdict().required("a verdict comes before its answer") else {
            stream.phase = Phase::Settled(Ending::Answered);
            return effects.push(Effect::Reply(id, LocalReply::unavailable(Format::Problem)));
        };
        let summary = self.reporter.verdict(verdict, now.steady, || {
            let request = requests.get(id).required(IS_READABLE);
            request.map(|it| self.planner.describe(it, stream, verdict)).unwrap_or_default()
        });
        let reply = LocalReply::for_verdict(&self.config, verdict, &mut self.rng);
        let wait = reply.as_ref().map_or(Some(verdict.delay()), |reply| reply.retry_after);
        effects.extend(summary.map(|it| Effect::Annotate(id, Annotation::new(verdict, it, wait))));
        match reply {
            Some(reply) => {
                effects.push(Effect::Reply(id, reply));
                stream.phase = Phase::Settled(Ending::Answered);
                self.settle(id, None);
            }
            None => {
                effects.push(Effect::Resume(id));
                self.let_through(id, now);
            }
        }
    }

    fn let_through(&mut self, id: StreamId, now: Now) {
        let Some(stream) = self.streams.get_mut(&id).required(IS_KNOWN) else { return };
        stream.phase = Phase::Upstream { since: now.steady, status: None };
        let (demands, has_postponed) =
            (std::mem::take(&mut stream.shadow_demands), stream.postponed.is_some());
        self.admit_shadows(id, demands, now);
        if has_postponed {
            self.admit_postponed(id, now);
        }
    }

    /// Does nothing until the request has been let through and its body has been read.
    fn admit_postponed(&mut self, id: StreamId, now: Now) {
        let (has_room, counted) = (self.waiting() < self.caps.waiting, self.counted(id));
        let Some(stream @ Stream { phase: Phase::Upstream { .. }, body: Body::Read(_), .. }) =
            self.streams.get_mut(&id)
        else {
            return;
        };
        let Some(postponed) = stream.postponed.take() else { return };
        let arrival = Arrival {
            id,
            request: &postponed.request,
            counted: &counted,
            has_room,
            now: now.steady,
        };
        self.planner.plan_postponed(
            arrival,
            &postponed.policies,
            stream,
            self.admitter.stores.redis.as_mut(),
        );
        let demands = std::mem::take(&mut stream.shadow_demands);
        self.admit_shadows(id, demands, now);
    }

    fn admit_shadows(&mut self, id: StreamId, demands: Vec<Demand>, now: Now) {
        for demand in demands {
            if !demand.as_ref().is_ok_and(Vec::is_empty) {
                self.admit(id, demand, Purpose::Shadow, None, now);
            }
        }
    }

    pub fn on_status(&mut self, id: StreamId, status: u16) {
        if let Some(Stream { phase: Phase::Upstream { status: known, .. }, predecessor, .. }) =
            self.streams.get_mut(&id)
        {
            *known = Some(status);
            if let Some(predecessor) = *predecessor {
                self.on_status(predecessor, status);
            }
            self.settle(id, None);
        }
    }

    pub fn on_end(&mut self, id: StreamId) {
        // One that the filter answered is usually forgotten by now.
        let Some(stream) = self.streams.get_mut(&id) else { return };
        match stream.phase {
            Phase::Admitting if stream.verdict().is_none() => self.abandoned.push(id),
            Phase::Delayed(key) => self.turns.remove(key),
            _ => {}
        }
        stream.phase = Phase::Settled(match stream.phase {
            Phase::Gathering | Phase::Admitting | Phase::Delayed(_) => {
                self.reporter.count(Incident::Abandoned, 1);
                Ending::Abandoned
            }
            Phase::Upstream { status, .. } => Ending::Forwarded { status },
            Phase::Settled(ending) => ending,
        });
        self.settle(id, None);
    }

    /// Follows every change to a stream: to its phase, or to `only` one of its admissions.
    fn settle(&mut self, id: StreamId, only: Option<usize>) {
        let Some(stream) = self.streams.get_mut(&id).required(IS_KNOWN) else { return };
        if stream.metering.is_some() {
            stream.meter(&self.config, &mut self.reporter);
        }
        stream.settle(only, &self.config, &mut self.admitter.stores);
        let has_ended = matches!(stream.phase, Phase::Settled(_));
        if has_ended {
            if let Body::Arriving = stream.body {
                self.planner.bodies.forget(id);
            }
            stream.admissions(only).for_each(|admission| self.admitter.stop_renewing(admission));
        }
        self.reporter.slots(&mut self.admitter.slot_changes);
        let predecessor = stream.predecessor.take_if(|_| has_ended);
        if stream.is_over() {
            self.streams.remove(&id);
        }
        predecessor.into_iter().for_each(|predecessor| self.on_end(predecessor));
    }

    pub fn has_abandoned(&self) -> bool {
        !self.abandoned.is_empty()
    }

    /// Asks nothing more for clients that have left, so that hanging up again and again takes no
    /// place among the waiting and no room in a counter.
    pub fn drop_abandoned(&mut self, now: Now) {
        if !self.has_abandoned() {
            return;
        }
        for stream in std::mem::take(&mut self.abandoned) {
            self.step(AdmissionId { stream, index: 0 }, now, |admitter, it| {
                admitter.abandon(it, now)
            });
        }
        let Some(redis) = &mut self.admitter.stores.redis else { return };
        let phase = |query: &Query| self.streams.get(&query.admission.stream).map(|it| it.phase);
        for query in redis.withdraw(|query| phase(query) == Some(Phase::Settled(Ending::Abandoned)))
        {
            self.step(query.admission, now, |admitter, admission| {
                admitter.on_result(admission, query, Err(StoreError::Unavailable), now)
            });
        }
    }

    /// Hands out the bodies that have been read.
    pub fn collect_bodies(&mut self, now: Now) {
        while let Some(Finished { stream: id, values, is_awaited }) =
            self.planner.bodies.finished.pop_front()
        {
            let Some(stream) = self.streams.get_mut(&id) else { continue };
            stream.body = Body::Read(values.into());
            self.ready.extend(is_awaited.then_some(id));
            self.admit_postponed(id, now);
        }
    }

    /// Hands out the results, values and failures that Redis has given.
    pub fn collect(&mut self, now: Now) {
        while let Some((query, result)) = self.admitter.stores.primary().take_result() {
            match result {
                Err(StoreError::Unavailable | StoreError::Lost | StoreError::Late) => {
                    self.reporter.degrade(now.steady)
                }
                Err(StoreError::Overloaded) => self.reporter.overload(now.steady),
                _ => {}
            }
            self.step(query.admission, now, |admitter, admission| {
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
        self.reporter.count(Incident::LostExtraCharge, redis.take_lost_extras());
    }

    pub fn on_timer(&mut self, now: Now) {
        while let Some(id) = self.admitter.pop_due(now.steady) {
            self.step(id, now, |admitter, admission| admitter.on_timer(admission, now));
        }
        self.planner.bodies.on_timer(now.steady);
        self.ready.extend(std::iter::from_fn(|| self.turns.pop_due(now.steady)));
    }

    /// How much is held of what each cap is for.
    #[cfg(test)]
    pub fn held(&self) -> Caps {
        let (bodies, body_bytes) = self.bodies().held();
        Caps {
            bodies,
            body_bytes,
            waiting: self.planner.gatherer.waiting() + self.admitter.waiting(),
            delayed: self.turns.len(),
            refusals: self.admitter.flood_guard.len(),
            lookups: self.planner.gatherer.cache.len(),
        }
    }
}
