//! All policies against one request, in two steps: what is wanted from Redis and the body, then the
//! checks.

use std::rc::Rc;

use super::application::{Application, Applied};
use super::check::Rejection;
use super::demand::Demand;
use super::index::Index;
use super::lookup::Lookup;
use super::matching::{exemption, may_apply};
use super::trace::Trace;
use crate::config::{AttributeId, Config, Enforcement, Policy, PolicyId, RuleId};
use crate::request::Attributes;

/// What the policies ask of a request.
#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// The checks of all enforced policies, which are decided together.
    pub enforced: Demand,
    /// Enforced rules that may apply, and are passed over since a value is unavailable.
    pub waived: Vec<RuleId>,
    /// The checks of each shadow policy that applies, which are decided apart from all others.
    pub shadows: Vec<Demand>,
    /// Shadow policies that may apply, and need a body that is still on its way.
    pub postponed: Vec<PolicyId>,
    /// Set if a value from Redis or the body is unavailable, so that `on_error` decided a policy: the
    /// rule to name if the request gets 503 for that.
    pub lacks_value: Option<RuleId>,
}

impl Plan {
    /// The rejection that keeps a rule from counting the request: that of any enforced policy, or
    /// that of the rule's own shadow policy.
    pub fn rejection_for(&self, rule: RuleId, config: &Config) -> Option<Rejection> {
        let policy_of = |rule| config.rule(rule).map(|rule| rule.policy);
        let of_shadows = self.shadows.iter().filter_map(|demand| demand.rejection);
        let mut own = of_shadows.filter(|it| policy_of(it.rule()) == policy_of(rule));
        let rejection = self.enforced.rejection.or_else(|| own.next())?;
        let enforcement_of = |rule| Some(config.policy(policy_of(rule)?)?.enforcement);
        let is_guard = config.rule(rule).is_some_and(|it| it.counts_by_ip_alone())
            && enforcement_of(rule) == enforcement_of(rejection.rule());
        (!(is_guard && matches!(rejection, Rejection::Unauthorized(..)))).then_some(rejection)
    }
}

/// Who waits for a request's body, and for what.
#[derive(Clone, Copy)]
pub struct BodyNeed {
    pub enforcement: Enforcement,
    pub rule: RuleId,
    pub attribute: AttributeId,
}

pub struct Evaluator {
    config: Rc<Config>,
    index: Index,
    has_lookups: bool,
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
        Self { index: Index::new(&config), has_lookups, has_chains, config }
    }

    /// Whether a request without a body has an empty plan, whatever Redis has for it.
    pub fn ignores(&self, attributes: &Attributes) -> bool {
        exemption(attributes).is_some() || !self.index.has_candidate(attributes)
    }

    /// The values that [`Evaluator::plan`] may read and that `attributes` lacks. A value that both
    /// kinds of policy read counts as enforced. In a chain, only the first that it lacks is named.
    pub fn lookups(&self, attributes: &Attributes) -> Vec<(Lookup, Enforcement)> {
        if !self.has_lookups || exemption(attributes).is_some() {
            return Vec::new();
        }
        let is_unknown =
            |id| self.config.attributes.redis_value(id).is_some() || attributes.is_unread(id);
        let policies = self.candidates(attributes);
        lookups_of(
            policies
                .filter(|(_, it)| !it.lookups.is_empty() && may_apply(it, attributes, &is_unknown)),
            attributes,
        )
    }

    /// The need of a policy that may apply for the body that is on its way: an enforced one's, if
    /// there is one. Until the request `has_lookups`, any value from Redis is taken to fit.
    pub fn body_need(&self, attributes: &Attributes, has_lookups: bool) -> Option<BodyNeed> {
        let is_unknown = |id| {
            attributes.is_unread(id)
                || (!has_lookups && self.config.attributes.redis_value(id).is_some())
        };
        let need_of = |(_, policy): (PolicyId, &Policy)| {
            let (attribute, _) = attributes.first_unread(&policy.body_attributes)?;
            let (rule, _) = self.config.rules_of(policy).next()?;
            let need = BodyNeed { enforcement: policy.enforcement, rule, attribute };
            may_apply(policy, attributes, &is_unknown).then_some(need)
        };
        let need = self.candidates(attributes).filter_map(need_of).min_by_key(|it| it.enforcement);
        need.filter(|_| exemption(attributes).is_none())
    }

    /// The values of the lookups must have been given to `attributes`.
    pub fn plan(&self, attributes: &Attributes, trace: &mut dyn Trace) -> Plan {
        self.plan_without(&[], attributes, trace)
    }

    /// Leaves out the rules that have `counted` this request already.
    pub fn plan_without(
        &self,
        counted: &[RuleId],
        attributes: &Attributes,
        trace: &mut dyn Trace,
    ) -> Plan {
        let mut plan = Plan::default();
        let candidates = exemption(attributes).is_none().then(|| self.candidates(attributes));
        for (id, policy) in candidates.into_iter().flatten() {
            let application = Application { policy, counted, attributes };
            let Applied { mut demand, is_postponed, is_waived, lacks_value } =
                application.under_each_reading(trace);
            plan.lacks_value = plan.lacks_value.or(lacks_value);
            if is_waived {
                plan.waived.extend(application.rules().map(|(id, _)| id));
            }
            if is_postponed {
                plan.postponed.push(id);
            } else if !policy.is_shadow() {
                plan.enforced.merge(demand);
            } else if !demand.is_empty() {
                demand.pick_guards(&self.config);
                plan.shadows.push(demand);
            }
        }
        plan.enforced.pick_guards(&self.config);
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
        for id in &policy.lookups {
            // A request with too many readings is rejected, whatever their values.
            let _ = attributes.each_reading(&mut || {
                let lookup = attributes.is_unfetched(*id).then(|| Lookup::new(*id, attributes));
                let Some(lookup) = lookup.flatten() else { return };
                match wanted.iter_mut().find(|(known, _)| *known == lookup) {
                    Some((_, enforcement)) => *enforcement = policy.enforcement.min(*enforcement),
                    None => wanted.push((lookup, policy.enforcement)),
                }
            });
        }
    }
    wanted
}
