//! What `run` and its watcher both make Envoy's configuration from.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::folder::{Folder, REDIS_SOCKET};
use crate::cli::load::PolicyFile;
use crate::cli::module::{Host, Module, WASM_FILE};
use crate::cli::render::{Code, Hosting, Names, Parts};

#[derive(clap::Args)]
pub struct Source {
    /// The policy file
    pub file: PathBuf,
    /// What runs the limiter
    #[arg(long, default_value = "wasm")]
    pub host: Host,
    /// Another wasm module than the one inside this command
    #[arg(long, value_name = "PATH", env = "SLIDEGATE_WASM")]
    pub wasm: Option<PathBuf>,
}

impl Source {
    /// The native host always has a `folder`, which holds the module.
    pub fn parts(&self, file: &PolicyFile, own: Module, folder: Option<&Folder>) -> Result<Parts> {
        let in_folder = |name| folder.map(|it| it.path(name).to_string_lossy().into_owned());
        if let (Host::Native, Some(socket)) = (self.host, in_folder(REDIS_SOCKET)) {
            return Parts::new(file, Hosting::Native { socket }, Names::default());
        }
        let module = match &self.wasm {
            Some(path) => {
                let shown = path.to_string_lossy();
                ensure!(path.is_file(), "{shown} is not a file; give the path of slidegate.wasm");
                Code::File(shown.into_owned())
            }
            None => in_folder(WASM_FILE).map_or(Code::Inline(own.code), Code::File),
        };
        let bridge = Code::InlineBridge(own.bridge);
        Parts::new(file, Hosting::Wasm { module, bridge }, Names::default())
    }
}
