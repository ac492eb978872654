//! What one rule asks of one request.

use super::amount::{BadValue, resolve, resolve_cost};
use super::key::CounterKey;
use crate::algorithm::{Algorithm, Quota};
use crate::config::{AttributeId, Cost, Limit, OnMissing, Rule, RuleId, Shape};
use crate::request::Attributes;

/// A cost to be spent from a counter.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Check {
    pub rule: RuleId,
    pub key: CounterKey,
    pub quota: Quota,
    pub cost: u64,
    pub shadow: bool,
}

impl Check {
    pub fn can_never_fit(&self) -> bool {
        self.cost > self.quota.capacity()
    }
}

/// A request that a rule turns away without counting it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rejection {
    /// This segment attribute has no value.
    Unauthorized(RuleId, AttributeId),
    /// This attribute should be a cost, and is not a number.
    BadCost(RuleId, AttributeId),
}

impl Rejection {
    pub fn rule(self) -> RuleId {
        let (Self::Unauthorized(rule, _) | Self::BadCost(rule, _)) = self;
        rule
    }
}

#[derive(Debug, PartialEq)]
pub enum RuleResult {
    Check(Check),
    Reject(Rejection),
    /// This segment attribute has no value, and the rule skips such requests.
    Skip(AttributeId),
    /// The limit is `unlimited`, or the cost is 0.
    Uncounted,
}

pub fn apply_rule(
    id: RuleId,
    rule: &Rule,
    attributes: &Attributes,
    bad: &mut Vec<BadValue>,
) -> RuleResult {
    let key = match CounterKey::new(rule, attributes) {
        Ok(key) => key,
        Err(missing) if rule.on_missing == OnMissing::Skip => return RuleResult::Skip(missing),
        Err(missing) => return RuleResult::Reject(Rejection::Unauthorized(id, missing)),
    };
    let Some(quota) = resolve_quota(rule, attributes, bad) else { return RuleResult::Uncounted };
    let cost = match resolve_cost(&rule.cost, attributes, bad) {
        Ok(Cost(0)) if quota.limit > 0 => return RuleResult::Uncounted,
        Ok(Cost(cost)) => cost.max(1),
        Err(attribute) => return RuleResult::Reject(Rejection::BadCost(id, attribute)),
    };
    RuleResult::Check(Check { rule: id, key, quota, cost, shadow: attributes.config.is_shadow(id) })
}

/// Nothing if the limit is `unlimited`.
pub fn resolve_quota(
    rule: &Rule,
    attributes: &Attributes,
    bad: &mut Vec<BadValue>,
) -> Option<Quota> {
    let Limit::Of(limit) = resolve(&rule.limit, attributes, bad) else { return None };
    let (algorithm, period) = match &rule.shape {
        Shape::SlidingWindow { period } => {
            (Algorithm::SlidingWindow, resolve(period, attributes, bad).0)
        }
        Shape::FixedWindow { period } => (Algorithm::FixedWindow, period.0),
        Shape::Calendar(unit) => (Algorithm::Calendar(*unit), unit.longest()),
        Shape::TokenBucket { period, burst } => {
            let burst = burst.as_ref().map_or(limit, |burst| resolve(burst, attributes, bad).0);
            (Algorithm::TokenBucket { burst }, period.0)
        }
        Shape::LeakyBucket { period, queue } => {
            (Algorithm::LeakyBucket { queue: queue.unwrap_or(limit) }, period.0)
        }
    };
    Some(Quota { algorithm, limit, period })
}
