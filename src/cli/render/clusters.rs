//! What all of Envoy's clusters are built from.

use serde_json::{Value, json};

use super::filter::type_url;
use crate::config::Endpoint;

/// What Envoy buffers of one connection or HTTP/2 stream before it stops reading.
pub const BUFFER_BYTES: u32 = 256 << 10;

pub fn socket_address(Endpoint { host, port }: &Endpoint) -> Value {
    json!({ "socket_address": { "address": host, "port_value": port } })
}

pub fn load_assignment(cluster: &str, endpoints: Vec<Value>) -> Value {
    json!({ "cluster_name": cluster, "endpoints": [{ "lb_endpoints": endpoints }] })
}

pub fn endpoint(server: &Endpoint) -> Value {
    json!({ "endpoint": { "address": socket_address(server) } })
}

pub fn merge(target: &mut Value, more: Value) {
    if let (Value::Object(target), Value::Object(more)) = (target, more) {
        target.extend(more);
    }
}

pub fn discovery(servers: &[Endpoint]) -> Value {
    if !servers.iter().any(Endpoint::is_named) {
        return json!({ "type": "STATIC" });
    }
    json!({
        "cluster_type": { "name": "envoy.cluster.dns", "typed_config": {
            "@type": type_url("envoy.extensions.clusters.dns.v3.DnsCluster"),
            "dns_lookup_family": "V4_PREFERRED",
            "dns_refresh_rate": "2s",
        }},
    })
}
