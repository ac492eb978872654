//! Whether an Envoy is new enough. An older one fails with only the name of a symbol that it lacks.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use regex::Regex;

/// The first whose ABI for dynamic modules is stable.
const FOR_NATIVE: (u32, u32) = (1, 40);

/// One that does not tell its version gets its chance.
pub fn check_for_native(envoy: &Path) -> Result<()> {
    let (shown, needed) =
        (envoy.display(), format!("Envoy {}.{} or later", FOR_NATIVE.0, FOR_NATIVE.1));
    let output = Command::new(envoy).arg("--version").output();
    let output =
        output.with_context(|| format!("cannot run {shown}; install {needed}, or pass --envoy"))?;
    let text = String::from_utf8_lossy(&output.stdout);
    if let Some(found) = Regex::new(r"/(\d{1,4})\.(\d{1,4})\.")?.captures(&text) {
        let (_, [major, minor]) = found.extract();
        ensure!(
            (major.parse()?, minor.parse()?) >= FOR_NATIVE,
            "--host native needs {needed}, and {shown} is {major}.{minor}; upgrade it, or use --host wasm"
        );
    }
    Ok(())
}
