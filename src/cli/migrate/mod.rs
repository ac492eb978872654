//! `slidegate migrate`.

mod mover;
mod pass;
mod plan;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::load::load;
use super::output::{Format, count, lines};
use super::redis::{Pace, Servers, command};
use crate::config::Config;
use mover::Mover;
use pass::{Left, Migration, Pass};
use plan::{Pair, Plan, Renamed};

/// An Envoy that still has the old policy would keep it going for ever.
const MAX_PASSES: usize = 3;
/// A note names no more rules than this.
const MAX_NAMED: usize = 5;

#[derive(clap::Args)]
#[command(
    after_help = "Adds what each counter and ban holds to the one that FILE now has for the same client, and deletes
the old one: after a new rule name, key_prefix or algorithm, or when a value has become a secret.
Run it once every Envoy has FILE. It is safe under traffic, and to run again.

Examples:
  slidegate migrate policy.yaml --from old.yaml --dry-run
  slidegate migrate policy.yaml --from old.yaml
  slidegate migrate policy.yaml --rule api.user=api.month
  slidegate migrate policy.yaml    # a new algorithm, or a new secret"
)]
pub struct Args {
    /// The policy file
    file: PathBuf,
    /// The policy as it was, which tells the old key_prefix and which rules were renamed
    #[arg(long, value_name = "OLD")]
    from: Option<PathBuf>,
    /// A rule's old and new name; `OLD=` leaves its counters. Repeat it for each rule
    #[arg(long = "rule", value_name = "OLD=NEW", value_parser = Pair::parse)]
    rules: Vec<Pair>,
    /// Only count what would be moved
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    pace: Pace,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Report<'a> {
    counters: usize,
    bans: usize,
    renamed: &'a [Renamed],
    dry_run: bool,
    notes: Vec<String>,
}

pub fn execute(args: &Args) -> Result<String> {
    let (file, old) = (load(&args.file)?, args.from.as_deref().map(load).transpose()?);
    let plan = Plan::new(&file, old.as_ref(), &args.rules)?;
    let migration = Migration::new(&file.config, &plan, args.pace);
    let mut servers = Servers::new(&file.config)?;

    // Keys that do not fit a `--rule` must be found before any of their like has moved.
    let survey = (args.dry_run || plan.is_unproven()).then(|| migration.pass(&mut servers, None));
    let (survey, mut notes) = (survey.transpose()?, Vec::new());
    if let Some(survey) = survey.as_ref().filter(|_| old.is_none()) {
        let unseen = plan.renamed.iter().filter(|it| !survey.old_names.contains(&it.from));
        notes.extend(unseen.map(|it| format!("Redis has no key of a rule {:?}", it.from)));
    }
    if old.as_ref().is_some_and(|old| !has_same_servers(&old.config, &file.config)) {
        notes.push("the old policy names other servers, and nothing is moved from those".into());
    }
    let Pass { counters, bans, left, found, .. } = match survey {
        Some(survey) if args.dry_run => survey,
        _ => migrate(&migration, &mut servers)
            .context("stopped, and no count is lost; run this again")?,
    };
    notes.extend(left.into_iter().map(left_note));
    if found > 0 && !args.dry_run {
        let advice = "run this again once every Envoy has the policy";
        notes.push(format!("old keys are still being written; {advice}"));
    }
    let report = Report { counters, bans, renamed: &plan.renamed, dry_run: args.dry_run, notes };
    args.format.show(&report, text)
}

fn has_same_servers(old: &Config, new: &Config) -> bool {
    let [old, new] = [old, new].map(|it| it.redis.iter().flat_map(|it| &it.connection.servers));
    old.into_iter().all(|server| new.clone().any(|it| it == server))
}

/// Passes over the keys until it finds nothing left. Returns the last pass, with the totals of all.
fn migrate(migration: &Migration, servers: &mut Servers) -> Result<Pass> {
    let (mover, mut last) = (Mover::new(), Pass::default());
    for _ in 0..MAX_PASSES {
        let mut pass = migration.pass(servers, Some(&mover))?;
        if let Some(key) = pass.blocked {
            bail!("{key:?} is not a counter; delete it");
        }
        // A whole pass has seen to the parcels of the receipts that were found before it.
        let useless = last.receipts.iter().filter(|_| !pass.has_rival);
        mover::ask(servers, useless.map(|(server, key)| (server, command(&[b"DEL", key]))))?;
        pass.receipts.retain(|receipt| !last.receipts.contains(receipt));

        last =
            Pass { counters: last.counters + pass.counters, bans: last.bans + pass.bans, ..pass };
        if last.found == 0 && last.receipts.is_empty() {
            break;
        }
    }
    Ok(last)
}

fn left_note((reason, by_rule): (Left, BTreeMap<String, usize>)) -> String {
    let why = match reason {
        Left::NoRule => "no rule takes over from there; for a renamed one, give --rule OLD=NEW",
        Left::OtherSegment => "the rule has another segment or `on_missing` now",
        Left::OtherMeasure => "slots in flight, counts over time and dollars do not add up",
        Left::LongTag => "a ## tag does not tell whose it is, and `secret` has changed",
        Left::NoCounter => "what is stored there is no counter",
        Left::Parcel => "a run was stopped while it moved that; repeat its --from and --rule",
    };
    // Anybody can have written a key.
    let names = by_rule.keys().take(MAX_NAMED).map(|name| name.escape_debug().to_string());
    let more = (by_rule.len() > MAX_NAMED).then(|| "others".to_owned());
    let names = Vec::from_iter(names.chain(more)).join(", ");
    format!("left {} of {names}: {why}", count(by_rule.values().sum(), "key", "keys"))
}

fn text(Report { counters, bans, renamed, dry_run, notes }: &Report) -> String {
    let verb = if *dry_run { "would move" } else { "moved" };
    let (counters, bans) = (count(*counters, "counter", "counters"), count(*bans, "ban", "bans"));
    lines(renamed.iter().map(|Renamed { from, to }| format!("{from} is now {to}")))
        + &format!("{verb} {counters} and {bans}\n")
        + &lines(notes.iter().map(|note| format!("note: {note}")))
}
