//! From a rule as it is written to a valid one.

use std::rc::Rc;

use serde_json::Value;

use super::rule_section::{AlgorithmName, RuleSection};
use super::shapes::{OneOrMany, Text, parse_or};
use super::values::status_range;
use crate::algorithm::{MAX_COUNT, MAX_PERIOD};
use crate::config::error::{ConfigError, Result, Within, ensure};
use crate::config::ids::PolicyId;
use crate::config::validated::amounts::{
    Amount, Cost, FinalCost, Limit, Period, duration, whole_number,
};
use crate::config::validated::attribute::{AttributeId, AttributeTable};
use crate::config::validated::dynamic::{Dynamic, Formula};
use crate::config::validated::prices::Prices;
use crate::config::validated::rule::{OnMissing, Rule, Shape, Statuses};
use crate::money::Measure;
use crate::time::Millis;

const MAX_NAME: usize = 128;
const MAX_BANS: usize = 16;

/// Ids go into Redis keys, metric names and headers unescaped.
pub fn check_id(id: &str) -> Result<()> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(is_plain);
    let expected =
        format_args!("expected up to 64 letters, digits, `_`, `-` and inner dots, found `{id}`");
    ensure(id.len() <= 64 && id.split('.').all(is_word), "id", expected)
}

/// Finds `from` or `by` in a field that takes neither. Serde would only say that it is a map.
pub fn check_constants(document: &Value) -> Result<()> {
    const CONSTANTS: &str = "algorithm ban calendar expire_after header_suffix id notify \
                             on_missing prefetch queue refund_on reset_on segment share";
    const MESSAGE: &str = "must be a constant; only limit, burst, cost, settle, overage, renews, \
                           zone, weight, wait and a sliding window's period can depend on an attribute";
    fn items<'a>(node: &'a Value, name: &str) -> impl Iterator<Item = (usize, &'a Value)> {
        node.get(name).and_then(Value::as_array).into_iter().flatten().enumerate()
    }
    let is_choice = |value: &Value| value.get("from").or(value.get("by")).is_some();
    for (policy_index, policy) in items(document, "policies") {
        for (rule_index, rule) in items(policy, "rules") {
            for field in CONSTANTS.split(' ') {
                let path = format_args!("policies[{policy_index}].rules[{rule_index}].{field}");
                ensure(!rule.get(field).is_some_and(is_choice), path, MESSAGE)?;
            }
        }
    }
    Ok(())
}

fn ban_lengths(section: OneOrMany<Text>) -> Result<Rc<[Millis]>> {
    let mut shortest = Millis(1);
    let lengths = section.convert(|Text(text)| {
        let length = duration(&text, Millis(1), MAX_PERIOD).within("")?;
        let grows = std::mem::replace(&mut shortest, length) <= length;
        ensure(grows, "", "is shorter than the ban before it").map(|()| length)
    })?;
    let expected = format_args!("expected 1 to {MAX_BANS} durations");
    ensure((1..=MAX_BANS).contains(&lengths.len()), "", expected)?;
    Ok(lengths.into())
}

fn header_suffix(written: &str) -> Result<String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    let is_word = (1..=64).contains(&written.len()) && written.bytes().all(is_plain);
    let expected =
        format_args!("expected a word such as `tokens`, without its first `-`, found `{written}`");
    ensure(is_word && !written.starts_with('-'), "", expected)?;
    Ok(written.to_ascii_lowercase())
}

/// Adds the attributes of these names to `known`, and gives the names back.
fn find_new(
    names: OneOrMany<String>,
    known: &mut Vec<AttributeId>,
    table: &AttributeTable,
) -> Result<Vec<String>> {
    names.convert(|name| {
        let attribute = table.find_of_request(&name).within("")?;
        ensure(!known.contains(&attribute), "", format_args!("repeats `{name}`"))?;
        known.push(attribute);
        Ok(name)
    })
}

