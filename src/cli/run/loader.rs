//! Gives a running Envoy a limiter, and finds out whether every worker has loaded it.
//!
//! Envoy tries a new configuration in a throwaway VM, and then loads it into each worker's own. If it
//! fails only there, as when that VM is out of memory, Envoy counts the update as a success and leaves
//! the filter out of that worker's chain, whatever `failure_policy` says. The only trace is that it
//! rejects all later updates for the same VM. So each limiter is offered twice, and one that is
//! rejected either time is offered again in a new VM. The native host is loaded once, for all workers.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde_json::Value;

use super::admin::Admin;
use super::folder::{self, Folder};
use crate::cli::module::Host;
use crate::cli::output::tell;
use crate::cli::render::{Parts, Revision, revised_file};
use crate::cli::stats::Sample;

const INTERVAL: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(60);
const FILTER: &str = "%5Eextension_config_discovery%7Cworkers_started";

pub struct Loader<'a> {
    pub folder: &'a Folder,
    admin: Admin,
    /// The reader's filter, if Envoy has one. It must be in the limiter's VM.
    reader: Option<Value>,
    /// Under the native host, the limiter that Envoy has. It would pass over an offer of the same.
    native: Option<Value>,
    pub is_running: &'a dyn Fn() -> bool,
    /// Of the limiter, so far.
    offers: u32,
    vm: u32,
    /// Whether no limiter is known to run on every worker.
    pub is_off: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Loaded,
    /// Envoy keeps what it had.
    Rejected,
    /// Envoy has taken it, and a worker now runs no limiter.
    Failed,
}

impl<'a> Loader<'a> {
    pub fn new(
        folder: &'a Folder,
        admin: Admin,
        host: Host,
        first: &Parts,
        is_running: &'a dyn Fn() -> bool,
    ) -> Self {
        let (reader, native) = (first.reader(), (host == Host::Native).then(|| first.limiter()));
        let is_off = native.is_none();
        Self { folder, admin, reader, native, is_running, offers: 0, vm: 0, is_off }
    }

    pub fn await_start(&self) -> Result<()> {
        self.await_stats(|stats| stats.has_started().then_some(()))
    }

    /// Fails if that cannot be told.
    pub fn load(&mut self, limiter: &Value) -> Result<Outcome> {
        if let Some(loaded) = &self.native {
            if loaded != limiter && !self.offer_limiter(limiter, 0)? {
                return Ok(Outcome::Rejected);
            }
            self.native = Some(limiter.clone());
            return Ok(Outcome::Loaded);
        }
        let first = self.offer_twice(limiter, self.vm)?;
        if first == Outcome::Loaded {
            return Ok(first);
        }
        // No VM has had this number, so it is none that has failed.
        let vm = self.offers;
        match self.offer_twice(limiter, vm)? {
            Outcome::Loaded => self.vm = vm,
            Outcome::Rejected => return Ok(first),
            Outcome::Failed => return Ok(Outcome::Failed),
        }
        if let Some(reader) = &self.reader {
            self.offer(folder::READER, reader, Revision { vm, ..Revision::default() })?;
        }
        tell(
            "warning: the limiter's VM had failed, so requests may have passed without limits; it \
             now runs in a new one",
        );
        Ok(Outcome::Loaded)
    }

    fn offer_twice(&mut self, limiter: &Value, vm: u32) -> Result<Outcome> {
        if !self.offer_limiter(limiter, vm)? {
            return Ok(Outcome::Rejected);
        }
        let is_sound = self.offer_limiter(limiter, vm)?;
        self.is_off = !is_sound;
        Ok(if is_sound { Outcome::Loaded } else { Outcome::Failed })
    }

    fn offer_limiter(&mut self, limiter: &Value, vm: u32) -> Result<bool> {
        self.offers += 1;
        self.offer(folder::LIMITER, limiter, Revision { is_odd: self.offers % 2 == 1, vm })
    }

    /// Returns whether Envoy has taken it. Envoy counts a reload once every worker has had its turn,
    /// and also for some updates that it rejects.
    fn offer(&self, file: &str, filter: &Value, revision: Revision) -> Result<bool> {
        let name = filter.get("name").and_then(Value::as_str).unwrap_or_default();
        let counts = |stats: &Sample| {
            let count =
                |stat| stats.get(&format!("extension_config_discovery.http_filter.{name}.{stat}"));
            Some((count("config_reload")?, count("update_rejected")? + count("update_failure")?))
        };
        let before = self.await_stats(counts)?;
        self.folder.publish(file, &revised_file(filter.clone(), revision))?;
        let (_, rejections) =
            self.await_stats(|stats| counts(stats).filter(|now| *now != before))?;
        Ok(rejections == before.1)
    }

    #[expect(clippy::disallowed_methods, reason = "the command waits on the real clock")]
    fn await_stats<T>(&self, read: impl Fn(&Sample) -> Option<T>) -> Result<T> {
        let start = Instant::now();
        while (self.is_running)() {
            match self.admin.stats(FILTER).map(|stats| read(&stats)) {
                Ok(Some(found)) => return Ok(found),
                _ if start.elapsed() < PATIENCE => thread::sleep(INTERVAL),
                Ok(None) => bail!("Envoy has neither taken nor rejected it within a minute"),
                Err(error) => return Err(error.context("Envoy's admin interface does not answer")),
            }
        }
        bail!("Envoy has ended")
    }
}
