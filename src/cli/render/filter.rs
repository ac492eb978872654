//! The module as Envoy loads it, and the policy as the filter gets it.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::names::Names;
use super::resources::{merge, type_url};
use super::yaml::note;
use crate::cli::load::PolicyFile;
use crate::config::{Connection, without_secrets};
use crate::request::PEER_STATE;

/// Above this size the policy is written on one line, so that indenting cannot pass the limit.
const MAX_INDENTED: usize = 16 * 1024;
const HTTP_FILTER_TYPE: &str = "envoy.extensions.filters.http.wasm.v3.Wasm";
const LIMITER_VM: &str = "slidegate";

/// Where Envoy gets a filter's code.
#[derive(Clone)]
pub enum Code {
    /// The module, which can play every role.
    File(String),
    /// The same, inside the configuration.
    Inline(&'static [u8]),
    /// The same, which Istio's agent fetches on Envoy's behalf.
    Remote { uri: String, sha256: Option<String> },
    /// The bridge's own module, inside the configuration.
    InlineBridge(&'static [u8]),
}

/// The policy without what only the command line uses, and without secrets.
pub fn filter_policy(file: &PolicyFile, names: &Names) -> Value {
    let mut tree = without_secrets(&file.tree);
    if let Some(redis) = tree.get_mut("redis").and_then(Value::as_object_mut) {
        redis.retain(|field, _| !Connection::FIELDS.contains(&field.as_str()));
        if let Some(written) = &file.config.redis
            && names.bridge(written) != written.bridge_cluster
        {
            redis.insert("bridge_cluster".to_owned(), names.bridge(written).into());
        }
    }
    tree
}

fn code_source(code: &Code) -> Value {
    match code {
        Code::File(path) => json!({ "local": { "filename": path } }),
        Code::Inline(module) => {
            json!({ "local": { "inline_bytes": BASE64_STANDARD.encode(module) } })
        }
        Code::Remote { uri, sha256 } => {
            // Envoy's schema demands a cluster, which the agent does not use.
            let mut remote =
                json!({ "http_uri": { "uri": uri, "cluster": "_", "timeout": "30s" } });
            merge(&mut remote, sha256.iter().map(|sum| ("sha256", sum.as_str())).collect());
            json!({ "remote": remote })
        }
        Code::InlineBridge(module) => json!({ "local": {
            note("inline_bytes"): "A small module that is only the bridge. Copy the line whole.",
            "inline_bytes": BASE64_STANDARD.encode(module),
        }}),
    }
}

fn plugin(name: &str, vm_id: &str, code: &Code, configuration: String) -> Value {
    json!({
        "name": name,
        note("vm_config"): "The limiter and the bridge must have different vm_ids.",
        "vm_config": {
            "vm_id": vm_id,
            "runtime": "envoy.wasm.runtime.v8",
            "code": code_source(code),
        },
        "failure_policy": "FAIL_RELOAD",
        "reload_config": { "backoff": { "base_interval": "0.1s" } },
        "configuration": { "@type": type_url("google.protobuf.StringValue"), "value": configuration },
    })
}

pub fn policy_text(policy: &Value) -> String {
    let compact = policy.to_string();
    if compact.len() > MAX_INDENTED { compact } else { format!("{policy:#}\n") }
}

pub fn limiter_filter(policy: &Value, module: &Code, names: &Names) -> Value {
    json!({
        note("name"): "The limiter. It goes after cors and jwt_authn, and before the router.",
        "name": names.own("slidegate"),
        "typed_config": {
            "@type": type_url(HTTP_FILTER_TYPE),
            "config": plugin("slidegate", &names.own(LIMITER_VM), module, policy_text(policy)),
        },
    })
}

pub fn reader_filter(module: &Code, names: &Names) -> Value {
    let configuration = json!({ "role": "reader" }).to_string();
    json!({
        note("name"): "The reader, which shows the limiter the bodies that its policy needs. It goes \
                       directly before the limiter, and has the same vm_config.",
        "name": names.own("slidegate_reader"),
        "typed_config": {
            "@type": type_url(HTTP_FILTER_TYPE),
            "config": plugin("slidegate_reader", &names.own(LIMITER_VM), module, configuration),
        },
    })
}

/// A stock network filter. Without `use_remote_address`, Envoy shows no HTTP filter the real peer.
/// It is not the direct one, which under the PROXY protocol and in a tunnel is the same for everybody.
pub fn peer_filter() -> Value {
    json!({
        "name": "slidegate_peer",
        "typed_config": {
            "@type": type_url("envoy.extensions.filters.network.set_filter_state.v3.Config"),
            "on_new_connection": [{
                "object_key": PEER_STATE,
                "factory_key": "envoy.string",
                "format_string": {
                    "text_format_source": { "inline_string": "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%" },
                },
            }],
        },
    })
}

pub fn bridge_filter(code: &Code, names: &Names) -> Value {
    let (name, configuration) = (names.own("slidegate_bridge"), json!({ "role": "bridge" }));
    json!({
        "name": name,
        "typed_config": {
            "@type": type_url("envoy.extensions.filters.network.wasm.v3.Wasm"),
            "config": plugin("slidegate_bridge", &name, code, configuration.to_string()),
        },
    })
}
