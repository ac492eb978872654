//! What `run` and its watcher both make Envoy's configuration from.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::cli::load::PolicyFile;
use crate::cli::module::Module;
use crate::cli::render::{Code, Parts};

#[derive(clap::Args)]
pub struct Source {
    /// The policy file
    pub file: PathBuf,
    /// Another module than the one inside this command
    #[arg(long, value_name = "PATH", env = "SLIDEGATE_WASM")]
    pub wasm: Option<PathBuf>,
}

impl Source {
    pub fn parts(&self, file: &PolicyFile, own: Module) -> Result<Parts> {
        let module = match &self.wasm {
            Some(path) => {
                let shown = path.to_string_lossy();
                ensure!(path.is_file(), "{shown} is not a file; give the path of slidegate.wasm");
                Code::File(shown.into_owned())
            }
            None => Code::Inline(own.code),
        };
        Parts::new(file, module, &Code::InlineBridge(own.bridge))
    }
}
