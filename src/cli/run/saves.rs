//! What becomes of each save of the policy file, and what the user is told.

use anyhow::{Result, bail};

use super::folder::GO_AHEAD;
use super::hold::Loss;
use super::loader::{Loader, Outcome};
use super::restart::{self, Setup};
use super::source::Source;
use crate::cli::load::PolicyFile;
use crate::cli::module::Module;
use crate::cli::output::tell;

const STAYS: &str = "the last good policy stays in force";
const IS_OFF: &str = "THE LIMITER IS OFF, or turns every request away: Envoy cannot load it. \
                      Envoy's log says why. Save a policy that it can load, or restart it";

pub struct Saves<'a> {
    source: &'a Source,
    module: Module,
    has_access_log: bool,
    loader: Loader<'a>,
    /// What Envoy's listeners and clusters were made for.
    started_with: &'a Setup,
    /// Nothing while that is still the policy that Envoy started with.
    in_force: Option<Setup>,
    /// What the latest save would lose, if it is not applied.
    loss: Option<Loss>,
    /// That save, if all that it needs is the user's word.
    held: Option<Setup>,
}

impl<'a> Saves<'a> {
    pub fn new(
        (source, module): (&'a Source, Module),
        has_access_log: bool,
        loader: Loader<'a>,
        started_with: &'a Setup,
    ) -> Self {
        let (in_force, loss, held) = Default::default();
        Self { source, module, has_access_log, loader, started_with, in_force, loss, held }
    }

    fn in_force(&self) -> &Setup {
        self.in_force.as_ref().unwrap_or(self.started_with)
    }

    pub fn await_start(&mut self) {
        match self.loader.await_start().and_then(|()| self.reload()) {
            Ok(Outcome::Loaded) => {}
            Ok(_) => self.complain(IS_OFF),
            Err(_) if !(self.loader.is_running)() => {}
            Err(error) => self.complain(&format!("cannot tell whether it is in force: {error:#}")),
        }
    }

    /// The first reading is a change only if the file was saved while Envoy was starting.
    pub fn on_save(&mut self, text: Result<String>, is_first: bool) {
        self.held = None;
        self.loss.take().into_iter().for_each(Loss::withdraw);
        match text.and_then(|text| self.examine(&text)) {
            Ok(Some(next)) if is_first && next.parts.policy == self.started_with.parts.policy => {}
            Ok(Some(next)) => self.apply(next),
            Ok(None) => {}
            Err(error) => self.complain(&format!("{error:#}; {STAYS}")),
        }
    }

    /// Applies the held save if the user has said so.
    pub fn poll_go_ahead(&mut self) {
        if let Some(next) = self.held.take_if(|_| self.loader.folder.take(GO_AHEAD)) {
            self.apply(next);
        }
    }

    /// Returns the save if it can be applied now.
    fn examine(&mut self, text: &str) -> Result<Option<Setup>> {
        let file = PolicyFile::new(&self.source.file, text)?.with_access_log(self.has_access_log);
        let next =
            Setup { parts: self.source.parts(&file, self.module, Some(self.loader.folder))?, file };
        let reasons = restart::reasons(self.started_with, &next, self.has_access_log).join(", ");
        let restart =
            (!reasons.is_empty()).then(|| format!("this change needs a restart: {reasons}"));
        let Some(loss) = Loss::of(&self.in_force().file, &next.file, &self.source.file)? else {
            let Some(restart) = restart else { return Ok(Some(next)) };
            bail!(restart);
        };
        let (lead, advice) = match restart {
            Some(restart) => {
                (restart, loss.migration_advice("After the restart, carry the counts over"))
            }
            None => {
                // A word that was given earlier was not for this save.
                self.loader.folder.take(GO_AHEAD);
                self.held = Some(next);
                let lead = "this save is held, since it would lose counts of an hour or more";
                (lead.to_owned(), Some(loss.go_ahead_advice(&self.loader.folder.path(GO_AHEAD))))
            }
        };
        let message = format!("{lead}; {STAYS}\n{}{}", loss.text, advice.unwrap_or_default());
        self.complain(message.trim_end());
        self.loss = Some(loss);
        Ok(None)
    }

    fn apply(&mut self, next: Setup) {
        let problem = match self.loader.load(&next.parts.limiter()) {
            Ok(Outcome::Loaded) => {
                next.file.print_warnings();
                let migration = self
                    .loss
                    .take()
                    .and_then(|it| it.migration_advice("Now carry the counts over"));
                let applied = format!("slidegate: applied {}", self.source.file.display());
                tell(&Vec::from_iter([applied].into_iter().chain(migration)).join("\n"));
                self.in_force = Some(next);
                return;
            }
            Ok(Outcome::Rejected) => "Envoy has rejected this save, and its log says why",
            Ok(Outcome::Failed) => {
                "a worker of Envoy has failed to load this save, and its log says why"
            }
            Err(error) => return self.complain(&format!("this save is not confirmed: {error:#}")),
        };
        match self.reload() {
            Ok(_) if self.loader.is_off => self.complain(&format!("{problem}. {IS_OFF}")),
            Ok(_) => self.complain(&format!("{problem}; {STAYS}")),
            Err(error) => {
                self.complain(&format!("{problem}; cannot tell what is in force: {error:#}"))
            }
        }
    }

    /// Makes sure that the policy in force really is.
    fn reload(&mut self) -> Result<Outcome> {
        let limiter = self.in_force().parts.limiter();
        self.loader.load(&limiter)
    }

    fn complain(&self, problem: &str) {
        tell(&format!("error: {}: {problem}", self.source.file.display()));
    }
}
