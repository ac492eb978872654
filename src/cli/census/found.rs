//! A key that belongs to one of the policy's rules.

use crate::algorithm::Quota;
use crate::cli::client::Client;
use crate::cli::given_values::describe;
use crate::cli::redis::{ban_check, counter_check};
use crate::config::{AttributeId, Config, Limit, Rule, RuleId};
use crate::policy::{Check, CounterKey, quota_with_limit};
use crate::request::Known;

/// What a key belongs to.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Counter,
    Ban,
    /// The window of a calendar before the one in the counter's own key.
    Previous,
}

pub struct Found<'a> {
    pub id: RuleId,
    pub rule: &'a Rule,
    pub counter: CounterKey,
    pub part: Part,
    pub values: Vec<(AttributeId, Known)>,
    pub client: Client<'a>,
    pub facts: &'a RuleFacts,
}

/// What is worked out once for all of a rule's keys.
pub struct RuleFacts {
    /// The attributes that lead to its quota.
    pub wanted: Vec<AttributeId>,
    /// Every limit that it states, in order.
    limits: Vec<u64>,
}

impl RuleFacts {
    pub fn new(rule: &Rule, config: &Config) -> Self {
        let chains =
            rule.counter_attributes().into_iter().flat_map(|it| config.attributes.chain(it));
        let stated = rule.limit.constants().filter_map(|it| match it {
            Limit::Of(limit) => Some(limit),
            Limit::Unlimited => None,
        });
        let mut limits: Vec<_> = stated.collect();
        limits.sort_unstable();
        Self { wanted: chains.collect(), limits }
    }
}

impl Found<'_> {
    /// The client's quota unless it is unlimited, and the check that reads the key.
    pub fn check(&self) -> Option<(Option<Quota>, Check)> {
        let (quota, check) =
            counter_check((self.id, self.rule), self.counter.clone(), &self.client.attributes)?;
        Some((quota, if self.part == Part::Ban { ban_check(&check, self.rule) } else { check }))
    }

    /// For a client whose limit is not known: the lowest of the rule's that its usage fits in. So a
    /// client that is being refused shows as full, and one on a large plan does not show as overfull.
    pub fn likely_quota(&self, used: u64) -> Option<Quota> {
        let with = |limit| quota_with_limit(self.rule, limit, &self.client.attributes, &mut ());
        let limits = &self.facts.limits;
        let too_low =
            limits.partition_point(|limit| with(*limit).is_some_and(|it| it.capacity() < used));
        with(*limits.get(too_low)?)
    }

    /// As the arguments of `status` and `reset`.
    pub fn describe(&self) -> String {
        describe(self.counter.tag(), &self.values, self.client.attributes.config)
    }
}
