//! One limit, and whom it counts.

use std::rc::Rc;

use schemars::JsonSchema;
use serde::Deserialize;

use std::ops::RangeInclusive;

use super::amounts::{Cost, Count, FinalCost, Limit, Period};
use super::attribute::AttributeId;
use super::cases::Cases;
use super::dynamic::{Dynamic, Formula};
use super::plan::{Overage, Schedule};
use super::sharing::{Wait, Weight};
use crate::config::ids::PolicyId;
use crate::money::Measure;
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
    Calendar(Schedule),
    TokenBucket { period: Period, burst: Option<Dynamic<Count>> },
    LeakyBucket { period: Period, queue: Option<u64> },
    InFlight { expire_after: Period },
}

impl Shape {
    /// Nothing if it differs between requests. A calendar has that of its longest window.
    pub fn period(&self) -> Option<Millis> {
        match self {
            Self::SlidingWindow { period } => period.constant().map(|it| it.0),
            Self::Calendar(schedule) => Some(schedule.unit.longest()),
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
    /// The attributes among whose values a counter's limit is divided.
    pub share: Vec<AttributeId>,
    pub weight: Option<Dynamic<Weight>>,
    pub wait: Option<Dynamic<Wait>>,
    pub on_missing: OnMissing,
    pub measure: Measure,
    pub limit: Dynamic<Limit>,
    pub overage: Option<Dynamic<Overage>>,
    pub shape: Shape,
    pub cost: Dynamic<Cost>,
    /// Those by which a request's price takes the place of `cost`. Empty in any other rule.
    pub price_attributes: Vec<AttributeId>,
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
    /// The attributes that tell its clients apart: those of `segment`, and then of `share`.
    pub fn identity(&self) -> impl Iterator<Item = AttributeId> {
        self.segment.iter().chain(&self.share).copied()
    }

    /// Whether the response's status can change its counter.
    pub fn reads_status(&self) -> bool {
        !self.refund_on.is_empty() || !self.reset_on.is_empty() || self.settle.is_some()
    }

    pub fn is_in_flight(&self) -> bool {
        matches!(self.shape, Shape::InFlight { .. })
    }

    /// Whether what the two count can be added up.
    #[allow(dead_code, reason = "only the command needs it")]
    pub fn counts_like(&self, other: &Self) -> bool {
        self.is_in_flight() == other.is_in_flight() && self.measure == other.measure
    }

    pub fn is_priced(&self) -> bool {
        !self.price_attributes.is_empty()
    }

    pub fn schedule(&self) -> Option<&Schedule> {
        if let Shape::Calendar(schedule) = &self.shape { Some(schedule) } else { None }
    }

    pub fn notify(&self) -> &[u16] {
        self.schedule().map_or(&[], |schedule| &schedule.notify)
    }

    /// The amounts that decide how much a counter allows, each with its field's name.
    fn counter_amounts(&self) -> Vec<Field<'_>> {
        let (period, burst) = match &self.shape {
            Shape::SlidingWindow { period } => (Some(&**period), None),
            Shape::TokenBucket { burst, .. } => (None, burst.as_deref()),
            _ => (None, None),
        };
        given(&[
            ("limit", Some(&self.limit)),
            ("overage", self.overage.as_deref()),
            ("period", period),
            ("burst", burst),
            ("renews", self.schedule().and_then(|it| it.renews.as_deref())),
            ("zone", self.schedule().and_then(|it| it.zone.as_deref())),
        ])
    }

    /// Those, and the ones that decide how a client gets its part of that.
    pub fn quota_amounts(&self) -> Vec<Field<'_>> {
        let turns = [("weight", self.weight.as_deref()), ("wait", self.wait.as_deref())];
        [self.counter_amounts(), given(&turns)].concat()
    }

    pub fn amounts(&self) -> Vec<Field<'_>> {
        let costs = [("cost", Some(&*self.cost)), ("settle", self.settle.as_deref())];
        [self.quota_amounts(), given(&costs)].concat()
    }

    /// The `cases` of all its amounts.
    pub(in crate::config) fn cases(&self) -> Vec<&Cases> {
        self.amounts().into_iter().flat_map(|(_, amount)| amount.cases()).collect()
    }

    /// The attributes that decide how much a counter allows.
    #[allow(dead_code, reason = "only the command needs it")]
    pub fn counter_attributes(&self) -> Vec<AttributeId> {
        attributes_of(self.counter_amounts())
    }

    /// Those that decide whether a request is admitted.
    pub(in crate::config) fn admission_attributes(&self) -> Vec<AttributeId> {
        let (quota, cost) = (attributes_of(self.quota_amounts()), self.cost.attributes());
        [&*self.segment, &self.share, &quota, &cost, &self.price_attributes].concat()
    }

    pub fn attributes(&self) -> Vec<AttributeId> {
        [&*self.admission_attributes(), &self.settle_attributes].concat()
    }

    pub fn counts_by_ip_alone(&self) -> bool {
        self.segment == [AttributeId::IP] && self.share.is_empty()
    }
}

/// An amount, after its field's name.
pub type Field<'a> = (&'static str, &'a Formula);

fn given<'a>(fields: &[(&'static str, Option<&'a Formula>)]) -> Vec<Field<'a>> {
    fields.iter().filter_map(|(name, amount)| Some((*name, (*amount)?))).collect()
}

fn attributes_of(fields: Vec<Field>) -> Vec<AttributeId> {
    fields.into_iter().flat_map(|(_, amount)| amount.attributes()).collect()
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
