//! `slidegate run`.

use std::ffi::OsString;
use std::io::{Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::load::load;
use super::module::find_installed;
use super::render::{Addresses, bootstrap_json};
use crate::config::{Endpoint, Password, warnings};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  slidegate run policy.yaml --listen 127.0.0.1:8080 --upstream 127.0.0.1:3000
  slidegate run policy.yaml --listen 0.0.0.0:80 --upstream app:3000 -- --concurrency 4")]
pub struct Args {
    /// The policy file
    file: PathBuf,
    /// Where Envoy listens
    #[arg(long, value_name = "ADDR")]
    listen: Endpoint,
    /// Where admitted requests go
    #[arg(long, value_name = "ADDR")]
    upstream: Endpoint,
    /// Where Envoy's admin interface, with the metrics, listens
    #[arg(long, value_name = "ADDR")]
    admin: Option<Endpoint>,
    /// The filter module [default: SLIDEGATE_WASM, or the one installed with this command]
    #[arg(long, value_name = "PATH")]
    wasm: Option<PathBuf>,
    /// The Envoy to run, 1.36 or later
    #[arg(long, value_name = "PATH", env = "ENVOY", default_value = "envoy")]
    envoy: PathBuf,
    /// More arguments for Envoy
    #[arg(last = true)]
    envoy_args: Vec<OsString>,
}

pub fn execute(args: &Args) -> Result<String> {
    let file = load(&args.file)?;
    warnings(&file.config, &file.tree).iter().for_each(|warning| eprintln!("warning: {warning}"));
    if let Some(Password::Env(name)) =
        file.config.redis.as_ref().and_then(|it| it.connection.password.as_ref())
    {
        ensure!(std::env::var_os(name).is_some(), "set {name}, which redis.password names");
    }
    let module = args.wasm.clone().map_or_else(find_installed, Ok)?;
    ensure!(
        module.is_file(),
        "{} is not a file; give the path of slidegate.wasm",
        module.display()
    );
    let addresses =
        Addresses { listen: &args.listen, upstream: &args.upstream, admin: args.admin.as_ref() };

    // Nothing of this process is left to clean up, so the bootstrap goes in a file without a name.
    let mut bootstrap = tempfile::tempfile()?;
    bootstrap
        .write_all(bootstrap_json(&file, &addresses, &module.to_string_lossy())?.as_bytes())?;
    bootstrap.rewind()?;
    let mut envoy = Command::new(&args.envoy);
    envoy.args(["--config-path", "/dev/fd/0"]).args(&args.envoy_args).stdin(bootstrap);
    // Without this, a second Envoy on the machine fails to start.
    let no_hot_restart = "--disable-hot-restart";
    if args.envoy_args.iter().all(|argument| argument != no_hot_restart) {
        envoy.arg(no_hot_restart);
    }
    Err(envoy.exec()).with_context(|| {
        format!("cannot run {}; install Envoy 1.36 or later, or pass --envoy", args.envoy.display())
    })
}
