//! `slidegate reset`.

use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;

use super::client_counters::{
    FoundClient, Skipped, counter_key, ensure_some, find_client, skipped_line,
};
use super::given_values::{NamedValue, name_and_value};
use super::load::load_with_rule;
use super::output::{Format, lines};
use super::redis::Servers;
use crate::policy::CounterKey;
use crate::store::redis::resp::Reply;

#[derive(clap::Args)]
#[command(
    after_help = "Clears the rules whose segment is fully given, and lifts their bans. Every Envoy follows within a second.

Examples:
  slidegate reset policy.yaml user=alice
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
    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
struct Reset {
    counters: Vec<Cleared>,
    skipped: Vec<Skipped>,
}

#[derive(Serialize)]
struct Cleared {
    rule: String,
    key: String,
    existed: bool,
    /// One that was running, or that would have made the next one longer.
    had_ban: bool,
}

pub fn execute(args: &Args) -> Result<String> {
    let config = load_with_rule(&args.file, args.rule.as_deref())?;
    let is_wanted = |name: &String| args.rule.as_ref().is_none_or(|wanted| wanted == name);
    let rules = config.rules().map(|(_, rule)| rule).filter(|rule| is_wanted(&rule.name));
    let FoundClient { client, mut servers, .. } = find_client(&config, &args.values)?;

    let mut reset = Reset::default();
    for rule in rules {
        let name = rule.name.clone();
        match counter_key(rule, &client.attributes) {
            Err(skipped) => reset.skipped.push(skipped),
            Ok(key) if key.is_for_everybody() && args.rule.is_none() => {
                let reason = "is shared by many clients, and is cleared only with --rule".into();
                reset.skipped.push(Skipped { rule: name, reason });
            }
            Ok(key) => {
                // The counter goes first, or a refusal in between would start another ban.
                let existed = delete(&mut servers, &key)?;
                let had_ban = rule.ban.is_some() && delete(&mut servers, &key.of_ban())?;
                let key = key.as_str().to_owned();
                reset.counters.push(Cleared { rule: name, key, existed, had_ban });
            }
        }
    }
    ensure_some(reset.counters.len(), &reset.skipped)?;
    args.format.show(&reset, |Reset { counters, skipped }| {
        let line = |Cleared { rule, existed, had_ban, .. }: &Cleared| match (existed, had_ban) {
            (_, true) => format!("cleared {rule}, with its ban"),
            (true, _) => format!("cleared {rule}"),
            _ => format!("nothing to clear in {rule}"),
        };
        lines(counters.iter().map(line)) + &skipped_line(skipped)
    })
}

fn delete(servers: &mut Servers, key: &CounterKey) -> Result<bool> {
    let deleted = |reply: Reply| Some(reply != Reply::Integer(0));
    Ok(servers.ask(&[b"DEL", key.as_str().as_bytes()], deleted)?.contains(&true))
}
