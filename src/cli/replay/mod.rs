//! `slidegate replay`.

mod fields;
mod line;
mod reorder;
mod replayer;
mod report;
mod timeline;
mod top_clients;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};

use line::LineReader;
use reorder::Reorder;
use replayer::Replayer;
use report::Unreadable;

use super::document::decoded;
use super::load::load_without_redis;
use super::output::Format;
use crate::config::{Amount, Period};
use crate::money::Measure;

const MAX_LINE_BYTES: usize = 256 * 1024;

#[derive(clap::Args)]
#[command(
    after_help = "Reads Envoy's default format, JSON lines and the combined log format. Redis is not contacted.

Examples:
  slidegate replay policy.yaml access.log
  zcat access.log.gz | slidegate replay policy.yaml - --json"
)]
pub struct Args {
    /// The policy file
    file: PathBuf,
    /// The access log, or - for standard input
    log: PathBuf,
    /// How far out of order lines may be
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = |text: &str| Period::parse(text, Measure::Count))]
    reorder: Period,
    #[command(flatten)]
    format: Format,
}

pub fn execute(args: &Args) -> Result<String> {
    let config = load_without_redis(&args.file)?;
    let name = args.log.display();
    let (input, progress) = open(args).with_context(|| name.to_string())?;
    let mut input = BufReader::new(decoded(progress.wrap_read(input)));
    let is_gzip = input.fill_buf().with_context(|| name.to_string())?.starts_with(b"\x1f\x8b");
    ensure!(!is_gzip, "{name} is compressed; run `zcat {name} | slidegate replay FILE -`");

    let reader = LineReader::new(config.clone())?;
    let (mut replayer, mut reorder) = (Replayer::new(config), Reorder::new(args.reorder.0));
    let (mut unreadable, mut skipped, mut line) = (Unreadable::default(), 0, Vec::new());
    for number in 1.. {
        line.clear();
        if input.by_ref().take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        if line.len() == MAX_LINE_BYTES && !line.ends_with(b"\n") {
            unreadable.add(number, "has no line feed within 256 KiB", &line);
            input.skip_until(b'\n')?;
            continue;
        }
        // A lone carriage return ends a line too.
        for text in
            line.split(|byte| *byte == b'\r').map(<[u8]>::trim_ascii).filter(|it| !it.is_empty())
        {
            match reader.read(text) {
                Ok(Some(logged)) => reorder.push(logged),
                Ok(None) => skipped += 1,
                Err(reason) => unreadable.add(number, reason, text),
            }
        }
        std::iter::from_fn(|| reorder.pop_settled()).for_each(|logged| replayer.run(logged));
    }
    std::iter::from_fn(|| reorder.pop()).for_each(|logged| replayer.run(logged));
    progress.finish_and_clear();

    let report = replayer.into_report(unreadable, skipped);
    ensure!(report.requests > 0 || skipped == 0, "{name} has no HTTP request, only connections");
    ensure!(
        report.requests > 0,
        "{name} has no line in Envoy's default format, JSON or the combined log format\n{}",
        report.unreadable.text().trim_end()
    );
    args.format.show(&report, report::Report::text)
}

/// The bar draws itself only on a terminal.
fn open(args: &Args) -> Result<(Box<dyn Read>, ProgressBar)> {
    if args.log.as_os_str() == "-" {
        let style = ProgressStyle::with_template("{spinner} {bytes}")?;
        return Ok((Box::new(io::stdin()), ProgressBar::new_spinner().with_style(style)));
    }
    let file = File::open(&args.log)?;
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}")?;
    let bar = ProgressBar::new(file.metadata()?.len()).with_style(style);
    Ok((Box::new(file), bar))
}
