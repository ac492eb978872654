//! The evaluator's trace in words. Nothing here looks at a policy's conditions or amounts.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::cli::output::{ShownQuota, amount, lines};
use crate::config::{AttributeId, Config, Enforcement, Period, Policy, RuleId};
use crate::policy::{
    BadValue, Choice, Evaluator, Inquiry, Lookup, Miss, Plan, Rejection, RuleResult, Step, Trace,
};
use crate::request::Attributes;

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
        quota: ShownQuota,
        cost: u64,
        fits: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        settle: Option<String>,
        #[serde(skip_serializing_if = "Option::is_none")]
        ban: Option<ShownBan>,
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
        let mut trace = Trace::default();
        let (config, checks) =
            (attributes.config, inquiry.plan(&attributes, &mut trace).enforced.checks);
        let shown =
            checks.iter().filter(|it| config.policy_of(it.rule).is_some_and(Policy::shows_quotas));
        let names = shown.map(|check| config.rule_name(check.rule).to_owned());
        let notes = notes(&inquiry.lookups(&attributes), &trace.bad_values, &attributes);
        Self { policies: Vec::new(), quota: Some(names.collect()), notes }
    }

    fn of_policies(evaluator: &Evaluator, attributes: &Attributes) -> Self {
        let config = attributes.config;
        let mut trace = Trace { steps: Some(Vec::new()), ..Trace::default() };
        let plan = evaluator.plan(attributes, &mut trace);
        let (mut policies, mut choices) = (Vec::<ShownPolicy>::new(), Vec::new());
        for step in trace.steps.into_iter().flatten() {
            match step {
                Step::Applied(id) => add_reading(&mut policies, config.policy(id), None),
                Step::Skipped(id, miss) => {
                    add_reading(&mut policies, config.policy(id), Some(show_miss(miss, attributes)))
                }
                Step::Chose(choice) => choices.push(show_choice(choice, attributes)),
                Step::Resolved(id, result) => {
                    let rule = ShownRule {
                        name: config.rule_name(id).to_owned(),
                        effect: effect(id, result, &plan, config),
                        choices: std::mem::take(&mut choices),
                    };
                    if let Some(policy) = policies.last_mut().filter(|it| !it.rules.contains(&rule))
                    {
                        policy.rules.push(rule);
                    }
                }
            }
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
            Effect::Counts { key, quota, cost, fits, settle, ban } => {
                let never = if *fits { "" } else { ", which can never fit" };
                let ban = ban.iter().map(|ShownBan { key, lengths }| {
                    format!("ban {}, key {}", lengths.join(" then "), key.escape_debug())
                });
                let counter =
                    [format!("{quota}, cost {cost}{never}"), format!("key {}", key.escape_debug())];
                let settle = settle.iter().map(|settle| format!("settle {settle}"));
                counter.into_iter().chain(settle).chain(ban).collect()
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

/// The trace has a policy once for each reading of the request. It applies if it does under any.
fn add_reading(policies: &mut Vec<ShownPolicy>, policy: Option<&Policy>, reason: Option<String>) {
    let Some(policy) = policy else { return };
    match policies.last_mut().filter(|shown| shown.id == policy.id) {
        Some(shown) if reason.is_none() => (shown.applies, shown.reason) = (true, None),
        Some(_) => {}
        None => {
            let (id, shadow, rules) = (policy.id.clone(), policy.is_shadow(), Vec::new());
            policies.push(ShownPolicy { id, shadow, applies: reason.is_none(), reason, rules });
        }
    }
}

fn show_value(id: AttributeId, attributes: &Attributes) -> Option<String> {
    attributes.public_value(id).map(|value| value.escape_ascii().to_string())
}

fn show_miss(miss: Miss, attributes: &Attributes) -> String {
    let (cause, ids) = match miss {
        Miss::Unmatched(ids) => ("`match` does not hold", ids),
        Miss::Excepted(ids) => ("its `except` holds", ids),
        Miss::Exempt(ids) => ("the top-level `except` holds", ids),
    };
    let fact = |id| {
        let value =
            show_value(id, attributes).map_or("absent".to_owned(), |it| format!("\"{it}\""));
        format!("{} is {value}", attributes.config.attributes.name(id))
    };
    let facts: Vec<_> = BTreeSet::from_iter(ids).into_iter().map(fact).collect();
    format!("{cause}: {}", facts.join(" and "))
}

fn show_choice(
    Choice { field, attribute, value, case }: Choice,
    attributes: &Attributes,
) -> ShownChoice {
    ShownChoice {
        field,
        by: attributes.config.attributes.name(attribute).to_owned(),
        value: value.map(|value| value.escape_ascii().to_string()),
        case: case.map(|case| case.escape_ascii().to_string()),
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
            let (key, fits) = (check.key.as_str().to_owned(), !check.can_never_fit());
            let ban = check.ban.as_ref().map(|ban| ShownBan {
                key: ban.record.key.as_str().to_owned(),
                lengths: ban.lengths.iter().map(|length| Period(*length).to_string()).collect(),
            });
            let settle =
                config.rule(id).and_then(|it| it.settle.as_ref()).map(|it| amount(config, it));
            return Effect::Counts {
                key,
                quota: check.stated_quota().into(),
                cost: check.cost,
                fits,
                settle,
                ban,
            };
        }
        RuleResult::Reject(Rejection::Unauthorized(_, id)) => {
            format!("answers 401: {} is absent", name(id))
        }
        RuleResult::Reject(Rejection::BadCost(_, id)) => {
            format!("answers 400: {} is not a whole number", name(id))
        }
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
