//! One limit, and whom it counts.

use std::rc::Rc;

use schemars::JsonSchema;
use serde::Deserialize;

use std::ops::RangeInclusive;

use super::amounts::{Cost, Count, FinalCost, Limit, Period};
use super::attribute::AttributeId;
use super::cases::Cases;
use super::dynamic::Dynamic;
use crate::algorithm::Calendar;
use crate::config::ids::PolicyId;
use crate::time::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnMissing {
    /// Count by client IP, apart from the real values.
    Ip,
    /// The rule does not apply.
    Skip,
    /// All such requests share one counter.
    Shared,
    /// Answer 401.
    Unauthorized,
}

/// An algorithm with the fields that only it takes.
#[derive(Debug)]
pub enum Shape {
    SlidingWindow { period: Dynamic<Period> },
    FixedWindow { period: Period },
    Calendar(Calendar),
    TokenBucket { period: Period, burst: Option<Dynamic<Count>> },
    LeakyBucket { period: Period, queue: Option<u64> },
    InFlight { expire_after: Period },
}

impl Shape {
    /// Nothing if it differs between requests. A calendar has that of its longest window.
    pub fn period(&self) -> Option<Millis> {
        match self {
            Self::SlidingWindow { period } => period.constant().map(|it| it.0),
            Self::Calendar(unit) => Some(unit.longest()),
            Self::FixedWindow { period }
            | Self::TokenBucket { period, .. }
            | Self::LeakyBucket { period, .. }
            | Self::InFlight { expire_after: period } => Some(period.0),
        }
    }

    /// Of any request. Nothing if an attribute gives the period.
    pub fn longest_period(&self) -> Option<Millis> {
        match self {
            Self::SlidingWindow { period } if period.is_open() => None,
            Self::SlidingWindow { period } => period.constants().map(|it| it.0).max(),
            _ => self.period(),
        }
    }
}

#[derive(Debug)]
pub struct Rule {
    pub name: String,
    pub policy: PolicyId,
    pub segment: Vec<AttributeId>,
    pub on_missing: OnMissing,
    pub limit: Dynamic<Limit>,
    pub shape: Shape,
    pub cost: Dynamic<Cost>,
    pub settle: Option<Dynamic<FinalCost>>,
    /// Those that `settle` reads, each once.
    pub settle_attributes: Vec<AttributeId>,
    pub refund_on: Statuses,
    pub reset_on: Statuses,
    /// The length of the first ban, the second and so on. Never empty.
    pub ban: Option<Rc<[Millis]>>,
    pub prefetch: bool,
    /// As the policy has it, for `check`.
    pub(in crate::config) asks_for_prefetch: bool,
    /// In lower case.
    pub header_suffix: Option<String>,
}

impl Rule {
    /// Whether the response's status can change its counter.
    pub fn reads_status(&self) -> bool {
        !self.refund_on.is_empty() || !self.reset_on.is_empty() || self.settle.is_some()
    }

    pub fn is_in_flight(&self) -> bool {
        matches!(self.shape, Shape::InFlight { .. })
    }

    /// The `cases` of all its amounts.
    pub(in crate::config) fn cases(&self) -> Vec<&Cases> {
        let of_shape = match &self.shape {
            Shape::SlidingWindow { period } => period.cases(),
            Shape::TokenBucket { burst: Some(burst), .. } => burst.cases(),
            _ => Vec::new(),
        };
        let of_settle = self.settle.as_ref().map(Dynamic::cases).unwrap_or_default();
        [self.limit.cases(), of_shape, self.cost.cases(), of_settle].concat()
    }

    /// The attributes that decide how much the counter allows.
    pub fn quota_attributes(&self) -> Vec<AttributeId> {
        let mut attributes = self.limit.attributes();
        match &self.shape {
            Shape::SlidingWindow { period } => attributes.extend(period.attributes()),
            Shape::TokenBucket { burst: Some(burst), .. } => attributes.extend(burst.attributes()),
            _ => {}
        }
        attributes
    }

    /// Those that decide whether a request is admitted.
    pub(in crate::config) fn admission_attributes(&self) -> Vec<AttributeId> {
        [&*self.segment, &self.quota_attributes(), &self.cost.attributes()].concat()
    }

    pub fn attributes(&self) -> Vec<AttributeId> {
        [&*self.admission_attributes(), &self.settle_attributes].concat()
    }

    pub fn counts_by_ip_alone(&self) -> bool {
        self.segment == [AttributeId::IP]
    }
}

/// The HTTP statuses that a rule lists.
#[derive(Debug)]
pub struct Statuses(pub(in crate::config) Vec<RangeInclusive<u16>>);

impl Statuses {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, status: u16) -> bool {
        self.0.iter().any(|statuses| statuses.contains(&status))
    }
}
