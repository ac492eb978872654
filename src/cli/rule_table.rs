//! A policy's rules, one to a row.

use serde::Serialize;

use super::output::{amount, calendar_unit, rule_label, settle, table};
use crate::config::{Config, Period, Rule, Shape};

#[derive(Serialize)]
pub struct ShownRule {
    name: String,
    segment: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    share: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    weight: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    wait: Option<String>,
    algorithm: &'static str,
    limit: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    overage: Option<String>,
    period: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    renews: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    zone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    notify: Option<String>,
    cost: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    settle: Option<String>,
    shadow: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ban: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    prefetch: bool,
}

pub fn shown_rules(config: &Config) -> Vec<ShownRule> {
    config.rules().map(|(id, rule)| show(config, rule, config.is_shadow(id))).collect()
}

pub fn rule_table(rules: &[ShownRule]) -> String {
    let row = |rule: &ShownRule| {
        let name = rule_label(&rule.name, rule.shadow);
        let ban = if rule.ban.is_empty() {
            String::new()
        } else {
            format!(", ban {}", rule.ban.join(" "))
        };
        let segment = format!("[{}]", rule.segment.join(", "));
        let share = (!rule.share.is_empty()).then(|| format!("[{}]", rule.share.join(", ")));
        [
            name,
            with(&segment, &[("share", &share), ("weight", &rule.weight)]),
            rule.algorithm.to_owned(),
            with(&rule.limit, &[("overage", &rule.overage), ("notify", &rule.notify)]),
            with(
                &rule.period,
                &[("renews", &rule.renews), ("zone", &rule.zone), ("wait", &rule.wait)],
            ) + &ban
                + if rule.prefetch { ", prefetch" } else { "" },
            with(&rule.cost, &[("settle", &rule.settle)]),
        ]
    };
    let head = ["RULE", "SEGMENT", "ALGORITHM", "LIMIT", "PERIOD", "COST"];
    table(head, rules.iter().map(row))
}

fn with(first: &str, fields: &[(&str, &Option<String>)]) -> String {
    let stated = fields.iter().filter_map(|(name, it)| Some(format!("; {name} {}", it.as_ref()?)));
    first.to_owned() + &stated.collect::<String>()
}

fn show(config: &Config, rule: &Rule, shadow: bool) -> ShownRule {
    let (algorithm, period) = match &rule.shape {
        Shape::SlidingWindow { period } => ("sliding_window", amount(config, rule, period)),
        Shape::FixedWindow { period } => ("fixed_window", period.to_string()),
        Shape::Calendar(schedule) => ("fixed_window", calendar_unit(schedule.unit)),
        Shape::TokenBucket { period, .. } => ("token_bucket", period.to_string()),
        Shape::LeakyBucket { period, .. } => ("leaky_bucket", period.to_string()),
        Shape::InFlight { .. } => ("in_flight", "-".to_owned()),
    };
    let shares = Vec::from_iter(rule.notify().iter().map(|share| format!("{share}%")));
    ShownRule {
        name: rule.name.clone(),
        segment: config.segment_names(rule).into_iter().map(String::from).collect(),
        share: rule.share.iter().map(|id| config.attributes.name(*id).to_owned()).collect(),
        weight: rule.weight.as_ref().map(|it| amount(config, rule, it)),
        wait: rule.wait.as_ref().map(|it| amount(config, rule, it)),
        algorithm,
        limit: amount(config, rule, &rule.limit),
        overage: rule.overage.as_ref().map(|it| amount(config, rule, it)),
        period,
        renews: rule.schedule().and_then(|it| Some(amount(config, rule, it.renews.as_ref()?))),
        zone: rule.schedule().and_then(|it| Some(amount(config, rule, it.zone.as_ref()?))),
        notify: (!shares.is_empty()).then(|| shares.join(" ")),
        cost: match rule.is_priced() {
            true => "the estimate's price".to_owned(),
            false => amount(config, rule, &rule.cost),
        },
        settle: settle(config, rule),
        shadow,
        prefetch: rule.prefetch,
        ban: rule.ban.iter().flat_map(|it| it.iter()).map(|it| Period(*it).to_string()).collect(),
    }
}
