//! `slidegate run`. This process becomes Envoy, so every signal reaches Envoy and its exit status is
//! the command's.

mod admin;
mod folder;
mod hold;
mod loader;
mod permissions;
mod preflight;
mod restart;
mod saves;
mod source;
mod version;
pub mod watcher;

use std::ffi::OsString;
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::json;

use super::load::load;
use super::module::{Host, Module, SEARCH_PATH};
use super::password;
use super::render::{Proxy, bootstrap, without_notes};
use crate::config::{Config, Password};
use source::Source;

/// Takes a password to Envoy. Only Envoy's own user can read its environment.
const PASSWORD_VARIABLE: &str = "SLIDEGATE_REDIS_PASSWORD";

#[derive(clap::Args)]
#[command(mut_arg("upstream", |it| it.required(true)), after_help = "Examples:
  slidegate run policy.yaml --upstream 127.0.0.1:3000 --watch
  slidegate run policy.yaml --listen 0.0.0.0:80 --upstream app:3000 --access-log - -- --concurrency 4")]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// Apply each valid save of the policy file, without dropping a request. One that would lose counts
    /// of an hour or more waits for your word
    #[arg(long)]
    watch: bool,
    /// The Envoy to run: 1.36 or later, or 1.40 for the native host
    #[arg(long, value_name = "PATH", env = "ENVOY", default_value = "envoy")]
    envoy: PathBuf,
    /// More arguments for Envoy
    #[arg(last = true)]
    envoy_args: Vec<OsString>,
    #[command(flatten)]
    proxy: Proxy,
}

pub fn execute(args: &Args, module: Module) -> Result<String> {
    let mut file = load(&args.source.file)?.with_access_log(args.proxy.access_log.is_some());
    file.print_warnings();
    let is_native = args.source.host == Host::Native;
    if is_native {
        version::check_for_native(&args.envoy)?;
    }
    let password = check_redis(&mut file.config)?;
    let (parts, folder) = match args.watch || is_native {
        true => watcher::start(&args.source, &file, module, &args.proxy, args.watch)
            .map(|(parts, folder)| (parts, Some(folder)))?,
        false => (args.source.parts(&file, module, None)?, None),
    };
    let mut bootstrap = without_notes(bootstrap(&parts, &args.proxy)?);
    let needs_admin = args.watch && args.proxy.admin.is_none();
    let admin_socket =
        folder.as_ref().filter(|_| needs_admin).map(|it| it.path(folder::ADMIN_SOCKET));
    if let (Some(path), Some(fields)) = (admin_socket, bootstrap.as_object_mut()) {
        let pipe = json!({ "path": path.to_string_lossy(), "mode": 0o600 });
        fields.insert("admin".to_owned(), json!({ "address": { "pipe": pipe } }));
    }

    // Nothing of this process is left to clean up, so the bootstrap goes in a file without a name.
    let mut config = tempfile::tempfile()?;
    config.write_all(bootstrap.to_string().as_bytes())?;
    config.rewind()?;
    let mut envoy = Command::new(&args.envoy);
    envoy.args(["--config-path", "/dev/fd/0"]).args(&args.envoy_args).stdin(config);
    envoy.envs(password.map(|password| (PASSWORD_VARIABLE, OsString::from_vec(password))));
    envoy.envs(folder.filter(|_| is_native).map(|folder| (SEARCH_PATH, folder.0)));
    // Without this, a second Envoy on the machine fails to start.
    let no_hot_restart = "--disable-hot-restart";
    if args.envoy_args.iter().all(|argument| argument != no_hot_restart) {
        envoy.arg(no_hot_restart);
    }
    Err(envoy.exec()).with_context(|| {
        format!("cannot run {}; install Envoy 1.36 or later, or pass --envoy", args.envoy.display())
    })
}

/// Fails if Redis rejects the settings. If the password is not its file's whole content, returns it,
/// and makes `config` name the variable that is to hold it.
fn check_redis(config: &mut Config) -> Result<Option<Vec<u8>>> {
    let written = config.redis.as_ref().and_then(|redis| redis.connection.password.as_ref());
    let candidates = written.map(password::candidates).transpose()?.unwrap_or_default();
    let password = preflight::check(config)?.or(candidates.first().cloned());
    let line = password.filter(|password| candidates.last().is_some_and(|whole| whole != password));
    if let (Some(_), Some(redis)) = (&line, &mut config.redis) {
        redis.connection.password = Some(Password::Env(PASSWORD_VARIABLE.to_owned()));
    }
    Ok(line)
}
