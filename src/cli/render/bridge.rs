//! The internal listener on which HTTP calls become Redis commands, and the cluster that leads there.

use serde_json::{Value, json};

use super::filter::{Code, bridge_filter};
use super::names::Names;
use super::redis_cluster::transport_timeout;
use super::resources::{load_assignment, merge, type_url};
use super::yaml::note;
use crate::config::{Mode, Redis};

const NO_CAP: u32 = 1_000_000;

pub fn redis_proxy(redis: &Redis, names: &Names) -> Value {
    let mut settings = json!({
        note("op_timeout"): "Only to close a dead connection. The limiter keeps redis.timeout \
                             itself, and needs even a late reply, to refund its charges.",
        "op_timeout": transport_timeout(redis),
        "enable_hashtagging": true,
    });
    if redis.mode == Mode::Cluster {
        merge(&mut settings, json!({ "enable_redirection": true }));
        if redis.connection.servers.iter().any(|server| server.is_named()) {
            let cache = json!({ "name": "slidegate", "dns_lookup_family": "V4_PREFERRED" });
            merge(&mut settings, json!({ "dns_cache_config": cache }));
        }
    }
    json!({
        "name": "envoy.filters.network.redis_proxy",
        "typed_config": {
            "@type": type_url("envoy.extensions.filters.network.redis_proxy.v3.RedisProxy"),
            "stat_prefix": "slidegate",
            "settings": settings,
            "prefix_routes": { "catch_all_route": { "cluster": names.redis_cluster(redis) } },
        },
    })
}

pub fn bridge_listener(redis: &Redis, code: &Code, names: &Names) -> Value {
    json!({
        note("name"): "The bridge. A wasm filter can call only HTTP, so the first filter here \
                       unwraps the limiter's calls, and Envoy's own Redis client takes them on. \
                       The listener has no port.",
        "name": names.bridge(redis),
        "internal_listener": {},
        "filter_chains": [{ "filters": [bridge_filter(code, names), redis_proxy(redis, names)] }],
    })
}

pub fn bridge_cluster(redis: &Redis, names: &Names) -> Value {
    let name = &names.bridge(redis);
    let address = json!({ "envoy_internal_address": { "server_listener_name": name } });
    json!({
        note("name"): "The way from the limiter to the bridge. redis.bridge_cluster names it.",
        "name": name,
        "connect_timeout": transport_timeout(redis),
        note("circuit_breakers"): "The limiter caps its calls itself.",
        "circuit_breakers": { "thresholds": [
            { "max_connections": NO_CAP, "max_pending_requests": NO_CAP, "max_requests": NO_CAP },
        ]},
        "load_assignment": load_assignment(name, vec![json!({ "endpoint": { "address": address } })]),
    })
}
