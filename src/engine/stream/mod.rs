//! One request and its response, on their way through the phases. No other file changes a stream's phase.

mod logging;
mod phase;

use std::ops::Range;
use std::rc::Rc;

pub use phase::Phase;

use super::admit::{Admission, Admitter, Question};
use super::context::Context;
use super::contract::{Effect, End, Flow, Pass, PausedRequests, RequestBody, ResponseFlow};
use super::gather::{Inputs, LookedUp, ReadBody, Shadows};
use super::phases::Phases;
use super::settle::{Ending, Metering};
use crate::config::{Config, Enforcement, Format, RuleId};
use crate::id::{AdmissionId, StreamId};
use crate::invariant::Required;
use crate::order::sort;
use crate::reply::LocalReply;
use crate::request::{Attributes, Request, Response};
use crate::store::{Intent, Query, QueryResult};
use crate::telemetry::{Annotation, Incident};
use crate::time::{Instant, Now};
use crate::verdict::{Decision, Verdict};

const IS_READABLE: &str = "a paused request can be read";

/// The same request before an internal redirect. That stream gets this one's response and end.
struct Predecessor {
    stream: StreamId,
    is_metered: bool,
    overages: Vec<RuleId>,
}

pub struct Stream {
    id: StreamId,
    phase: Phase,
    predecessor: Option<Box<Predecessor>>,
    inputs: Inputs,
    /// Shadow policies see only what the enforced ones let through, so their checks wait here until then.
    shadows: Option<Box<Shadows>>,
    /// The enforced policies' admission, if any of them applies, then one for each shadow policy.
    admissions: Vec<Admission>,
    /// Set if a rule that it meets has `settle`.
    metering: Option<Box<Metering>>,
}

/// From the arrival to the answer.
impl Stream {
    pub fn new(id: StreamId, body: RequestBody, predecessor: Option<&Self>) -> Self {
        let counted = predecessor.map(|earlier| {
            let own = earlier.admissions.iter().flat_map(Admission::checks).map(|it| it.rule);
            earlier.inputs.counted().iter().copied().chain(own).collect()
        });
        Self {
            id,
            phase: Phase::Gathering,
            predecessor: predecessor.map(|it| {
                Predecessor { stream: it.id, is_metered: it.is_metered(), overages: it.overages() }
                    .into()
            }),
            inputs: Inputs::new(body, counted.unwrap_or_default()),
            shadows: None,
            admissions: Vec::new(),
            metering: None,
        }
    }

    /// Takes it out of `Gathering`, unless it must first wait for some of its values.
    pub fn gather(&mut self, attributes: &mut Attributes, phases: &mut Phases, now: Now) -> Flow {
        let attempt = phases.attempt(self.id, now);
        let Some(found) = phases.gatherer.gather(attempt, attributes, &mut self.inputs, phases.cx)
        else {
            return Flow::Pause;
        };
        (self.metering, self.shadows) = (found.metering, found.shadows);
        if let Some(question) = found.question {
            self.phase = Phase::Admitting;
            self.admissions.reserve_exact(1 + self.shadows.as_ref().map_or(0, |it| it.len()));
            self.admit(question, phases, now);
            // Leases and the memory store admit on the spot, and the request need not be paused.
            let is_admitted = self.verdict().is_some_and(|it| it.decision == Decision::Admit);
            if !is_admitted || phases.ready.pop_back_if(|last| *last == self.id).is_none() {
                return Flow::Pause;
            }
        }
        Flow::Pass(self.let_through(phases, now))
    }

    pub fn on_lookups(&mut self, values: LookedUp, phases: &mut Phases) {
        self.inputs.set_lookups(values);
        phases.ready.push_back(self.id);
    }

    pub fn on_body(&mut self, body: ReadBody, phases: &mut Phases, now: Now) {
        phases.ready.extend(body.is_awaited.then_some(self.id));
        self.inputs.set_body(body, self.is_paused());
        self.admit_shadows(phases, now);
    }

    fn admit(&mut self, question: Question, phases: &mut Phases, now: Now) {
        let id = AdmissionId { stream: self.id, index: self.admissions.len() };
        let admission = phases.admitter.open(id, question, phases.waiting(), phases.cx, now);
        let admission = self.admissions.push_mut(admission);
        hold_body(admission, &mut self.inputs, phases, now);
        if admission.verdict().is_some() {
            self.on_verdict(id.index, phases, now);
            self.settle(id.index..id.index + 1, phases);
        }
    }

