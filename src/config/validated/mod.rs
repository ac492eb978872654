//! A document that has passed every check, and how the rest of the code finds things in it.

pub mod amounts;
pub mod attribute;
pub mod cases;
pub mod client_ip;
pub mod connection;
pub mod dynamic;
pub mod endpoint;
pub mod matcher;
pub mod placeholders;
pub mod plan;
pub mod policy;
pub mod prices;
pub mod redis;
pub mod response;
pub mod rule;
pub mod sharing;

use super::ids::{PolicyId, RuleId};
use crate::algorithm::LONG_PERIOD;
use crate::invariant::Required;
use crate::money::Measure;
use crate::time::Millis;
use attribute::{AttributeId, AttributeTable, Origin, Source};
use client_ip::ClientIp;
use matcher::Matcher;
use policy::Policy;
use prices::Prices;
use redis::{DEFAULT_PREFIX, OnError, Redis};
use rule::Rule;

/// How much of a request's body is read, and for how long.
#[derive(Clone, Copy, Debug)]
pub struct BodyLimits {
    pub max_size: u64,
    pub timeout: Millis,
}

#[derive(Debug)]
pub struct Config {
    pub redis: Option<Redis>,
    #[cfg_attr(not(in_envoy), allow(dead_code, reason = "only Envoy has a cap"))]
    pub memory_bytes: u64,
    pub client_ip: ClientIp,
    /// In the form of a clean path.
    pub quota_path: Option<Vec<u8>>,
    /// Whether each request leaves what an access log needs to name its client.
    pub access_log: bool,
    /// Whether any rule has `overage`.
    pub has_overage: bool,
    pub body: BodyLimits,
    pub prices: Option<Prices>,
    pub attributes: AttributeTable,
    pub except: Matcher,
    pub(in crate::config) policies: Vec<Policy>,
    /// The rules of all policies, in order.
    pub(in crate::config) rules: Vec<Rule>,
    /// Set in a remnant, where a rule's id is not its place.
    pub(in crate::config) rule_ids: Option<Vec<RuleId>>,
}

impl Config {
    pub fn key_prefix(&self) -> &str {
        self.redis.as_ref().map_or(DEFAULT_PREFIX, |redis| &redis.key_prefix)
    }

    pub fn policies(&self) -> impl Iterator<Item = (PolicyId, &Policy)> {
        self.policies.iter().enumerate().map(|(index, policy)| (PolicyId(index), policy))
    }

    pub fn policy(&self, id: PolicyId) -> Option<&Policy> {
        self.policies.get(id.0).required("a policy's id is in the configuration")
    }

    pub fn rules(&self) -> impl Iterator<Item = (RuleId, &Rule)> {
        let id = |place| self.rule_ids.as_ref().and_then(|ids| ids.get(place).copied());
        self.rules
            .iter()
            .enumerate()
            .map(move |(place, rule)| (id(place).unwrap_or(RuleId(place)), rule))
    }

    pub fn rules_of(&self, policy: &Policy) -> impl Iterator<Item = (RuleId, &Rule)> {
        policy.rules.clone().map(RuleId).filter_map(|id| Some((id, self.rule(id)?)))
    }

    pub fn rule(&self, id: RuleId) -> Option<&Rule> {
        let place = self.rule_ids.as_ref().map_or(Some(id.0), |ids| ids.binary_search(&id).ok());
        place
            .and_then(|place| self.rules.get(place))
            .required("a rule's id is in the configuration")
    }

    pub fn rule_name(&self, id: RuleId) -> &str {
        self.rule(id).map_or("unknown", |rule| &rule.name)
    }

    pub fn measure(&self, id: RuleId) -> Measure {
        self.rule(id).map(|rule| rule.measure).unwrap_or_default()
    }

    pub fn segment_names(&self, rule: &Rule) -> Vec<&str> {
        rule.segment.iter().map(|id| self.attributes.name(*id)).collect()
    }

    pub fn policy_of(&self, id: RuleId) -> Option<&Policy> {
        self.policy(self.rule(id)?.policy)
    }

    pub fn is_shadow(&self, id: RuleId) -> bool {
        self.policy_of(id).is_some_and(Policy::is_shadow)
    }

    /// Whether a rule, a `match` or an `except` depends on this attribute.
    pub fn reads(&self, id: AttributeId) -> bool {
        self.reads_through(id, Rule::attributes)
    }

    #[allow(dead_code, reason = "only the command needs it")]
    pub fn rule_named(&self, name: &str) -> Option<(RuleId, &Rule)> {
        self.rules().find(|(_, rule)| rule.name == name)
    }

    /// Also by a property, such as the route's cluster or metadata.
    pub fn reads_route(&self) -> bool {
        let is_of_route = |it: &Source| matches!(it, Source::Property(path) if path.first().is_some_and(|it| it == "xds"));
        self.attributes.iter().any(|(id, it)| {
            (matches!(it.origin, Origin::Route) || it.sources().iter().any(is_of_route))
                && self.reads_before_response(id)
        })
    }

    /// As [`Self::reads`], but for `settle`.
    pub(in crate::config) fn reads_before_response(&self, id: AttributeId) -> bool {
        self.reads_through(id, Rule::admission_attributes)
    }

    fn reads_through(&self, id: AttributeId, of_rule: fn(&Rule) -> Vec<AttributeId>) -> bool {
        let matchers = self.policies.iter().flat_map(|it| [&it.matches, &it.except]);
        let matched = matchers.chain([&self.except]).flat_map(|it| it.attributes());
        let read = matched.chain(self.rules.iter().flat_map(of_rule));
        read.flat_map(|id| self.attributes.chain(id)).any(|it| it == id)
    }

    /// Whether a policy can need a request's body.
    pub fn reads_bodies(&self) -> bool {
        self.policies.iter().any(|policy| !policy.body_attributes.is_empty())
    }

    /// Whether a response can change a charge.
    pub fn reads_statuses(&self) -> bool {
        self.rules.iter().any(Rule::reads_status)
    }

    /// Whether the memory store takes over this rule's counters from Redis. A shadow policy's start
    /// afresh, since keeping track of them would cost the enforced requests time and room.
    pub fn has_fallback(&self, id: RuleId) -> bool {
        let is_local = |it: &Policy| it.on_error == OnError::Local && !it.is_shadow();
        self.redis.is_some() && self.policy_of(id).is_some_and(is_local)
    }

    /// Whether the fallback can meet a long quota, and so must know how many Envoys there are.
    pub fn divides_quotas(&self) -> bool {
        let may_be_long = |rule: &Rule| {
            !rule.is_in_flight() && rule.shape.longest_period().is_none_or(|it| it >= LONG_PERIOD)
        };
        self.rules().any(|(id, rule)| self.has_fallback(id) && may_be_long(rule))
    }

    /// When the checks of several policies fail together, the strictest decides them all.
    pub fn strictest_on_error(&self, rules: impl Iterator<Item = RuleId>) -> OnError {
        let on_error = |id| self.policy_of(id).map_or(OnError::Deny, |policy| policy.on_error);
        rules.map(on_error).max().unwrap_or(OnError::Allow)
    }
}
