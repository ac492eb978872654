//! The private folder of one `run`: its module, its sockets, and the files that Envoy reloads.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

use crate::cli::module::{NATIVE_FILE, WASM_FILE};

/// The policy that Envoy was started with.
pub const FIRST_POLICY: &str = "started-with.json";
pub const LIMITER: &str = "limiter.json";
pub const READER: &str = "reader.json";
/// Envoy's admin interface, unless that has a port.
pub const ADMIN_SOCKET: &str = "admin";
/// The native host's way to redis_proxy.
pub const REDIS_SOCKET: &str = "redis";
/// The user creates this to let a held save through.
pub const GO_AHEAD: &str = "go-ahead";

pub struct Folder(pub PathBuf);

/// Only its owner can enter it, since the admin interface can stop Envoy.
pub fn create() -> Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    builder.prefix("slidegate-").permissions(Permissions::from_mode(0o700));
    let folder = builder.tempdir()?;
    // A socket's path has about a hundred bytes at most.
    match SocketAddr::from_pathname(folder.path().join(ADMIN_SOCKET)) {
        Ok(_) => Ok(folder),
        Err(_) => builder.tempdir_in("/var/tmp").context("set TMPDIR to a shorter path"),
    }
}

impl Folder {
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// Envoy notices only a file that is moved into place.
    pub fn publish(&self, name: &str, content: &Value) -> Result<()> {
        let write = |folder: &Path| {
            let draft = NamedTempFile::new_in(folder)?;
            fs::write(&draft, content.to_string())?;
            anyhow::Ok(draft.persist(self.path(name)).map(drop)?)
        };
        write(&self.0).with_context(|| {
            let folder = self.0.display();
            format!("cannot write to {folder}; save again, or restart if that folder is gone")
        })
    }

    /// Returns whether the file was there.
    pub fn take(&self, name: &str) -> bool {
        fs::remove_file(self.path(name)).is_ok()
    }

    /// Only the files that belong in it, since its path is an argument.
    pub fn remove(&self) {
        for name in [
            FIRST_POLICY,
            LIMITER,
            READER,
            GO_AHEAD,
            WASM_FILE,
            NATIVE_FILE,
            ADMIN_SOCKET,
            REDIS_SOCKET,
        ] {
            self.take(name);
        }
        let _ = fs::remove_dir(&self.0);
    }
}
