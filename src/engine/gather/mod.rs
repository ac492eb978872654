//! From a request to its checks, by way of the values from Redis and from its body that they need.

mod bodies;
mod inputs;
mod lookup_cache;
mod lookups;
mod shadows;

use std::rc::Rc;

use bodies::Bodies;
pub use bodies::ReadBody;
use inputs::Body;
pub use inputs::Inputs;
pub use lookups::LookedUp;
use lookups::Lookups;
pub use shadows::Shadows;

use super::admit::{Purpose, Question};
use super::context::Context;
use super::contract::{BodyInterest, RequestBody};
use super::settle::Metering;
use crate::body::{BodyProblem, Fields};
use crate::config::Enforcement;
use crate::id::StreamId;
use crate::policy::{BodyNeed, Demand, Evaluator, Inquiry, Lookup, Plan, Rejection};
use crate::request::{Attributes, Request};
use crate::store::redis::RedisClient;
use crate::telemetry::Logged;
use crate::time::{Instant, Timestamp};

/// One try at a stream's checks. A stream that had to wait for a value tries again.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub stream: StreamId,
    /// Whether the worker can let it wait.
    pub has_room: bool,
    pub now: Instant,
    pub wall: Timestamp,
}

/// What the policies ask of a request.
pub struct Gathered {
    /// Unset if no enforced rule applies.
    pub question: Option<Question>,
    pub shadows: Option<Box<Shadows>>,
    pub metering: Option<Box<Metering>>,
}

/// Names the values from Redis that are still missing, given those that are known.
type Missing<'a> = &'a dyn Fn(&Evaluator, &Attributes) -> Vec<(Lookup, Enforcement)>;

pub struct Gatherer {
    evaluator: Evaluator,
    lookups: Lookups,
    bodies: Bodies,
    /// What is read from a response. Unset if no rule has `settle`.
    response_fields: Option<Rc<Fields>>,
    /// Set under `access_log`.
    pub logged: Option<Logged>,
}

impl Gatherer {
    pub fn new(Context { config, caps, budget, .. }: &Context) -> Self {
        let settles = config.rules().any(|(_, rule)| rule.settle.is_some());
        Self {
            evaluator: Evaluator::new(config.clone()),
            lookups: Lookups::new(caps.lookups),
            bodies: Bodies::new(config, caps.bodies, budget.clone()),
            response_fields: settles.then(|| Fields::of_responses(config).into()),
            logged: config.access_log.then(|| Logged::new(config)),
        }
    }

    /// Whether a request without a body has no checks, and nothing to be logged either.
    pub fn ignores(&self, attributes: &Attributes) -> bool {
        self.logged.is_none()
            && !Inquiry::is_made(attributes)
            && self.evaluator.ignores(attributes)
            && attributes.bad_address().is_none()
            && attributes.overlong_list().is_none()
    }

    /// Nothing if the stream must wait, for [`Self::take_lookups`] or [`Self::take_body`].
    pub fn gather(
        &mut self,
        attempt: Attempt,
        attributes: &mut Attributes,
        inputs: &mut Inputs,
        cx: &mut Context,
    ) -> Option<Gathered> {
        let (config, request) = (attributes.config, attributes.request);
        let Attempt { stream, now, wall, .. } = attempt;
        attributes.time = wall;
        let inquiry = Inquiry::of(attributes);
        if let Body::Announced(body) = inputs.body {
            let is_wanted = inquiry.is_none() && !bodies::is_tunnel(request);
            let begun = is_wanted.then(|| self.begin_body(attempt, body, request, attributes, cx));
            inputs.body = begun.flatten().unwrap_or(Body::Unused);
        }
        inputs.give_body(attributes);
        self.look_up(attempt, inputs, attributes, cx, &|evaluator, known| match &inquiry {
            Some(inquiry) => inquiry.lookups(known),
            None => evaluator.lookups(known),
        })?;
        if let Body::Arriving = inputs.body {
            let need = self.evaluator.body_need(attributes, true);
            self.bodies.confirm(stream, need);
            if need.is_some_and(|need| need.enforcement == Enforcement::Enforced) {
                return None;
            }
        }

        let mut bad_values = Vec::new();
        let plan = match &inquiry {
            Some(inquiry) => inquiry.plan(attributes, &mut bad_values),
            None => self.evaluator.plan_without(&inputs.counted, attributes, &mut bad_values),
        };
        cx.reporter.mistakes(&bad_values, attributes, now);
        let is_charged = inquiry.is_none() || plan.enforced.rejection.is_some();
        let fields = self.response_fields.as_ref().filter(|_| is_charged);
        let metering = fields.and_then(|fields| Metering::new(&plan, attributes, fields, cx));
        let Plan { mut enforced, waived, shadows, postponed, lacks_value } = plan;
        let (is_late, is_shed) =
            inputs.lookups.as_ref().map_or((false, false), |it| (it.is_late, it.is_shed));
        match lacks_value {
            // Traffic can cause that, so it must not bring on `on_error`.
            Some(rule) if is_shed => {
                cx.reporter.overload(now);
                enforced = Rejection::Unavailable(rule).into();
            }
            Some(_) => cx.reporter.degrade(now),
            None => {}
        }
        if let Some(Rejection::BadBody(_, _, problem)) = enforced.rejection {
            cx.reporter.body_problem(problem, now);
        }
        if enforced.checks.iter().any(|check| check.quota.holds_requests()) {
            inputs.note_unread_body(request, config);
        }
        if let Some(logged) = self.logged.as_ref().filter(|_| inquiry.is_none()) {
            let rules = shadows.iter().chain([&enforced]).rev().flat_map(Demand::rules);
            let rules = &mut rules.chain(waived.iter().copied());
            inputs.logged.get_or_insert_default().add(rules, logged, attributes);
        }
        let purpose = inquiry.map_or(Purpose::Enforce, |_| Purpose::Inform);
        let is_asked = purpose == Purpose::Inform || !enforced.is_empty() || !waived.is_empty();
        let has_shadows = !shadows.is_empty() || !postponed.is_empty();
        Some(Gathered {
            question: is_asked.then_some(Question { demand: enforced, purpose, waived, is_late }),
            shadows: has_shadows.then(|| Shadows::new(shadows, postponed, request, attributes)),
            metering,
        })
    }

