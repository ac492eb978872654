//! What all of Envoy's resources are built from.

use serde_json::{Value, json};

use crate::config::Endpoint;

/// What Envoy buffers of one connection or HTTP/2 stream before it stops reading.
pub const BUFFER_BYTES: u32 = 256 << 10;

pub fn type_url(name: &str) -> String {
    format!("type.googleapis.com/{name}")
}

/// The connection has room for fifteen usual streams beside one that fills its window.
pub fn http2_windows(stream_bytes: u64) -> Value {
    json!({
        "initial_stream_window_size": stream_bytes,
        "initial_connection_window_size": stream_bytes + 15 * u64::from(BUFFER_BYTES),
    })
}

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
