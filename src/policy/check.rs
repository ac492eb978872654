//! What one rule asks of one request.

use std::rc::Rc;

use super::key::CounterKey;
use crate::algorithm::{Algorithm, Quota};
use crate::body::BodyProblem;
use crate::config::{AttributeId, RuleId};
use crate::time::Millis;

/// So that a reset or a ban takes effect within a second.
const MAX_LEASE: Millis = Millis::seconds(1);
/// A shorter one would be over before Redis has answered.
const MIN_LEASE: Millis = Millis(5);
/// A sliding window is longer by one lease, which takes this share of its rate at most.
const LEASES_PER_PERIOD: u64 = 50;

/// A cost to be spent from a counter.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Check {
    pub rule: RuleId,
    pub key: CounterKey,
    pub quota: Quota,
    pub cost: u64,
    pub ban: Option<Rc<Ban>>,
    /// With `prefetch`, how long after it was asked for a permit may still be spent. Otherwise zero.
    pub lease: Millis,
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
        Self { rule, key, quota, cost, ban: None, lease: Millis::ZERO }
    }

    /// A permit that Redis dates at `t` may be spent until `t + lease`, and must count for a period
    /// from then. So a sliding window keeps its permits for that much longer.
    pub fn with_prefetch(mut self, is_on: bool) -> Self {
        let lease = MAX_LEASE.min(self.quota.period / LEASES_PER_PERIOD);
        if is_on && lease >= MIN_LEASE {
            self.lease = lease;
            self.quota.period = self.quota.period + self.margin();
        }
        self
    }

    pub fn is_prefetched(&self) -> bool {
        self.lease > Millis::ZERO
    }

    /// How much longer than its rule's period the counter keeps a permit.
    pub fn margin(&self) -> Millis {
        if self.quota.algorithm == Algorithm::SlidingWindow { self.lease } else { Millis::ZERO }
    }

    /// As the policy has it, and as clients are told.
    pub fn stated_quota(&self) -> Quota {
        Quota { period: self.quota.period.saturating_sub(self.margin()), ..self.quota }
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
