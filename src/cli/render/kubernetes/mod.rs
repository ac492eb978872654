//! Manifests for the Envoys that a control plane runs.

mod envoy_gateway;
mod flags;
mod install;
mod istio;
mod istio_identity;
mod names;
mod size;
mod unnamed;
mod warnings;

use anyhow::{Result, ensure};
use serde_json::Value;

pub use flags::Flags;
use install::{Install, mounted_module};

use super::filter::Code;
use super::parts::Parts;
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
    let Some(name) = &flags.name else { return without_name(mesh, file, flags, wasm) };
    let install = Install::new(name, flags)?;
    let (manifests, warnings) = match mesh {
        Mesh::Istio => (
            istio::manifests(&install, file, flags, &istio::code(flags, wasm, own)?)?,
            warnings::for_istio(&file.config, flags),
        ),
        Mesh::EnvoyGateway => (
            envoy_gateway::manifests(&install, file, flags, mounted_module(wasm))?,
            warnings::for_envoy_gateway(&file.config, flags),
        ),
    };
    manifests.iter().try_for_each(|manifest| size::check(manifest, flags.server_side))?;
    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    Ok(manifests)
}

fn without_name(
    mesh: Mesh,
    file: &PolicyFile,
    flags: &Flags,
    wasm: Option<&str>,
) -> Result<Vec<Value>> {
    let upgrade = "pass --name slidegate, and follow the upgrade in CHANGELOG.md";
    ensure!(
        flags.redis_identity.is_none() && !flags.has_any_for_envoy_gateway(),
        "--redis-identity, --listener, --secret and --proxy-namespace need --name"
    );
    ensure!(
        !file.config.reads_bodies(),
        "the policy reads request bodies, and manifests without --name have no reader; {upgrade}"
    );
    let module = mounted_module(wasm);
    let code = Code::File(module.to_owned());
    let parts = Parts::new(file, code.clone(), &code)?;
    let (manifests, missed) = match mesh {
        Mesh::Istio => (unnamed::for_istio(&parts, flags, module)?, unnamed::MISSED_ON_ISTIO),
        Mesh::EnvoyGateway => {
            (unnamed::for_envoy_gateway(&parts, flags, module)?, unnamed::MISSED_ON_ENVOY_GATEWAY)
        }
    };
    eprintln!(
        "warning: without --name, {missed}. Applied to a live proxy, the limiter also arrives before \
         its bridge. To mend this, {upgrade}"
    );
    // Only a warning, since a pipeline may well apply these on the server's side.
    let too_large = manifests.iter().filter_map(|it| size::check(it, flags.server_side).err());
    too_large.for_each(|error| eprintln!("warning: {error}"));
    Ok(manifests)
}