impl RuleSection {
    pub fn validate(
        mut self,
        policy: PolicyId,
        policy_id: &str,
        table: &AttributeTable,
        prices: Option<&Prices>,
    ) -> Result<Rule> {
        let mut segment = Vec::new();
        let names = find_new(std::mem::take(&mut self.segment), &mut segment, table);
        let names = names.within("segment")?;
        find_new(self.share.clone().unwrap_or_default(), &mut segment, table).within("share")?;
        let has_attributes = !segment.is_empty();
        let share = segment.split_off(names.len());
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
        ensure(self.on_missing.is_none() || has_attributes, "on_missing", nothing_to_miss)?;

        let measure = self.measure();
        let limit = Dynamic::new(&self.limit, table, measure).within("limit")?;
        let shape = self.shape(&limit, table)?;
        let prices = self.pricing(&shape, prices)?;
        self.check_prefetch(&shape, prices.is_some())?;
        self.check_share(&share, &shape)?;
        let cost = Dynamic::optional(&self.cost, table, measure).within("cost")?;
        let mut settle = Dynamic::optional(&self.settle, table, measure).within("settle")?;
        let (mut settle_attributes, mut price_attributes) = (Vec::new(), Vec::new());
        if let Some(prices) = prices {
            let default = Formula::Constant(FinalCost(None).pack()).into();
            let (of, attribute) = (Dynamic::<FinalCost>::TYPE, prices.cost);
            settle = Some(Dynamic::typed(Formula::From { of, attribute, measure, default }));
            settle_attributes.push(prices.model);
            price_attributes.extend([prices.model, prices.prompt, prices.estimate]);
        }
        if let Some(settle) = &settle {
            AttributeId::add_new(&mut settle_attributes, &settle.attributes());
        }
        let overage = self.overage(&shape, table)?;
        let header_suffix = self.header_suffix.as_deref().map(header_suffix);
        Ok(Rule {
            name,
            policy,
            segment,
            share,
            weight: Dynamic::optional(&self.weight, table, Measure::Count).within("weight")?,
            wait: Dynamic::optional(&self.wait, table, Measure::Count).within("wait")?,
            on_missing: self.on_missing.unwrap_or(OnMissing::Ip),
            measure,
            limit,
            overage,
            shape,
            cost: cost.unwrap_or(Dynamic::fixed(Cost(1))),
            price_attributes,
            settle_attributes,
            settle,
            refund_on: statuses(self.refund_on).within("refund_on")?,
            reset_on: statuses(self.reset_on).within("reset_on")?,
            // Permits that other workers hold unspent would get a client banned below its limit.
            prefetch: self.prefetch && self.ban.is_none(),
            asks_for_prefetch: self.prefetch,
            ban: self.ban.map(ban_lengths).transpose().within("ban")?,
            header_suffix: header_suffix.transpose().within("header_suffix")?,
        })
    }

    fn check_prefetch(&self, shape: &Shape, is_priced: bool) -> Result<()> {
        let is_window = matches!(
            shape,
            Shape::SlidingWindow { .. } | Shape::FixedWindow { .. } | Shape::Calendar(_)
        );
        let problem = match self {
            Self { prefetch: false, .. } => return Ok(()),
            _ if !is_window => "needs a sliding or a fixed window",
            Self { settle: Some(_), .. } => {
                "does not go with `settle`, since permits taken ahead would know of no debt"
            }
            Self { reset_on: Some(_), .. } => {
                "does not go with `reset_on`, since permits taken ahead would outlast the reset"
            }
            _ if is_priced => "does not go with `prices`, since a call's cost is known only later",
            Self { overage: Some(_), .. } | Self { notify: Some(_), .. } => {
                "does not go with `overage` or `notify`, since permits taken ahead would count as used"
            }
            _ => return Ok(()),
        };
        Err(ConfigError::at("prefetch", problem))
    }

