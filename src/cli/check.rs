//! `slidegate check`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use serde::Serialize;

use super::change::{Change, FreshStart};
use super::load::{PolicyFile, load};
use super::output::{Format, count, paragraphs, print};
use super::password::newline_warning;
use super::rule_table::{ShownRule, rule_table, shown_rules};
use crate::config::warnings;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  slidegate check policy.yaml
  slidegate check policy.yaml --strict    # for CI
  slidegate check policy.yaml --against deployed.yaml
  slidegate check policy.yaml --json | jq .warnings")]
pub struct Args {
    /// The policy file, in YAML or JSON
    file: PathBuf,
    /// Fail on a warning too
    #[arg(long)]
    strict: bool,
    /// Say which counters of this older policy would start afresh, and fail if one lasts an hour or
    /// more
    #[arg(long, value_name = "OLD")]
    against: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Checked {
    rules: Vec<ShownRule>,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
    #[serde(flatten)]
    comparison: Option<Comparison>,
}

#[derive(Serialize)]
struct Comparison {
    afresh: Vec<FreshStart>,
    /// The command that carries over those counts that can be.
    migrate: Option<String>,
}

impl Comparison {
    fn text(&self) -> String {
        if self.afresh.is_empty() {
            return "No counter would start afresh.\n".to_owned();
        }
        let migrate = self.migrate.iter().map(|command| {
            format!(
                "Once every Envoy has the new policy, carry the counts over with:\n  {command}\n"
            )
        });
        paragraphs(self.afresh.iter().map(FreshStart::text).chain(migrate))
    }
}

pub fn execute(args: &Args) -> Result<String> {
    let file = load(&args.file)?;
    let PolicyFile { tree, config, notes } = &file;
    let mut warnings = warnings(config, tree);
    warnings.extend(newline_warning(config));
    let compare = |old_file: &PathBuf| {
        let old = load(old_file).context("--against")?;
        let change = Change::new(&old, &file);
        let migrate = change.migration(old_file, &args.file);
        anyhow::Ok(Comparison { afresh: change.fresh_starts(), migrate })
    };
    let comparison = args.against.as_ref().map(compare).transpose()?;
    let checked =
        Checked { rules: shown_rules(config), warnings, notes: notes.clone(), comparison };
    let shown = args.format.show(&checked, |checked| {
        checked.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
        checked.notes.iter().for_each(|note| eprintln!("note: {note}"));
        let summary = format!(
            "{}{} is valid: {}, {}\n",
            rule_table(&checked.rules),
            args.file.display(),
            count(checked.rules.len(), "rule", "rules"),
            count(checked.warnings.len(), "warning", "warnings"),
        );
        paragraphs([summary].into_iter().chain(checked.comparison.iter().map(Comparison::text)))
    })?;
    let long = checked.comparison.iter().flat_map(|it| &it.afresh).filter(|it| it.is_long).count();
    if long > 0 {
        print(&shown)?;
        bail!("{} would lose counts of an hour or more", count(long, "rule", "rules"));
    }
    if args.strict && !checked.warnings.is_empty() {
        print(&shown)?;
        bail!("--strict allows no warning");
    }
    Ok(shown)
}
