//! `slidegate check`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::Serialize;

use super::load::{PolicyFile, load};
use super::output::{Format, count, print};
use super::rule_table::{ShownRule, rule_table, shown_rules};
use crate::config::{Config, Password, warnings};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  slidegate check policy.yaml
  slidegate check policy.yaml --strict    # for CI
  slidegate check policy.yaml --json | jq .warnings")]
pub struct Args {
    /// The policy file, in YAML or JSON
    file: PathBuf,
    /// Fail on a warning too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Checked {
    rules: Vec<ShownRule>,
    warnings: Vec<String>,
}

pub fn execute(args: &Args) -> Result<String> {
    let PolicyFile { tree, config } = load(&args.file)?;
    let mut warnings = warnings(&config, &tree);
    warnings.extend(password_newline(&config));
    let checked = Checked { rules: shown_rules(&config), warnings };
    let shown = args.format.show(&checked, |checked| {
        checked.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
        format!(
            "{}{} is valid: {}, {}\n",
            rule_table(&checked.rules),
            args.file.display(),
            count(checked.rules.len(), "rule", "rules"),
            count(checked.warnings.len(), "warning", "warnings"),
        )
    })?;
    if args.strict && !checked.warnings.is_empty() {
        print(&shown)?;
        bail!("--strict allows no warning");
    }
    Ok(shown)
}

fn password_newline(config: &Config) -> Option<String> {
    let Password::File(path) = config.redis.as_ref()?.connection.password.as_ref()? else {
        return None;
    };
    let text =
        "redis.password: the file ends with a newline, which Envoy sends as part of the password";
    std::fs::read(path).ok()?.ends_with(b"\n").then(|| text.to_owned())
}