    /// A body's chunks pass only once, so it is read if any values from Redis could make it needed.
    fn begin_body(
        &mut self,
        Attempt { stream, now, .. }: Attempt,
        body: RequestBody,
        request: &dyn Request,
        attributes: &mut Attributes,
        cx: &mut Context,
    ) -> Option<Body> {
        attributes.give_body(None);
        let need = self.evaluator.body_need(attributes, false)?;
        let begun = match body {
            RequestBody::Unreadable(reason) => {
                cx.reporter.unreadable_body(reason, now);
                Err(BodyProblem::Unreadable)
            }
            _ => self.bodies.begin(stream, request, need, now),
        };
        Some(begun.map_or_else(|problem| Body::Read(Box::new(problem.into())), |()| Body::Arriving))
    }

    /// Gives `attributes` its values from Redis. Nothing if the stream must wait for some.
    fn look_up(
        &mut self,
        Attempt { stream, has_room, now, .. }: Attempt,
        inputs: &mut Inputs,
        attributes: &mut Attributes,
        cx: &mut Context,
        missing: Missing,
    ) -> Option<()> {
        let Some(redis) = &mut cx.stores.redis else { return Some(()) };
        // One value can name the next, as a key names its plan. Each pass gets one link of every chain.
        loop {
            inputs.lookups.iter().for_each(|values| values.give(attributes));
            let may_miss_any = inputs.lookups.is_none() || self.evaluator.has_chains;
            let missing =
                if may_miss_any { missing(&self.evaluator, attributes) } else { Vec::new() };
            if missing.is_empty() {
                return Some(());
            }
            let known = inputs.lookups.take().map(|known| *known).unwrap_or_default();
            inputs.set_lookups(self.lookups.get(stream, known, missing, has_room, redis, now)?);
        }
    }

    /// The shadow policies' checks that have not been taken yet. Those of a policy that needs the body
    /// are among them once that has been read.
    pub fn take_demands(
        &mut self,
        attempt: Attempt,
        shadows: &mut Shadows,
        inputs: &mut Inputs,
        cx: &mut Context,
    ) -> Vec<Demand> {
        if let Body::Read(_) = inputs.body
            && let Some((policies, request)) = shadows.postponed.take()
        {
            let config = cx.config.clone();
            let mut attributes = Attributes::new(&config, &request);
            attributes.time = attempt.wall;
            inputs.give_body(&mut attributes);
            self.look_up(attempt, inputs, &mut attributes, cx, &|evaluator, known| {
                let lookups = evaluator.lookups(known).into_iter();
                lookups.map(|(lookup, _)| (lookup, Enforcement::Shadow)).collect()
            });
            let mut demands =
                self.evaluator.plan_without(&inputs.counted, &attributes, &mut ()).shadows;
            demands.retain(|demand| {
                let rule = demand.rules().next().and_then(|id| config.rule(id));
                rule.is_some_and(|rule| policies.contains(&rule.policy))
            });
            if let (Some(logged), Some(values)) = (&self.logged, &mut inputs.logged) {
                values.add(&mut demands.iter().flat_map(Demand::rules), logged, &attributes);
            }
            shadows.add(demands, &attributes);
        }
        std::mem::take(&mut shadows.demands)
    }

    /// The streams that have all of their values from Redis now. Some may have ended.
    pub fn take_lookups(
        &mut self,
        redis: &mut RedisClient,
        now: Instant,
    ) -> Vec<(StreamId, LookedUp)> {
        self.lookups.collect(redis, now)
    }

    pub fn on_body(&mut self, stream: StreamId, chunk: &[u8], is_last: bool) -> BodyInterest {
        self.bodies.on_chunk(stream, chunk, is_last)
    }

    pub fn has_body(&self) -> bool {
        !self.bodies.finished.is_empty()
    }

    /// One that has been read to its end, or has failed.
    pub fn take_body(&mut self) -> Option<ReadBody> {
        self.bodies.finished.pop_front()
    }

    /// What it comes to if the host runs out of room for a stream's body. Nothing if it buffers none.
    pub fn overflow(&self, stream: StreamId) -> Option<Rejection> {
        let BodyNeed { rule, attribute, .. } = self.bodies.buffered_for(stream)?;
        Some(Rejection::BadBody(rule, attribute, BodyProblem::TooLarge))
    }

    /// For a stream that has ended.
    pub fn forget_body(&mut self, stream: StreamId, inputs: &mut Inputs) {
        inputs.release_body();
        if let Body::Arriving = inputs.body {
            self.bodies.remove(stream);
        }
    }

    /// The streams that wait for a value from Redis.
    pub fn waiting(&self) -> usize {
        self.lookups.waiting()
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.bodies.next_timer()
    }

    pub fn on_timer(&mut self, now: Instant) {
        self.bodies.on_timer(now);
    }

    #[cfg(test)]
    pub fn held(&self) -> super::contract::Caps {
        let (waiting, lookups, bodies) = (self.waiting(), self.lookups.cached(), self.bodies.len());
        super::contract::Caps { waiting, lookups, bodies, ..Default::default() }
    }
}
