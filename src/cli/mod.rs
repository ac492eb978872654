//! The `slidegate` command. Each subcommand returns what it prints.

mod check;
mod client_counters;
mod connection;
mod explain;
mod given_values;
mod load;
mod module;
mod output;
mod render;
mod replay;
mod reset;
mod run;
mod servers;
mod status;

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::{CommandFactory, Parser, Subcommand};

use crate::invariant;

/// Shared rate limits in Redis for stock Envoys.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "Examples:
  slidegate check policy.yaml
  slidegate run policy.yaml --listen 127.0.0.1:8080 --upstream 127.0.0.1:3000
  slidegate status policy.yaml user=alice

Each command has examples of its own: slidegate COMMAND --help";

#[derive(Subcommand)]
enum Command {
    /// Validate a policy file, list its rules, and warn of likely mistakes
    Check(check::Args),
    /// Print an Envoy bootstrap, or the parts for an existing deployment
    Render(render::Args),
    /// Render a bootstrap, then become Envoy
    Run(run::Args),
    /// Show which rules a request meets, and why the others do not apply
    Explain(explain::Args),
    /// Show one client's counters, without spending anything
    Status(status::Args),
    /// Clear one client's counters
    Reset(reset::Args),
    /// Show who would have been refused, from an access log
    Replay(replay::Args),
    /// Print the policy file's JSON Schema
    #[command(after_help = "Example:\n  slidegate schema > slidegate.schema.json")]
    Schema,
    /// Print a script that completes this command in a shell
    #[command(after_help = "Example:\n  source <(slidegate completions bash)")]
    Completions { shell: clap_complete::Shell },
}

fn execute(command: Command) -> Result<String> {
    match command {
        Command::Check(args) => check::execute(&args),
        Command::Render(args) => render::execute(&args),
        Command::Run(args) => run::execute(&args),
        Command::Explain(args) => explain::execute(&args),
        Command::Status(args) => status::execute(&args),
        Command::Reset(args) => reset::execute(&args),
        Command::Replay(args) => replay::execute(&args),
        Command::Schema => output::json(&crate::config::schema()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "slidegate", &mut script);
            Ok(String::from_utf8(script)?)
        }
    }
}

pub fn main() -> ExitCode {
    let result = execute(Cli::parse().command).and_then(|text| output::print(&text));
    match invariant::take_broken().map_or(result, |broken| Err(anyhow!("{broken}"))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
