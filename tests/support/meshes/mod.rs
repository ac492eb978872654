//! Stand-ins for the control planes, which put rendered manifests into a real Envoy's bootstrap.
//! Each knows only the patches that `render` writes, and fails on any other.

mod envoy_gateway;
mod istio;

use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Build, EnvoyBuilder, PolicyFile, http_filters, yaml};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mesh {
    IstioGateway,
    IstioSidecar,
    EnvoyGateway,
}

pub fn documents(text: &str) -> Vec<Value> {
    text.split("\n---\n").map(|document| yaml(&format!("{document}\n"))).collect()
}

impl Mesh {
    pub const BOTH: [Self; 2] = [Self::IstioGateway, Self::EnvoyGateway];

    pub fn arguments(self) -> String {
        let place = match self {
            Self::IstioGateway => "istio --target edge",
            Self::IstioSidecar => "istio --target app=web",
            Self::EnvoyGateway => "envoy-gateway --target edge --listener http",
        };
        format!("render --name limits --image example.com/slidegate:1 --for {place}")
    }

    pub fn render(self, policy: &str, flags: &str) -> Vec<Value> {
        documents(&PolicyFile::new(policy).run(format!("{} {flags}", self.arguments()).trim()).ok())
    }
}

/// The files of one proxy. It must outlive that Envoy.
pub struct Pod {
    mesh: Mesh,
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

    /// A proxy with `cors` and no limiter, to which the manifests have then been applied.
    pub fn proxy(&self, manifests: &[Value]) -> EnvoyBuilder {
        self.publish(manifests);
        EnvoyBuilder::new("policies: []").edit(|bootstrap| {
            bootstrap.as_object_mut().unwrap().remove("stats_config");
            let kind = "type.googleapis.com/envoy.extensions.filters.http.cors.v3.Cors";
            http_filters(bootstrap)[0] =
                json!({ "name": "cors", "typed_config": { "@type": kind } });
            match self.mesh {
                Mesh::EnvoyGateway => envoy_gateway::apply(self, manifests, bootstrap),
                _ => istio::apply(self, manifests, bootstrap),
            }
        })
    }

    /// Gives the proxy the filters that it subscribes to.
    pub fn publish(&self, manifests: &[Value]) {
        match self.mesh {
            Mesh::EnvoyGateway => envoy_gateway::publish(self, manifests),
            _ => istio::publish(self, manifests),
        }
    }
}
