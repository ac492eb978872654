//! What the evaluator makes of a request, in words. Nothing here looks at a policy's conditions or amounts.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::algorithm::Tenant;
use crate::cli::output::{lines, settle};
use crate::cli::shown_quota::ShownQuota;
use crate::config::{AttributeId, Config, Enforcement, Period, Policy, Rule, RuleId};
use crate::money::Quantity;
use crate::policy::reasons::{Choice, choices, why_not};
use crate::policy::{BadValue, Evaluator, Inquiry, Lookup, Plan, Rejection, RuleResult, Trace};
use crate::request::Attributes;
use crate::time::Millis;

#[derive(Serialize)]
pub struct Explanation {
    policies: Vec<ShownPolicy>,
    /// On `quota_path`, the rules that the answer lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    quota: Option<Vec<String>>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct ShownPolicy {
    id: String,
    shadow: bool,
    applies: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    rules: Vec<ShownRule>,
}

#[derive(PartialEq, Serialize)]
struct ShownRule {
    name: String,
    #[serde(flatten)]
    effect: Effect,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    choices: Vec<ShownChoice>,
}

#[derive(PartialEq, Serialize)]
#[serde(untagged)]
enum Effect {
    Counts {
        key: String,
        #[serde(flatten)]
        quota: Box<ShownQuota>,
        #[serde(skip_serializing_if = "Option::is_none")]
        currency: Option<&'static str>,
        cost: Quantity,
        fits: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        settle: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        ban: Option<ShownBan>,
        #[serde(skip_serializing_if = "Option::is_none")]
        share: Option<Box<ShownTenant>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        wait: Option<String>,
    },
    DoesNotCount {
        reason: String,
    },
}

#[derive(PartialEq, Serialize)]
struct ShownBan {
    key: String,
    lengths: Vec<String>,
}

#[derive(PartialEq, Serialize)]
struct ShownTenant {
    tenant: String,
    weight: u64,
}

#[derive(PartialEq, Serialize)]
struct ShownChoice {
    field: &'static str,
    by: String,
    value: Option<String>,
    /// Null if the default was taken.
    case: Option<String>,
}

impl Explanation {
    pub fn new(evaluator: &Evaluator, mut attributes: Attributes) -> Self {
        let Some(inquiry) = Inquiry::of(&mut attributes) else {
            return Self::of_policies(evaluator, &attributes);
        };
        let mut bad_values = Vec::new();
        let (config, checks) =
            (attributes.config, inquiry.plan(&attributes, &mut bad_values).enforced.checks);
        let shown =
            checks.iter().filter(|it| config.policy_of(it.rule).is_some_and(Policy::shows_quotas));
        let names = shown.map(|check| config.rule_name(check.rule).to_owned());
        let notes = notes(&inquiry.lookups(&attributes), &bad_values, &attributes);
        Self { policies: Vec::new(), quota: Some(names.collect()), notes }
    }

    fn of_policies(evaluator: &Evaluator, attributes: &Attributes) -> Self {
        let config = attributes.config;
        let mut trace = Recorder { attributes, rules: Vec::new(), bad_values: Vec::new() };
        let plan = evaluator.plan(attributes, &mut trace);
        let mut policies = Vec::from_iter(config.policies().map(|(_, policy)| ShownPolicy {
            id: policy.id.clone(),
            shadow: policy.is_shadow(),
            applies: false,
            reason: None,
            rules: Vec::new(),
        }));
        // A policy is there once for each reading of the request. It applies if it does under any.
        for (id, result, choices) in trace.rules {
            let (name, effect) =
                (config.rule_name(id).to_owned(), effect(id, result, &plan, config));
            let rule = ShownRule { name, effect, choices };
            let policy = config.rule(id).and_then(|rule| policies.get_mut(rule.policy.index()));
            if let Some(policy) = policy.filter(|policy| !policy.rules.contains(&rule)) {
                policy.applies = true;
                policy.rules.push(rule);
            }
        }
        for (shown, (_, policy)) in policies.iter_mut().zip(config.policies()) {
            shown.reason = (!shown.applies).then(|| show_miss(policy, attributes));
        }
        let notes = notes(&evaluator.lookups(attributes), &trace.bad_values, attributes);
        Self { policies, quota: None, notes }
    }

