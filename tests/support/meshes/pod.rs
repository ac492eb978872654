//! The files of one proxy.

use std::path::PathBuf;

use tempfile::TempDir;

use super::mesh::Mesh;
use crate::support::Build;

/// It must outlive its Envoy.
pub struct Pod {
    pub mesh: Mesh,
    root: TempDir,
}

impl Pod {
    pub fn new(mesh: Mesh) -> Self {
        let pod = Self { mesh, root: TempDir::new().unwrap() };
        std::fs::create_dir_all(pod.path("/slidegate")).unwrap();
        std::fs::copy(Build::Current.module(), pod.module()).unwrap();
        pod
    }

    /// Where the test has what the container has at this path.
    pub fn path(&self, inside: &str) -> PathBuf {
        self.root.path().join(inside.trim_start_matches('/'))
    }

    pub fn module(&self) -> PathBuf {
        self.path("/slidegate/plugin.wasm")
    }
}
