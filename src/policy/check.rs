//! What one rule asks of one request.

use std::rc::Rc;

use super::key::CounterKey;
use crate::algorithm::Quota;
use crate::body::BodyProblem;
use crate::config::{AttributeId, RuleId};
use crate::time::Millis;

/// A cost to be spent from a counter.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Check {
    pub rule: RuleId,
    pub key: CounterKey,
    pub quota: Quota,
    pub cost: u64,
    pub ban: Option<Rc<Ban>>,
}

/// What a refusal starts, and what then refuses in the counter's place.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Ban {
    /// Where the ban is kept, as a counter that is full while it lasts.
    pub record: Check,
    pub lengths: Rc<[Millis]>,
}

impl Check {
    pub fn new(rule: RuleId, key: CounterKey, quota: Quota, cost: u64) -> Self {
        Self { rule, key, quota, cost, ban: None }
    }

    pub fn with_ban(mut self, lengths: Option<&Rc<[Millis]>>) -> Self {
        if let Some(lengths) = lengths {
            let record = Self::new(self.rule, self.key.of_ban(), Quota::BAN, 1);
            self.ban = Some(Rc::new(Ban { record, lengths: lengths.clone() }));
        }
        self
    }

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
    /// The body keeps this attribute from being read.
    BadBody(RuleId, AttributeId, BodyProblem),
    /// Redis gave no value that the rule's policy needs, and the request may not pass without it.
    Unavailable(RuleId),
}

impl Rejection {
    pub fn rule(self) -> RuleId {
        let (Self::Unauthorized(rule, _)
        | Self::BadCost(rule, _)
        | Self::BadBody(rule, ..)
        | Self::Unavailable(rule)) = self;
        rule
    }
}

/// Checks that are charged all together or not at all, unless a rule turns the request away first.
pub type Demand = Result<Vec<Check>, Rejection>;

#[derive(Clone, Debug, PartialEq)]
pub enum RuleResult {
    Check(Check),
    Reject(Rejection),
    /// This segment attribute has no value, and the rule skips such requests.
    Skip(AttributeId),
    /// The limit is `unlimited`, or the cost is 0 and final.
    Uncounted,
}
