//! All policies against one request, in two steps: what is wanted from Redis and the body, then the
//! checks.

use std::rc::Rc;

use super::check::{Check, Demand, Rejection, RuleResult};
use super::index::Index;
use super::lookup::Lookup;
use super::matching::{exception, failures};
use super::rule::apply_rule;
use super::trace::{Miss, Step, Trace};
use crate::config::{
    AttributeId, Condition, Config, Enforcement, OnError, Policy, PolicyId, Rule, RuleId,
};
use crate::request::Attributes;

/// What the policies ask of a request.
#[derive(Debug, PartialEq)]
pub struct Plan {
    /// The checks of all enforced policies, which are decided together.
    pub enforced: Demand,
    /// Enforced rules that may apply, and are passed over since a value is unavailable.
    pub waived: Vec<RuleId>,
    /// The checks of each shadow policy that applies, which are decided apart from all others.
    pub shadows: Vec<Demand>,
    /// Shadow policies that may apply, and need a body that is still on its way.
    pub postponed: Vec<PolicyId>,
}

impl Plan {
    pub(super) fn of(enforced: Demand) -> Self {
        Self { enforced, waived: Vec::new(), shadows: Vec::new(), postponed: Vec::new() }
    }

    fn demand_of(&mut self, policy: &Policy) -> &mut Demand {
        match policy.enforcement {
            Enforcement::Enforced => &mut self.enforced,
            Enforcement::Shadow => self.shadows.push_mut(Ok(Vec::new())),
        }
    }

    /// The rejection that keeps a rule from counting the request: that of any enforced policy, or
    /// that of the rule's own shadow policy.
    pub fn rejection_for(&self, rule: RuleId, config: &Config) -> Option<Rejection> {
        let policy_of = |rule| config.rule(rule).map(|rule| rule.policy);
        let of_shadows = self.shadows.iter().filter_map(|demand| demand.as_ref().err());
        let mut own = of_shadows.filter(|it| policy_of(it.rule()) == policy_of(rule));
        self.enforced.as_ref().err().or_else(|| own.next()).copied()
    }
}

pub struct Evaluator {
    config: Rc<Config>,
    index: Index,
    has_lookups: bool,
    has_templates: bool,
    /// Whether a value from Redis or from the body can lead to another from Redis.
    pub has_chains: bool,
}

impl Evaluator {
    pub fn new(config: Rc<Config>) -> Self {
        let has_lookups = config.policies().any(|(_, policy)| !policy.lookups.is_empty());
        let table = &config.attributes;
        let is_lookup = |id: AttributeId| table.redis_value(id).is_some();
        let is_late = |id: AttributeId| is_lookup(id) || table.is_of_body(id);
        let has_chains = table.iter().any(|(id, _)| table.chain(id).skip(1).any(is_late));
        let has_templates = table.iter().any(|(_, attribute)| attribute.has_templates());
        Self { index: Index::new(&config), has_lookups, has_templates, has_chains, config }
    }

    /// The values that [`Evaluator::plan`] may read and that `attributes` lacks. A value that both
    /// kinds of policy read counts as enforced. In a chain, only the first that it lacks is named.
    pub fn lookups(&self, attributes: &Attributes) -> Vec<(Lookup, Enforcement)> {
        if !self.has_lookups || exception(&self.config.except, attributes).is_some() {
            return Vec::new();
        }
        let is_unknown =
            |id| self.config.attributes.redis_value(id).is_some() || attributes.is_unread(id);
        let may_apply =
            |id, policy| applies(id, policy, attributes, &is_unknown, &mut Trace::default());
        let policies = self.candidates(attributes);
        lookups_of(
            policies.filter(|(id, it)| !it.lookups.is_empty() && may_apply(*id, it)),
            attributes,
        )
    }

    /// Whether a policy that may apply needs the body that is on its way, and if an enforced one
    /// does. Until the request `has_lookups`, any value from Redis is taken to fit.
    pub fn body_need(&self, attributes: &Attributes, has_lookups: bool) -> Option<Enforcement> {
        let is_unknown = |id| {
            attributes.is_unread(id)
                || (!has_lookups && self.config.attributes.redis_value(id).is_some())
        };
        let needs_body = |(id, policy): &(PolicyId, &Policy)| {
            attributes.first_unread(&policy.body_attributes).is_some()
                && applies(*id, policy, attributes, &is_unknown, &mut Trace::default())
        };
        let need = self.candidates(attributes).filter(needs_body).map(|it| it.1.enforcement).min();
        need.filter(|_| exception(&self.config.except, attributes).is_none())
    }

    /// The values of the lookups must have been given to `attributes`. A trace that keeps steps
    /// gets one for every policy, even those that the index would have ruled out.
    pub fn plan(&self, attributes: &Attributes, trace: &mut Trace) -> Plan {
        self.plan_without(&[], attributes, trace)
    }