    pub fn text(&self) -> String {
        let mut out = Vec::from_iter(self.quota.as_ref().map(|rules| {
            format!("quota_path answers, spends nothing, and lists [{}]", rules.join(", "))
        }));
        for ShownPolicy { id, shadow, reason, rules, .. } in &self.policies {
            out.push(match reason {
                Some(reason) => format!("{id} does not apply, because {reason}"),
                None => format!("{id} applies{}", if *shadow { " as a shadow" } else { "" }),
            });
            out.extend(rules.iter().flat_map(ShownRule::lines));
        }
        lines(out.into_iter().chain(self.notes.iter().map(|note| format!("note: {note}"))))
    }
}

impl ShownRule {
    fn lines(&self) -> Vec<String> {
        let mut lines = match &self.effect {
            Effect::Counts { key, quota, cost, fits, settle, ban, share, wait, .. } => {
                let never = if *fits { "" } else { ", which can never fit" };
                let ban = ban.iter().map(|ShownBan { key, lengths }| {
                    format!("ban {}, key {}", lengths.join(" then "), key.escape_debug())
                });
                let counter =
                    [format!("{quota}, cost {cost}{never}"), format!("key {}", key.escape_debug())];
                let settle = settle.iter().map(|settle| format!("settle {settle}"));
                let share = share
                    .iter()
                    .map(|it| format!("shared, as {} with weight {}", it.tenant, it.weight));
                let wait = wait.iter().map(|wait| format!("waits up to {wait} for room"));
                counter.into_iter().chain(share).chain(wait).chain(settle).chain(ban).collect()
            }
            Effect::DoesNotCount { reason } => vec![reason.clone()],
        };
        lines.extend(self.choices.iter().map(|ShownChoice { field, by, value, case }| {
            match (case, value) {
                (Some(case), _) => format!("{field} by {by}: case \"{case}\""),
                (None, Some(value)) => {
                    format!("{field} by {by}: no case fits \"{value}\", so the default")
                }
                (None, None) => format!("{field} by {by}: absent, so the default"),
            }
        }));
        let indents =
            [format!("  {}: ", self.name)].into_iter().chain(std::iter::repeat("    ".to_owned()));
        indents.zip(lines).map(|(indent, line)| indent + &line).collect()
    }
}

struct Recorder<'a, 'r> {
    attributes: &'a Attributes<'r>,
    rules: Vec<(RuleId, RuleResult, Vec<ShownChoice>)>,
    bad_values: Vec<BadValue>,
}

impl Trace for Recorder<'_, '_> {
    fn on_bad_value(&mut self, value: BadValue) {
        self.bad_values.push(value);
    }

    fn on_rule(&mut self, id: RuleId, result: &RuleResult) {
        let attributes = self.attributes;
        let choices =
            attributes.config.rule(id).into_iter().flat_map(|it| choices(it, result, attributes));
        self.rules.push((
            id,
            result.clone(),
            choices.map(|it| show_choice(it, attributes)).collect(),
        ));
    }
}

fn show_value(id: AttributeId, attributes: &Attributes) -> Option<String> {
    attributes.public_value(id).map(|value| value.escape_ascii().to_string())
}

fn show_miss(policy: &Policy, attributes: &Attributes) -> String {
    let (cause, ids) = why_not(policy, attributes);
    let fact = |id| {
        let value =
            show_value(id, attributes).map_or("absent".to_owned(), |it| format!("\"{it}\""));
        format!("{} is {value}", attributes.config.attributes.name(id))
    };
    let facts: Vec<_> = BTreeSet::from_iter(ids).into_iter().map(fact).collect();
    format!("{cause}: {}", facts.join(" and "))
}

fn show_choice((field, cases, case): Choice, attributes: &Attributes) -> ShownChoice {
    ShownChoice {
        field,
        by: attributes.config.attributes.name(cases.attribute).to_owned(),
        value: show_value(cases.attribute, attributes),
        case: case.and_then(|case| cases.keys.get(case)).map(|key| key.escape_ascii().to_string()),
    }
}

