//! `slidegate module`, and where a copy of the module is installed.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// The wasm that the command carries.
#[derive(Clone, Copy)]
pub struct Module {
    /// `slidegate.wasm`, which can play every role.
    pub code: &'static [u8],
    /// The bridge alone, which spares Envoy compiling the large one a second time.
    pub bridge: &'static [u8],
}

/// Where an image or a mount usually has it.
const USUAL_PATH: &str = "/etc/envoy/slidegate.wasm";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  slidegate module /etc/envoy/slidegate.wasm
  slidegate module | sha256sum")]
pub struct Args {
    /// The file to write, or a folder to put slidegate.wasm in [default: standard output]
    path: Option<PathBuf>,
}

pub fn execute(args: &Args, module: Module) -> Result<String> {
    match args.path.as_ref().filter(|path| path.as_os_str() != "-") {
        Some(path) => {
            let path = if path.is_dir() { &path.join("slidegate.wasm") } else { path };
            std::fs::write(path, module.code)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        None => {
            let mut out = io::stdout();
            ensure!(!out.is_terminal(), "the module is binary; name a file, such as {USUAL_PATH}");
            out.write_all(module.code).and_then(|()| out.flush())?;
        }
    }
    Ok(String::new())
}

/// The installed module, or else the usual place. Says so if `own` is not what is there.
pub fn path_for_envoy(own: Module) -> String {
    let path = find_installed().map_or(USUAL_PATH.into(), |it| it.to_string_lossy().into_owned());
    let advice = format!("write it with `slidegate module {path}`");
    match std::fs::read(&path) {
        Ok(found) if found == own.code => {}
        Ok(_) => eprintln!("warning: {path} is not this command's module; {advice}"),
        Err(_) => eprintln!("note: Envoy needs the module; {advice}"),
    }
    path
}

/// Where the environment says, or beside the command as in `dist/` and the tarball, or where
/// `make install` puts it.
fn find_installed() -> Option<PathBuf> {
    if let Some(path) = std::env::var_os("SLIDEGATE_WASM") {
        return Some(path.into());
    }
    let command = std::env::current_exe().ok()?.canonicalize().ok()?;
    let folder = command.parent().unwrap_or(Path::new("/"));
    let places = ["slidegate.wasm", "../share/slidegate/slidegate.wasm"];
    places.iter().find_map(|place| folder.join(place).canonicalize().ok())
}
