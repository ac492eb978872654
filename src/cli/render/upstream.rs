//! The way to the application: a cluster for each version of HTTP, and the routes between them.

use serde_json::{Value, json};

use super::resources::{BUFFER_BYTES, discovery, endpoint, load_assignment, merge, type_url};
use super::yaml::note;
use crate::config::Endpoint;

const HTTP1: &str = "upstream";
const HTTP2: &str = "upstream_http2";
/// With Envoy's default of 1,024, it would answer 503 to most of a burst that the limiter has admitted,
/// and that many WebSockets would keep every other request out.
const MAX_OPEN: u32 = 20_000;
const STREAMS_PER_CONNECTION: u32 = 100;

fn cluster(name: &str, upstream: &Endpoint) -> Value {
    let caps = json!({ "max_connections": MAX_OPEN, "max_pending_requests": MAX_OPEN, "max_requests": MAX_OPEN });
    let mut cluster = json!({
        "name": name,
        "per_connection_buffer_limit_bytes": BUFFER_BYTES,
        "circuit_breakers": { "thresholds": [caps] },
    });
    merge(&mut cluster, discovery(std::slice::from_ref(upstream)));
    merge(
        &mut cluster,
        json!({ "load_assignment": load_assignment(name, vec![endpoint(upstream)]) }),
    );
    cluster
}

pub fn http1_cluster(upstream: &Endpoint) -> Value {
    cluster(HTTP1, upstream)
}

pub fn http2_cluster(upstream: &Endpoint) -> Value {
    const OPTIONS: &str = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
    // Clients share these connections. Each has room for all of its streams' windows, or a few
    // clients that stop reading would stall the rest.
    let windows = json!({
        "max_concurrent_streams": STREAMS_PER_CONNECTION,
        "initial_stream_window_size": BUFFER_BYTES,
        "initial_connection_window_size": 2 * STREAMS_PER_CONNECTION * BUFFER_BYTES,
    });
    let options = json!({
        "@type": type_url(OPTIONS),
        "explicit_http_config": { "http2_protocol_options": windows },
    });
    let mut cluster = cluster(HTTP2, upstream);
    merge(&mut cluster, json!({ "typed_extension_protocol_options": { OPTIONS: options } }));
    cluster
}

/// Both have one name, which is what a policy sees as `route`.
pub fn routes(prefers_http2: bool) -> Value {
    let route = |matches: Value, cluster: &str| json!({ "name": "upstream", "match": matches, "route": { "cluster": cluster, "timeout": "0s" } });
    let upgrades =
        json!({ "prefix": "/", "headers": [{ "name": "upgrade", "present_match": true }] });
    let (exception, usual) = match prefers_http2 {
        true => (route(upgrades, HTTP1), HTTP2),
        false => (route(json!({ "prefix": "/", "grpc": {} }), HTTP2), HTTP1),
    };
    json!({ "virtual_hosts": [{
        "name": "all",
        "domains": ["*"],
        note("routes"): "By default, Envoy would cut a slow response off after 15 s.",
        "routes": [exception, route(json!({ "prefix": "/" }), usual)],
    }]})
}
