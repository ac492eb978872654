//! The internal listener on which HTTP calls become Redis commands, and the cluster that leads there.

use serde_json::{Value, json};

use super::clusters::{half_timeout, load_assignment, merge, redis_cluster_name};
use super::filter::{bridge_filter, type_url};
use super::yaml::note;
use crate::config::{Mode, Redis};

pub fn bridge_listener(redis: &Redis, module: &str) -> Value {
    let mut settings = json!({
        note("op_timeout"): "Half of redis.timeout. Replies come in order, so this is how long a \
                             frozen node can hold those of the healthy ones.",
        "op_timeout": half_timeout(redis),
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
        note("name"): "The bridge. A wasm filter can call only HTTP, so the module's second role \
                       unwraps the limiter's calls here, and Envoy's own Redis client takes them \
                       on. The listener has no port.",
        "name": redis.bridge_cluster,
        "internal_listener": {},
        "filter_chains": [{ "filters": [
            bridge_filter(module),
            {
                "name": "envoy.filters.network.redis_proxy",
                "typed_config": {
                    "@type": type_url("envoy.extensions.filters.network.redis_proxy.v3.RedisProxy"),
                    "stat_prefix": "slidegate",
                    "settings": settings,
                    "prefix_routes": { "catch_all_route": { "cluster": redis_cluster_name(redis) } },
                },
            },
        ]}],
    })
}

pub fn bridge_cluster(redis: &Redis) -> Value {
    let name = &redis.bridge_cluster;
    let address = json!({ "envoy_internal_address": { "server_listener_name": name } });
    json!({
        note("name"): "The way from the limiter to the bridge. redis.bridge_cluster names it.",
        "name": name,
        "connect_timeout": "1s",
        note("circuit_breakers"): "Each worker can have 64 calls in flight.",
        "circuit_breakers": { "thresholds": [
            { "max_connections": 16384, "max_pending_requests": 16384, "max_requests": 16384 },
        ]},
        "load_assignment": load_assignment(name, vec![json!({ "endpoint": { "address": address } })]),
    })
}
