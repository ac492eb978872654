//! A stream while its request waits: from its checks to its verdict, and its answer.

use std::rc::Rc;

use super::{IS_KNOWN, Streams};
use crate::body::BodyProblem;
use crate::budget::{Buffer, Claim};
use crate::config::{Enforcement, Format};
use crate::engine::admit::Admitter;
use crate::engine::admit::admission::{Admission, Barrier, Purpose};
use crate::engine::effect::{Effect, Flow};
use crate::engine::event::PausedRequests;
use crate::engine::gather::{Arrival, Next};
use crate::engine::stream::{Ending, Phase, Stream};
use crate::id::{AdmissionId, StreamId};
use crate::invariant::{self, Required};
use crate::policy::{BodyNeed, Demand, Rejection};
use crate::reply::LocalReply;
use crate::request::Request;
use crate::store::{Query, StoreError};
use crate::telemetry::Annotation;
use crate::time::{Millis, Now};
use crate::verdict::{Decision, Verdict};

const IS_READABLE: &str = "a paused request can be read";

impl Streams {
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
                return self.pass_if_admitted(id, now);
            }
        }
        Flow::Pause
    }

    /// A request that leases or the memory store have admitted has nothing to wait for.
    fn pass_if_admitted(&mut self, id: StreamId, now: Now) -> Flow {
        let verdict = self.streams.get(&id).and_then(Stream::verdict);
        let Some(verdict) = verdict.filter(|it| it.decision == Decision::Admit) else {
            return Flow::Pause;
        };
        if self.ready.pop_back_if(|ready| *ready == id).is_none() {
            return Flow::Pause;
        }
        let summary = self.reporter.verdict(verdict, now.steady, String::new);
        let annotation = summary.map(|summary| Annotation::new(verdict, summary, None));
        self.let_through(id, now);
        annotation.map_or(Flow::Continue, Flow::Admit)
    }

    pub(super) fn admit(
        &mut self,
        stream: StreamId,
        demand: Demand,
        purpose: Purpose,
        barrier: Option<Barrier>,
        now: Now,
    ) {
        let (cap, claim) = match purpose {
            Purpose::Shadow => (self.caps.waiting / 4, Claim::Shadow),
            _ => (self.caps.waiting, Claim::Request),
        };
        let is_full = (self.admitter.stores.redis.is_some() && self.waiting() >= cap)
            || !self.budget.allows(claim);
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
    pub(super) fn step(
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
        if delay > Millis::ZERO && stream.unread_bytes > 0 {
            stream.buffer = Some(self.budget.buffer(stream.unread_bytes));
        }
        let has_room =
            || self.turns.len() < self.caps.delayed && stream.buffer.iter().all(Buffer::fits);
        if delay > Millis::ZERO && has_room() {
            Rc::make_mut(verdict).age(delay);
            stream.phase = Phase::Delayed(self.turns.insert(now.steady + delay, id.stream));
            return;
        }
        if delay > Millis::ZERO {
            // The request cannot be held, and may not jump the queue.
            stream.buffer = None;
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
        {
            match self.evaluate(id, request, now) {
                Flow::Pause => {}
                Flow::Continue => effects.push(Effect::Resume(id)),
                Flow::Admit(it) => effects.extend([Effect::Annotate(id, it), Effect::Resume(id)]),
            }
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
        if stream.admissions.first_mut().is_some_and(|it| !self.admitter.confirm(it, now)) {
            self.reporter.overload(now.steady);
        }
        let Some(verdict) = stream.verdict().required("a verdict comes before its answer") else {
            stream.phase = Phase::Settled(Ending::Answered);
            return effects
                .push(Effect::Reply(id, LocalReply::unavailable(Format::Problem).into()));
        };
        let summary = self.reporter.verdict(verdict, now.steady, || {
            let request = requests.get(id).required(IS_READABLE);
            request.map(|it| self.planner.describe(it, stream, verdict)).unwrap_or_default()
        });
        let reply = self.replies.reply_to(verdict);
        let wait = reply.as_ref().map_or(Some(verdict.delay()), |reply| reply.retry_after);
        effects.extend(summary.map(|it| Effect::Annotate(id, Annotation::new(verdict, it, wait))));
        match reply {
            Some(reply) => {
                effects.push(Effect::Reply(id, reply));
                let is_guess = verdict.decision.charges_guess();
                stream.phase =
                    Phase::Settled(if is_guess { Ending::Unauthorized } else { Ending::Answered });
                self.settle(id, None);
            }
            None => {
                effects.push(Effect::Resume(id));
                self.let_through(id, now);
            }
        }
    }

    /// Envoy has answered 413 itself, so all that is left is to report it.
    pub fn on_full_buffer(
        &mut self,
        id: StreamId,
        request: &dyn Request,
        now: Now,
    ) -> Option<Annotation> {
        let BodyNeed { rule, attribute, .. } = self.planner.bodies.held_for(id)?;
        let stream = self.streams.get_mut(&id).required(IS_KNOWN)?;
        let rejection = Rejection::BadBody(rule, attribute, BodyProblem::TooLarge);
        let verdict = Rc::new(Verdict::rejecting(rejection, now.wall));
        self.reporter.full_buffer(now.steady);
        let client = || self.planner.describe(request, stream, &verdict);
        let summary = self.reporter.verdict(&verdict, now.steady, client);
        stream.phase = Phase::Settled(Ending::Answered);
        self.settle(id, None);
        summary.map(|summary| Annotation::new(&verdict, summary, None))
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
        let is_abandoned = |query: &Query| {
            let stream = query.admission().and_then(|id| self.streams.get(&id.stream));
            stream.is_some_and(|it| it.phase == Phase::Settled(Ending::Abandoned))
        };
        for query in redis.withdraw(is_abandoned) {
            let Some(id) = query.admission() else { continue };
            self.step(id, now, |admitter, admission| {
                admitter.on_result(admission, query, Err(StoreError::Unavailable), now)
            });
        }
    }
}
