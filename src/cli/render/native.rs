//! The native host's filters, and the socket on which it reaches Envoy's redis_proxy.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::bridge::redis_proxy;
use super::filter::policy_text;
use super::names::Names;
use super::resources::type_url;
use super::yaml::note;
use crate::config::Redis;
use crate::host::properties::{CLAIMS, COPIES, copy_of};
use crate::request::JWT_FILTER;

/// In a folder that every image has. `owner` is what tells this Envoy from others on its machine.
pub fn usual_socket(owner: &str) -> String {
    format!("/tmp/slidegate-{:.12}.sock", sha1_smol::Sha1::from(owner).digest().to_string())
}

pub fn limiter_filter(policy: &Value, socket: &str, names: &Names) -> Value {
    json!({
        note("name"): "The limiter. It goes after cors and jwt_authn, and before the router.",
        "name": names.own("slidegate"),
        "typed_config": {
            "@type": type_url("envoy.extensions.filters.http.dynamic_modules.v3.DynamicModuleFilter"),
            "dynamic_module_config": {
                note("name"): "libslidegate.so, in the folder that ENVOY_DYNAMIC_MODULES_SEARCH_PATH names.",
                "name": "slidegate",
                "do_not_close": true,
                note("metrics_namespace"): "Gives the stats the names that they have under wasm.",
                "metrics_namespace": "wasmcustom",
            },
            note("filter_name"): "The socket of the bridge's listener.",
            "filter_name": socket,
            "filter_config": { "@type": type_url("google.protobuf.StringValue"), "value": policy_text(policy) },
        },
    })
}

/// A stock filter. `host/properties.rs` says why it is needed.
pub fn copying_filter(copies: &BTreeSet<String>, names: &Names) -> Value {
    let format = |name: &String| match *name == copy_of(&CLAIMS).0 {
        true => (name.clone(), format!("%DYNAMIC_METADATA({JWT_FILTER})%")),
        false => (name.clone(), format!("%TYPED_CEL({name})%")),
    };
    json!({
        note("name"): "Copies the claims and properties that the policy reads to where the limiter \
                       can read them. It goes directly before the limiter.",
        "name": names.own("slidegate_properties"),
        "typed_config": {
            "@type": type_url("envoy.extensions.filters.http.set_filter_state.v3.Config"),
            "on_request_headers": [{
                "object_key": COPIES,
                "factory_key": "envoy.string",
                "format_string": { "json_format": copies.iter().map(format).collect::<Value>() },
            }],
        },
    })
}

pub fn socket_listener(redis: &Redis, socket: &str, names: &Names) -> Value {
    json!({
        note("name"): "The bridge, on which Envoy's own Redis client takes the limiter's commands. Each \
                       Envoy on a machine needs a path of its own, here and in filter_name.",
        "name": names.bridge(redis),
        "address": { "pipe": {
            "path": socket,
            note("mode"): "0600. Whoever opens it can use Redis without a password.",
            "mode": 0o600,
        }},
        note("bypass_overload_manager"): "A flood of clients must not cut the limiter off from Redis.",
        "bypass_overload_manager": true,
        "ignore_global_conn_limit": true,
        "filter_chains": [{ "filters": [redis_proxy(redis, names)] }],
    })
}
