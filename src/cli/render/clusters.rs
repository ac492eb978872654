//! Envoy clusters for Redis and for the upstream.

use anyhow::Result;
use serde_json::{Value, json};

use super::filter::type_url;
use super::yaml::note;
use crate::config::{Connection, Endpoint, Mode, Password, Redis, Tls};

/// What Envoy buffers of one connection or HTTP/2 stream before it stops reading.
pub const BUFFER_BYTES: u32 = 256 << 10;
/// Where Envoy's own images have the system's roots.
const SYSTEM_ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";

pub fn redis_cluster_name(redis: &Redis) -> String {
    format!("{}_redis", redis.bridge_cluster.trim_end_matches("_bridge"))
}

pub fn transport_timeout(redis: &Redis) -> String {
    let millis = redis.transport_timeout().0;
    format!("{}.{:03}s", millis / 1000, millis % 1000)
}

pub fn socket_address(Endpoint { host, port }: &Endpoint) -> Value {
    json!({ "socket_address": { "address": host, "port_value": port } })
}

pub fn load_assignment(cluster: &str, endpoints: Vec<Value>) -> Value {
    json!({ "cluster_name": cluster, "endpoints": [{ "lb_endpoints": endpoints }] })
}

fn endpoint(server: &Endpoint) -> Value {
    json!({ "endpoint": { "address": socket_address(server) } })
}

pub fn merge(target: &mut Value, more: Value) {
    if let (Value::Object(target), Value::Object(more)) = (target, more) {
        target.extend(more);
    }
}

fn discovery(servers: &[Endpoint]) -> Value {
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

pub fn upstream_cluster(upstream: &Endpoint) -> Value {
    let mut cluster = json!({
        "name": "upstream",
        "per_connection_buffer_limit_bytes": BUFFER_BYTES,
        // By default, Envoy would answer 503 to most of a burst that the limiter has admitted.
        "circuit_breakers": { "thresholds": [{ "max_pending_requests": 20_000, "max_requests": 20_000 }] },
    });
    merge(&mut cluster, discovery(std::slice::from_ref(upstream)));
    merge(
        &mut cluster,
        json!({ "load_assignment": load_assignment("upstream", vec![endpoint(upstream)]) }),
    );
    cluster
}

pub fn redis_cluster(redis: &Redis) -> Result<Value> {
    let (name, servers) = (redis_cluster_name(redis), redis.required_servers()?);
    let mut cluster = json!({
        note("name"): "Redis.",
        "name": name,
        "connect_timeout": transport_timeout(redis),
        note("upstream_connection_options"): "Keeps firewalls from dropping an idle connection.",
        "upstream_connection_options": { "tcp_keepalive": { "keepalive_time": 30, "keepalive_interval": 5 } },
    });
    // A ring waits for its first health checks, or Envoy would begin with only a part of it.
    if redis.mode != Mode::Ring {
        let why = "Envoy starts and serves while Redis is down.";
        merge(
            &mut cluster,
            json!({ note("wait_for_warm_on_init"): why, "wait_for_warm_on_init": false }),
        );
    }
    if redis.mode == Mode::Cluster {
        merge(&mut cluster, slot_discovery());
    } else {
        merge(&mut cluster, discovery(servers));
        let why = "Every Envoy sends a key to the same server, and losing one moves only its keys.";
        merge(&mut cluster, json!({ note("lb_policy"): why, "lb_policy": "MAGLEV" }));
    }
    let mut endpoints: Vec<_> = servers.iter().map(endpoint).collect();
    if redis.mode == Mode::Ring {
        merge(&mut cluster, health_checks());
        // A server keeps its keys when its name moves to another address.
        for (endpoint, server) in endpoints.iter_mut().zip(servers) {
            let hash_key = json!({ "envoy.lb": { "hash_key": server.to_string() } });
            merge(endpoint, json!({ "metadata": { "filter_metadata": hash_key } }));
        }
    }
    merge(&mut cluster, credentials(&redis.connection));
    if let Some(tls) = &redis.connection.tls {
        merge(&mut cluster, transport_socket(tls, servers));
    }
    merge(&mut cluster, json!({ "load_assignment": load_assignment(&name, endpoints) }));
    Ok(cluster)
}

fn slot_discovery() -> Value {
    json!({
        "lb_policy": "CLUSTER_PROVIDED",
        "dns_lookup_family": "V4_PREFERRED",
        "cluster_type": { "name": "envoy.clusters.redis", "typed_config": {
            "@type": type_url("envoy.extensions.clusters.redis.v3.RedisClusterConfig"),
            note("cluster_refresh_rate"): "With the defaults, errors go on for 5 s after a failover.",
            "cluster_refresh_rate": "1s",
            "cluster_refresh_timeout": "0.25s",
        }},
    })
}

fn health_checks() -> Value {
    json!({
        "common_lb_config": { "healthy_panic_threshold": { "value": 0 }, "update_merge_window": "0s" },
        note("health_checks"): "Sends PING and takes any line as a sign of life, so it needs no \
                                password, and a full or read-only server keeps its keys.",
        "health_checks": [{
            "timeout": "1s",
            note("initial_jitter"): "Without this, the first check would time out while Envoy compiles the module.",
            "initial_jitter": "0.001s",
            "interval": "0.5s",
            "no_traffic_interval": "0.5s",
            "unhealthy_threshold": 2,
            "healthy_threshold": 2,
            "tcp_health_check": {
                "send": { "text": hex::encode("PING\r\n") },
                "receive": [{ "text": hex::encode("\r\n") }],
            },
        }],
    })
}

fn credentials(connection: &Connection) -> Value {
    let password = match &connection.password {
        None => return Value::Null,
        Some(Password::Env(name)) => json!({ "environment_variable": name }),
        Some(Password::File(path)) => json!({ "filename": path }),
    };
    let mut options = json!({
        "@type": type_url("envoy.extensions.filters.network.redis_proxy.v3.RedisProtocolOptions"),
        "auth_password": password,
    });
    if let Some(name) = &connection.username {
        merge(&mut options, json!({ "auth_username": { "inline_string": name } }));
    }
    json!({ "typed_extension_protocol_options": { "envoy.filters.network.redis_proxy": options } })
}

fn transport_socket(tls: &Tls, servers: &[Endpoint]) -> Value {
    let names = tls.names(servers);
    let is_address = |name: &str| name.parse::<std::net::IpAddr>().is_ok();
    let matcher = |name: &&str| json!({ "san_type": if is_address(name) { "IP_ADDRESS" } else { "DNS" }, "matcher": { "exact": name } });
    let mut common = json!({
        "tls_params": { "tls_maximum_protocol_version": "TLSv1_3" },
        "validation_context": {
            "trusted_ca": { "filename": tls.ca.as_deref().unwrap_or(SYSTEM_ROOTS) },
            "match_typed_subject_alt_names": names.iter().map(matcher).collect::<Value>(),
        },
    });
    if let (Some(cert), Some(key)) = (&tls.cert, &tls.key) {
        let pair = json!({ "certificate_chain": { "filename": cert }, "private_key": { "filename": key } });
        merge(&mut common, json!({ "tls_certificates": [pair] }));
    }
    let mut context = json!({
        "@type": type_url("envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext"),
        "common_tls_context": common,
    });
    if let [name] = names.as_slice()
        && !is_address(name)
    {
        merge(&mut context, json!({ "sni": name }));
    }
    json!({ "transport_socket": { "name": "envoy.transport_sockets.tls", "typed_config": context } })
}