    /// Does nothing until the request has been let through.
    fn admit_shadows(&mut self, phases: &mut Phases, now: Now) {
        let (Phase::Upstream { .. }, Some(shadows)) = (self.phase, &mut self.shadows) else {
            return;
        };
        let attempt = phases.attempt(self.id, now);
        for demand in phases.gatherer.take_demands(attempt, shadows, &mut self.inputs, phases.cx) {
            self.admit(Question::of_shadow(demand), phases, now);
        }
    }

    pub fn on_result(
        &mut self,
        id: AdmissionId,
        query: Query,
        result: QueryResult,
        phases: &mut Phases,
        now: Now,
    ) {
        self.advance(id.index, phases, now, |admitter, admission, cx| match query.intent {
            Intent::Renew(_) => admission.charges.on_renewal(&query, result, &mut cx.stores),
            _ => admitter.on_result(admission, query, result, cx, now),
        });
    }

    /// Redis has had all of its time for these checks. Their result is still to come.
    pub fn on_late(&mut self, id: AdmissionId, group: Range<usize>, phases: &mut Phases, now: Now) {
        self.advance(id.index, phases, now, |admitter, admission, cx| {
            admitter.time_out(admission, group, cx, now)
        });
    }

    /// An admission has a timer for its retry or its wait until it is decided, and for its slots from then on.
    pub fn on_timer(&mut self, id: AdmissionId, phases: &mut Phases, now: Now) {
        match self.admissions.get_mut(id.index).and_then(Admission::decided) {
            Some((verdict, charges)) => phases.slots.renew(verdict, charges, phases.cx, now),
            None => self.advance(id.index, phases, now, |admitter, admission, cx| {
                admitter.wake(admission, cx, now)
            }),
        }
    }

    /// Ends the wait for a verdict that nobody needs any more.
    pub fn abandon(&mut self, phases: &mut Phases, now: Now) {
        self.advance(0, phases, now, |admitter, admission, _| admitter.abandon(admission, now));
    }

    /// Applies `step` to one admission, and acts on what comes of it.
    fn advance(
        &mut self,
        index: usize,
        phases: &mut Phases,
        now: Now,
        step: impl FnOnce(&mut Admitter, &mut Admission, &mut Context),
    ) {
        let admission = self.admissions.get_mut(index).required("an admission is in its stream");
        let Some(admission) = admission else { return };
        let had_verdict = admission.verdict().is_some();
        step(phases.admitter, admission, phases.cx);
        hold_body(admission, &mut self.inputs, phases, now);
        if !had_verdict && admission.verdict().is_some() {
            self.on_verdict(index, phases, now);
        }
        self.settle(index..index + 1, phases);
    }

    fn on_verdict(&mut self, index: usize, phases: &mut Phases, now: Now) {
        let Some(admission) = self.admissions.get_mut(index) else { return };
        let (enforcement, began) = (admission.enforcement, admission.began);
        let Some((verdict, charges)) = admission.decided() else { return };
        if verdict.decision == Decision::Admit
            && verdict.checks.iter().any(|it| it.quota.is_in_flight())
        {
            phases.slots.hold(verdict, charges, began, phases.cx, now);
        }
        if enforcement == Enforcement::Shadow {
            let client = || self.shadows.as_ref().map(|it| it.client.clone()).unwrap_or_default();
            phases.cx.reporter.verdict(verdict, None, now.steady, client);
        } else if self.phase == Phase::Admitting {
            match phases.admitter.schedule(admission, &mut self.inputs, phases.cx, now.steady) {
                Some(turn) => self.phase = Phase::Delayed(turn),
                None => phases.ready.push_back(self.id),
            }
        }
    }

    /// Takes a paused stream whose wait is over to its next phase.
    pub fn serve(
        &mut self,
        requests: &dyn PausedRequests,
        phases: &mut Phases,
        now: Now,
    ) -> Option<Effect> {
        let id = self.id;
        let request = || requests.get(id).required(IS_READABLE);
        match self.phase {
            Phase::Gathering => {
                let config = phases.cx.config.clone();
                match self.gather(&mut Attributes::new(&config, request()?), phases, now) {
                    Flow::Pass(pass) => Some(Effect::Resume(id, pass)),
                    Flow::Pause => None,
                }
            }
            Phase::Admitting | Phase::Delayed(_) => Some(self.answer(&request, phases, now)),
            Phase::Upstream { .. } => None.required("a request is resumed only once"),
            // It ended while it was in the queue.
            Phase::Settled(_) => None,
        }
    }

