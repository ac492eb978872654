//! `slidegate reset`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::client_counters::{
    Skipped, counter_key, ensure_some, find_client, read, read_ban, skipped_line,
};
use super::given_values::{NamedValue, name_and_value};
use super::load::load_with_rule;
use super::output::{Format, lines, time_left};
use super::redis::{Servers, counter_check};
use crate::config::Rule;
use crate::money::Quantity;
use crate::policy::{Check, StoredKey};
use crate::store::redis::resp::Reply;

#[derive(clap::Args)]
#[command(
    after_help = "Clears the rules whose segment is fully given, lifts their bans, and prints what each held.
Every Envoy follows within a second.

Examples:
  slidegate reset policy.yaml user=alice
  slidegate reset policy.yaml user=alice --bans-only    # and keep every count
  slidegate reset policy.yaml ip=203.0.113.7 --rule login.ip
  slidegate reset policy.yaml --rule api.all    # a counter that everybody shares"
)]
pub struct Args {
    /// The policy file
    file: PathBuf,
    /// The client's attributes
    #[arg(value_name = "NAME=VALUE", value_parser = name_and_value(), required_unless_present = "rule")]
    values: Vec<NamedValue>,
    /// Clear only this rule. One with `segment: []` is cleared only this way
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    /// Only lift bans, and keep every count
    #[arg(long)]
    bans_only: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
struct Reset {
    counters: Vec<Cleared>,
    skipped: Vec<Skipped>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Cleared {
    rule: String,
    key: String,
    /// Whether a counter was deleted.
    existed: bool,
    /// One that was running, or that would have made the next one longer.
    had_ban: bool,
    /// What the counter held a moment before. Unset if its key held something else.
    used: Option<Quantity>,
    /// What was granted in its window, and has gone with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    granted: Option<Quantity>,
    /// What was left of a ban that was running.
    #[serde(skip_serializing_if = "Option::is_none")]
    ban_seconds: Option<u64>,
}

pub fn execute(args: &Args) -> Result<String> {
    let config = load_with_rule(&args.file, args.rule.as_deref())?;
    let is_wanted = |name: &String| args.rule.as_ref().is_none_or(|wanted| wanted == name);
    let mut rules = Vec::from_iter(config.rules().filter(|(_, rule)| is_wanted(&rule.name)));
    if args.bans_only {
        rules.retain(|(_, rule)| rule.ban.is_some());
        ensure!(!rules.is_empty(), "--bans-only: no such rule has a `ban`");
    }
    let (client, mut servers) =
        find_client(&config, &args.values)?.certain("nothing was cleared")?;

    let mut reset = Reset::default();
    for (id, rule) in rules {
        let mut skip = |reason: &str| {
            reset.skipped.push(Skipped { rule: rule.name.clone(), reason: reason.into() })
        };
        match counter_key(rule, &client) {
            Err(skipped) => reset.skipped.push(skipped),
            Ok(_) if client.tenant(rule).is_some() => {
                skip("is cleared only for all who share it; name none of them")
            }
            Ok(key)
                if (key.is_for_everybody() || !rule.share.is_empty()) && args.rule.is_none() =>
            {
                skip("is shared by many clients, and is cleared only with --rule")
            }
            Ok(key) => {
                let (quota, check) = counter_check((id, rule), key, &client.attributes)
                    .context("a rule has a quota")?;
                // What has been cleared so far is not to be found anywhere else.
                let cleared =
                    clear(&mut servers, rule, &check, args.bans_only).with_context(|| {
                        format!("stopped at {}\n{}", rule.name, args.text(&reset))
                            .trim_end()
                            .to_owned()
                    })?;
                let is_full = quota.zip(cleared.used).is_some_and(|(quota, used)| {
                    let raised = quota.overage + cleared.granted.map_or(0, |it| it.amount);
                    quota.remaining(used.amount.saturating_sub(raised)) == 0
                });
                if args.bans_only && cleared.had_ban && is_full {
                    let name = &rule.name;
                    reset.notes.push(format!(
                        "{name} is still full, so the next request starts a new ban; clear it with \
                         --rule {name} in place of --bans-only"
                    ));
                }
                reset.counters.push(cleared);
            }
        }
    }
    ensure_some(reset.counters.len(), &reset.skipped)?;
    args.format.show(&reset, |reset| args.text(reset))
}

fn clear(servers: &mut Servers, rule: &Rule, check: &Check, keeps_count: bool) -> Result<Cleared> {
    let reading = read(servers, check)?.ok();
    let used = reading.map(|it| rule.measure.of(it.used));
    let granted = reading.filter(|it| it.granted > 0).map(|it| rule.measure.of(it.granted));
    // Such a key can only hold the last window, which `usage --previous` reports.
    let keeps_count =
        keeps_count || (rule.schedule().is_some() && reading.is_some_and(|it| it.is_empty()));
    let ban_seconds = read_ban(servers, check, rule)?.ok().flatten();
    let key = check.key.as_str().to_owned();
    // The counter goes first, or a refusal in between would start another ban.
    let existed = !keeps_count && delete(servers, &key)?;
    let had_ban = rule.ban.is_some() && delete(servers, check.key.of_ban().as_str())?;
    if !keeps_count && !rule.share.is_empty() {
        delete(servers, check.key.of_shares().as_str())?;
    }
    if existed {
        delete(servers, &StoredKey::inner(&key))?;
    }
    Ok(Cleared { rule: rule.name.clone(), key, existed, had_ban, used, granted, ban_seconds })
}

fn delete(servers: &mut Servers, key: &str) -> Result<bool> {
    let deleted = |reply: Reply| Some(reply != Reply::Integer(0));
    Ok(servers.ask(&[b"DEL", key.as_bytes()], deleted)?.contains(&true))
}

impl Args {
    fn text(&self, Reset { counters, skipped, notes }: &Reset) -> String {
        let line =
            |Cleared { rule, existed, had_ban, used, granted, ban_seconds, .. }: &Cleared| {
                let mut held =
                    used.map_or("it held no counter".to_owned(), |it| format!("{it} used"));
                held.extend(granted.map(|granted| format!(", {granted} granted")));
                let ban = ban_seconds.map_or("its ban was over".to_owned(), |left| {
                    format!("banned for {}", time_left(left))
                });
                match (self.bans_only, existed, had_ban) {
                    (true, _, true) => format!("lifted the ban in {rule}: {ban}"),
                    (true, _, false) => format!("no ban to lift in {rule}"),
                    (false, _, true) => format!("cleared {rule}, with its ban: {held}, {ban}"),
                    (false, true, false) => format!("cleared {rule}: {held}"),
                    (false, false, false) => format!("nothing to clear in {rule}"),
                }
            };
        lines(counters.iter().map(line))
            + &skipped_line(skipped)
            + &lines(notes.iter().map(|note| format!("note: {note}")))
    }
}
