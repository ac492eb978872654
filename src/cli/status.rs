//! `slidegate status`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::client_counters::{
    FoundClient, Skipped, counter_key, ensure_some, find_client, skipped_line,
};
use super::given_values::{NamedValue, name_and_value};
use super::load::load;
use super::output::{Format, ShownQuota, lines, table, time_left};
use super::redis::{Inspected, Servers, ban_check, inspect};
use crate::algorithm::Reading;
use crate::policy::{Check, Trace, resolve_quota};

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
    skipped: Vec<Skipped>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct ShownCounter {
    rule: String,
    key: String,
    #[serde(flatten)]
    quota: ShownQuota,
    used: u64,
    remaining: u64,
    reset_seconds: u64,
    /// Set while a ban runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    ban_seconds: Option<u64>,
}

pub fn execute(args: &Args) -> Result<String> {
    let config = load(&args.file)?.config;
    let FoundClient { client, mut servers, is_in_doubt } = find_client(&config, &args.values)?;
    let attributes = &client.attributes;

    let (mut status, mut found) = (Status::default(), 0);
    let doubt = "Redis has nothing of this secret; if it is a digest, write sha256: before it";
    status.notes.extend(is_in_doubt.then(|| doubt.to_owned()));
    for (id, rule) in config.rules() {
        let name = rule.name.clone();
        let Ok(key) = counter_key(rule, attributes).map_err(|it| status.skipped.push(it)) else {
            continue;
        };
        found += 1;
        for id in client.unknowns(rule) {
            let unknown = config.attributes.name(id);
            let shows = if attributes.is_given(id) { "may show" } else { "shows" };
            let advice = format!("give {unknown}=VALUE for the client's own");
            status.notes.push(format!("{name} {shows} its default; {advice}"));
        }
        let Some(quota) = resolve_quota(rule, attributes, &mut Trace::default()) else {
            status
                .skipped
                .push(Skipped { rule: name, reason: "is unlimited for this client".to_owned() });
            continue;
        };
        let check = Check::new(id, key, quota, 1).with_prefetch(rule.prefetch);
        let Reading { used, reset, .. } = read(&mut servers, &check)?;
        if check.is_prefetched() {
            let note = "counts as used what Envoys have taken ahead in the last second";
            status.notes.push(format!("{name} {note}"));
        }
        let ban = match &rule.ban {
            Some(_) => {
                Some(read(&mut servers, &ban_check(&check, rule))?).filter(Reading::is_banned)
            }
            None => None,
        };
        status.counters.push(ShownCounter {
            rule: name,
            key: check.key.as_str().to_owned(),
            quota: quota.into(),
            used,
            remaining: if ban.is_some() { 0 } else { quota.remaining(used) },
            reset_seconds: reset.whole_seconds(),
            ban_seconds: ban.map(|ban| ban.reset.whole_seconds()),
        });
    }
    ensure_some(found, &status.skipped)?;
    args.format.show(&status, text)
}

fn read(servers: &mut Servers, check: &Check) -> Result<Reading> {
    if check.quota.limit == 0 {
        return Ok(Reading::NEVER);
    }
    let mut readings = Vec::new();
    for server in servers.entrances() {
        for inspected in inspect(servers, &server, std::slice::from_ref(check))? {
            match inspected {
                Inspected::Read(reading) => readings.push(reading),
                Inspected::Damaged(key) => {
                    bail!("{:?} is not a counter; `slidegate reset` deletes it", key.as_str())
                }
                Inspected::Failed(failure) => bail!("{server}: {failure}"),
            }
        }
    }
    readings
        .into_iter()
        .max_by_key(|reading| (reading.is_banned(), reading.used))
        .context("no server")
}

fn text(Status { counters, skipped, notes }: &Status) -> String {
    let row = |it: &ShownCounter| {
        let mut reset = if it.used == 0 { "-".to_owned() } else { time_left(it.reset_seconds) };
        reset.extend(it.ban_seconds.map(|it| format!(", banned for {}", time_left(it))));
        [
            it.rule.clone(),
            it.quota.to_string(),
            it.used.to_string(),
            it.remaining.to_string(),
            reset,
        ]
    };
    table(["RULE", "LIMIT", "USED", "REMAINING", "RESET"], counters.iter().map(row))
        + &skipped_line(skipped)
        + &lines(notes.iter().map(|note| format!("note: {note}")))
}
