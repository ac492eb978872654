//! `slidegate explain`.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::given_values::{name_and_value, request_with};
use super::load::load;
use super::output::{Format, ShownQuota, lines};
use crate::config::{AttributeId, Config, Policy};
use crate::policy::{BadValue, Evaluator, Lookup, Miss, Rejection, RuleResult, apply_rule, miss};
use crate::request::{Attributes, GivenRequest};

#[derive(clap::Args)]
#[command(
    after_help = "Redis is not contacted. Give claims, properties, the route and values from Redis with --attr.

Examples:
  slidegate explain policy.yaml -H 'X-User-Id: alice' --attr tier=pro https://example.com/api/orders
  slidegate explain policy.yaml -X POST --ip 203.0.113.7 /login"
)]
pub struct Args {
    /// The policy file
    file: PathBuf,
    /// A URL, or a path with its query
    url: String,
    /// The request's method
    #[arg(short = 'X', long, default_value = "GET")]
    method: String,
    /// A header, as 'Name: value'
    #[arg(short = 'H', long = "header", value_name = "HEADER", value_parser = header)]
    headers: Vec<(String, String)>,
    /// The address from which the request reaches Envoy
    #[arg(long, default_value = "127.0.0.1")]
    ip: IpAddr,
    /// An attribute's value, in place of its sources
    #[arg(long = "attr", value_name = "NAME=VALUE", value_parser = name_and_value)]
    values: Vec<(String, String)>,
    #[command(flatten)]
    format: Format,
}

fn header(argument: &str) -> Result<(String, String), &'static str> {
    let (name, value) = argument.split_once(':').ok_or("expected 'Name: value'")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

#[derive(Serialize)]
struct Explanation {
    policies: Vec<ShownPolicy>,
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

#[derive(Serialize)]
struct ShownRule {
    name: String,
    #[serde(flatten)]
    effect: Effect,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Effect {
    Counts {
        key: String,
        #[serde(flatten)]
        quota: ShownQuota,
        cost: u64,
        fits: bool,
    },
    DoesNotCount {
        reason: String,
    },
}

pub fn execute(args: &Args) -> Result<String> {
    let config = load(&args.file)?.config;
    let request = request(args, &config)?;
    let attributes = request.attributes(&config);
    let mut bad = Vec::new();
    let policies =
        config.policies.iter().map(|it| explain_policy(it, &attributes, &mut bad)).collect();

    let lookups =
        Evaluator::new(config.clone()).lookups(&attributes).into_iter().map(|(lookup, _)| lookup);
    let unread =
        lookups.filter(|it| !attributes.is_given(it.attribute)).map(|it| unread_note(&it, &config));
    let bad = bad.iter().map(|BadValue { attribute, problem }| {
        format!(
            "{} gives the default: {}",
            config.attributes.name(*attribute),
            problem.escape_debug()
        )
    });
    args.format.show(&Explanation { policies, notes: unread.chain(bad).collect() }, text)
}

fn request(args: &Args, config: &Config) -> Result<GivenRequest> {
    let url = args
        .url
        .split_once("://")
        .filter(|(scheme, _)| !scheme.contains('/'))
        .map_or(&*args.url, |it| it.1);
    let (authority, target) = url.split_at(url.find(['/', '?']).unwrap_or(url.len()));
    ensure!(!url.is_empty(), "expected a URL such as http://example.com/api, or a path");
    let host = args.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case("host"));

    let mut request = GivenRequest {
        peer: Some(args.ip.to_string().into()),
        ..request_with(config, &args.values)?
    };
    request.add_header(":method", &*args.method);
    request.add_header(":authority", host.map_or(authority, |(_, value)| value));
    request.add_header(":path", [if target.starts_with('/') { "" } else { "/" }, target].concat());
    args.headers.iter().for_each(|(name, value)| request.add_header(name, &**value));
    Ok(request)
}

fn explain_policy(
    policy: &Policy,
    attributes: &Attributes,
    bad: &mut Vec<BadValue>,
) -> ShownPolicy {
    let config = attributes.config;
    let values = |ids: Vec<AttributeId>| {
        let value = |id| match attributes.public_value(id) {
            Some(value) => {
                format!("{} is \"{}\"", config.attributes.name(id), value.escape_ascii())
            }
            None => format!("{} is absent", config.attributes.name(id)),
        };
        std::collections::BTreeSet::from_iter(ids)
            .into_iter()
            .map(value)
            .collect::<Vec<_>>()
            .join(" and ")
    };
    let reason = miss(policy, attributes).map(|miss| match miss {
        Miss::Unmatched(ids) => format!("`match` does not hold: {}", values(ids)),
        Miss::Excepted(ids) => format!("its `except` holds: {}", values(ids)),
        Miss::Exempt(ids) => format!("the top-level `except` holds: {}", values(ids)),
    });
    let rules = config.rules_of(policy).filter(|_| reason.is_none()).map(|(id, rule)| ShownRule {
        name: rule.name.clone(),
        effect: effect(apply_rule(id, rule, attributes, bad), config),
    });
    let rules = rules.collect();
    ShownPolicy {
        id: policy.id.clone(),
        shadow: policy.shadow,
        applies: reason.is_none(),
        reason,
        rules,
    }
}

fn effect(result: RuleResult, config: &Config) -> Effect {
    let name = |id| config.attributes.name(id);
    let reason = match result {
        RuleResult::Check(check) => {
            let (key, fits) = (check.key.as_str().to_owned(), !check.can_never_fit());
            return Effect::Counts { key, quota: check.quota.into(), cost: check.cost, fits };
        }
        RuleResult::Reject(Rejection::Unauthorized(_, id)) => {
            format!("answers 401: {} is absent", name(id))
        }
        RuleResult::Reject(Rejection::BadCost(_, id)) => {
            format!("answers 400: {} is not a whole number", name(id))
        }
        RuleResult::Skip(id) => format!("skipped: {} is absent", name(id)),
        RuleResult::Uncounted => "not counted: the limit is unlimited, or the cost is 0".to_owned(),
    };
    Effect::DoesNotCount { reason }
}

fn unread_note(lookup: &Lookup, config: &Config) -> String {
    let (name, key) = (config.attributes.name(lookup.attribute), lookup.key(config));
    let command = match &lookup.field {
        Some(field) => format!("HGET {key:?} \"{}\"", field.escape_ascii()),
        None => format!("GET {key:?}"),
    };
    format!(
        "{name} is taken as absent. Envoy reads it with {command}; give it with --attr {name}=VALUE"
    )
}

fn text(Explanation { policies, notes }: &Explanation) -> String {
    let mut out = Vec::new();
    for ShownPolicy { id, shadow, reason, rules, .. } in policies {
        out.push(match reason {
            Some(reason) => format!("{id} does not apply, because {reason}"),
            None => format!("{id} applies{}", if *shadow { " as a shadow" } else { "" }),
        });
        out.extend(rules.iter().map(|ShownRule { name, effect }| match effect {
            Effect::Counts { key, quota, cost, fits } => {
                let never = if *fits { "" } else { ", which can never fit" };
                format!("  {name}: {quota}, cost {cost}{never}\n    key {}", key.escape_debug())
            }
            Effect::DoesNotCount { reason } => format!("  {name}: {reason}"),
        }));
    }
    lines(out.into_iter().chain(notes.iter().map(|note| format!("note: {note}"))))
}
