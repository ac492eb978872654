//! The fields of a rule, as it is written.

use schemars::JsonSchema;
use serde::Deserialize;

use super::choice::DynamicSection;
use super::shapes::{OneOrMany, Text};
use crate::algorithm::Unit;
use crate::config::validated::rule::OnMissing;

/// One limit.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as { segment: [ip], limit: 5, period: 10s }")]
#[schemars(rename = "Rule")]
pub struct RuleSection {
    /// The rule's name is <policy id>.<id>. Default: the segments joined by +, or all.
    pub(super) id: Option<Text>,
    /// The attributes that tell counters apart. [] is one counter for everybody.
    pub(super) segment: OneOrMany<String>,
    /// With a sliding window: the attributes among whose values the counter's limit is divided
    /// fairly. What one does not use, the others can.
    pub(super) share: Option<OneOrMany<String>>,
    /// With `share`: how much a client gets beside others that want more; 1 to 1000000. Default: 1.
    pub(super) weight: Option<DynamicSection>,
    /// How long a request that this rule would refuse may be held for room; up to 60s. Default: 0.
    pub(super) wait: Option<DynamicSection>,
    /// What happens when an attribute of `segment` or `share` has no value. Default: ip.
    pub(super) on_missing: Option<OnMissing>,
    /// Default: sliding_window, or fixed_window with a calendar.
    pub(super) algorithm: Option<AlgorithmName>,
    /// 0 to 10^12, or unlimited. An amount such as $20.50 makes the rule count money.
    pub(super) limit: DynamicSection,
    /// 500ms, 10s, 5m, 1h, 7d, or a number of seconds; 1 ms to 366 days.
    pub(super) period: Option<DynamicSection>,
    /// In place of period: a fixed window on the boundaries of the calendar.
    pub(super) calendar: Option<Unit>,
    /// With `calendar: month`, the day from 1 to 31 on which a window starts. Default: 1.
    pub(super) renews: Option<DynamicSection>,
    /// The calendar's IANA time zone, such as Europe/Paris. Default: UTC.
    pub(super) zone: Option<DynamicSection>,
    /// What is admitted past the limit, with the header x-ratelimit-overage: a percentage such as
    /// 20%, an amount, or unlimited.
    pub(super) overage: Option<DynamicSection>,
    /// With a calendar: shares of the limit, such as 80%, whose crossing is logged once in a window.
    pub(super) notify: Option<OneOrMany<Text>>,
    /// How many tokens a token_bucket can save. Default: limit.
    pub(super) burst: Option<DynamicSection>,
    /// How many requests may wait in a leaky_bucket. Default: limit.
    pub(super) queue: Option<Text>,
    /// How long the in_flight slots of a dead Envoy stay taken; 1s to 1d. Default: 30s.
    pub(super) expire_after: Option<Text>,
    /// What one request spends. Default: 1, or for money without `settle`, the call's price.
    pub(super) cost: Option<DynamicSection>,
    /// What the request costs in the end, which can depend on the response. The difference from
    /// `cost` is given back or charged, even past the limit. Without a value, `cost` stands.
    pub(super) settle: Option<DynamicSection>,
    /// Upstream statuses, such as 2xx or 503, that give the charge back.
    pub(super) refund_on: Option<OneOrMany<Text>>,
    /// Upstream statuses that clear the counter.
    pub(super) reset_on: Option<OneOrMany<Text>>,
    /// How long a refusal by this rule locks its counter. In a list, each further ban takes the next
    /// duration, and the last repeats.
    pub(super) ban: Option<OneOrMany<Text>>,
    /// Lets a worker admit a busy client at once, from permits that it takes ahead. Never over the
    /// limit. For sliding and fixed windows, without `settle` or `reset_on`. A rule with `ban`
    /// always asks Redis.
    #[serde(default)]
    pub(super) prefetch: bool,
    /// Gives the rule headers of its own, such as x-ratelimit-remaining-tokens.
    pub(super) header_suffix: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Algorithm")]
pub enum AlgorithmName {
    SlidingWindow,
    FixedWindow,
    TokenBucket,
    LeakyBucket,
    InFlight,
}