fn effect(id: RuleId, result: RuleResult, plan: &Plan, config: &Config) -> Effect {
    let name = |id| config.attributes.name(id);
    let overruling = plan.rejection_for(id, config).map(Rejection::rule).filter(|rule| *rule != id);
    let reason = match result {
        RuleResult::Check(_) | RuleResult::Reject(_) if let Some(rule) = overruling => {
            format!("not counted: {} turns the request away", config.rule_name(rule))
        }
        RuleResult::Check(check) => {
            let (key, fits) = (check.key.as_str().to_owned(), !check.exceeds_quota());
            let ban = check.ban.as_ref().map(|ban| ShownBan {
                key: ban.record.key.as_str().to_owned(),
                lengths: ban.lengths.iter().map(|length| Period(*length).to_string()).collect(),
            });
            let (settle, measure) =
                (config.rule(id).and_then(|it| settle(config, it)), config.measure(id));
            return Effect::Counts {
                key,
                quota: ShownQuota::new(check.stated_quota(), 0, measure).into(),
                currency: measure.currency(),
                cost: measure.of(check.quota.fitted(check.cost, 0)),
                fits,
                settle,
                ban,
                share: check.share.zip(check.quota.tenant).map(|(name, Tenant { weight, .. })| {
                    ShownTenant { tenant: name.tenant.clone(), weight }.into()
                }),
                wait: (check.wait > Millis::ZERO).then(|| Period(check.wait).to_string()),
            };
        }
        RuleResult::Reject(Rejection::Unauthorized(_, id)) => {
            format!("answers 401: {} is absent", name(id))
        }
        RuleResult::Reject(Rejection::BadCost(rule, id)) => {
            format!("answers 400: {} is not {}", name(id), config.measure(rule).expected())
        }
        RuleResult::Reject(Rejection::Unpriced(_)) => "answers 400: the model has no price".into(),
        RuleResult::Reject(Rejection::Ambiguous(_, id)) => {
            format!("answers 400: servers could disagree on {}", name(id))
        }
        RuleResult::Reject(Rejection::BadBody(_, id, problem)) => {
            let (status, detail) = problem.describe(name(id));
            format!("answers {status}: {detail}")
        }
        RuleResult::Reject(Rejection::Unavailable(_)) => {
            "answers 503: a value from Redis is unavailable".to_owned()
        }
        RuleResult::Skip(id) => format!("skipped: {} is absent", name(id)),
        RuleResult::Uncounted if config.rule(id).is_some_and(Rule::is_priced) => {
            "not counted: the limit is unlimited, or the model is free".to_owned()
        }
        RuleResult::Uncounted => "not counted: the limit is unlimited, or the cost is 0".to_owned(),
    };
    Effect::DoesNotCount { reason }
}

fn notes(
    unread: &[(Lookup, Enforcement)],
    bad: &[BadValue],
    attributes: &Attributes,
) -> Vec<String> {
    let config = attributes.config;
    let unread = unread.iter().map(|(lookup, _)| unread_note(lookup, config));
    let bad = bad.iter().map(|BadValue { attribute, problem }| {
        let name = config.attributes.name(*attribute);
        format!("{name} gives the default: {}", problem.escape_debug())
    });
    let address = attributes.bad_address().map(ToString::to_string);
    unread.chain(bad).chain(address).chain(attributes.overlong_list()).collect()
}

fn unread_note(Lookup { attribute, key, field, .. }: &Lookup, config: &Config) -> String {
    let name = config.attributes.name(*attribute);
    let from = config.attributes.chain(*attribute).nth(1);
    let command = match field {
        // The field is the credential itself.
        Some(_)
            if let Some(from) = from.filter(|it| config.attributes.is_hidden_by_default(*it)) =>
        {
            format!("HGET {key:?} and the value of {}", config.attributes.name(from))
        }
        Some(field) => format!("HGET {key:?} \"{}\"", field.escape_ascii()),
        None => format!("GET {key:?}"),
    };
    format!(
        "{name} is taken as absent. Envoy reads it with {command}; give it with --attr {name}=VALUE"
    )
}