    fn answer<'r>(
        &mut self,
        request: &dyn Fn() -> Option<&'r dyn Request>,
        phases: &mut Phases,
        now: Now,
    ) -> Effect {
        self.admissions.iter_mut().take(1).for_each(|admission| admission.confirm(phases.cx, now));
        let Some(verdict) = self.verdict().required("a verdict comes before its answer") else {
            self.phase = Phase::Settled(Ending::Answered);
            return Effect::Reply(self.id, LocalReply::unavailable(Format::Problem).into(), None);
        };
        let Some(reply) = phases.admitter.reply_to(verdict, &phases.cx.config) else {
            return Effect::Resume(self.id, self.let_through(phases, now));
        };
        let annotation = phases.cx.reporter.verdict(verdict, reply.retry_after, now.steady, || {
            request()
                .map(|it| self.inputs.describe(it, verdict, &phases.cx.config))
                .unwrap_or_default()
        });
        let is_guess = verdict.decision.charges_guess();
        self.finish(if is_guess { Ending::Unauthorized } else { Ending::Answered }, phases);
        Effect::Reply(self.id, reply, annotation)
    }

    /// The host has answered 413 itself, so all that is left is to report it.
    pub fn on_overflow(
        &mut self,
        request: &dyn Request,
        phases: &mut Phases,
        now: Now,
    ) -> Option<Annotation> {
        let verdict = Rc::new(Verdict::rejecting(phases.gatherer.overflow(self.id)?, now.wall));
        phases.cx.reporter.full_buffer(now.steady);
        let client = || self.inputs.describe(request, &verdict, &phases.cx.config);
        let annotation = phases.cx.reporter.verdict(&verdict, None, now.steady, client);
        self.finish(Ending::Answered, phases);
        annotation
    }

    fn let_through(&mut self, phases: &mut Phases, now: Now) -> Pass {
        let annotation = self.verdict().and_then(|verdict| {
            let held = self.admissions.first().map(Admission::time_held);
            phases.cx.reporter.verdict(verdict, held, now.steady, String::new)
        });
        self.phase = Phase::Upstream { since: now.steady, has_response: false, status: None };
        self.inputs.release_body();
        self.admit_shadows(phases, now);
        let config = &phases.cx.config;
        let overages = if config.has_overage { self.overages() } else { Vec::new() };
        let names = Vec::from_iter(overages.iter().map(|rule| config.rule_name(*rule)));
        let overage = (!names.is_empty()).then(|| names.join(", ").into());
        Pass { annotation, is_metered: self.is_metered(), overage }
    }
}

/// A request can wait for room only if the worker can hold its body for that long.
fn hold_body(admission: &mut Admission, inputs: &mut Inputs, phases: &mut Phases, now: Now) {
    let is_paused = admission.enforcement == Enforcement::Enforced && admission.is_waiting();
    if is_paused && !inputs.hold_body(&phases.cx.budget) {
        inputs.release_body();
        phases.admitter.give_up(admission, phases.cx, now);
    }
}

/// From the response to the end.
impl Stream {
    /// After an internal redirect, `flow` has the later streams' verdicts, and gets this one's too.
    pub fn on_response(
        &mut self,
        response: &dyn Response,
        status: Option<u16>,
        flow: &mut ResponseFlow,
        phases: &mut Phases,
        now: Instant,
    ) {
        let Phase::Upstream { since, status: earlier, .. } = self.phase else { return };
        self.phase = Phase::Upstream { since, has_response: true, status: status.or(earlier) };
        self.metering
            .iter_mut()
            .for_each(|metering| metering.on_headers(response, &phases.cx.config));
        if status.is_some() {
            self.settle(0..self.admissions.len(), phases);
        }
        flow.wants_body |= self.is_metered();
        let Some(verdict) = self.verdict() else { return };
        let progress = self.phase.progress(self.metering.as_deref());
        let verdict = progress.applied_to(verdict, now.since(since), &phases.cx.config);
        let joined = flow.verdict.as_ref().map(|later| later.joined(&verdict).into());
        flow.verdict = joined.or(Some(verdict));
    }

    /// Returns whether it wants more.
    pub fn on_response_body(&mut self, chunk: &[u8]) -> bool {
        self.metering.as_mut().is_some_and(|metering| metering.on_body(chunk))
    }

    /// Takes in what the end tells, before the stream or its successor is settled.
    pub fn note(&mut self, end: End, config: &Config) {
        self.metering.iter_mut().for_each(|metering| metering.on_end(end, config));
    }

    /// Returns false, and does not end, if a rule has counted it and no response has come.
    pub fn end_unless_interrupted(&mut self, phases: &mut Phases) -> bool {
        let lacks_response = matches!(self.phase, Phase::Upstream { has_response: false, .. });
        (!lacks_response || !self.is_counted()).then(|| self.end(phases)).is_some()
    }