    fn check_share(&self, share: &[AttributeId], shape: &Shape) -> Result<()> {
        let problem = match self {
            Self { share: None, .. } => {
                return ensure(self.weight.is_none(), "weight", "needs `share`");
            }
            _ if share.is_empty() => "needs an attribute",
            _ if !matches!(shape, Shape::SlidingWindow { .. }) || shape.period().is_none() => {
                "needs a sliding window with a constant `period`"
            }
            Self { ban: Some(_), .. } | Self { reset_on: Some(_), .. } => {
                "does not go with `ban` or `reset_on`, which would act on all who share the counter"
            }
            Self { prefetch: true, .. } | Self { overage: Some(_), .. } => {
                "does not go with `prefetch` or `overage`, whose permits are nobody's share"
            }
            _ => return Ok(()),
        };
        Err(ConfigError::at("share", problem))
    }

    fn in_flight_shape(&self) -> Result<Shape> {
        for (field, is_given) in [
            ("period", self.period.is_some()),
            ("calendar", self.calendar.is_some()),
            ("settle", self.settle.is_some()),
            ("refund_on", self.refund_on.is_some()),
            ("reset_on", self.reset_on.is_some()),
        ] {
            let contradiction = "does not go with `algorithm: in_flight`, whose slots are free \
                                 when their streams end";
            ensure(!is_given, field, contradiction)?;
        }
        let expire_after = parse_or(self.expire_after.clone(), Millis::seconds(30), |text| {
            duration(text, Millis::seconds(1), Millis::DAY)
        });
        Ok(Shape::InFlight { expire_after: Period(expire_after.within("expire_after")?) })
    }

    fn shape(&self, limit: &Dynamic<Limit>, table: &AttributeTable) -> Result<Shape> {
        use AlgorithmName::{FixedWindow, InFlight, LeakyBucket, SlidingWindow, TokenBucket};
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
        let schedule = self.schedule(table)?;
        if is(InFlight) {
            return self.in_flight_shape();
        }
        ensure(self.expire_after.is_none(), "expire_after", "needs `algorithm: in_flight`")?;
        if let Some(schedule) = schedule {
            ensure(self.period.is_none(), "calendar", "takes the place of `period`; remove one")?;
            let is_fixed = self.algorithm.is_none() || is(FixedWindow);
            ensure(is_fixed, "calendar", "is a fixed window; remove `algorithm`")?;
            return Ok(Shape::Calendar(schedule));
        }

        let counts = limit.is_open() || limit.constants().any(|it| matches!(it, Limit::Of(1..)));
        let period = match &self.period {
            Some(period) => Dynamic::new(period, table, Measure::Count).within("period")?,
            None if !counts => Dynamic::fixed(Period(Millis::seconds(1))),
            None => {
                return Err(ConfigError::at("period", "is required, unless there is a `calendar`"));
            }
        };
        let constant = period.constant().ok_or_else(|| {
            ConfigError::at("period", "must be a constant, except in a sliding window")
        });
        Ok(match self.algorithm.unwrap_or(SlidingWindow) {
            SlidingWindow | InFlight => Shape::SlidingWindow { period },
            FixedWindow => Shape::FixedWindow { period: constant? },
            TokenBucket => {
                let burst = Dynamic::optional(&self.burst, table, self.measure());
                Shape::TokenBucket { period: constant?, burst: burst.within("burst")? }
            }
            LeakyBucket => {
                let queue = self.queue.as_ref().map(|Text(text)| whole_number(text, 0, MAX_COUNT));
                Shape::LeakyBucket { period: constant?, queue: queue.transpose().within("queue")? }
            }
        })
    }
}

fn statuses(section: Option<OneOrMany<Text>>) -> Result<Statuses> {
    let mut ranges = Vec::new();
    for range in section.unwrap_or_default().convert(|Text(text)| status_range(&text).within(""))? {
        // Without repeats there are a few hundred at most.
        if !ranges.contains(&range) {
            ranges.push(range);
        }
    }
    Ok(Statuses(ranges))
}
