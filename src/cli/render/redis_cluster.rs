//! Envoy's cluster for Redis, in each mode.

use anyhow::Result;
use serde_json::{Value, json};

use super::health_checks;
use super::names::Names;
use super::resources::{discovery, endpoint, load_assignment, merge, type_url};
use super::yaml::note;
use crate::config::{Connection, Endpoint, Mode, Password, Redis, Tls};

/// Where Envoy's own images have the system's roots.
const SYSTEM_ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";

pub fn transport_timeout(redis: &Redis) -> String {
    let millis = redis.transport_timeout().0;
    format!("{}.{:03}s", millis / 1000, millis % 1000)
}

pub fn redis_cluster(redis: &Redis, names: &Names) -> Result<Value> {
    let (name, servers) = (names.redis_cluster(redis), redis.required_servers()?);
    let mut cluster = json!({
        note("name"): "Redis.",
        "name": name,
        "connect_timeout": transport_timeout(redis),
        note("upstream_connection_options"): "Keeps firewalls from dropping an idle connection.",
        "upstream_connection_options": { "tcp_keepalive": { "keepalive_time": 30, "keepalive_interval": 5 } },
    });
    let checks = match redis.mode {
        Mode::Ring => health_checks::for_life(),
        Mode::Failover => health_checks::for_primary(&redis.connection),
        // The others wait for their first checks, or Envoy would begin without some of its servers.
        Mode::Standalone | Mode::Cluster => json!({
            note("wait_for_warm_on_init"): "Envoy starts and serves while Redis is down.",
            "wait_for_warm_on_init": false,
        }),
    };
    merge(&mut cluster, checks);
    if redis.mode == Mode::Cluster {
        merge(&mut cluster, slot_discovery());
    } else {
        merge(&mut cluster, discovery(servers));
        let why = "Every Envoy sends a key to the same server, and losing one moves only its keys.";
        merge(&mut cluster, json!({ note("lb_policy"): why, "lb_policy": "MAGLEV" }));
    }
    merge(&mut cluster, credentials(&redis.connection));
    if let Some(tls) = &redis.connection.tls {
        merge(&mut cluster, transport_socket(tls, servers));
    }
    merge(&mut cluster, json!({ "load_assignment": assignment(&name, redis.mode, servers) }));
    Ok(cluster)
}

fn assignment(name: &str, mode: Mode, servers: &[Endpoint]) -> Value {
    // A server keeps its keys when its name moves to another address.
    let with_hash_key = |server: &Endpoint| {
        let (mut endpoint, key) = (endpoint(server), json!({ "hash_key": server.to_string() }));
        merge(&mut endpoint, json!({ "metadata": { "filter_metadata": { "envoy.lb": key } } }));
        endpoint
    };
    let ranked = |(rank, server)| json!({ "priority": rank, "lb_endpoints": [endpoint(server)] });
    match mode {
        Mode::Ring => load_assignment(name, servers.iter().map(with_hash_key).collect()),
        Mode::Failover => json!({
            "cluster_name": name,
            note("endpoints"): "While two servers pass as the primary, every Envoy uses the first.",
            "endpoints": servers.iter().enumerate().map(ranked).collect::<Value>(),
        }),
        Mode::Standalone | Mode::Cluster => {
            load_assignment(name, servers.iter().map(endpoint).collect())
        }
    }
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

fn credentials(connection: &Connection) -> Value {
    let password = match &connection.password {
        None if !connection.has_credentials() => return Value::Null,
        None => json!({ "inline_string": "" }),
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
    let mut context = json!({ "common_tls_context": common });
    if let [name] = names.as_slice()
        && !is_address(name)
    {
        merge(&mut context, json!({ "sni": name }));
    }
    upstream_tls(context)
}

/// The field that gives a cluster these TLS settings.
pub fn upstream_tls(settings: Value) -> Value {
    let kind = "envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext";
    let mut context = json!({ "@type": type_url(kind) });
    merge(&mut context, settings);
    json!({ "transport_socket": { "name": "envoy.transport_sockets.tls", "typed_config": context } })
}
