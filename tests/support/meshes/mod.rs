//! Stand-ins for the control planes, which put rendered manifests into a real Envoy's bootstrap.
//! Each knows only the patches that `render` writes, and fails on any other.

mod envoy_filters;
mod envoy_gateway;
mod istio;
mod istiod;
mod mesh;
mod pod;
mod tunnels;

use serde_json::{Value, json};

pub use istiod::Istiod;
pub use mesh::{Mesh, documents};
pub use pod::Pod;
pub use tunnels::{Caller, Tunnels};

use super::{EnvoyBuilder, Host, http_filters};

impl Pod {
    /// A proxy with `cors` and no limiter, to which the manifests have then been applied.
    pub fn proxy(&self, manifests: &[Value]) -> EnvoyBuilder {
        self.publish(manifests);
        EnvoyBuilder::on(Host::Wasm, "policies: []").edit(|bootstrap| {
            bootstrap.as_object_mut().unwrap().remove("stats_config");
            let kind = "type.googleapis.com/envoy.extensions.filters.http.cors.v3.Cors";
            http_filters(bootstrap)[0] =
                json!({ "name": "cors", "typed_config": { "@type": kind } });
            match self.mesh {
                Mesh::EnvoyGateway => envoy_gateway::apply(self, manifests, bootstrap),
                _ => {
                    istio::shape(self, bootstrap);
                    istio::apply(self, manifests, &mut bootstrap["static_resources"]);
                }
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
