//! `slidegate test`.

mod cases;
mod expectation;
mod messages;
mod outcome;
mod runner;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::Serialize;

use runner::Failure;

use super::load::load_without_redis;
use super::output::{Format, count, lines, print};

#[derive(clap::Args)]
#[command(
    after_help = "Runs the filter's own engine on a made-up clock. It needs neither Envoy nor Redis.

Example:
  slidegate test policy.yaml cases.yaml

with this in cases.yaml:
  cases:
    - name: a user gets 100 requests a minute
      request: { url: /api/orders, headers: { x-user-id: alice } }
      steps:
        - { times: 101, over: 1m, expect: admitted, last: { refused_by: api.user } }
        - { wait: 1m, expect: admitted }"
)]
pub struct Args {
    /// The policy file
    file: PathBuf,
    /// The cases, in YAML or JSON
    cases: PathBuf,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Results {
    passed: usize,
    failed: usize,
    cases: Vec<CaseResult>,
}

#[derive(Serialize)]
struct CaseResult {
    name: String,
    failure: Option<Failure>,
}

pub fn execute(args: &Args) -> Result<String> {
    let (config, name) = (load_without_redis(&args.file)?, || args.cases.display().to_string());
    let mut results = Vec::new();
    for case in cases::load(&args.cases, &config).with_context(name)? {
        let failure = runner::run(&config, &case).with_context(name)?;
        results.push(CaseResult { name: case.name, failure });
    }
    let failed = results.iter().filter(|it| it.failure.is_some()).count();
    let results = Results { passed: results.len() - failed, failed, cases: results };
    let shown = args.format.show(&results, text)?;
    if failed > 0 {
        print(&shown)?;
        bail!("{failed} of {} failed", count(results.cases.len(), "case", "cases"));
    }
    Ok(shown)
}

fn text(results: &Results) -> String {
    let case = |CaseResult { name, failure }: &CaseResult| {
        let name = name.replace(char::is_control, " ");
        let Some(failure) = failure else { return format!("ok    {name}\n") };
        let details = failure.text();
        format!("FAIL  {name}\n") + &lines(details.lines().map(|line| format!("      {line}")))
    };
    let cases: String = results.cases.iter().map(case).collect();
    format!("{cases}{} passed, {} failed\n", results.passed, results.failed)
}
