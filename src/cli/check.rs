//! `slidegate check`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::Serialize;

use super::load::{PolicyFile, load};
use super::output::{Format, amount, calendar_unit, count, print, rule_label, table};
use crate::config::{Config, Password, Period, Rule, Shape, warnings};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  slidegate check policy.yaml
  slidegate check policy.yaml --strict    # for CI
  slidegate check policy.yaml --json | jq .warnings")]
pub struct Args {
    /// The policy file, in YAML or JSON
    file: PathBuf,
    /// Fail on a warning too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Checked {
    rules: Vec<ShownRule>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct ShownRule {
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

pub fn execute(args: &Args) -> Result<String> {
    let PolicyFile { tree, config } = load(&args.file)?;
    let rules = config.rules().map(|(id, rule)| show(&config, rule, config.is_shadow(id)));
    let mut warnings = warnings(&config, &tree);
    warnings.extend(password_newline(&config));
    let checked = Checked { rules: rules.collect(), warnings };
    let shown = args.format.show(&checked, |checked| {
        checked.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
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
                rule.settle
                    .iter()
                    .fold(rule.cost.clone(), |cost, it| format!("{cost}; settle {it}")),
            ]
        };
        let head = ["RULE", "SEGMENT", "ALGORITHM", "LIMIT", "PERIOD", "COST"];
        format!(
            "{}{} is valid: {}, {}\n",
            table(head, checked.rules.iter().map(row)),
            args.file.display(),
            count(checked.rules.len(), "rule", "rules"),
            count(checked.warnings.len(), "warning", "warnings"),
        )
    })?;
    if args.strict && !checked.warnings.is_empty() {
        print(&shown)?;
        bail!("--strict allows no warning");
    }
    Ok(shown)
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
        segment: rule.segment.iter().map(|id| config.attributes.name(*id).to_owned()).collect(),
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

fn password_newline(config: &Config) -> Option<String> {
    let Password::File(path) = config.redis.as_ref()?.connection.password.as_ref()? else {
        return None;
    };
    let text =
        "redis.password: the file ends with a newline, which Envoy sends as part of the password";
    std::fs::read(path).ok()?.ends_with(b"\n").then(|| text.to_owned())
}
