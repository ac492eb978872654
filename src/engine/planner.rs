//! From a request to what its stream must ask the stores, by way of the values that it needs.

use std::rc::Rc;

use super::admission::{Barrier, Purpose};
use super::gatherer::Gatherer;
use super::reporter::Reporter;
use super::stream::Stream;
use crate::config::{Config, RuleId};
use crate::id::StreamId;
use crate::policy::{Demand, Evaluator, Inquiry, Plan, Rejection, Trace};
use crate::request::{Attributes, Request};
use crate::store::redis::RedisClient;
use crate::telemetry::describe_client;
use crate::time::Instant;
use crate::verdict::Verdict;

/// A request whose checks are to be worked out.
pub struct Arrival<'a> {
    pub id: StreamId,
    pub request: &'a dyn Request,
    /// The rules that counted it before an internal redirect.
    pub counted: &'a [RuleId],
    /// Whether the worker can let it wait.
    pub has_room: bool,
}

pub enum Next {
    /// It waits for values from Redis, and is then planned again.
    Gather,
    /// No enforced rule applies.
    Pass,
    Ask(Demand, Purpose, Option<Barrier>),
}

pub struct Planner {
    config: Rc<Config>,
    evaluator: Evaluator,
    pub gatherer: Gatherer,
}

impl Planner {
    pub fn new(config: Rc<Config>, cache_cap: usize) -> Self {
        Self {
            evaluator: Evaluator::new(config.clone()),
            gatherer: Gatherer::new(cache_cap),
            config,
        }
    }

    /// Notes in `stream` what its later phases need.
    pub fn plan(
        &mut self,
        Arrival { id, request, counted, has_room }: Arrival,
        stream: &mut Stream,
        mut redis: Option<&mut RedisClient>,
        reporter: &mut Reporter,
        now: Instant,
    ) -> Next {
        let mut attributes = Attributes::new(&self.config, request);
        let inquiry = Inquiry::of(&mut attributes);
        // Each pass gets one link of every chain.
        loop {
            stream.gathered.iter().for_each(|gathered| gathered.give(&mut attributes));
            let may_want_more = stream.gathered.is_none() || self.evaluator.has_chains;
            let Some(redis) = redis.as_deref_mut().filter(|_| may_want_more) else { break };
            let wanted = match &inquiry {
                Some(inquiry) => inquiry.lookups(&attributes),
                None => self.evaluator.lookups(&attributes),
            };
            if wanted.is_empty() {
                break;
            }
            let gathered = stream.gathered.take().map(|it| *it).unwrap_or_default();
            match self.gatherer.gather(id, gathered, wanted, has_room, redis, now) {
                Some(gathered) => stream.gathered = Some(gathered.into()),
                None => return Next::Gather,
            }
        }

        let mut trace = Trace::default();
        let Plan { mut enforced, waived, shadows } = match &inquiry {
            Some(inquiry) => inquiry.plan(&attributes, &mut trace),
            None => self.evaluator.plan_without(counted, &attributes, &mut trace),
        };
        reporter.evaluation(&trace, &attributes, now);
        if !shadows.is_empty() {
            let checks = shadows.iter().flatten().flatten().map(|check| check.rule);
            let rejections = shadows.iter().filter_map(|it| it.as_ref().err().copied());
            let rules: Vec<_> = checks.chain(rejections.map(Rejection::rule)).collect();
            stream.shadow_client = describe_client(&attributes, &rules);
            stream.shadow_demands = shadows;
        }
        let gathered = stream.gathered.as_deref();
        if let Some(rejection) = trace.first_guess {
            if gathered.is_some_and(|it| it.is_shed) {
                reporter.overload(now);
                enforced = Err(rejection);
            } else {
                reporter.degrade(now);
            }
        }
        if inquiry.is_none() && enforced.as_ref().is_ok_and(Vec::is_empty) && waived.is_empty() {
            return Next::Pass;
        }
        let barrier = gathered.is_some_and(|it| it.is_late).then_some(Barrier::Timeout);
        stream.waived = waived;
        Next::Ask(enforced, inquiry.map_or(Purpose::Enforce, |_| Purpose::Inform), barrier)
    }

    /// Who the client is. Reads the request again, so that the many refusals that are not logged
    /// cost nothing.
    pub fn describe(&self, request: &dyn Request, stream: &Stream, verdict: &Verdict) -> String {
        let mut attributes = Attributes::new(&self.config, request);
        stream.gathered.iter().for_each(|gathered| gathered.give(&mut attributes));
        describe_client(&attributes, &verdict.rules().collect::<Vec<_>>())
    }
}
