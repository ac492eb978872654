//! `slidegate migrate`.

mod mover;
mod pass;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::load::load;
use super::output::{Format, count, lines};
use super::redis::{Pace, Servers, command};
use pass::Migration;

/// An Envoy that has not been upgraded would keep it going for ever.
const MAX_PASSES: usize = 3;

#[derive(clap::Args)]
#[command(
    after_help = "Adds each counter and ban whose key holds a secret in clear to the key that has its digest, and
deletes the old key. Run it once every Envoy has the policy. It is safe under traffic, and to run again.
Examples:
  slidegate migrate policy.yaml --dry-run
  slidegate migrate policy.yaml"
)]
pub struct Args {
    /// The policy file
    file: PathBuf,
    /// Only count what would be moved
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    pace: Pace,
    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
struct Report {
    counters: usize,
    bans: usize,
    dry_run: bool,
    notes: Vec<String>,
}

pub fn execute(args: &Args) -> Result<String> {
    let config = load(&args.file)?.config;
    let mut servers = Servers::new(&config)?;
    let report = migrate(&Migration::new(&config, args.dry_run), &mut servers, args)
        .context("stopped, and no count is lost; run this again")?;
    args.format.show(&report, |Report { counters, bans, dry_run, notes }| {
        let verb = if *dry_run { "would move" } else { "moved" };
        let (counters, bans) =
            (count(*counters, "counter", "counters"), count(*bans, "ban", "bans"));
        let notes = notes.iter().map(|note| format!("note: {note}"));
        lines([format!("{verb} {counters} and {bans}")].into_iter().chain(notes))
    })
}

/// Passes over the keys until it finds nothing left.
fn migrate(migration: &Migration, servers: &mut Servers, args: &Args) -> Result<Report> {
    let (mut report, mut receipts) =
        (Report { dry_run: args.dry_run, ..Report::default() }, Vec::new());
    for number in 1..=MAX_PASSES {
        let pass = migration.pass(servers, args.pace)?;
        (report.counters, report.bans) = (report.counters + pass.counters, report.bans + pass.bans);
        if let Some(key) = pass.blocked {
            bail!("{key:?} is not a counter; delete it");
        }
        // A whole pass has seen to the parcels of the receipts that were found before it.
        let earlier = std::mem::replace(&mut receipts, pass.receipts);
        let useless = earlier.iter().filter(|_| !pass.has_rival);
        mover::ask(servers, useless.map(|(server, key)| (server, command(&[b"DEL", key]))))?;
        receipts.retain(|receipt| !earlier.contains(receipt));

        let (foreign, is_done) = (count(pass.foreign, "key", "keys"), pass.found == 0);
        let notes = [
            (pass.foreign > 0)
                .then(|| format!("left {foreign} that no rule of this policy writes")),
            (!is_done && number == MAX_PASSES).then(|| {
                "old keys are still being written; run this again once every Envoy is upgraded"
                    .into()
            }),
        ];
        report.notes = notes.into_iter().flatten().collect();
        if args.dry_run || (is_done && receipts.is_empty()) {
            break;
        }
    }
    Ok(report)
}
