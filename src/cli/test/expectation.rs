//! What should become of a request, held against what did.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;

use super::messages::{length, status};
use super::outcome::{Outcome, names};
use crate::config::{
    Config, Named, OneOrMany, Period, PlainOr, Rule, RuleId, Text, quantity, share,
};
use crate::time::Millis;

pub type ExpectationSection = PlainOr<Kind, Details>;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Admitted,
    /// Admitted, and no enforced rule has counted it.
    Uncounted,
    Refused,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Details {
    outcome: Option<Kind>,
    refused_by: Option<OneOrMany<String>>,
    shadow_refused_by: Option<OneOrMany<String>>,
    status: Option<Text>,
    /// An empty list means that the header is absent.
    headers: Option<Named<OneOrMany<Text>>>,
    body_contains: Option<Text>,
    held_for: Option<Text>,
    /// By rule.
    used: Option<Named<Text>>,
    overage: Option<OneOrMany<String>>,
    /// Shares by rule.
    crossed: Option<Named<OneOrMany<Text>>>,
}

/// Never empty.
pub struct Expectation(Vec<Claim>);

enum Claim {
    Is(Kind),
    RefusedBy(RuleId),
    /// Just these, and so none at all if the list is empty.
    ShadowRefusedBy(Vec<RuleId>),
    Status(u16),
    Header(String, Vec<String>),
    BodyContains(String),
    HeldFor(Millis),
    Used(RuleId, u64),
    /// The rules that the upstream is told of.
    Overage(Vec<RuleId>),
    Crossed(RuleId, Vec<u16>),
}

impl Expectation {
    pub fn new(section: ExpectationSection, config: &Config) -> Result<Self> {
        let details = match section {
            PlainOr::Plain(kind) => Details { outcome: Some(kind), ..Details::default() },
            PlainOr::Map(details) => details,
        };
        let mut claims = Vec::from_iter(details.outcome.map(Claim::Is));
        if let Some(names) = details.refused_by {
            let rules = find_rules(names, false, config).context("refused_by")?;
            ensure!(!rules.is_empty(), "refused_by: is empty; for no refusal, expect `admitted`");
            claims.extend(rules.into_iter().map(Claim::RefusedBy));
        }
        if let Some(names) = details.shadow_refused_by {
            let rules = find_rules(names, true, config).context("shadow_refused_by")?;
            claims.push(Claim::ShadowRefusedBy(rules));
        }
        claims.extend(
            details.status.as_ref().map(status).transpose().context("status")?.map(Claim::Status),
        );
        for (name, values) in details.headers.map(|Named(it)| it).unwrap_or_default() {
            let values = values.into_vec().into_iter().map(|Text(it)| it).collect();
            claims.push(Claim::Header(name.to_ascii_lowercase(), values));
        }
        claims.extend(details.body_contains.map(|Text(it)| Claim::BodyContains(it)));
        if let Some(written) = &details.held_for {
            claims.push(Claim::HeldFor(length(Some(written), Millis::DAY).context("held_for")?));
        }
        for (name, Text(amount)) in details.used.map(|Named(it)| it).unwrap_or_default() {
            let (id, rule) = find_rule(&name, config).context("used")?;
            let amount = quantity(&amount, 0, rule.measure).map_err(|it| anyhow!("used: {it}"))?;
            claims.push(Claim::Used(id, amount));
        }
        if let Some(names) = details.overage {
            claims.push(Claim::Overage(find_rules(names, false, config).context("overage")?));
        }
        for (name, shares) in details.crossed.map(|Named(it)| it).unwrap_or_default() {
            let shares = shares.into_vec().into_iter().map(|Text(it)| share(&it));
            let shares = shares.collect::<Result<_, _>>().map_err(|it| anyhow!("crossed: {it}"))?;
            claims.push(Claim::Crossed(find_rule(&name, config).context("crossed")?.0, shares));
        }
        ensure!(
            !claims.is_empty(),
            "is empty; expected admitted, uncounted, refused or a map of fields"
        );
        Ok(Self(claims))
    }

    /// What was expected and what came, for the first claim that does not hold.
    pub fn miss(&self, outcome: &Outcome, config: &Config) -> Option<(String, String)> {
        self.0.iter().find_map(|claim| claim.miss(outcome, config))
    }
}

