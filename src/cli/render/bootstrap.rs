//! A whole bootstrap, or the parts for somebody else's.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::access_log::access_log;
use super::filter::peer_filter;
use super::parts::Parts;
use super::proxy::Proxy;
use super::resources::{http2_windows, merge, socket_address, type_url};
use super::upstream;
use super::yaml::note;
use crate::config::Endpoint;

fn bound_address(address: &Endpoint) -> Result<Value> {
    let host = if address.host == "localhost" { "127.0.0.1" } else { &address.host };
    let address = Endpoint { host: host.to_owned(), port: address.port };
    ensure!(
        !address.is_named(),
        "Envoy listens on IP addresses, such as 127.0.0.1 or 0.0.0.0; found {address}"
    );
    Ok(socket_address(&address))
}

pub fn bootstrap(parts: &Parts, proxy: &Proxy) -> Result<Value> {
    let upstream = (proxy.upstream.as_ref())
        .context("a bootstrap needs --upstream; for an existing Envoy, pass --for snippets")?;
    let mut clusters = vec![upstream::http1_cluster(upstream)];
    clusters.extend(parts.clusters.iter().cloned().chain([upstream::http2_cluster(upstream)]));
    let ingress = json!({
        "name": "ingress",
        "address": bound_address(&proxy.listen())?,
        note("per_connection_buffer_limit_bytes"): "Bounds the upload of a request that waits.",
        "per_connection_buffer_limit_bytes": parts.buffer_bytes(),
        "filter_chains": [{ "filters": [connection_manager(parts, proxy)] }],
    });
    let mut bootstrap = json!({
        note(""): "Made by `slidegate render`. To add slidegate to an Envoy of your own, copy the \
                   parts that have comments; `slidegate render --for snippets` prints just those.",
        "static_resources": {
            "listeners": ([vec![ingress], parts.listeners.clone()].concat()),
            "clusters": clusters,
        },
    });
    merge(&mut bootstrap, parts.bootstrap_fields());
    if let Some(admin) = &proxy.admin {
        merge(&mut bootstrap, json!({ "admin": { "address": bound_address(admin)? } }));
    }
    Ok(bootstrap)
}

fn connection_manager(parts: &Parts, proxy: &Proxy) -> Value {
    let kind = "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";
    let router = json!({
        "name": "envoy.filters.http.router",
        "typed_config": { "@type": type_url("envoy.extensions.filters.http.router.v3.Router") },
    });
    let mut manager = json!({
        "@type": type_url(kind),
        "stat_prefix": "ingress",
        note("use_remote_address"): "Without this, a client can choose its own `ip`.",
        "use_remote_address": true,
        note("http2_protocol_options"): "Bounds the upload of an HTTP/2 request that waits.",
        "http2_protocol_options": http2_windows(parts.buffer_bytes()),
        // nginx speaks HTTP/1.0 to its upstreams, and Apache's Java client offers an upgrade to TLS.
        "http_protocol_options": { "accept_http_10": true, "ignore_http_11_upgrade": [{ "prefix": "TLS/" }] },
        "upgrade_configs": [{ "upgrade_type": "websocket" }],
        // The default of five minutes would end a quiet WebSocket. Headers must not take that long.
        "stream_idle_timeout": "3600s",
        "request_headers_timeout": "60s",
        "route_config": upstream::routes(proxy.upstream_http2),
        "http_filters": ([parts.http_filters(), vec![router]].concat()),
    });
    if let Some(path) = &proxy.access_log {
        merge(&mut manager, access_log(path, parts.has_secret_paths));
    }
    json!({ "name": "envoy.filters.network.http_connection_manager", "typed_config": manager })
}

pub fn snippets(parts: &Parts) -> Value {
    let buffers = parts.max_body.map(|size| {
        format!(
            " The policy reads bodies, so the listener's per_connection_buffer_limit_bytes and the \
             manager's http2_protocol_options.initial_stream_window_size must be at least {size}."
        )
    });
    let mut snippets = json!({
        note("network_filters"): "Add to your filter chain, before the connection manager. It keeps a \
                                  client from choosing its own `ip`. Leave it out if the manager has \
                                  original_ip_detection_extensions, or use_remote_address.",
        "network_filters": [peer_filter()],
        note("http_filters"): format!(
            "Add to the http_filters of your connection manager.{}",
            buffers.unwrap_or_default()
        ),
        "http_filters": parts.http_filters(),
    });
    if parts.has_bridge() {
        let resources = json!({
            note("static_resources"): "Add this and the rest to the fields of the same names at the \
                                       top of your bootstrap.",
            "static_resources": { "listeners": parts.listeners, "clusters": parts.clusters },
        });
        merge(&mut snippets, resources);
    }
    merge(&mut snippets, parts.bootstrap_fields());
    snippets
}
