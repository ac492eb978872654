//! From a request to what its stream must ask the stores, by way of the values that it needs.

pub mod bodies;
mod lookup_cache;
pub mod lookups;

use std::rc::Rc;

use super::admit::admission::{Barrier, Purpose};
use super::caps::Caps;
use super::reporter::Reporter;
use super::settle::metering::Metering;
use super::stream::{Postponed, Stream};
use crate::body::{BodyProblem, Fields};
use crate::budget::{Budget, Claim};
use crate::config::{Config, Enforcement, PolicyId, RuleId, digits};
use crate::id::StreamId;
use crate::policy::{Demand, Evaluator, Inquiry, Lookup, Plan, Rejection, Trace};
use crate::request::{Attributes, Request, RequestCopy};
use crate::store::redis::RedisClient;
use crate::telemetry::describe_client;
use crate::time::Instant;
use crate::verdict::Verdict;
use bodies::{Body, BodyReader, is_tunnel};
use lookups::Gatherer;

/// Envoy's default limit on what it buffers for a connection.
const USUAL_BUFFER: u64 = 1 << 20;

/// A request whose checks are to be worked out.
#[derive(Clone, Copy)]
pub struct Arrival<'a> {
    pub id: StreamId,
    pub request: &'a dyn Request,
    /// The rules that counted it before an internal redirect.
    pub counted: &'a [RuleId],
    /// Whether the worker can let it wait.
    pub has_room: bool,
    pub now: Instant,
}

pub enum Next {
    /// It waits for values from Redis or for its body, and is then planned again.
    Gather,
    /// No enforced rule applies.
    Pass,
    Ask(Demand, Purpose, Option<Barrier>),
}

type Wanted<'a> = &'a dyn Fn(&Evaluator, &Attributes) -> Vec<(Lookup, Enforcement)>;

pub struct Planner {
    config: Rc<Config>,
    budget: Budget,
    evaluator: Evaluator,
    pub gatherer: Gatherer,
    pub bodies: BodyReader,
    /// Unset if no rule has `settle`.
    response_fields: Option<Rc<Fields>>,
}

impl Planner {
    pub fn new(config: Rc<Config>, caps: Caps, budget: Budget) -> Self {
        let settles = config.rules().any(|(_, rule)| rule.settle.is_some());
        Self {
            evaluator: Evaluator::new(config.clone()),
            gatherer: Gatherer::new(caps.lookups),
            bodies: BodyReader::new(config.clone(), caps.bodies, budget.clone()),
            budget,
            response_fields: settles.then(|| Fields::of_responses(&config).into()),
            config,
        }
    }

    /// Notes in `stream` what its later phases need.
    pub fn plan(
        &mut self,
        arrival: Arrival,
        stream: &mut Stream,
        redis: Option<&mut RedisClient>,
        reporter: &mut Reporter,
    ) -> Next {
        let (config, Arrival { id, request, counted, now, .. }) = (self.config.clone(), arrival);
        let mut attributes = Attributes::new(&config, request);
        let inquiry = Inquiry::of(&mut attributes);
        if let Body::Announced { has_reader } = stream.body {
            let is_wanted = inquiry.is_none() && !is_tunnel(request);
            let begun =
                is_wanted.then(|| self.begin_body(arrival, has_reader, &mut attributes, reporter));
            stream.body = begun.unwrap_or_default();
        }
        stream.give_body(&mut attributes);
        let wanted: Wanted = &|evaluator, attributes| match &inquiry {
            Some(inquiry) => inquiry.lookups(attributes),
            None => evaluator.lookups(attributes),
        };
        if !self.gather(arrival, stream, &mut attributes, redis, wanted) {
            return Next::Gather;
        }
        if let Body::Arriving = stream.body {
            let need = self.evaluator.body_need(&attributes, true);
            match need {
                Some(need) => self.bodies.confirm(id, need),
                None => self.bodies.forget(id),
            }
            if need.is_some_and(|need| need.enforcement == Enforcement::Enforced) {
                return Next::Gather;
            }
        }

        let mut trace = Trace::default();
        let plan = match &inquiry {
            Some(inquiry) => inquiry.plan(&attributes, &mut trace),
            None => self.evaluator.plan_without(counted, &attributes, &mut trace),
        };
        reporter.evaluation(&trace, &attributes, now);
        if inquiry.is_none() || plan.enforced.rejection.is_some() {
            stream.metering = self.metering(&plan, request);
        }
        let Plan { mut enforced, waived, shadows, postponed } = plan;
        note_shadows(stream, shadows, &attributes);
        if !postponed.is_empty() {
            stream.postponed = Some(self.postpone(postponed, request).into());
        }
        let gathered = stream.gathered.as_deref();
        if let Some(rejection) = trace.first_guess {
            if gathered.is_some_and(|it| it.is_shed) {
                reporter.overload(now);
                enforced = rejection.into();
            } else {
                reporter.degrade(now);
            }
        }
        if let Some(Rejection::BadBody(_, _, problem)) = enforced.rejection {
            reporter.body_problem(problem, now);
        }
        if inquiry.is_none() && enforced.is_empty() && waived.is_empty() {
            return Next::Pass;
        }
        if stream.buffer.is_none() && enforced.checks.iter().any(|it| it.quota.holds_requests()) {
            // Envoy takes in a body that nobody reads too, until its buffer is full.
            let length = request.header("content-length").and_then(|it| digits(&it));
            let most =
                if config.reads_bodies() { config.body.max_size } else { 0 }.max(USUAL_BUFFER);
            stream.unread_bytes = length.unwrap_or(0).min(most);
        }
        let barrier = gathered.is_some_and(|it| it.is_late).then_some(Barrier::Timeout);
        stream.waived = waived;
        Next::Ask(enforced, inquiry.map_or(Purpose::Enforce, |_| Purpose::Inform), barrier)
    }

