//! One limit, and whom it counts.

use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::Deserialize;

use super::amounts::{Cost, Count, Limit, Period, whole_number};
use super::attribute::{AttributeId, AttributeTable};
use super::dynamic::{Dynamic, DynamicSection};
use super::error::{ConfigError, Result, Within, ensure};
use super::ids::PolicyId;
use super::shapes::{OneOrMany, Text};
use crate::algorithm::{Calendar, MAX_COUNT};
use crate::time::Millis;

const MAX_NAME: usize = 128;

/// One limit.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as { segment: [ip], limit: 5, period: 10s }")]
#[schemars(rename = "Rule")]
pub struct RuleSection {
    /// The rule's name is <policy id>.<id>. Default: the segments joined by +, or all.
    id: Option<Text>,
    /// The attributes that tell counters apart. [] is one counter for everybody.
    segment: OneOrMany<String>,
    /// What happens when a segment attribute has no value. Default: ip.
    on_missing: Option<OnMissing>,
    /// Default: sliding_window, or fixed_window with a calendar.
    algorithm: Option<AlgorithmName>,
    /// 0 to 10^12, or unlimited.
    limit: DynamicSection,
    /// 500ms, 10s, 5m, 1h, 7d, or a number of seconds; 1 ms to 366 days.
    period: Option<DynamicSection>,
    /// In place of period: a fixed window on the boundaries of the UTC calendar.
    calendar: Option<Calendar>,
    /// How many tokens a token_bucket can save. Default: limit.
    burst: Option<DynamicSection>,
    /// How many requests may wait in a leaky_bucket. Default: limit.
    queue: Option<Text>,
    /// What one request spends. Default: 1.
    cost: Option<DynamicSection>,
    /// Upstream statuses, such as 2xx or 503, that give the charge back.
    refund_on: Option<OneOrMany<Text>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Algorithm")]
enum AlgorithmName {
    SlidingWindow,
    FixedWindow,
    TokenBucket,
    LeakyBucket,
}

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
    pub refund_on: Vec<RangeInclusive<u16>>,
}

impl Rule {
    pub fn refunds_on(&self, status: u16) -> bool {
        self.refund_on.iter().any(|statuses| statuses.contains(&status))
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

    pub fn attributes(&self) -> Vec<AttributeId> {
        [self.segment.clone(), self.quota_attributes(), self.cost.attributes()].concat()
    }
}

/// Ids go into Redis keys, metric names and headers unescaped.
pub fn check_id(id: &str) -> Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(is_plain);
    let expected =
        format_args!("expected up to 64 letters, digits, `_`, `-` and inner dots, found `{id}`");
    ensure(id.len() <= 64 && id.split('.').all(is_word), "id", expected)
}

fn statuses(text: &str) -> std::result::Result<RangeInclusive<u16>, String> {
    let range = match text.to_ascii_lowercase().strip_suffix("xx") {
        Some(class) => whole_number(class, 1, 5).map(|class| (class * 100, class * 100 + 99)),
        None => whole_number(text, 100, 599).map(|status| (status, status)),
    };
    range
        .map(|(first, last)| first as u16..=last as u16)
        .map_err(|_| format!("expected a status such as `503` or `2xx`, found `{text}`"))
}

impl RuleSection {
    pub fn validate(
        mut self,
        policy: PolicyId,
        policy_id: &str,
        table: &AttributeTable,
    ) -> Result<Rule> {
        let mut segment = Vec::new();
        let add = |name: String| {
            let attribute = table.find(&name).within("")?;
            ensure(!segment.contains(&attribute), "", format_args!("repeats `{name}`"))?;
            segment.push(attribute);
            Ok(name)
        };
        let names = std::mem::take(&mut self.segment).convert(add).within("segment")?;
        let id = match self.id.take() {
            Some(Text(id)) => check_id(&id).map(|()| id)?,
            None if names.is_empty() => "all".to_owned(),
            None => names.join("+"),
        };
        let name = format!("{policy_id}.{id}");
        let too_long =
            format_args!("the name is longer than {MAX_NAME} characters; give a short `id`");
        ensure(name.len() <= MAX_NAME, "", too_long)?;
        let nothing_to_miss = "does nothing with `segment: []`";
        ensure(self.on_missing.is_none() || !segment.is_empty(), "on_missing", nothing_to_miss)?;

        let limit = std::mem::replace(&mut self.limit, DynamicSection::Plain(Text(String::new())));
        let limit = Dynamic::new(limit, table).within("limit")?;
        let shape = self.take_shape(&limit, table)?;
        let cost =
            self.cost.map_or(Ok(Dynamic::Constant(Cost(1))), |cost| Dynamic::new(cost, table));
        let refund_on = self.refund_on.unwrap_or_default();
        Ok(Rule {
            name,
            policy,
            segment,
            on_missing: self.on_missing.unwrap_or(OnMissing::Ip),
            limit,
            shape,
            cost: cost.within("cost")?,
            refund_on: refund_on
                .convert(|Text(text)| statuses(&text).within(""))
                .within("refund_on")?,
        })
    }

    fn take_shape(&mut self, limit: &Dynamic<Limit>, table: &AttributeTable) -> Result<Shape> {
        use AlgorithmName::{FixedWindow, LeakyBucket, SlidingWindow, TokenBucket};
        let is = |algorithm| self.algorithm == Some(algorithm);
        ensure(
            self.burst.is_none() || is(TokenBucket),
            "burst",
            "needs `algorithm: token_bucket`",
        )?;
        ensure(
            self.queue.is_none() || is(LeakyBucket),
            "queue",
            "needs `algorithm: leaky_bucket`",
        )?;
        if let Some(unit) = self.calendar {
            ensure(self.period.is_none(), "calendar", "takes the place of `period`; remove one")?;
            let is_fixed = self.algorithm.is_none() || is(FixedWindow);
            ensure(is_fixed, "calendar", "is a fixed window; remove `algorithm`")?;
            return Ok(Shape::Calendar(unit));
        }

        let counts = |part: &Dynamic<Limit>| match part {
            Dynamic::Constant(limit) => matches!(limit, Limit::Of(1..)),
            Dynamic::From { .. } => true,
            Dynamic::By { .. } => false,
        };
        let period = match self.period.take() {
            Some(period) => Dynamic::new(period, table).within("period")?,
            None if !limit.parts().into_iter().any(counts) => {
                Dynamic::Constant(Period(Millis::seconds(1)))
            }
            None => {
                return Err(ConfigError::at("period", "is required, unless there is a `calendar`"));
            }
        };
        let constant = period.constant().ok_or_else(|| {
            ConfigError::at("period", "must be a constant, except in a sliding window")
        });
        Ok(match self.algorithm.unwrap_or(SlidingWindow) {
            SlidingWindow => Shape::SlidingWindow { period },
            FixedWindow => Shape::FixedWindow { period: constant? },
            TokenBucket => {
                let burst = self.burst.take().map(|burst| Dynamic::new(burst, table));
                Shape::TokenBucket { period: constant?, burst: burst.transpose().within("burst")? }
            }
            LeakyBucket => {
                let queue = self.queue.take().map(|Text(text)| whole_number(&text, 0, MAX_COUNT));
                Shape::LeakyBucket { period: constant?, queue: queue.transpose().within("queue")? }
            }
        })
    }
}
