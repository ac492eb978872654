//! `slidegate module`, and where a copy of the module is installed.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::shell::quoted_path;

/// The modules that the command carries.
#[derive(Clone, Copy)]
pub struct Module {
    /// `slidegate.wasm`, which can play every role.
    pub code: &'static [u8],
    /// The bridge alone, which spares Envoy compiling the large one a second time.
    pub bridge: &'static [u8],
    /// `libslidegate.so`. Empty where the command was built for another system than Linux with glibc.
    pub native: &'static [u8],
}

pub const WASM_FILE: &str = "slidegate.wasm";
pub const NATIVE_FILE: &str = "libslidegate.so";
/// Names the folder in which Envoy looks for a dynamic module.
pub const SEARCH_PATH: &str = "ENVOY_DYNAMIC_MODULES_SEARCH_PATH";
/// Where an image or a mount usually has them.
const USUAL_FOLDER: &str = "/etc/envoy";

/// What runs the limiter inside Envoy.
#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Host {
    /// A wasm filter, in Envoy's sandbox
    #[default]
    Wasm,
    /// A dynamic module: less CPU, no sandbox, and Envoy 1.40 or later
    Native,
}

impl Host {
    pub fn file_name(self) -> &'static str {
        match self {
            Self::Wasm => WASM_FILE,
            Self::Native => NATIVE_FILE,
        }
    }
}

impl Module {
    pub fn of(self, host: Host) -> Result<&'static [u8]> {
        let code = if host == Host::Native { self.native } else { self.code };
        ensure!(
            !code.is_empty(),
            "only a command that was built for Linux with glibc has {NATIVE_FILE}"
        );
        Ok(code)
    }
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  slidegate module /etc/envoy/slidegate.wasm
  slidegate module --host native /etc/envoy
  slidegate module | sha256sum")]
pub struct Args {
    /// The file to write, or a folder to put the module in [default: standard output]
    path: Option<PathBuf>,
    /// Which module: slidegate.wasm or libslidegate.so
    #[arg(long, default_value = "wasm")]
    host: Host,
}

pub fn execute(Args { path, host }: &Args, module: Module) -> Result<String> {
    let (name, code) = (host.file_name(), module.of(*host)?);
    match path.as_ref().filter(|path| path.as_os_str() != "-") {
        Some(path) => {
            let path = if path.is_dir() { &path.join(name) } else { path };
            let write = || {
                // An Envoy that has the library loaded would crash if its bytes changed in place.
                if *host == Host::Native && path.is_file() {
                    fs::remove_file(path)?;
                }
                fs::write(path, code)
            };
            write().with_context(|| format!("cannot write {}", path.display()))?;
        }
        None => {
            let mut out = io::stdout();
            ensure!(
                !out.is_terminal(),
                "the module is binary; name a file, such as {USUAL_FOLDER}/{name}"
            );
            out.write_all(code).and_then(|()| out.flush())?;
        }
    }
    Ok(String::new())
}

/// Says how Envoy finds the native module.
pub fn note_search_path() {
    let installed = find_installed(NATIVE_FILE);
    match installed.as_deref().and_then(Path::parent) {
        Some(folder) => eprintln!("note: start Envoy with {SEARCH_PATH}={}", quoted_path(folder)),
        None => eprintln!(
            "note: Envoy needs the module; write it with `slidegate module --host native \
             {USUAL_FOLDER}`, and start Envoy with {SEARCH_PATH}={USUAL_FOLDER}"
        ),
    }
}

/// The installed wasm module, or else the usual place. Says so if `own` is not what is there.
pub fn path_for_envoy(own: Module) -> String {
    let named = std::env::var_os("SLIDEGATE_WASM").map(PathBuf::from);
    let path = named
        .or_else(|| find_installed(WASM_FILE))
        .unwrap_or(Path::new(USUAL_FOLDER).join(WASM_FILE));
    let path = path.to_string_lossy().into_owned();
    let advice = format!("write it with `slidegate module {path}`");
    match fs::read(&path) {
        Ok(found) if found == own.code => {}
        Ok(_) => eprintln!("warning: {path} is not this command's module; {advice}"),
        Err(_) => eprintln!("note: Envoy needs the module; {advice}"),
    }
    path
}

/// Beside the command as in `dist/` and the tarball, or where `make install` puts it.
fn find_installed(name: &str) -> Option<PathBuf> {
    let command = std::env::current_exe().ok()?.canonicalize().ok()?;
    let folder = command.parent().unwrap_or(Path::new("/"));
    [".", "../share/slidegate"].iter().find_map(|it| folder.join(it).join(name).canonicalize().ok())
}
