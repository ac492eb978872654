//! Finds `slidegate.wasm`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// Where an image or a mount usually has it.
pub const USUAL_PATH: &str = "/etc/envoy/slidegate.wasm";

/// Where the environment says, or beside the command as in `dist/` and the tarball, or where
/// `make install` puts it.
pub fn find_installed() -> Result<PathBuf> {
    if let Some(path) = std::env::var_os("SLIDEGATE_WASM") {
        return Ok(path.into());
    }
    let command = std::env::current_exe()?.canonicalize()?;
    let folder = command.parent().unwrap_or(Path::new("/"));
    let places = ["slidegate.wasm", "../share/slidegate/slidegate.wasm"];
    places.iter().find_map(|place| folder.join(place).canonicalize().ok()).with_context(|| {
        format!(
            "the filter module slidegate.wasm is not in {}. `cargo install` builds only the \
             command: take the module from the release tarball, or run `make build` in a clone, \
             which leaves dist/slidegate.wasm. Then put it there, pass --wasm, or set SLIDEGATE_WASM",
            folder.display()
        )
    })
}
