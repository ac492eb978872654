//! A key that belongs to one of the policy's rules.

use super::owner;
use super::report::Holder;
use crate::algorithm::{MAX_COUNT, Quota};
use crate::cli::client::{Client, Known};
use crate::cli::redis::{ban_check, unbounded};
use crate::config::{AttributeId, Rule, RuleId};
use crate::policy::{Check, CounterKey, Trace, quota_with_limit, resolve_quota};

pub struct Found<'a> {
    pub id: RuleId,
    pub rule: &'a Rule,
    pub counter: CounterKey,
    /// Whether the key is that of the counter's ban.
    pub is_ban: bool,
    pub values: Vec<(AttributeId, Known)>,
    pub client: Client<'a>,
    /// The attributes that lead to the rule's quota.
    pub wanted: &'a [AttributeId],
}

impl Found<'_> {
    /// The client's quota unless it is unlimited, and the check that reads the key.
    pub fn check(&self) -> Option<(Option<Quota>, Check)> {
        let (attributes, trace) = (&self.client.attributes, &mut Trace::default());
        let quota = resolve_quota(self.rule, attributes, trace);
        let read_by = match quota.filter(|it| it.limit > 0) {
            Some(quota) => quota,
            None => unbounded(quota_with_limit(self.rule, MAX_COUNT, attributes, trace)?),
        };
        let check =
            Check::new(self.id, self.counter.clone(), read_by, 1).with_prefetch(self.rule.prefetch);
        Some((quota, if self.is_ban { ban_check(&check, self.rule) } else { check }))
    }

    pub fn holder(&self) -> Holder {
        let config = self.client.attributes.config;
        Holder {
            rule: self.rule.name.clone(),
            shadow: config.is_shadow(self.id),
            client: owner::describe(self.counter.tag(), &self.values, config),
            key: self.counter.as_str().to_owned(),
        }
    }
}