pub fn find_rule<'a>(name: &str, config: &'a Config) -> Result<(RuleId, &'a Rule)> {
    let found = config.rule_named(name);
    found.with_context(|| format!("the policy has no rule {name:?}; `slidegate check` lists them"))
}

fn find_rules(names: OneOrMany<String>, are_shadows: bool, config: &Config) -> Result<Vec<RuleId>> {
    let find = |name: String| {
        let (id, _) = find_rule(&name, config)?;
        let other = if are_shadows { "refused_by" } else { "shadow_refused_by" };
        ensure!(config.is_shadow(id) == are_shadows, "{name} goes under `{other}`");
        Ok(id)
    };
    let mut rules = names.into_vec().into_iter().map(find).collect::<Result<Vec<_>>>()?;
    rules.sort();
    rules.dedup();
    Ok(rules)
}

impl Claim {
    fn miss(&self, outcome: &Outcome, config: &Config) -> Option<(String, String)> {
        let in_short = || outcome.summary(config);
        let compared =
            |expected: String, found: String| (expected != found).then_some((expected, found));
        match self {
            Self::Is(kind) => {
                let (holds, word) = match kind {
                    Kind::Admitted => (outcome.reply.is_none(), "admitted"),
                    Kind::Uncounted => (
                        outcome.reply.is_none() && outcome.counting(config).is_empty(),
                        "admitted, and not counted",
                    ),
                    Kind::Refused => (outcome.is_refused(), "refused"),
                };
                (!holds).then(|| (word.to_owned(), in_short()))
            }
            Self::RefusedBy(rule) => (!outcome.refusing(false, config).contains(rule))
                .then(|| (format!("refused by {}", config.rule_name(*rule)), in_short())),
            Self::ShadowRefusedBy(rules) => {
                let shown =
                    |rules: &[RuleId]| format!("a shadow refusal by {}", names(rules, config));
                compared(shown(rules), shown(&outcome.refusing(true, config)))
            }
            Self::Status(status) => {
                (*status != outcome.status).then(|| (format!("status {status}"), in_short()))
            }
            Self::Header(name, values) => {
                let shown = |values: &[String]| match values {
                    [] => format!("no {}", name.escape_debug()),
                    _ => format!("{}: {}", name.escape_debug(), values.join(", ").escape_debug()),
                };
                let found = outcome.headers.iter().filter(|(it, _)| it == name);
                compared(shown(values), shown(&Vec::from_iter(found.map(|(_, it)| it.clone()))))
            }
            Self::BodyContains(part) => {
                let body = outcome.reply.as_ref().map(|reply| String::from_utf8_lossy(&reply.body));
                let found =
                    || body.as_ref().map_or_else(in_short, |body| format!("the body {body:?}"));
                (!body.as_ref().is_some_and(|it| it.contains(part)))
                    .then(|| (format!("a body with {part:?}"), found()))
            }
            Self::Used(rule, amount) => {
                let name = config.rule_name(*rule);
                let shown = |used| format!("{} used in {name}", config.measure(*rule).of(used));
                let found = outcome.used.iter().filter(|(it, _)| it == rule).map(|it| it.1).max();
                compared(shown(*amount), found.map_or_else(in_short, shown))
            }
            Self::Overage(rules) => {
                let shown = |rules: &[RuleId]| format!("overage in {}", names(rules, config));
                let is_named = |(_, rule): &(_, &Rule)| {
                    outcome.overage.iter().any(|it| it.split(", ").any(|it| it == rule.name))
                };
                let found = Vec::from_iter(config.rules().filter(is_named).map(|(id, _)| id));
                compared(
                    shown(rules),
                    if outcome.reply.is_some() { in_short() } else { shown(&found) },
                )
            }
            Self::Crossed(rule, shares) => {
                let shown = |shares: BTreeSet<u16>| {
                    let shares = Vec::from_iter(shares.iter().map(|share| format!("{share}%")));
                    format!("{} crosses [{}]", config.rule_name(*rule), shares.join(", "))
                };
                let found = outcome.crossings.iter().filter(|(it, _)| it == rule).map(|it| it.1);
                compared(shown(shares.iter().copied().collect()), shown(found.collect()))
            }
            Self::HeldFor(time) => {
                let shown = |time| format!("held for {}", Period(time));
                compared(shown(*time), shown(outcome.held_for))
            }
        }
    }
}
