//! The kinds of proxy, and their manifests.

use serde_json::Value;

use crate::support::{PolicyFile, yaml};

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
