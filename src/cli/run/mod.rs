//! `slidegate run`. This process becomes Envoy, so every signal reaches Envoy and its exit status is
//! the command's.

mod restart;
mod source;
pub mod watcher;

use std::ffi::OsString;
use std::io::{Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::load::load;
use super::module::Module;
use super::render::{Proxy, bootstrap, without_notes};
use crate::config::Password;
use source::Source;

#[derive(clap::Args)]
#[command(mut_arg("upstream", |it| it.required(true)), after_help = "Examples:
  slidegate run policy.yaml --upstream 127.0.0.1:3000 --watch
  slidegate run policy.yaml --listen 0.0.0.0:80 --upstream app:3000 --access-log - -- --concurrency 4")]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// Apply each valid save of the policy file, without dropping a request
    #[arg(long)]
    watch: bool,
    /// The Envoy to run, 1.36 or later
    #[arg(long, value_name = "PATH", env = "ENVOY", default_value = "envoy")]
    envoy: PathBuf,
    /// More arguments for Envoy
    #[arg(last = true)]
    envoy_args: Vec<OsString>,
    #[command(flatten)]
    proxy: Proxy,
}

pub fn execute(args: &Args, module: Module) -> Result<String> {
    let file = load(&args.source.file)?;
    file.print_warnings();
    if let Some(Password::Env(name)) =
        file.config.redis.as_ref().and_then(|it| it.connection.password.as_ref())
    {
        ensure!(std::env::var_os(name).is_some(), "set {name}, which redis.password names");
    }
    let mut parts = args.source.parts(&file, module)?;
    if args.watch {
        parts.ecds_path = Some(watcher::start(&args.source, &file, &parts, &args.proxy)?);
    }

    // Nothing of this process is left to clean up, so the bootstrap goes in a file without a name.
    let mut config = tempfile::tempfile()?;
    config.write_all(without_notes(bootstrap(&parts, &args.proxy)?).to_string().as_bytes())?;
    config.rewind()?;
    let mut envoy = Command::new(&args.envoy);
    envoy.args(["--config-path", "/dev/fd/0"]).args(&args.envoy_args).stdin(config);
    // Without this, a second Envoy on the machine fails to start.
    let no_hot_restart = "--disable-hot-restart";
    if args.envoy_args.iter().all(|argument| argument != no_hot_restart) {
        envoy.arg(no_hot_restart);
    }
    Err(envoy.exec()).with_context(|| {
        format!("cannot run {}; install Envoy 1.36 or later, or pass --envoy", args.envoy.display())
    })
}