    pub fn end(&mut self, phases: &mut Phases) {
        match self.phase {
            Phase::Admitting if self.verdict().is_none() => phases.abandoned.push(self.id),
            Phase::Delayed(turn) => phases.admitter.cancel_turn(turn),
            Phase::Upstream { since, .. } => {
                self.admissions.iter().for_each(|it| phases.admitter.on_end(it, since))
            }
            _ => {}
        }
        let ending = match self.phase {
            Phase::Upstream { status, .. } => Ending::Forwarded { status },
            Phase::Settled(ending) => ending,
            Phase::Gathering | Phase::Admitting | Phase::Delayed(_) => {
                phases.cx.reporter.count(Incident::Abandoned, 1);
                Ending::Abandoned
            }
        };
        self.inputs.logged = None;
        self.finish(ending, phases);
    }

    fn finish(&mut self, ending: Ending, phases: &mut Phases) {
        self.phase = Phase::Settled(ending);
        phases.gatherer.forget_body(self.id, &mut self.inputs);
        self.settle(0..self.admissions.len(), phases);
    }

    /// Settles what can be of these admissions' charges, after a result, a status or the end.
    fn settle(&mut self, indices: Range<usize>, phases: &mut Phases) {
        if let Some(metering) = &mut self.metering {
            let progress = self.phase.progress(None);
            metering.conclude(progress.status, progress.is_complete(), &self.inputs, phases.cx);
        }
        let progress = self.phase.progress(self.metering.as_deref());
        let admissions = self.admissions.get_mut(indices).unwrap_or_default();
        for (verdict, charges) in admissions.iter_mut().filter_map(Admission::decided) {
            progress.settle(verdict, charges, phases.slots, phases.cx);
        }
    }
}

/// What the engine asks of it.
impl Stream {
    /// The verdict of the enforced policies.
    fn verdict(&self) -> Option<&Rc<Verdict>> {
        self.admissions.first().filter(|it| it.enforcement == Enforcement::Enforced)?.verdict()
    }

    fn is_paused(&self) -> bool {
        matches!(self.phase, Phase::Gathering | Phase::Admitting | Phase::Delayed(_))
    }

    fn is_metered(&self) -> bool {
        self.metering.as_ref().is_some_and(|metering| metering.wants_body())
            || self.predecessor.as_ref().is_some_and(|predecessor| predecessor.is_metered)
    }

    /// In the order of the document.
    fn overages(&self) -> Vec<RuleId> {
        let mut rules = self.predecessor.as_ref().map(|it| it.overages.clone()).unwrap_or_default();
        rules.extend(self.verdict().into_iter().flat_map(|verdict| verdict.overages()));
        sort(&mut rules);
        rules.dedup();
        rules
    }

    /// Whether it was let through, and its response can change a charge, now or once its body is read.
    pub fn is_counted(&self) -> bool {
        let has_rules = !self.admissions.is_empty() || self.shadows.is_some();
        matches!(self.phase, Phase::Upstream { .. }) && (has_rules || self.predecessor.is_some())
    }

    pub fn is_abandoned(&self) -> bool {
        self.phase == Phase::Settled(Ending::Abandoned)
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Settled(_))
    }

    /// Whether a stream that has ended can be forgotten.
    pub fn is_over(&self) -> bool {
        // Admissions mostly finish in order, so looking from the end finds an open one at once.
        self.inputs.logged.is_none() && self.admissions.iter().rev().all(Admission::is_over)
    }

    pub fn predecessor(&self) -> Option<StreamId> {
        self.predecessor.as_ref().map(|predecessor| predecessor.stream)
    }

    pub fn take_predecessor(&mut self) -> Option<StreamId> {
        self.predecessor.take().map(|predecessor| predecessor.stream)
    }

    /// Adds the rules that it needs to be settled. Nothing if it needs the whole policy.
    pub fn add_rules(&self, rules: &mut Vec<RuleId>) -> Option<()> {
        if self.is_paused() || self.shadows.as_ref().is_some_and(|it| it.awaits_body()) {
            return None;
        }
        rules.extend(self.metering.iter().flat_map(|metering| metering.open_rules()));
        for admission in &self.admissions {
            let verdict = admission.verdict()?;
            rules.extend(verdict.rules().chain(verdict.waived.iter().copied()));
        }
        Some(())
    }

    #[cfg(test)]
    pub fn phase(&self) -> Phase {
        self.phase
    }
}
