//! A policy's rules, one to a row.

use serde::Serialize;

use super::output::{amount, calendar_unit, rule_label, table};
use crate::config::{Config, Period, Rule, Shape};

#[derive(Serialize)]
pub struct ShownRule {
    name: String,
    segment: Vec<String>,
    algorithm: &'static str,
    limit: String,
    period: String,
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
        [
            name,
            segment,
            rule.algorithm.to_owned(),
            rule.limit.clone(),
            rule.period.clone() + &ban + if rule.prefetch { ", prefetch" } else { "" },
            rule.settle.iter().fold(rule.cost.clone(), |cost, it| format!("{cost}; settle {it}")),
        ]
    };
    let head = ["RULE", "SEGMENT", "ALGORITHM", "LIMIT", "PERIOD", "COST"];
    table(head, rules.iter().map(row))
}

fn show(config: &Config, rule: &Rule, shadow: bool) -> ShownRule {
    let (algorithm, period) = match &rule.shape {
        Shape::SlidingWindow { period } => ("sliding_window", amount(config, period)),
        Shape::FixedWindow { period } => ("fixed_window", period.to_string()),
        Shape::Calendar(unit) => ("fixed_window", calendar_unit(*unit)),
        Shape::TokenBucket { period, .. } => ("token_bucket", period.to_string()),
        Shape::LeakyBucket { period, .. } => ("leaky_bucket", period.to_string()),
        Shape::InFlight { .. } => ("in_flight", "-".to_owned()),
    };
    ShownRule {
        name: rule.name.clone(),
        segment: config.segment_names(rule).into_iter().map(String::from).collect(),
        algorithm,
        limit: amount(config, &rule.limit),
        period,
        cost: amount(config, &rule.cost),
        settle: rule.settle.as_ref().map(|settle| amount(config, settle)),
        shadow,
        prefetch: rule.prefetch,
        ban: rule.ban.iter().flat_map(|it| it.iter()).map(|it| Period(*it).to_string()).collect(),
    }
}
