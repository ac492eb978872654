//! `run --watch`: a child process that turns each save of the policy file into the file from which
//! Envoy reloads the limiter. It ends, and removes its folder, once Envoy has ended in any way. The
//! native host needs a folder even without `--watch`, and then that is all that this does.
//!
//! It compares the file's text from time to time. Change notifications follow one inode or one
//! folder, so they miss a link that is swapped on the way, and many mounts have none.

use std::fs::File;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Error, Result, ensure};
use signal_hook::consts::TERM_SIGNALS;

use super::admin::Admin;
use super::folder::{self, ADMIN_SOCKET, FIRST_POLICY, Folder, LIMITER, READER};
use super::loader::Loader;
use super::restart::Setup;
use super::saves::Saves;
use super::source::Source;
use crate::cli::document::read_text;
use crate::cli::load::{PolicyFile, load};
use crate::cli::module::{Host, Module};
use crate::cli::render::{Parts, Proxy, Revision, revised_file};
use crate::config::{Endpoint, without_secrets};

/// The first argument of the watcher's process.
pub const COMMAND: &str = "watch-for-envoy";
const INTERVAL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    envoy_pid: u32,
    #[arg(long)]
    folder: PathBuf,
    #[arg(long)]
    admin: Option<Endpoint>,
    #[arg(long)]
    has_access_log: bool,
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    source: Source,
}

/// Returns the parts that point at the folder's files. This process must then become Envoy.
pub fn start(
    source: &Source,
    file: &PolicyFile,
    module: Module,
    proxy: &Proxy,
    watches: bool,
) -> Result<(Parts, Folder)> {
    ensure!(!watches || source.file.is_file(), "--watch needs a regular file");
    let has_port = !watches || proxy.admin.as_ref().is_none_or(|address| address.port != 0);
    ensure!(has_port, "--watch asks Envoy's admin interface, so --admin needs a port other than 0");
    let created = folder::create()?;
    let folder = Folder(created.path().to_owned());
    // Inside each update, the wasm module would be most of what Envoy has to parse.
    fs::write(folder.path(source.host.file_name()), module.of(source.host)?)?;
    let mut parts = source.parts(file, module, Some(&folder))?;
    if watches {
        folder.publish(FIRST_POLICY, &without_secrets(&file.tree))?;
        folder.publish(LIMITER, &revised_file(parts.limiter(), Revision::default()))?;
        if let Some(reader) = parts.reader() {
            folder.publish(READER, &revised_file(reader, Revision::default()))?;
        }
        (parts.ecds_path, parts.reader_path) =
            (Some(folder.path(LIMITER)), Some(folder.path(READER)));
    }

    let mut watcher = Command::new(env::current_exe()?);
    watcher.args([COMMAND, "--envoy-pid", &std::process::id().to_string()]);
    watcher.arg("--folder").arg(created.path());
    watcher.args(proxy.admin.iter().map(|address| format!("--admin={address}")));
    watcher.args(proxy.access_log.is_some().then_some("--has-access-log"));
    watcher.args(watches.then_some("--watch"));
    watcher.args((source.host == Host::Native).then_some("--host=native"));
    watcher.args(source.wasm.iter().flat_map(|path| ["--wasm".as_ref(), path.as_path()]));
    // In a process group of its own, it outlives a signal to Envoy's, and can clean up.
    watcher.arg("--").arg(&source.file).stdin(Stdio::null()).process_group(0);
    watcher.spawn().context("cannot start the watcher")?;
    let _ = created.keep();
    Ok((parts, folder))
}

pub fn execute(args: &Args, module: Module) -> Result<String> {
    let folder = Folder(args.folder.clone());
    let watched = watch(args, &folder, module);
    folder.remove();
    watched.map(|()| String::new())
}

fn watch(args: &Args, folder: &Folder, module: Module) -> Result<()> {
    let is_signalled = Arc::new(AtomicBool::new(false));
    for signal in TERM_SIGNALS {
        signal_hook::flag::register(*signal, is_signalled.clone())?;
    }
    let is_running = || parent_id() == args.envoy_pid && !is_signalled.load(Ordering::Relaxed);
    // systemd's cleaner of temporary files spares a folder that is locked.
    let lock = File::open(&args.folder)?;
    let _ = lock.try_lock_shared();
    if !args.watch {
        while is_running() {
            thread::sleep(INTERVAL);
        }
        return Ok(());
    }

    let file = load(&folder.path(FIRST_POLICY))?;
    let started_with = Setup { parts: args.source.parts(&file, module, Some(folder))?, file };
    let admin = args.admin.clone().map_or(Admin::Socket(folder.path(ADMIN_SOCKET)), Admin::Port);
    let loader = Loader::new(folder, admin, args.source.host, &started_with.parts, &is_running);
    let mut saves = Saves::new((&args.source, module), args.has_access_log, loader, &started_with);
    saves.await_start();

    let (mut seen, mut handled) = (None, None);
    while is_running() {
        thread::sleep(INTERVAL);
        let text = read_text(&args.source.file).map_err(|error| format!("{error:#}"));
        // A file that is being written can be valid when half done, so it must be the same twice.
        let is_settled = seen.replace(text.clone()).as_ref() == Some(&text);
        if seen == handled {
            saves.poll_go_ahead();
        } else if is_settled {
            let is_first = handled.replace(text.clone()).is_none();
            saves.on_save(text.map_err(Error::msg), is_first);
        }
    }
    Ok(())
}
