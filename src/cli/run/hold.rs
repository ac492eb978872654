//! A save that waits for the user's word, because it would start long counters afresh.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::cli::change::{Change, FreshStart};
use crate::cli::load::PolicyFile;
use crate::cli::shell::quoted_path;
use crate::config::without_secrets;

pub struct Loss {
    /// Which counters, why, and the edits that would keep them.
    pub text: String,
    migration: Option<Migration>,
}

struct Migration {
    command: String,
    /// A copy of the policy in force, which the save has overwritten. It outlasts Envoy, since a
    /// restart is another way to go ahead.
    old_file: PathBuf,
}

impl Loss {
    /// Nothing unless a counter of an hour or more would start afresh. `path` is where `new` is saved.
    pub fn of(old: &PolicyFile, new: &PolicyFile, path: &Path) -> Result<Option<Self>> {
        let change = Change::new(old, new);
        let fresh_starts = change.fresh_starts();
        if !fresh_starts.iter().any(|it| it.is_long) {
            return Ok(None);
        }
        let copy = || {
            let file =
                tempfile::Builder::new().prefix("slidegate-").suffix(".old.json").tempfile()?;
            std::fs::write(&file, without_secrets(&old.tree).to_string())?;
            let Some(command) = change.migration(file.path(), &std::path::absolute(path)?) else {
                return anyhow::Ok(None);
            };
            Ok(Some(Migration { command, old_file: file.keep()?.1 }))
        };
        let migration = copy().context("cannot keep a copy of the policy in force")?;
        Ok(Some(Self { text: fresh_starts.iter().map(FreshStart::text).collect(), migration }))
    }

    pub fn go_ahead_advice(&self, go_ahead: &Path) -> String {
        let touch = format!("To apply it as it is, run:\n  touch {}", quoted_path(go_ahead));
        let migrate = self.migration_advice("Once it is applied, carry the counts over");
        [touch].into_iter().chain(migrate).collect::<Vec<_>>().join("\n")
    }

    pub fn migration_advice(&self, lead: &str) -> Option<String> {
        self.migration.as_ref().map(|it| format!("{lead} with:\n  {}", it.command))
    }

    /// For a save that another has replaced before it was applied.
    pub fn withdraw(self) {
        self.migration.into_iter().for_each(|it| _ = std::fs::remove_file(it.old_file));
    }
}
