//! The limiters that slidegate is compared with. Each counts by user, and sets its headers.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

fn by_user() -> Value {
    json!([{ "actions": [{ "request_headers": { "header_name": "x-user-id", "descriptor_key": "user" } }] }])
}

pub fn use_local_rate_limit(bootstrap: &mut Value, limit: u64) {
    let bucket = json!({ "max_tokens": limit, "tokens_per_fill": limit, "fill_interval": "60s" });
    let always = |key| json!({ "runtime_key": key, "default_value": { "numerator": 100 } });
    http_filters(bootstrap)[0] = json!({ "name": "envoy.filters.http.local_ratelimit", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.local_ratelimit.v3.LocalRateLimit",
        "stat_prefix": "native",
        "filter_enabled": always("enabled"),
        "filter_enforced": always("enforced"),
        "enable_x_ratelimit_headers": "DRAFT_VERSION_03",
        "token_bucket": bucket,
        "always_consume_default_token_bucket": false,
        "rate_limits": by_user(),
        "descriptors": [{ "entries": [{ "key": "user" }], "token_bucket": bucket }],
        "max_dynamic_descriptors": 10_000,
    }});
}

fn endpoint_port(cluster: &mut Value) -> &mut Value {
    &mut cluster["load_assignment"]["endpoints"][0]["lb_endpoints"][0]["endpoint"]["address"]["socket_address"]
        ["port_value"]
}

pub fn use_rate_limit_service(bootstrap: &mut Value, port: u16) {
    let mut cluster = bootstrap["static_resources"]["clusters"][0].clone();
    *endpoint_port(&mut cluster) = port.into();
    cluster["name"] = "limitador".into();
    cluster["typed_extension_protocol_options"] = json!({ "envoy.extensions.upstreams.http.v3.HttpProtocolOptions": {
        "@type": "type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions",
        "explicit_http_config": { "http2_protocol_options": {} },
    }});
    bootstrap["static_resources"]["clusters"].as_array_mut().unwrap().push(cluster);
    http_filters(bootstrap)[0] = json!({ "name": "envoy.filters.http.ratelimit", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit",
        "domain": "api",
        "timeout": "2s",
        "failure_mode_deny": true,
        "rate_limit_service": { "transport_api_version": "V3", "grpc_service": { "envoy_grpc": { "cluster_name": "limitador" } } },
    }});
    manager(bootstrap)["route_config"]["virtual_hosts"][0]["rate_limits"] = by_user();
}

pub fn has_limitador() -> bool {
    Command::new("limitador-server").arg("--version").output().is_ok()
}

/// `storage` is its subcommand, with the arguments.
pub fn start_limitador(folder: &Path, port: u16, limit: u64, storage: &str) -> Process {
    let limits = json!([{ "namespace": "api", "max_value": limit, "seconds": 60, "conditions": [], "variables": ["descriptors[0].user"] }]);
    // It watches the file's folder, so nothing else may change there.
    let folder = folder.join(port.to_string());
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("limits.yaml"), limits.to_string()).unwrap();
    let arguments = format!(
        "-b 127.0.0.1 -p {port} -B 127.0.0.1 -P {} -H DRAFT_VERSION_03 {}/limits.yaml {storage}",
        free_port(),
        folder.display()
    );
    Process::listening(Command::new("limitador-server").args(arguments.split(' ')), port)
}
