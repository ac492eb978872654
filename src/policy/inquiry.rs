//! A request on `quota_path`: which counters its caller may read.

use super::check::{Check, Rejection, RuleResult};
use super::demand::Demand;
use super::evaluator::{Plan, lookups_of};
use super::lookup::Lookup;
use super::matching::{applies, exemption};
use super::rule::{apply_rule, check_in_rule, counter_of, resolve_quota};
use super::trace::Trace;
use crate::config::{AttributeId, Enforcement, OnError, OnMissing, Policy, PolicyId, Rule, RuleId};
use crate::request::Attributes;

/// Shows that a request is on `quota_path`, and that its attributes are now only the caller's.
pub struct Inquiry;

impl Inquiry {
    /// If the request is one, makes `attributes` forget its endpoint.
    pub fn of(attributes: &mut Attributes) -> Option<Self> {
        Self::is_made(attributes).then(|| attributes.forget_endpoint()).map(|()| Self)
    }

    pub fn is_made(attributes: &Attributes) -> bool {
        let path = attributes.config.quota_path.as_deref();
        path.is_some_and(|path| attributes.value(AttributeId::PATH) == Some(path))
            && matches!(attributes.value(AttributeId::METHOD), Some(b"GET" | b"HEAD"))
    }

    /// As `Evaluator::lookups`.
    pub fn lookups(&self, attributes: &Attributes) -> Vec<(Lookup, Enforcement)> {
        let is_unknown = |id| attributes.config.attributes.redis_value(id).is_some();
        let is_guarded = keys(attributes).next().is_some();
        let policies = met_policies(attributes, &is_unknown);
        lookups_of(policies.filter(|(_, it)| is_guarded || it.shows_quotas()), attributes)
    }

    /// The answer tells a right key from a wrong one. So the guards refuse it as they would any
    /// other request, and a caller whose key is not known is charged in them.
    pub fn plan(&self, attributes: &Attributes, trace: &mut dyn Trace) -> Plan {
        let mut lacks_value = None;
        for (_, policy) in shown_policies(attributes, &|id| attributes.is_unavailable(id)) {
            // A guess would pass for the caller's quota, so it is made only where it is enforced.
            if policy.lookups.iter().any(|id| attributes.is_unavailable(*id))
                && let Some((first, _)) = attributes.config.rules_of(policy).next()
            {
                lacks_value.get_or_insert(first);
                if policy.on_error != OnError::Local {
                    let enforced = Rejection::Unavailable(first).into();
                    return Plan { enforced, lacks_value, ..Plan::default() };
                }
            }
        }
        let shown = Self::shown_checks(attributes, trace);
        let mut demand = Demand { checks: guards(attributes), ..Demand::default() };
        let mut unknown = keys(attributes).filter(|(_, _, id)| {
            attributes.subject(*id).is_none() && !attributes.is_unavailable(*id)
        });
        // Where no key is required, only one that was sent can be wrong.
        let unknown = unknown.find(|(_, rule, id)| {
            let mut chain = attributes.config.attributes.chain(*id);
            rule.on_missing == OnMissing::Unauthorized
                || chain.any(|it| attributes.subject(it).is_some())
        });
        match unknown.filter(|_| !demand.checks.is_empty()) {
            Some((rule, _, missing)) => {
                demand.rejection = Some(Rejection::Unauthorized(rule, missing))
            }
            None => demand.merge(Demand { checks: shown, ..Demand::default() }),
        }
        Plan { enforced: demand, lacks_value, ..Plan::default() }
    }

    /// One for each rule that the caller can meet on some path, and whose segment it gives.
    fn shown_checks(attributes: &Attributes, trace: &mut dyn Trace) -> Vec<Check> {
        let (config, mut checks) = (attributes.config, Vec::new());
        let rules = shown_policies(attributes, &|_| false).flat_map(|(_, it)| config.rules_of(it));
        for (id, rule) in rules.filter(|(_, rule)| rule.identity().next().is_some()) {
            if rule.identity().all(|id| attributes.subject(id).is_some())
                && let Ok(counter) = counter_of(rule, attributes)
                && let Some(quota) = resolve_quota(rule, attributes, trace)
            {
                checks.push(check_in_rule((id, rule), counter, quota, 1, attributes, trace));
            }
        }
        checks
    }
}

/// The attributes whose absence shows that a caller's key is wrong, each with a rule that counts by it.
fn keys<'a>(attributes: &'a Attributes) -> impl Iterator<Item = (RuleId, &'a Rule, AttributeId)> {
    let (config, table) = (attributes.config, &attributes.config.attributes);
    let policies = met_policies(attributes, &|_| true).map(|(_, policy)| policy);
    let rules = policies.flat_map(|policy| config.rules_of(policy));
    let all = rules.flat_map(|(id, rule)| rule.identity().map(move |it| (id, rule, it)));
    all.filter(move |(_, rule, id)| {
        (rule.on_missing == OnMissing::Unauthorized || table.redis_value(*id).is_some())
            && !table.is_of_endpoint(*id)
            && !table.is_of_body(*id)
    })
}

/// The checks by `ip` alone, if the policies know keys. Those that only some other endpoint has,
/// such as a login, are used only if there are no others.
fn guards(attributes: &Attributes) -> Vec<Check> {
    let (config, table) = (attributes.config, &attributes.config.attributes);
    let keyed: Vec<_> = keys(attributes).map(|(_, rule, _)| rule.policy).collect();
    let (mut near, mut far) = (Vec::new(), Vec::new());
    for (id, policy) in met_policies(attributes, &|_| false).filter(|_| !keyed.is_empty()) {
        let is_near =
            keyed.contains(&id) || !policy.matches.attributes().any(|it| table.is_of_endpoint(it));
        for (id, rule) in config.rules_of(policy).filter(|(_, it)| it.counts_by_ip_alone()) {
            if let RuleResult::Check(check) = apply_rule(id, rule, attributes, &mut ())
                && !check.exceeds_quota()
            {
                if is_near { &mut near } else { &mut far }.push(Check { is_guard: true, ..check });
            }
        }
    }
    if near.is_empty() { far } else { near }
}

/// The enforced ones. Their `match` takes the endpoint, the body and the `assumed` attributes to fit.
fn met_policies<'a>(
    attributes: &'a Attributes,
    assumed: &'a dyn Fn(AttributeId) -> bool,
) -> impl Iterator<Item = (PolicyId, &'a Policy)> {
    let (config, is_exempt) = (attributes.config, exemption(attributes).is_some());
    config.policies().filter(move |(_, policy)| {
        let assumed = |id| {
            config.attributes.is_of_endpoint(id) || config.attributes.is_of_body(id) || assumed(id)
        };
        !is_exempt && !policy.is_shadow() && applies(policy, attributes, &assumed)
    })
}

fn shown_policies<'a>(
    attributes: &'a Attributes,
    assumed: &'a dyn Fn(AttributeId) -> bool,
) -> impl Iterator<Item = (PolicyId, &'a Policy)> {
    met_policies(attributes, assumed).filter(|(_, policy)| policy.shows_quotas())
}
