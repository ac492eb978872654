//! `slidegate doctor`.

mod bridge;
mod chain;
mod cures;
mod dump;
mod examination;
mod filter_chains;
mod finding;
mod health;
mod rejection;
mod report;
mod source;
mod switches;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::output::{Format, count, print};
use examination::Examination;
use report::Report;

#[derive(clap::Args)]
#[command(after_help = "Exits with 0 if all is well, 1 with findings, and 2 if it cannot tell.

Examples:
  slidegate doctor http://127.0.0.1:9901
  slidegate doctor config_dump.json --listener https --json
  kubectl exec POD -c istio-proxy -- pilot-agent request GET config_dump | slidegate doctor -")]
pub struct Args {
    /// The URL of Envoy's admin interface, a saved config_dump, or - for standard input
    source: String,
    /// Look only at this listener: its whole name, or the part after the last slash. Can be repeated
    #[arg(long = "listener", value_name = "NAME")]
    listeners: Vec<String>,
    /// How long the source may take in all
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    #[arg(value_parser = humantime::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    format: Format,
}

/// Marks an error that says nothing about the Envoy, and has an exit status of its own.
#[derive(Debug, thiserror::Error)]
#[error("cannot tell")]
pub struct CannotTell;

pub fn execute(args: &Args) -> Result<String> {
    let report = examine(args).context(CannotTell)?;
    let shown = args.format.show(&report, Report::text)?;
    if !report.findings.is_empty() {
        print(&shown)?;
        bail!("{}", count(report.findings.len(), "finding", "findings"));
    }
    Ok(shown)
}

fn examine(args: &Args) -> Result<Report> {
    let input = source::read(&args.source, args.timeout)?;
    let dump = dump::parse(&input.dump)?;
    let mut examination = Examination::of(&dump, &args.listeners)?;
    let is_live = input.stats.is_some();
    input.stats.into_iter().for_each(|stats| examination.add_metrics(stats));
    let Examination { findings, doubts, limited, .. } = examination;
    ensure!(doubts.is_empty() || !findings.is_empty(), "{}", Vec::from_iter(doubts).join("; "));
    doubts.iter().for_each(|doubt| eprintln!("warning: {doubt}"));
    Ok(Report::new(findings, &limited, is_live))
}
