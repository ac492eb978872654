//! The kinds of proxy, and their manifests.

use serde_json::Value;

use crate::support::{Build, Output, PolicyFile, yaml};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mesh {
    IstioGateway,
    IstioSidecar,
    /// One that also takes tunnels.
    IstioAmbientSidecar,
    IstioWaypoint,
    EnvoyGateway,
}

pub fn documents(text: &str) -> Vec<Value> {
    text.split("\n---\n").map(|document| yaml(&format!("{document}\n"))).collect()
}

impl Mesh {
    pub const BOTH: [Self; 2] = [Self::IstioGateway, Self::EnvoyGateway];
    pub const AMBIENT: [Self; 2] = [Self::IstioWaypoint, Self::IstioAmbientSidecar];

    pub fn arguments(self) -> String {
        let place = match self {
            Self::IstioGateway | Self::IstioWaypoint => "istio --target edge",
            Self::IstioSidecar | Self::IstioAmbientSidecar => "istio --target app=web",
            Self::EnvoyGateway => "envoy-gateway --target edge --listener http",
        };
        format!("render --name limits --image example.com/slidegate:1 --for {place}")
    }

    pub fn render(self, policy: &str, flags: &str) -> Vec<Value> {
        self.render_by(Build::Current, policy, flags)
    }

    pub fn render_by(self, build: Build, policy: &str, flags: &str) -> Vec<Value> {
        let (file, words) = (PolicyFile::new(policy), format!("{} {flags}", self.arguments()));
        documents(&Output::of(&mut file.command_of(build, words.trim())).ok())
    }
}
