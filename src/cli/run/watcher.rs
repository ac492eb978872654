//! `run --watch`: a child process that turns each save of the policy file into the file from which
//! Envoy reloads the limiter. It ends, and removes its folder, once Envoy has ended in any way.
//!
//! It compares the file's text from time to time. Change notifications follow one inode or one
//! folder, so they miss a link that is swapped on the way, and many mounts have none.

use std::fs::File;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Error, Result, ensure};
use signal_hook::consts::TERM_SIGNALS;

use super::restart::{self, Setup};
use super::source::Source;
use crate::cli::document::read_text;
use crate::cli::load::{PolicyFile, load};
use crate::cli::module::Module;
use crate::cli::output::tell;
use crate::cli::render::{Parts, Proxy, without_notes};
use crate::config::without_secrets;

/// The first argument of the watcher's process.
pub const COMMAND: &str = "watch-for-envoy";
const INTERVAL: Duration = Duration::from_millis(50);
/// The policy that Envoy was started with.
const FIRST_POLICY: &str = "started-with.json";
const LIMITER: &str = "limiter.json";

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    envoy_pid: u32,
    #[arg(long)]
    folder: PathBuf,
    #[arg(long)]
    has_access_log: bool,
    #[command(flatten)]
    source: Source,
}

/// Returns the path of the file for Envoy. This process must then become Envoy.
pub fn start(source: &Source, file: &PolicyFile, parts: &Parts, proxy: &Proxy) -> Result<PathBuf> {
    ensure!(source.file.is_file(), "--watch needs a regular file");
    let folder = tempfile::Builder::new().prefix("slidegate-").tempdir()?;
    fs::write(folder.path().join(FIRST_POLICY), without_secrets(&file.tree).to_string())?;
    publish(folder.path(), parts)?;

    let mut watcher = Command::new(env::current_exe()?);
    watcher.args([COMMAND, "--envoy-pid", &std::process::id().to_string()]);
    watcher.arg("--folder").arg(folder.path());
    watcher.args(proxy.access_log.is_some().then_some("--has-access-log"));
    source.wasm.iter().for_each(|path| _ = watcher.arg("--wasm").arg(path));
    // In a process group of its own, it outlives a signal to Envoy's, and can clean up.
    watcher.arg("--").arg(&source.file).stdin(Stdio::null()).process_group(0);
    watcher.spawn().context("cannot start the watcher")?;
    Ok(folder.keep().join(LIMITER))
}

pub fn execute(args: &Args, module: Module) -> Result<String> {
    let watched = watch(args, module);
    // Only its own files, since the folder is an argument.
    [FIRST_POLICY, LIMITER].iter().for_each(|name| _ = fs::remove_file(args.folder.join(name)));
    let _ = fs::remove_dir(&args.folder);
    watched.map(|()| String::new())
}

fn watch(Args { envoy_pid, folder, has_access_log, source }: &Args, module: Module) -> Result<()> {
    let is_signalled = Arc::new(AtomicBool::new(false));
    for signal in TERM_SIGNALS {
        signal_hook::flag::register(*signal, is_signalled.clone())?;
    }
    // systemd's cleaner of temporary files spares a folder that is locked.
    let lock = File::open(folder)?;
    let _ = lock.try_lock_shared();
    let set_up = |file: PolicyFile| anyhow::Ok(Setup { parts: source.parts(&file, module)?, file });
    let running = set_up(load(&folder.join(FIRST_POLICY))?)?;
    let apply = |text: &str, is_first: bool| {
        let next = set_up(PolicyFile::new(&source.file, text)?)?;
        let reasons = restart::reasons(&running, &next, *has_access_log);
        ensure!(reasons.is_empty(), "this change needs a restart: {}", reasons.join(", "));
        // The first reading is a change only if the file was saved while Envoy was starting.
        if !is_first || next.parts.policy != running.parts.policy {
            publish(folder, &next.parts).with_context(|| {
                let folder = folder.display();
                format!("cannot write to {folder}; save again, or restart if that folder is gone")
            })?;
            next.file.print_warnings();
            tell(&format!("slidegate: applied {}", source.file.display()));
        }
        Ok(())
    };

    let (mut seen, mut handled) = (None, None);
    while parent_id() == *envoy_pid && !is_signalled.load(Ordering::Relaxed) {
        thread::sleep(INTERVAL);
        let text = read_text(&source.file).map_err(|error| format!("{error:#}"));
        // A file that is being written can be valid when half done, so it must be the same twice.
        let is_settled = seen.replace(text.clone()).as_ref() == Some(&text);
        if is_settled && seen != handled {
            let is_first = handled.replace(text.clone()).is_none();
            if let Err(error) = text.map_err(Error::msg).and_then(|it| apply(&it, is_first)) {
                let name = source.file.display();
                tell(&format!("error: {name}: {error:#}; the last good policy stays in force"));
            }
        }
    }
    Ok(())
}

/// Envoy notices only a file that is moved into place.
fn publish(folder: &Path, parts: &Parts) -> Result<()> {
    let draft = tempfile::NamedTempFile::new_in(folder)?;
    fs::write(&draft, without_notes(parts.ecds_file()).to_string())?;
    draft.persist(folder.join(LIMITER))?;
    Ok(())
}
