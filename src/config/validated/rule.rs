//! One limit, and whom it counts.

use std::rc::Rc;

use schemars::JsonSchema;
use serde::Deserialize;

use std::ops::RangeInclusive;

use super::amounts::{Amount, Cost, Count, FinalCost, Limit, Period};
use super::attribute::AttributeId;
use super::cases::Cases;
use super::dynamic::Dynamic;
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

    /// Shows the visitor each amount that decides how much a client is allowed, with its field's name.
    pub fn visit_quota<'a>(&'a self, visitor: &mut impl AmountVisitor<'a>) {
        self.visit_counter(visitor);
        self.weight.iter().for_each(|it| visitor.visit("weight", it));
    }

    fn visit_counter<'a>(&'a self, visitor: &mut impl AmountVisitor<'a>) {
        visitor.visit("limit", &self.limit);
        self.overage.iter().for_each(|it| visitor.visit("overage", it));
        match &self.shape {
            Shape::SlidingWindow { period } => visitor.visit("period", period),
            Shape::TokenBucket { burst: Some(burst), .. } => visitor.visit("burst", burst),
            Shape::Calendar(Schedule { renews, zone, .. }) => {
                renews.iter().for_each(|it| visitor.visit("renews", it));
                zone.iter().for_each(|it| visitor.visit("zone", it));
            }
            _ => {}
        }
    }

    /// The same for all of its amounts.
    pub fn visit<'a>(&'a self, visitor: &mut impl AmountVisitor<'a>) {
        self.visit_quota(visitor);
        self.wait.iter().for_each(|it| visitor.visit("wait", it));
        visitor.visit("cost", &self.cost);
        self.settle.iter().for_each(|it| visitor.visit("settle", it));
    }

    /// The `cases` of all its amounts.
    pub(in crate::config) fn cases(&self) -> Vec<&Cases> {
        let mut cases = Vec::new();
        self.visit(&mut cases);
        cases
    }

    /// The attributes that decide how much a client is allowed.
    pub fn quota_attributes(&self) -> Vec<AttributeId> {
        let mut attributes = Vec::new();
        self.visit_quota(&mut attributes);
        attributes
    }

    /// The same without a tenant's weight, which Redis keeps.
    #[allow(dead_code, reason = "only the command needs it")]
    pub fn counter_attributes(&self) -> Vec<AttributeId> {
        let mut attributes = Vec::new();
        self.visit_counter(&mut attributes);
        attributes
    }

    /// Those that decide whether a request is admitted.
    pub(in crate::config) fn admission_attributes(&self) -> Vec<AttributeId> {
        let (quota, cost) = (self.quota_attributes(), self.cost.attributes());
        let wait = self.wait.as_ref().map(Dynamic::attributes).unwrap_or_default();
        [&*self.segment, &self.share, &quota, &wait, &cost, &self.price_attributes].concat()
    }

    pub fn attributes(&self) -> Vec<AttributeId> {
        [&*self.admission_attributes(), &self.settle_attributes].concat()
    }

    pub fn counts_by_ip_alone(&self) -> bool {
        self.segment == [AttributeId::IP] && self.share.is_empty()
    }
}

/// Gathers something from amounts of any type.
pub trait AmountVisitor<'a> {
    fn visit<T: Amount>(&mut self, field: &'static str, amount: &'a Dynamic<T>);
}

impl AmountVisitor<'_> for Vec<AttributeId> {
    fn visit<T: Amount>(&mut self, _: &'static str, amount: &Dynamic<T>) {
        self.extend(amount.attributes());
    }
}

impl<'a> AmountVisitor<'a> for Vec<&'a Cases> {
    fn visit<T: Amount>(&mut self, _: &'static str, amount: &'a Dynamic<T>) {
        self.extend(amount.cases());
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
