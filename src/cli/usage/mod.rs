//! `slidegate usage`.

mod rows;
mod windows;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use lru::LruCache;

use rows::{Row, Style, Writer};

use super::census::{Census, Found, Page, Part};
use super::load::{load, named_rule};
use super::output::{Unread, tell};
use super::redis::Pace;
use crate::algorithm::Algorithm;
use crate::config::Shape;
use crate::time::Timestamp;

/// `SCAN` returns a key again if Redis's table shrinks, and then only one of the last that it returned.
const RECENT_KEYS: NonZeroUsize = NonZeroUsize::MIN.saturating_add(20_000);

#[derive(clap::Args)]
#[command(after_help = "Reads every counter with SCAN, and changes nothing. Rows come in no order.

Examples:
  slidegate usage policy.yaml --rule plan.month
  slidegate usage policy.yaml --rule plan.month --previous --csv > last-month.csv")]
pub struct Args {
    /// The policy file
    file: PathBuf,
    /// The rule whose clients to list
    #[arg(long, value_name = "NAME")]
    rule: String,
    /// Show each client's window before the current one, in a rule with a `calendar`
    #[arg(long)]
    previous: bool,
    #[command(flatten)]
    pace: Pace,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub fn execute(args: &Args) -> Result<String> {
    let config = load(&args.file)?.config;
    let (_, rule) = named_rule(&config, &args.rule, &args.file)?;
    let has_calendar = rule.schedule().is_some();
    ensure!(has_calendar || !args.previous, "--previous needs a rule with a `calendar`");
    let style = match args {
        Args { json: true, .. } => Style::Json,
        Args { csv: true, .. } => Style::Csv,
        _ => Style::Table,
    };
    let (mut writer, mut recent) = (Writer::new(style, rule), LruCache::new(RECENT_KEYS));
    let parts = if args.previous { &[Part::Counter, Part::Previous][..] } else { &[Part::Counter] };
    let scanned = Census::new(&config, Some(&args.rule), args.pace).scan(parts, |found, page| {
        let now = page.servers.time(page.server)?;
        let mut rows = match rule.shape {
            Shape::Calendar(_) | Shape::FixedWindow { .. } => {
                windows::rows(found, args.previous, now, page)?
            }
            _ => levels(found, now, page)?,
        };
        // On a ring, two servers can each have a part of one client's usage.
        rows.retain(|row| recent.put((page.server.clone(), row.key.clone()), ()).is_none());
        writer.write(&rows)
    });
    let notes = match scanned {
        Err(error) if error.is::<Unread>() => return Ok(String::new()),
        scanned => scanned?.notes(),
    };
    notes.iter().chain(&writer.note()).for_each(|note| tell(&format!("note: {note}")));
    Ok(writer.finish())
}

/// Of counters that have no windows of their own.
fn levels(found: &[Found], now: Timestamp, page: &mut Page) -> Result<Vec<Row>> {
    let readings = page.read(found, Part::Counter)?.into_iter().filter(|it| it.2.used > 0);
    let rows = readings.map(|(found, quota, reading)| {
        let sliding = quota.filter(|it| it.algorithm == Algorithm::SlidingWindow);
        let span = sliding.filter(|_| found.client.unknowns(found.rule).is_empty());
        Row::new(found, quota, (reading.used, 0), span.map(|it| now - it.period..now))
    });
    Ok(rows.collect())
}
