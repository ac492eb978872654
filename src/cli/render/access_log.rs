//! An access log that shows each verdict, in fields that `slidegate replay` reads.

use serde_json::{Value, json};

use super::resources::type_url;

pub fn access_log(path: &str, has_secret_paths: bool) -> Value {
    let state = |name: &str| format!("%FILTER_STATE(wasm.slidegate.{name}:PLAIN)%");
    let format = json!({ "omit_empty_values": true, "json_format": {
        "start_time": "%START_TIME%",
        "method": "%REQ(:METHOD)%",
        "authority": "%REQ(:AUTHORITY)%",
        // Without the query, which can hold a secret.
        "path": if has_secret_paths { "-" } else { "%PATH(NQ)%" },
        "response_code": "%RESPONSE_CODE%",
        "grpc_status": "%GRPC_STATUS%",
        "response_flags": "%RESPONSE_FLAGS%",
        "duration": "%DURATION%",
        "downstream_remote_address": "%DOWNSTREAM_REMOTE_ADDRESS%",
        "x_forwarded_for": "%REQ(X-FORWARDED-FOR)%",
        "user_agent": "%REQ(USER-AGENT)%",
        "verdict": state("verdict"),
        "rule": state("rule"),
        "limit": state("limit"),
        "wait": state("wait"),
        "client": state("client"),
        "attributes": state("attributes"),
        "used": state("used"),
        "cost": state("cost"),
        "overage": state("overage"),
        "shadow_verdict": state("shadow_verdict"),
        "shadow_rule": state("shadow_rule"),
    }});
    let logger = match path {
        "-" => json!({ "name": "envoy.access_loggers.stdout", "typed_config": {
            "@type": type_url("envoy.extensions.access_loggers.stream.v3.StdoutAccessLog"),
            "log_format": format,
        }}),
        _ => json!({ "name": "envoy.access_loggers.file", "typed_config": {
            "@type": type_url("envoy.extensions.access_loggers.file.v3.FileAccessLog"),
            "path": path,
            "log_format": format,
        }}),
    };
    json!({ "access_log": [logger] })
}
