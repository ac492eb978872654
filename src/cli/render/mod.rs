//! `slidegate render`.

mod bootstrap;
mod bridge;
mod clusters;
mod envoy_gateway;
mod filter;
mod istio;
mod parts;
mod placement;
mod yaml;

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;

pub use bootstrap::Addresses;
use filter::Code;
use parts::Parts;
use placement::Placement;

use super::load::{PolicyFile, load};
use super::module::{USUAL_PATH, find_installed};
use crate::config::Endpoint;

/// The module's path when its image is mounted as a volume.
const MOUNTED_MODULE: &str = "/slidegate/plugin.wasm";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  slidegate render policy.yaml --listen 0.0.0.0:8080 --upstream app:3000 > envoy.yaml
  slidegate render policy.yaml --for snippets --wasm /etc/envoy/slidegate.wasm
  slidegate render policy.yaml --for istio --namespace istio-system --target istio=ingressgateway \\
      --image registry.example.com/slidegate:0.1.0
  slidegate render policy.yaml --for envoy-gateway --namespace default --target my-gateway \\
      --image registry.example.com/slidegate:0.1.0")]
pub struct Args {
    /// The policy file
    file: PathBuf,
    /// What to print
    #[arg(long = "for", value_name = "KIND", default_value = "bootstrap")]
    kind: Kind,
    /// Where Envoy listens (bootstrap)
    #[arg(long, value_name = "ADDR")]
    listen: Option<Endpoint>,
    /// Where admitted requests go (bootstrap)
    #[arg(long, value_name = "ADDR")]
    upstream: Option<Endpoint>,
    /// Where Envoy's admin interface, with the metrics, listens (bootstrap)
    #[arg(long, value_name = "ADDR")]
    admin: Option<Endpoint>,
    /// The module's path as Envoy sees it [default: the installed one, else
    /// /etc/envoy/slidegate.wasm; in manifests, /slidegate/plugin.wasm]
    #[arg(long, value_name = "PATH")]
    wasm: Option<String>,
    /// The workload's or the Gateway's namespace (istio, envoy-gateway) [default: default]
    #[arg(long)]
    namespace: Option<String>,
    /// A Gateway's name, or for Istio also a pod label as KEY=VALUE (istio, envoy-gateway)
    #[arg(long)]
    target: Option<String>,
    /// The image that holds /plugin.wasm, from `make image` (istio, envoy-gateway)
    #[arg(long)]
    image: Option<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Kind {
    /// A whole Envoy bootstrap
    Bootstrap,
    /// The parts to add to your own bootstrap
    Snippets,
    /// A WasmPlugin and an EnvoyFilter
    Istio,
    /// An EnvoyProxy, an EnvoyExtensionPolicy and an EnvoyPatchPolicy
    EnvoyGateway,
}

pub fn execute(args: &Args) -> Result<String> {
    args.refuse_unused_flags()?;
    let file = load(&args.file)?;
    if file.config.reads_bodies() && matches!(args.kind, Kind::Istio | Kind::EnvoyGateway) {
        bail!(
            "the policy reads request bodies, and these manifests have no reader; \
             `slidegate render --for snippets` prints it"
        );
    }
    let installed =
        || find_installed().map_or(USUAL_PATH.to_owned(), |it| it.to_string_lossy().into_owned());
    let for_envoy =
        || Parts::new(&file, &args.wasm.clone().unwrap_or_else(installed), Code::InlineBridge);
    let mounted = args.wasm.as_deref().unwrap_or(MOUNTED_MODULE);
    let for_mesh = || Parts::new(&file, mounted, Code::File(mounted));
    let documents = match args.kind {
        Kind::Bootstrap => vec![bootstrap::bootstrap(&for_envoy()?, &args.addresses()?)?],
        Kind::Snippets => vec![bootstrap::snippets(&for_envoy()?)],
        Kind::Istio => istio::manifests(&for_mesh()?, &args.placement()?),
        Kind::EnvoyGateway => envoy_gateway::manifests(&for_mesh()?, &args.placement()?)?,
    };
    Ok(documents.iter().map(yaml::to_yaml).collect::<Vec<_>>().join("---\n"))
}

pub fn bootstrap_json(file: &PolicyFile, addresses: &Addresses, module: &str) -> Result<String> {
    let bootstrap =
        bootstrap::bootstrap(&Parts::new(file, module, Code::InlineBridge)?, addresses)?;
    Ok(yaml::without_notes(bootstrap).to_string())
}

impl Args {
    fn refuse_unused_flags(&self) -> Result<()> {
        let has_address = self.listen.is_some() || self.upstream.is_some() || self.admin.is_some();
        let has_placement =
            self.namespace.is_some() || self.target.is_some() || self.image.is_some();
        if has_address && self.kind != Kind::Bootstrap {
            bail!("--listen, --upstream and --admin apply only to a whole bootstrap");
        }
        if has_placement && matches!(self.kind, Kind::Bootstrap | Kind::Snippets) {
            bail!("--namespace, --target and --image need --for istio or --for envoy-gateway");
        }
        Ok(())
    }

    fn addresses(&self) -> Result<Addresses<'_>> {
        let (listen, upstream) = (self.listen.as_ref().zip(self.upstream.as_ref())).context(
            "a bootstrap needs --listen and --upstream; for an existing Envoy, pass --for snippets",
        )?;
        Ok(Addresses { listen, upstream, admin: self.admin.as_ref() })
    }

    fn placement(&self) -> Result<Placement<'_>> {
        let (target, image) = (self.target.as_deref().zip(self.image.as_deref())).context(
            "manifests need --target and --image; `slidegate render --help` has examples",
        )?;
        let image = image.strip_prefix("oci://").unwrap_or(image);
        Ok(Placement { namespace: self.namespace.as_deref().unwrap_or("default"), target, image })
    }
}