    /// A body's chunks pass only once, so it is read if any values from Redis could make it needed.
    fn begin_body(
        &mut self,
        Arrival { id, request, now, .. }: Arrival,
        has_reader: bool,
        attributes: &mut Attributes,
        reporter: &mut Reporter,
    ) -> Body {
        attributes.give_body(None);
        let Some(need) = self.evaluator.body_need(attributes, false) else { return Body::Absent };
        let begun = match has_reader {
            true => self.bodies.begin(id, request, need, now),
            false => {
                reporter.body_problem(BodyProblem::NoReader, now);
                Err(BodyProblem::NoReader)
            }
        };
        begun.map_or_else(|problem| Body::Read(Box::new(problem.into())), |()| Body::Arriving)
    }

    /// Gives `attributes` its values from Redis. False if the stream must wait for some.
    fn gather(
        &mut self,
        Arrival { id, has_room, now, .. }: Arrival,
        stream: &mut Stream,
        attributes: &mut Attributes,
        mut redis: Option<&mut RedisClient>,
        wanted: Wanted,
    ) -> bool {
        // Each pass gets one link of every chain.
        loop {
            stream.gathered.iter().for_each(|gathered| gathered.give(attributes));
            let may_want_more = stream.gathered.is_none() || self.evaluator.has_chains;
            let Some(redis) = redis.as_deref_mut().filter(|_| may_want_more) else { return true };
            let wanted = wanted(&self.evaluator, attributes);
            if wanted.is_empty() {
                return true;
            }
            let gathered = stream.gathered.take().map(|it| *it).unwrap_or_default();
            match self.gatherer.gather(id, gathered, wanted, has_room, redis, now) {
                Some(gathered) => stream.gathered = Some(gathered.into()),
                None => return false,
            }
        }
    }

    fn metering(&self, plan: &Plan, request: &dyn Request) -> Option<Box<Metering>> {
        let (config, fields) = (&*self.config, self.response_fields.as_ref()?);
        let checks = plan.shadows.iter().chain([&plan.enforced]).flat_map(|it| &it.checks);
        let mut rules: Vec<_> = checks.map(|check| check.rule).collect();
        for policy in plan.postponed.iter().filter_map(|id| config.policy(*id)) {
            rules.extend(config.rules_of(policy).map(|(id, _)| id));
        }
        let has_room = |id| !config.is_shadow(id) || self.budget.allows(Claim::Shadow);
        rules.retain(|id| config.rule(*id).is_some_and(|it| it.settle.is_some()) && has_room(*id));
        (!rules.is_empty()).then(|| Metering::new(rules, request, config, fields).into())
    }

    fn postpone(&self, policies: Vec<PolicyId>, request: &dyn Request) -> Postponed {
        let read_all =
            |it: &Attributes| it.config.attributes.iter().for_each(|(id, _)| _ = it.subject(id));
        Postponed { policies, request: RequestCopy::of(request, &self.config, &read_all) }
    }

    /// For the shadow policies that needed the body, now that it is read. They wait for nothing.
    pub fn plan_postponed(
        &mut self,
        arrival: Arrival,
        policies: &[PolicyId],
        stream: &mut Stream,
        redis: Option<&mut RedisClient>,
    ) {
        let config = self.config.clone();
        let mut attributes = Attributes::new(&config, arrival.request);
        stream.give_body(&mut attributes);
        self.gather(arrival, stream, &mut attributes, redis, &|evaluator, attributes| {
            let lookups = evaluator.lookups(attributes).into_iter();
            lookups.map(|(lookup, _)| (lookup, Enforcement::Shadow)).collect()
        });
        let mut shadows = self
            .evaluator
            .plan_without(arrival.counted, &attributes, &mut Trace::default())
            .shadows;
        shadows.retain(|demand| {
            let rule = demand.rules().next().and_then(|id| config.rule(id));
            rule.is_some_and(|rule| policies.contains(&rule.policy))
        });
        note_shadows(stream, shadows, &attributes);
    }

    /// Who the client is. Reads the request again, so that the many refusals that are not logged
    /// cost nothing.
    pub fn describe(&self, request: &dyn Request, stream: &Stream, verdict: &Verdict) -> String {
        let mut attributes = Attributes::new(&self.config, request);
        stream.give_values(&mut attributes);
        describe_client(&attributes, &verdict.rules().collect::<Vec<_>>())
    }
}

fn note_shadows(stream: &mut Stream, shadows: Vec<Demand>, attributes: &Attributes) {
    if !shadows.is_empty() {
        let earlier = stream.admissions.iter().filter(|it| it.enforcement == Enforcement::Shadow);
        let earlier = earlier.flat_map(|it| it.checks()).map(|check| check.rule);
        let rules: Vec<_> = shadows.iter().flat_map(Demand::rules).chain(earlier).collect();
        stream.shadow_client = describe_client(attributes, &rules);
        stream.shadow_demands = shadows;
    }
}
