//! The files of one proxy.

use std::path::PathBuf;

use tempfile::TempDir;

use super::mesh::Mesh;
use super::tunnels::{Caller, Tunnels};
use crate::support::Build;

/// It must outlive its Envoy.
pub struct Pod {
    pub mesh: Mesh,
    pub tunnels: Option<Tunnels>,
    root: TempDir,
}

impl Pod {
    pub fn new(mesh: Mesh) -> Self {
        Self::with_module_of(Build::Current, mesh)
    }

    pub fn with_module_of(build: Build, mesh: Mesh) -> Self {
        let tunnels = Mesh::AMBIENT.contains(&mesh).then(Tunnels::new);
        let pod = Self { mesh, tunnels, root: TempDir::new().unwrap() };
        std::fs::create_dir_all(pod.path("/slidegate")).unwrap();
        std::fs::copy(build.module(), pod.module()).unwrap();
        pod
    }

    /// Alice and Bob, who reach it through tunnels.
    pub fn callers(&self) -> [Caller; 2] {
        self.tunnels.as_ref().unwrap().open()
    }

    /// Where the test has what the container has at this path.
    pub fn path(&self, inside: &str) -> PathBuf {
        self.root.path().join(inside.trim_start_matches('/'))
    }

    pub fn module(&self) -> PathBuf {
        self.path("/slidegate/plugin.wasm")
    }
}
