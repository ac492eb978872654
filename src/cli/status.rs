//! `slidegate status`.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::client::Client;
use super::client_counters::{
    FoundClient, Lookalike, Skipped, counter_key, damaged, ensure_some, find_client, read,
    read_ban, shares_of, skipped_line,
};
use super::given_values::{NamedValue, name_and_value, request_with};
use super::load::load;
use super::output::{Format, lines, paragraphs, table, time_left};
use super::shares::{ShownShare, share_table};
use super::shown_quota::ShownQuota;
use crate::algorithm::Reading;
use crate::config::{AttributeId, Formula, Rule};
use crate::money::Quantity;
use crate::policy::{Check, resolve_quota};

#[derive(clap::Args)]
#[command(after_help = "Shows the rules whose segment is fully given.

Examples:
  slidegate status policy.yaml user=alice
  slidegate status policy.yaml user= ip=203.0.113.7    # requests without a user
  slidegate status policy.yaml key=sha256:9f86d081884c7d659a2feaa0c55ad015    # a secret, as `top` shows it")]
pub struct Args {
    /// The policy file
    file: PathBuf,
    /// The client's attributes
    #[arg(value_name = "NAME=VALUE", value_parser = name_and_value())]
    values: Vec<NamedValue>,
    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
struct Status {
    counters: Vec<ShownCounter>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    shares: Vec<ShownShare>,
    skipped: Vec<Skipped>,
    bad_values: Vec<BadValue>,
    notes: Vec<String>,
}

/// A value in Redis that the filter cannot use, and so takes as absent.
#[derive(PartialEq, Serialize)]
struct BadValue {
    attribute: String,
    key: String,
    /// Set for a hash. Of a secret, its digest.
    field: Option<String>,
    problem: String,
}

#[derive(Serialize)]
struct ShownCounter {
    rule: String,
    key: String,
    #[serde(flatten)]
    quota: ShownQuota,
    #[serde(skip_serializing_if = "Option::is_none")]
    currency: Option<&'static str>,
    used: Quantity,
    remaining: Quantity,
    reset_seconds: u64,
    /// Set while a ban runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    ban_seconds: Option<u64>,
}

pub fn execute(args: &Args) -> Result<String> {
    let config = load(&args.file)?.config;
    let FoundClient { client, mut servers, lookalike } = find_client(&config, &args.values)?;
    let (mut status, mut found) = (Status::default(), 0);
    status.notes.extend(lookalike.as_ref().and_then(doubt));
    // Nothing is changed here, so a digest from the log may do without its mark.
    let client =
        lookalike.filter(|it| it.exists && !it.literal_exists).map_or(client, |it| it.client);
    let attributes = &client.attributes;

    let mut bad_values = client.unreadable.clone();
    for (id, rule) in config.rules() {
        let name = rule.name.clone();
        let Ok(key) = counter_key(rule, &client).map_err(|it| status.skipped.push(it)) else {
            continue;
        };
        found += 1;
        bad_values.extend(bad_amounts(rule, &client));
        for id in client.unknowns(rule) {
            let unknown = config.attributes.name(id);
            let shows = if attributes.is_given(id) { "may show" } else { "shows" };
            let advice = format!("give {unknown}=VALUE for the client's own");
            status.notes.push(format!("{name} {shows} its default; {advice}"));
        }
        let Some(quota) = resolve_quota(rule, attributes, &mut ()) else {
            status
                .skipped
                .push(Skipped { rule: name, reason: "is unlimited for this client".to_owned() });
            continue;
        };
        let check = Check::new(id, key, quota, 1).with_prefetch(rule.prefetch);
        let reading = match quota.refuses_all() {
            true => Reading::NEVER,
            false => read(&mut servers, &check)?.map_err(damaged)?,
        };
        if check.is_prefetched() {
            let note = "counts as used what Envoys have taken ahead in the last second";
            status.notes.push(format!("{name} {note}"));
        }
        let ban_seconds = read_ban(&mut servers, &check, rule)?.map_err(damaged)?;
        if !quota.refuses_all() {
            status.shares.extend(shares_of(&mut servers, &check, rule, &client)?);
        }
        status.counters.push(ShownCounter {
            rule: name,
            key: check.key.as_str().to_owned(),
            quota: ShownQuota::new(quota, reading.granted, rule.measure),
            currency: rule.measure.currency(),
            used: rule.measure.of(reading.used),
            remaining: rule.measure.of(ban_seconds.map_or(reading.remaining(&quota), |_| 0)),
            reset_seconds: reading.reset.whole_seconds(),
            ban_seconds,
        });
    }
    ensure_some(found, &status.skipped)?;
    // A value that was given here did not come from Redis.
    let given = request_with(&config, &args.values)?.values;
    bad_values.retain(|(id, _)| given.iter().all(|it| it.0 != *id));
    for bad in
        bad_values.into_iter().filter_map(|(id, problem)| BadValue::new(id, problem, &client))
    {
        if !status.bad_values.contains(&bad) {
            status.bad_values.push(bad);
        }
    }
    args.format.show(&status, text)
}

fn doubt(Lookalike { name, exists, literal_exists, .. }: &Lookalike) -> Option<String> {
    Some(match (literal_exists, exists) {
        (true, false) => return None,
        (true, true) => {
            format!("{name} is also another client's digest; for that one, write sha256: before it")
        }
        (false, true) => {
            format!("{name} is taken as a digest; for `reset`, write sha256: before it")
        }
        (false, false) => {
            "Redis has nothing of this secret; if it is a digest, write sha256: before it".into()
        }
    })
}

/// A client's values that a rule reads as amounts, and that are none. Each has its problem.
fn bad_amounts(rule: &Rule, client: &Client) -> Vec<(AttributeId, String)> {
    let bad = |part: &Formula| {
        let Formula::From { of, attribute, measure, .. } = part else { return None };
        let items = client.attributes.subject(*attribute)?.items().iter();
        let problems =
            items.map(|it| (of.parse)(String::from_utf8_lossy(it.text()).trim(), *measure).err());
        // Of a list, one good item is enough.
        Some((*attribute, problems.collect::<Option<Vec<_>>>()?.pop()?))
    };
    rule.amounts().into_iter().flat_map(|(_, amount)| amount.parts()).filter_map(bad).collect()
}

impl BadValue {
    /// Nothing for an attribute that does not come from Redis.
    fn new(id: AttributeId, problem: String, Client { attributes, .. }: &Client) -> Option<Self> {
        let table = &attributes.config.attributes;
        let source = table.redis_value(id)?;
        let field = source.field_from.and_then(|from| attributes.public_value(from));
        Some(Self {
            attribute: table.name(id).to_owned(),
            key: source.key.to_string(),
            field: field.map(|it| String::from_utf8_lossy(it).into_owned()),
            problem,
        })
    }

    fn line(&self) -> String {
        let Self { attribute, key, field, problem } = self;
        let place = match field {
            Some(field) => format!("for {field:?} in the hash {key:?}"),
            None => format!("in the key {key:?}"),
        };
        let problem = problem.escape_debug();
        format!("warning: {attribute} has a bad value {place}, so the default applies: {problem}")
    }
}

fn text(Status { counters, shares, skipped, bad_values, notes }: &Status) -> String {
    let row = |it: &ShownCounter| {
        let mut reset =
            if it.used.amount == 0 { "-".to_owned() } else { time_left(it.reset_seconds) };
        reset.extend(it.ban_seconds.map(|it| format!(", banned for {}", time_left(it))));
        [
            it.rule.clone(),
            it.quota.to_string(),
            it.used.to_string(),
            it.remaining.to_string(),
            reset,
        ]
    };
    let counters = table(["RULE", "LIMIT", "USED", "REMAINING", "RESET"], counters.iter().map(row));
    paragraphs([counters, share_table(shares)])
        + &skipped_line(skipped)
        + &lines(bad_values.iter().map(BadValue::line))
        + &lines(notes.iter().map(|note| format!("note: {note}")))
}
