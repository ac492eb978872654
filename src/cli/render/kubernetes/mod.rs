//! Manifests for the Envoys that a control plane runs.

mod envoy_gateway;
mod flags;
mod install;
mod istio;
mod istio_identity;
mod names;
mod size;
mod warnings;

use anyhow::{Result, ensure};
use serde_json::Value;

pub use flags::Flags;
use install::Install;

use crate::cli::load::PolicyFile;
use crate::cli::module::Module;

#[derive(Clone, Copy, PartialEq)]
pub enum Mesh {
    Istio,
    EnvoyGateway,
}

/// In the order in which to apply them.
pub fn manifests(
    mesh: Mesh,
    file: &PolicyFile,
    flags: &Flags,
    wasm: Option<&str>,
    own: Module,
) -> Result<Vec<Value>> {
    ensure!(
        mesh == Mesh::Istio || flags.redis_identity.is_none(),
        "--redis-identity needs --for istio"
    );
    ensure!(
        mesh == Mesh::EnvoyGateway || !flags.has_any_for_envoy_gateway(),
        "--listener, --secret and --proxy-namespace need --for envoy-gateway"
    );
    let install = Install::new(flags)?;
    let (manifests, warnings) = match mesh {
        Mesh::Istio => (
            istio::manifests(&install, file, flags, &istio::code(flags, wasm, own)?)?,
            warnings::for_istio(&file.config, flags),
        ),
        Mesh::EnvoyGateway => (
            envoy_gateway::manifests(&install, file, flags, wasm)?,
            warnings::for_envoy_gateway(&file.config, flags),
        ),
    };
    manifests.iter().try_for_each(|manifest| size::check(manifest, flags.server_side))?;
    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(manifests)
}
