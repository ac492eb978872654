//! A quota, with the names that the policy file uses.

use std::fmt::{self, Display};

use serde::Serialize;

use super::output::calendar_unit;
use crate::algorithm::{Algorithm, MAX_USED, Quota, Zone};
use crate::config::Period;
use crate::money::{Measure, Quantity};

#[derive(PartialEq, Serialize)]
pub struct ShownQuota {
    algorithm: &'static str,
    /// With what was granted.
    pub limit: Quantity,
    #[serde(skip_serializing_if = "Option::is_none")]
    granted: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    overage: Option<Overage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    period: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    renews: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    zone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expire_after: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    burst: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    queue: Option<u64>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Overage {
    Unlimited,
    #[serde(untagged)]
    Of(Quantity),
}

impl ShownQuota {
    pub fn new(quota: Quota, granted: u64, measure: Measure) -> Self {
        let Quota { algorithm, limit, period, overage, .. } = quota;
        let anchor = quota.calendar().and_then(|calendar| calendar.anchor);
        let plain = Self {
            algorithm: "fixed_window",
            limit: measure.of(limit + granted),
            granted: (granted > 0).then(|| measure.of(granted)),
            overage: (overage > 0).then(|| match quota.capacity() {
                MAX_USED => Overage::Unlimited,
                _ => Overage::Of(measure.of(overage)),
            }),
            period: Some(Period(period).to_string()),
            renews: anchor.map(|it| it.renews).filter(|day| *day > 1),
            zone: anchor.filter(|it| it.zone != Zone::UTC).map(|it| it.zone.to_string()),
            expire_after: None,
            burst: None,
            queue: None,
        };
        match algorithm {
            Algorithm::SlidingWindow => Self { algorithm: "sliding_window", ..plain },
            Algorithm::FixedWindow | Algorithm::Ban => plain,
            Algorithm::Calendar(it) => Self { period: Some(calendar_unit(it.unit)), ..plain },
            Algorithm::TokenBucket { burst } => {
                Self { algorithm: "token_bucket", burst: Some(measure.of(burst)), ..plain }
            }
            Algorithm::LeakyBucket { queue } => {
                Self { algorithm: "leaky_bucket", queue: Some(queue), ..plain }
            }
            Algorithm::InFlight => {
                Self { algorithm: "in_flight", period: None, expire_after: plain.period, ..plain }
            }
        }
    }
}

impl Display for ShownQuota {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = self.limit;
        match &self.period {
            _ if limit.amount == 0 && self.overage.is_none() => {
                return write!(out, "{limit} (refuses all)");
            }
            Some(period) => write!(out, "{limit} per {period}")?,
            None => write!(out, "{limit} in flight")?,
        }
        self.renews.map_or(Ok(()), |day| write!(out, " from day {day}"))?;
        self.zone.as_ref().map_or(Ok(()), |zone| write!(out, " in {zone}"))?;
        self.granted.map_or(Ok(()), |granted| write!(out, ", {granted} of it granted"))?;
        self.burst.map_or(Ok(()), |burst| write!(out, ", burst {burst}"))?;
        self.queue.map_or(Ok(()), |queue| write!(out, ", queue {queue}"))?;
        match self.overage {
            Some(Overage::Of(amount)) => write!(out, ", overage {amount}"),
            Some(Overage::Unlimited) => out.write_str(", overage unlimited"),
            None => Ok(()),
        }
    }
}
