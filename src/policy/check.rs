//! What one rule asks of one request.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use siphasher::sip128::{Hasher128, SipHasher13};

use super::key::CounterKey;
use crate::algorithm::{Algorithm, Quota, Reading, Tenant};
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
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    pub rule: RuleId,
    pub key: CounterKey,
    pub quota: Quota,
    pub cost: u64,
    pub ban: Option<Rc<Ban>>,
    /// Set if the quota has a tenant.
    pub share: Option<Rc<ShareName>>,
    /// How long a request that it refuses may be held for room.
    pub wait: Millis,
    /// With `prefetch`, how long after it was asked for a permit may still be spent. Otherwise zero.
    pub lease: Millis,
    /// Whether it is one of the checks by `ip` alone that bound the guessing of keys. A 401 is
    /// charged in these, and their refusal tells the client nothing of any other rule.
    pub is_guard: bool,
    /// False if the upstream may have read the request otherwise. Its success is then no reason for
    /// `reset_on` to clear this counter.
    pub is_certain: bool,
}

/// By what a client can vary, which is much less to hash in a flood than all fields are.
impl Hash for Check {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let Quota { limit, period, tenant, .. } = self.quota;
        state.write(self.key.as_str().as_bytes());
        let numbers =
            [self.cost, limit, period.0, self.wait.0, tenant.map_or(0, |it| it.id ^ it.weight)];
        u64::hash_slice(&numbers, state);
    }
}

/// What a refusal starts, and what then refuses in the counter's place.
#[derive(Debug, PartialEq, Eq)]
pub struct Ban {
    /// Where the ban is kept, as a counter that is full while it lasts.
    pub record: Check,
    pub lengths: Rc<[Millis]>,
}

/// Where Redis keeps a tenant's share.
#[derive(Debug, PartialEq, Eq)]
pub struct ShareName {
    pub table: CounterKey,
    /// Written as a key's tag is.
    pub tenant: String,
}

impl Check {
    pub fn new(rule: RuleId, key: CounterKey, quota: Quota, cost: u64) -> Self {
        Self {
            rule,
            key,
            quota,
            cost,
            ban: None,
            share: None,
            wait: Millis::ZERO,
            lease: Millis::ZERO,
            is_guard: false,
            is_certain: true,
        }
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

    pub fn with_tenant(mut self, tenant: String, weight: u64) -> Self {
        let id = (SipHasher13::new().hash(tenant.as_bytes()).h1 >> 11) + 1;
        self.quota.tenant = Some(Tenant { id, weight });
        self.share = Some(Rc::new(ShareName { table: self.key.of_shares(), tenant }));
        self
    }

    /// Stands for its key and its quota: room under one tier's limit is none under another's. With a
    /// secret key in `hasher`, clients cannot choose values whose ids collide.
    pub fn room_id(&self, mut hasher: SipHasher13) -> u128 {
        // Through `dyn`, the module has one copy of the hasher and not one for each field.
        (self.key.as_str(), self.quota).hash(&mut (&mut hasher as &mut dyn Hasher));
        hasher.finish128().as_u128()
    }

    /// The key of its ban or its shares. No rule has both.
    pub fn companion(&self) -> Option<&CounterKey> {
        self.ban.as_ref().map(|ban| &ban.record.key).or(self.share.as_ref().map(|it| &it.table))
    }

    /// Becomes as strict as another check of the same counter is, in every respect.
    pub(super) fn tighten(&mut self, other: &Self) {
        let Quota { algorithm, limit, period, overage, .. } = other.quota;
        let capacity = self.quota.capacity().min(other.quota.capacity());
        if period > self.quota.period {
            (self.quota.period, self.lease) = (period, other.lease);
        }
        if other.quota.capacity() < self.quota.capacity() {
            self.quota.algorithm = algorithm;
        }
        (self.quota.limit, self.cost) = (self.quota.limit.min(limit), self.cost.max(other.cost));
        self.wait = self.wait.min(other.wait);
        if let Some((own, other)) = self.quota.tenant.as_mut().zip(other.quota.tenant) {
            own.weight = own.weight.min(other.weight);
        }
        if self.quota.overage + overage > 0 {
            self.quota.overage = capacity - self.quota.limit;
        }
    }

    /// With the cost that a counter which reads so has taken it to have.
    pub fn fitted(&self, reading: &Reading) -> Self {
        Self { cost: self.quota.fitted(self.cost, reading.granted), ..self.clone() }
    }

    pub fn exceeds_quota(&self) -> bool {
        self.quota.fitted(self.cost, 0) > self.quota.capacity()
    }

    /// Whether that is known without its counter, which on a calendar can have a grant.
    pub fn can_never_fit(&self) -> bool {
        self.exceeds_quota() && self.quota.calendar().is_none()
    }
}

/// A request that a rule turns away without counting it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rejection {
    /// This segment attribute has no value.
    Unauthorized(RuleId, AttributeId),
    /// This attribute should be a cost, and is not a number.
    BadCost(RuleId, AttributeId),
    /// The rule counts money, and the request's model has no price.
    Unpriced(RuleId),
    /// This attribute has more values than can be counted, or one on which servers differ.
    Ambiguous(RuleId, AttributeId),
    /// The body keeps this attribute from being read.
    BadBody(RuleId, AttributeId, BodyProblem),
    /// Redis gave no value that the rule's policy needs, and the request may not pass without it.
    Unavailable(RuleId),
}

impl Rejection {
    pub fn rule(self) -> RuleId {
        let (Self::Unauthorized(rule, _)
        | Self::BadCost(rule, _)
        | Self::Unpriced(rule)
        | Self::Ambiguous(rule, _)
        | Self::BadBody(rule, ..)
        | Self::Unavailable(rule)) = self;
        rule
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum RuleResult {
    Check(Check),
    Reject(Rejection),
    /// This segment attribute has no value, and the rule skips such requests.
    Skip(AttributeId),
    /// The limit is `unlimited`, the cost is 0 and final, or the model is free.
    Uncounted,
}
