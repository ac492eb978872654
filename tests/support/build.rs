//! Which slidegate a test runs.

use std::path::PathBuf;
use std::process::Command;

use super::project;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Build {
    Current,
    /// The latest release, which `make release` builds from the history.
    Release,
}

impl Build {
    /// A file or folder of this build's source tree. It must exist.
    pub fn path(self, path: &str) -> PathBuf {
        let (tree, target) = match self {
            Self::Current => ("", "module"),
            Self::Release => (".tools/release", "release"),
        };
        let path = project(tree).join(path);
        assert!(path.exists(), "{path:?} is missing; run `make {target}`");
        path
    }

    pub fn module(self) -> PathBuf {
        self.path("dist/slidegate.wasm")
    }

    pub fn command(self) -> Command {
        let mut command = Command::new(match self {
            Self::Current => env!("CARGO_BIN_EXE_slidegate").into(),
            Self::Release => self.path("dist/slidegate"),
        });
        command.env_remove("SLIDEGATE_WASM").current_dir(project(""));
        command
    }
}