    /// Leaves out the rules that have `counted` this request already.
    pub fn plan_without(
        &self,
        counted: &[RuleId],
        attributes: &Attributes,
        trace: &mut Trace,
    ) -> Plan {
        let mut plan = Plan::of(Ok(Vec::new()));
        let exemption = exception(&self.config.except, attributes);
        let is_traced = trace.steps.is_some();
        let is_unavailable = |id: AttributeId| attributes.is_unavailable(id);
        let is_unread = |id: AttributeId| attributes.is_unread(id);
        // Only the upstream knows which reading is true, so a request is counted under each.
        let readings = if self.has_templates { attributes.other_readings() } else { Vec::new() };
        let mut visit = |(id, policy): (PolicyId, &Policy)| {
            if let Some(conditions) = exemption {
                return trace.add(|| Step::Skipped(id, Miss::Exempt(named(conditions))));
            }
            let rules = || self.config.rules_of(policy).filter(|(id, _)| !counted.contains(id));
            if let Some((attribute, problem)) = attributes.first_unread(&policy.body_attributes)
                && applies(id, policy, attributes, &is_unread, &mut Trace::default())
                && let Some((first, _)) = rules().next()
            {
                let Some(problem) = problem else { return plan.postponed.push(id) };
                let result = RuleResult::Reject(Rejection::BadBody(first, attribute, problem));
                trace.add(|| Step::Applied(id));
                trace.add(|| Step::Resolved(first, result.clone()));
                return add(plan.demand_of(policy), result);
            }
            let mut is_applied = applies(id, policy, attributes, &|_| false, trace);
            if !policy.is_shadow()
                && policy.lookups.iter().chain(&policy.body_attributes).copied().any(is_unavailable)
                && applies(id, policy, attributes, &is_unavailable, &mut Trace::default())
                && let Some((first, _)) = rules().next()
            {
                // `local` goes on as for a client that has no such value.
                is_applied &= policy.on_error == OnError::Local;
                trace.first_guess.get_or_insert(Rejection::Unavailable(first));
                if policy.on_error == OnError::Deny {
                    add(&mut plan.enforced, RuleResult::Reject(Rejection::Unavailable(first)));
                } else if !is_applied {
                    plan.waived.extend(rules().map(|(id, _)| id));
                }
            }
            if is_applied {
                let demand = plan.demand_of(policy);
                for (id, rule) in rules() {
                    let result = apply_rule(id, rule, attributes, trace);
                    trace.add(|| Step::Resolved(id, result.clone()));
                    add(demand, result);
                    if let Ok(checks) = demand {
                        add_other_readings(checks, (id, rule), &readings, trace);
                    }
                }
            }
        };
        match exemption {
            _ if is_traced => self.config.policies().for_each(&mut visit),
            None => self.candidates(attributes).for_each(&mut visit),
            Some(_) => {}
        }
        plan
    }

    fn candidates(
        &self,
        attributes: &Attributes,
    ) -> impl Iterator<Item = (PolicyId, &Policy)> + use<'_> {
        let ids = self.index.candidates(attributes).into_iter();
        ids.filter_map(|id| Some((id, self.config.policy(id)?)))
    }
}

pub(super) fn lookups_of<'a>(
    policies: impl Iterator<Item = (PolicyId, &'a Policy)>,
    attributes: &Attributes,
) -> Vec<(Lookup, Enforcement)> {
    let mut wanted = Vec::<(Lookup, Enforcement)>::new();
    for (_, policy) in policies {
        let is_open =
            |id: &&AttributeId| !attributes.is_given(**id) && !attributes.is_unavailable(**id);
        for id in policy.lookups.iter().filter(is_open) {
            match wanted.iter_mut().find(|(lookup, _)| lookup.attribute == *id) {
                Some((_, enforcement)) => *enforcement = policy.enforcement.min(*enforcement),
                None => {
                    wanted.extend(Lookup::new(*id, attributes).map(|it| (it, policy.enforcement)))
                }
            }
        }
    }
    wanted
}

/// The first rejection takes the place of all checks.
fn add(demand: &mut Demand, result: RuleResult) {
    match (result, &mut *demand) {
        (RuleResult::Check(check), Ok(checks)) => checks.push(check),
        (RuleResult::Reject(rejection), Ok(_)) => *demand = Err(rejection),
        _ => {}
    }
}

/// Adds a check for each further counter that a rule has under `readings`. Its own checks are last.
fn add_other_readings(
    checks: &mut Vec<Check>,
    (id, rule): (RuleId, &Rule),
    readings: &[Attributes],
    trace: &mut Trace,
) {
    for reading in readings {
        let mut own = checks.iter().rev().take_while(|it| it.rule == id);
        if let RuleResult::Check(check) = apply_rule(id, rule, reading, &mut Trace::default())
            && own.all(|it| it.key != check.key)
        {
            trace.add(|| Step::Resolved(id, RuleResult::Check(check.clone())));
            checks.push(check);
        }
    }
}

/// Whether the policy matches and has no exception. Its `match` takes `assumed` attributes to fit.
pub(super) fn applies(
    id: PolicyId,
    policy: &Policy,
    attributes: &Attributes,
    assumed: &dyn Fn(AttributeId) -> bool,
    trace: &mut Trace,
) -> bool {
    let failed = || failures(&policy.matches, attributes, assumed);
    if failed().all(|failure| failure.is_some()) {
        trace.add(|| Step::Skipped(id, Miss::Unmatched(failed().flatten().collect())));
        return false;
    }
    let exception = exception(&policy.except, attributes);
    trace.add(|| match exception {
        Some(conditions) => Step::Skipped(id, Miss::Excepted(named(conditions))),
        None => Step::Applied(id),
    });
    exception.is_none()
}

fn named(conditions: &[Condition]) -> Vec<AttributeId> {
    conditions.iter().map(|condition| condition.attribute).collect()
}
