//! A request on `quota_path`: which counters its caller may read.

use super::check::{Check, Demand, Rejection};
use super::evaluator::{Plan, applies, lookups_of};
use super::key::CounterKey;
use super::lookup::Lookup;
use super::matching::exception;
use super::rule::{as_in_rule, resolve_quota};
use super::trace::Trace;
use crate::config::{AttributeId, Enforcement, OnError, Policy, PolicyId};
use crate::request::Attributes;

/// Shows that a request is on `quota_path`, and that its attributes are now only the caller's.
pub struct Inquiry;

impl Inquiry {
    /// If the request is one, makes `attributes` forget its endpoint.
    pub fn of(attributes: &mut Attributes) -> Option<Self> {
        let path = attributes.config.quota_path.as_deref()?;
        let is_inquiry = attributes.value(AttributeId::PATH) == Some(path)
            && matches!(attributes.value(AttributeId::METHOD), Some(b"GET" | b"HEAD"));
        is_inquiry.then(|| attributes.forget_endpoint()).map(|()| Self)
    }

    /// As `Evaluator::lookups`.
    pub fn lookups(&self, attributes: &Attributes) -> Vec<(Lookup, Enforcement)> {
        let is_unknown = |id| attributes.config.attributes.redis_value(id).is_some();
        lookups_of(shown_policies(attributes, &is_unknown), attributes)
    }

    pub fn plan(&self, attributes: &Attributes, trace: &mut Trace) -> Plan {
        Plan::of(Self::checks(attributes, trace))
    }

    /// One for each rule that the caller can meet on some path, and whose segment it gives.
    fn checks(attributes: &Attributes, trace: &mut Trace) -> Demand {
        let (config, mut checks) = (attributes.config, Vec::new());
        let is_unavailable = |id| attributes.is_unavailable(id);
        for (_, policy) in shown_policies(attributes, &is_unavailable) {
            // A guess would pass for the caller's quota, so it is made only where it is enforced.
            if policy.lookups.iter().copied().any(is_unavailable)
                && let Some((first, _)) = config.rules_of(policy).next()
            {
                trace.first_guess.get_or_insert(Rejection::Unavailable(first));
                if policy.on_error != OnError::Local {
                    return Err(Rejection::Unavailable(first));
                }
            }
        }
        let rules = shown_policies(attributes, &|_| false).flat_map(|(_, it)| config.rules_of(it));
        for (id, rule) in rules.filter(|(_, rule)| !rule.segment.is_empty()) {
            if rule.segment.iter().all(|id| attributes.subject(*id).is_some())
                && let Ok(key) = CounterKey::new(rule, attributes)
                && let Some(quota) = resolve_quota(rule, attributes, trace)
            {
                checks.push(as_in_rule(Check::new(id, key, quota, 1), rule, config));
            }
        }
        Ok(checks)
    }
}

/// Their `match` takes the endpoint, the body and the `assumed` attributes to fit.
fn shown_policies<'a>(
    attributes: &'a Attributes,
    assumed: &'a dyn Fn(AttributeId) -> bool,
) -> impl Iterator<Item = (PolicyId, &'a Policy)> {
    let config = attributes.config;
    let is_exempt = exception(&config.except, attributes).is_some();
    config.policies().filter(move |(id, policy)| {
        let assumed = |id| {
            config.attributes.is_of_endpoint(id) || config.attributes.is_of_body(id) || assumed(id)
        };
        !is_exempt
            && !policy.is_shadow()
            && !policy.response.headers.is_empty()
            && applies(*id, policy, attributes, &assumed, &mut Trace::default())
    })
}
