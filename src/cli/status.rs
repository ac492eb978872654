//! `slidegate status`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::client_counters::{Skipped, client_attributes, counter_key, ensure_some, skipped_lines};
use super::given_values::{name_and_value, request_with};
use super::load::load;
use super::output::{Format, ShownQuota, lines, table};
use super::servers::Servers;
use crate::algorithm::Reading;
use crate::policy::{Check, Trace, resolve_quota};
use crate::store::Intent;
use crate::store::redis::resp::Reply;
use crate::store::redis::{Decided, Operation, Script, ScriptCall, ScriptReply};

#[derive(clap::Args)]
#[command(after_help = "Shows the rules whose segment is fully given.

Examples:
  slidegate status policy.yaml user=alice
  slidegate status policy.yaml user= ip=203.0.113.7    # requests without a user")]
pub struct Args {
    /// The policy file
    file: PathBuf,
    /// The client's attributes
    #[arg(value_name = "NAME=VALUE", value_parser = name_and_value)]
    values: Vec<(String, String)>,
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
    let request = request_with(&config, &args.values)?;
    let mut servers = Servers::new(&config)?;
    let attributes = client_attributes(&config, &request, &mut servers)?;

    let (mut status, mut found, script) = (Status::default(), 0, Script::default());
    for (id, rule) in config.rules() {
        let name = rule.name.clone();
        let Ok(key) = counter_key(rule, &attributes).map_err(|it| status.skipped.push(it)) else {
            continue;
        };
        found += 1;
        for absent in rule.quota_attributes().into_iter().filter(|id| !attributes.is_given(*id)) {
            let absent = config.attributes.name(absent);
            status.notes.push(format!(
                "{name} shows its default; give {absent}=VALUE for the client's own"
            ));
        }
        let Some(quota) = resolve_quota(rule, &attributes, &mut Trace::default()) else {
            status
                .skipped
                .push(Skipped { rule: name, reason: "is unlimited for this client".to_owned() });
            continue;
        };
        let check = Check::new(id, key, quota, 1).with_prefetch(rule.prefetch);
        let Reading { used, reset, .. } = inspect(&mut servers, &script, &check)?;
        if check.is_prefetched() {
            let note = "counts as used what Envoys have taken ahead in the last second";
            status.notes.push(format!("{name} {note}"));
        }
        let ban = match &rule.ban {
            // A cost of 0 waits for the ban alone.
            Some(lengths) => {
                let free = Check { cost: 0, ..check.clone() }.with_ban(Some(lengths));
                Some(inspect(&mut servers, &script, &free)?).filter(Reading::is_banned)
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

fn inspect(servers: &mut Servers, script: &Script, check: &Check) -> Result<Reading> {
    if check.quota.limit == 0 {
        return Ok(Reading::NEVER);
    }
    let checks = std::slice::from_ref(check);
    let (mut call, mut request) = (ScriptCall::new(Operation::Inspect, 1), Vec::new());
    call.add_request(checks, Intent::Read);
    call.write(&mut request, script, true);
    let read = |reply: Reply| ScriptReply::new(&reply)?.next_request(checks);
    let mut readings = Vec::new();
    for decided in servers.ask(&request, read)? {
        match decided {
            Decided::Read(found) => readings.extend(found.into_iter().map(|(reading, _)| reading)),
            Decided::Damaged(key) => {
                bail!("{:?} is not a counter; `slidegate reset` deletes it", key.as_str())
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
        let reset = if it.used == 0 { "-".to_owned() } else { format!("{}s", it.reset_seconds) };
        let reset =
            reset + &it.ban_seconds.map(|it| format!(", banned for {it}s")).unwrap_or_default();
        [
            it.rule.clone(),
            it.quota.to_string(),
            it.used.to_string(),
            it.remaining.to_string(),
            reset,
        ]
    };
    table(["RULE", "LIMIT", "USED", "REMAINING", "RESET"], counters.iter().map(row))
        + &skipped_lines(skipped)
        + &lines(notes.iter().map(|note| format!("note: {note}")))
}
