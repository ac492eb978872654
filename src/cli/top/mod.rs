//! `slidegate top`.

mod ranking;
mod report;
mod totals;

use std::io::{IsTerminal, stdout};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use report::{CSV_HEAD, Report};
use totals::Totals;

use super::census::{Census, Part};
use super::load::load_with_rule;
use super::output::print;
use super::redis::Pace;

const WATCH_PAUSE: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
#[command(after_help = "Reads every counter with SCAN, and changes nothing.

Examples:
  slidegate top policy.yaml --watch
  slidegate top policy.yaml --rule api.user --rows 1000 --csv > clients.csv")]
pub struct Args {
    /// The policy file
    file: PathBuf,
    /// Show only this rule
    #[arg(long, value_name = "NAME")]
    rule: Option<String>,
    /// How many counters to show, and how many shares and bans
    #[arg(short = 'n', long, default_value = "20", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    rows: u32,
    #[command(flatten)]
    pace: Pace,
    /// Scan again two seconds after each scan, until Ctrl-C
    #[arg(long)]
    watch: bool,
    /// Print JSON; with --watch, a line for each scan
    #[arg(long)]
    json: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

pub fn execute(args: &Args) -> Result<String> {
    let config = load_with_rule(&args.file, args.rule.as_deref())?;
    let census = Census::new(&config, args.rule.as_deref(), args.pace);
    let first = args.show(&args.scan(&census)?)?;
    let mut is_read = print(&[if args.csv { CSV_HEAD } else { "" }, &first].concat())?;
    while args.watch && is_read {
        std::thread::sleep(WATCH_PAUSE);
        // A failover is just when somebody watches.
        match args.scan(&census) {
            Ok(report) => is_read = print(&args.show(&report)?)?,
            Err(error) => eprintln!("error: {error:#}"),
        }
    }
    Ok(String::new())
}

impl Args {
    fn scan(&self, census: &Census) -> Result<Report> {
        const PARTS: [Part; 2] = [Part::Counter, Part::Ban];
        let mut totals = Totals::new(self.rows as usize);
        let left_out = census.scan(&PARTS, |found, page| {
            for part in PARTS {
                for (found, quota, reading) in page.read(found, part)? {
                    totals.add(found, quota, reading);
                    page.shares(found)?.into_iter().for_each(|share| totals.add_share(share));
                }
            }
            Ok(())
        })?;
        Ok(totals.into_report(left_out.notes()))
    }

    fn show(&self, report: &Report) -> Result<String> {
        Ok(match self {
            Self { json: true, .. } => report.json(!self.watch)?,
            Self { csv: true, .. } => {
                report.notes.iter().for_each(|note| eprintln!("note: {note}"));
                report.csv_rows()?
            }
            Self { watch: true, .. } => {
                let before = if stdout().is_terminal() { CLEAR_SCREEN } else { "\n" };
                format!("{before}{}\n\n{}", report.time, report.text())
            }
            _ => report.text(),
        })
    }
}
