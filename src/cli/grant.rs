//! `slidegate grant`.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Serialize;

use super::client_counters::{counter_key, damaged, find_client, read};
use super::given_values::named_value;
use super::load::{load, named_rule};
use super::output::{Format, time_left};
use super::redis::{Request, Servers, counter_check};
use crate::config::{Rule, quantity};
use crate::money::{Measure, Quantity};
use crate::policy::Check;
use crate::store::redis::{Operation, Script, ScriptCall};

#[derive(clap::Args)]
#[command(
    override_usage = "slidegate grant [OPTIONS] <FILE> [NAME=VALUE]... --rule <NAME> <AMOUNT>",
    after_help = "Grants add up, and end with the client's current window. Every Envoy follows within a second.

Examples:
  slidegate grant policy.yaml team=acme --rule plan.month '$50'
  slidegate grant policy.yaml user=alice --rule api.day 1000
  slidegate grant policy.yaml user=alice --rule api.day 1000 --take-back"
)]
pub struct Args {
    /// The policy file
    file: PathBuf,
    /// The client's attributes, and then the amount
    #[arg(value_name = "NAME=VALUE", required = true)]
    words: Vec<OsString>,
    /// A rule with a `calendar`
    #[arg(long, value_name = "NAME")]
    rule: String,
    /// Take this much of what was granted away again
    #[arg(long)]
    take_back: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Granted {
    rule: String,
    key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    currency: Option<&'static str>,
    /// In all, in this window.
    granted: Quantity,
    /// With that. Unset if it depends on an attribute that was not given.
    limit: Option<Quantity>,
    used: Quantity,
    /// Unset while nothing is used.
    reset_seconds: Option<u64>,
}

/// What can be granted in this rule.
pub fn amount(text: &str, rule: &Rule) -> Result<i64> {
    let Rule { name, measure, .. } = rule;
    ensure!(rule.schedule().is_some(), "{name} has no `calendar`, so no window ends a grant");
    // Without quotes, a shell makes 5 of $25.
    ensure!(
        *measure == Measure::Count || text.starts_with('$'),
        "{name} counts money, so the amount needs its `$`, in single quotes: '$25'; found `{text}`"
    );
    Ok(quantity(text, 1, *measure).map_err(|problem| anyhow!(problem))?.cast_signed())
}

pub fn execute(args: &Args) -> Result<String> {
    let config = load(&args.file)?.config;
    let (id, rule) = named_rule(&config, &args.rule, &args.file)?;
    let last = args.words.split_last().filter(|(last, _)| named_value(last).is_err());
    let (last, values) =
        last.context("expected an amount after the client, such as 1000 or '$25'")?;
    let amount = amount(&last.to_string_lossy(), rule)?;
    let values = values.iter().map(|it| named_value(it).map_err(|problem| anyhow!(problem)));
    let (client, mut servers) = find_client(&config, &values.collect::<Result<Vec<_>>>()?)?
        .certain("nothing was granted")?;

    let key = counter_key(rule, &client).map_err(|it| anyhow!("{} {}", it.rule, it.reason))?;
    if let Some(unknown) = client.unknown_of_calendar(rule) {
        bail!("the window of {} needs {}=VALUE", rule.name, config.attributes.name(unknown));
    }
    let (quota, check) =
        counter_check((id, rule), key, &client.attributes).context("a rule has a quota")?;
    let knows_limit = client.knows_limit(rule);
    ensure!(quota.is_some() || !knows_limit, "{} is unlimited for this client", rule.name);
    read(&mut servers, &check)?.map_err(damaged)?;
    send(&mut servers, &check, if args.take_back { -amount } else { amount })?;

    let after = read(&mut servers, &check).context("it was granted, and cannot be read back")?;
    let (reading, measure) = (after.map_err(damaged)?, rule.measure);
    let granted = Granted {
        rule: rule.name.clone(),
        key: check.key.as_str().to_owned(),
        currency: measure.currency(),
        granted: measure.of(reading.granted),
        limit: quota.filter(|_| knows_limit).map(|quota| measure.of(reading.limit(&quota))),
        used: measure.of(reading.used),
        reset_seconds: (reading.used > 0).then(|| reading.reset.whole_seconds()),
    };
    args.format.show(&granted, |Granted { rule, granted, limit, used, reset_seconds, .. }| {
        let limit = limit.map_or(String::new(), |limit| format!(" of {limit}"));
        let ends = reset_seconds.map_or(String::new(), |left| format!(" in {}", time_left(left)));
        format!("{rule}: {granted} granted until the window ends{ends}; {used}{limit} used\n")
    })
}

fn send(servers: &mut Servers, check: &Check, amount: i64) -> Result<()> {
    let (mut call, mut command) = (ScriptCall::new(Operation::Amend, 1), Vec::new());
    call.add_grant(check, amount);
    call.write(&mut command, &Script::default(), true);
    let server = servers.home_of(check.key.tag()).context("no server")?;
    let answers = servers.ask_each(&server, &[Request::Plain(command)]);
    let answer = answers.context("`slidegate status` shows whether it was granted")?.pop();
    answer.context("no reply")?.with_context(|| server.to_string()).map(drop)
}
