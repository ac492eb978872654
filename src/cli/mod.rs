//! The `slidegate` command. Each subcommand returns what it prints.

mod census;
mod change;
mod check;
mod client;
mod client_counters;
mod described;
mod doctor;
mod document;
mod explain;
mod given_values;
mod grant;
mod load;
mod migrate;
mod module;
mod needs;
mod output;
mod password;
mod playback;
mod price_file;
mod redis;
mod render;
mod replay;
mod reset;
mod rule_table;
mod run;
mod shares;
mod shell;
mod shown_quota;
mod stats;
mod status;
mod test;
mod top;
mod usage;

use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::{CommandFactory, Parser, Subcommand};

use crate::invariant;
pub use module::Module;

/// Shared rate limits in Redis for stock Envoys.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "Examples:
  slidegate check policy.yaml
  slidegate run policy.yaml --listen 127.0.0.1:8080 --upstream 127.0.0.1:3000 --watch
  slidegate top policy.yaml
  slidegate status policy.yaml user=alice

Each command has examples of its own: slidegate COMMAND --help";

#[derive(Subcommand)]
enum Command {
    /// Validate a policy file, list its rules, and warn of likely mistakes or of counts that it would lose
    Check(check::Args),
    /// Run your own cases against a policy, with no servers
    Test(test::Args),
    /// Print an Envoy bootstrap, or the parts for an existing deployment
    Render(render::Args),
    /// Start Envoy with the limiter, in front of an application
    Run(run::Args),
    /// Write out the module, for an Envoy of your own
    Module(module::Args),
    /// Say whether an Envoy really enforces its policy
    Doctor(doctor::Args),
    /// Show which rules a request meets, and why the others do not apply
    Explain(explain::Args),
    /// Show the fullest counters and the current bans
    Top(top::Args),
    /// Show one client's counters, without spending anything
    Status(status::Args),
    /// Clear one client's counters
    Reset(reset::Args),
    /// Raise one client's limit until its calendar's window ends
    Grant(grant::Args),
    /// List what every client has used in a rule, now or in the last window
    Usage(usage::Args),
    /// Carry counters over to the keys that a changed policy uses
    Migrate(migrate::Args),
    /// Show who would have been refused, from an access log
    Replay(replay::Args),
    /// Print the policy file's JSON Schema
    #[command(after_help = "Example:\n  slidegate schema > slidegate.schema.json")]
    Schema,
    /// Print a script that completes this command in a shell
    #[command(after_help = "Example:\n  source <(slidegate completions bash)")]
    Completions { shell: clap_complete::Shell },
}

/// What `run --watch` starts. It is not among the commands, so that no help or completion has it.
#[derive(Parser)]
struct Watcher {
    #[command(flatten)]
    args: run::watcher::Args,
}

fn execute(command: Command, module: Module) -> Result<String> {
    match command {
        Command::Check(args) => check::execute(&args),
        Command::Render(args) => render::execute(&args, module),
        Command::Test(args) => test::execute(&args),
        Command::Run(args) => run::execute(&args, module),
        Command::Module(args) => module::execute(&args, module),
        Command::Doctor(args) => doctor::execute(&args),
        Command::Top(args) => top::execute(&args),
        Command::Explain(args) => explain::execute(&args),
        Command::Status(args) => status::execute(&args),
        Command::Reset(args) => reset::execute(&args),
        Command::Grant(args) => grant::execute(&args),
        Command::Usage(args) => usage::execute(&args),
        Command::Migrate(args) => migrate::execute(&args),
        Command::Replay(args) => replay::execute(&args),
        Command::Schema => output::json(&crate::config::schema()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "slidegate", &mut script);
            Ok(String::from_utf8(script)?)
        }
    }
}

pub fn main(module: Module) -> ExitCode {
    let mut arguments = std::env::args_os().skip(1).peekable();
    let text = match arguments.peek().is_some_and(|first| first == run::watcher::COMMAND) {
        true => run::watcher::execute(&Watcher::parse_from(arguments).args, module),
        false => execute(Cli::parse().command, module),
    };
    let result = text.and_then(|text| output::print(&text)).map(drop);
    match invariant::take_broken().map_or(result, |broken| Err(anyhow!("{broken}"))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(if error.is::<doctor::CannotTell>() { 2 } else { 1 })
        }
    }
}
