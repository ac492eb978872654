//! The fields of a rule that follow a customer's plan: money, its calendar, and overage.

use super::choice::DynamicSection;
use super::rule_section::RuleSection;
use super::shapes::Text;
use crate::algorithm::Unit;
use crate::config::error::{ConfigError, Result, Within, ensure};
use crate::config::validated::attribute::AttributeTable;
use crate::config::validated::dynamic::Dynamic;
use crate::config::validated::plan::{Overage, Schedule, share};
use crate::config::validated::prices::Prices;
use crate::config::validated::rule::Shape;
use crate::money::Measure;
use crate::order::sort;

impl RuleSection {
    pub(super) fn measure(&self) -> Measure {
        let others = [&self.burst, &self.cost, &self.settle, &self.overage].into_iter().flatten();
        let is_money = others.chain([&self.limit]).any(DynamicSection::has_dollars);
        if is_money { Measure::Money } else { Measure::Count }
    }

    /// The prices, if the rule charges by them.
    pub(super) fn pricing<'a>(
        &self,
        shape: &Shape,
        prices: Option<&'a Prices>,
    ) -> Result<Option<&'a Prices>> {
        let is_money = self.measure() == Measure::Money;
        let counts_requests = matches!(shape, Shape::LeakyBucket { .. } | Shape::InFlight { .. });
        ensure(!is_money || !counts_requests, "algorithm", "counts requests, and not money")?;
        if !is_money || self.cost.is_some() || self.settle.is_some() {
            return Ok(None);
        }
        let missing = "counts money, so it needs the top-level `prices`, a `cost` or `settle`";
        prices.map(Some).ok_or_else(|| ConfigError::at("", missing))
    }

    /// Nothing without a `calendar`.
    pub(super) fn schedule(&self, table: &AttributeTable) -> Result<Option<Schedule>> {
        let is_monthly = self.calendar == Some(Unit::Month);
        ensure(self.renews.is_none() || is_monthly, "renews", "needs `calendar: month`")?;
        let Some(unit) = self.calendar else {
            ensure(self.zone.is_none(), "zone", "needs a `calendar`")?;
            return ensure(self.notify.is_none(), "notify", "needs a `calendar`").map(|()| None);
        };
        let shares = self.notify.clone().unwrap_or_default();
        let mut notify = shares.convert(|Text(it)| share(&it).within("")).within("notify")?;
        sort(&mut notify);
        notify.dedup();
        Ok(Some(Schedule {
            unit,
            renews: Dynamic::optional(&self.renews, table, Measure::Count).within("renews")?,
            zone: Dynamic::optional(&self.zone, table, Measure::Count).within("zone")?,
            notify,
        }))
    }

    pub(super) fn overage(
        &self,
        shape: &Shape,
        table: &AttributeTable,
    ) -> Result<Option<Dynamic<Overage>>> {
        let is_bucket = matches!(shape, Shape::TokenBucket { .. } | Shape::LeakyBucket { .. });
        let advice = "does not go with a bucket; raise its `burst` or `queue`";
        ensure(self.overage.is_none() || !is_bucket, "overage", advice)?;
        Dynamic::optional(&self.overage, table, self.measure()).within("overage")
    }
}
