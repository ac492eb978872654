//! The limiter as a file that Envoy reloads, by its extension config discovery service.

use std::path::Path;

use serde_json::{Value, json};

use super::clusters::merge;
use super::filter::{HTTP_FILTER_TYPE, LIMITER_NAME, LIMITER_NOTE, type_url};
use super::yaml::note;

pub const USUAL_PATH: &str = "/etc/envoy/slidegate/limiter.yaml";

/// What the file holds.
pub fn discovery_response(limiter: Value) -> Value {
    let mut resource = json!({ "@type": type_url("envoy.config.core.v3.TypedExtensionConfig") });
    merge(&mut resource, limiter);
    resource.as_object_mut().and_then(|fields| fields.shift_remove(&note("name")));
    json!({
        note(""): "Envoy reloads this file when a new one is moved into its place, and does not notice \
                   one that is edited there. It reads only this first document.",
        "resources": [resource],
    })
}

/// What stands among the HTTP filters in the limiter's place.
pub fn subscription(path: &Path) -> Value {
    let source = json!({
        "path": path.to_string_lossy(),
        note("watched_directory"): "Kubernetes updates a ConfigMap's volume by moving a link in it.",
        "watched_directory": { "path": path.parent().map(Path::to_string_lossy) },
    });
    json!({
        note("name"): LIMITER_NOTE,
        "name": LIMITER_NAME,
        "config_discovery": {
            "config_source": { "path_config_source": source },
            "type_urls": [type_url(HTTP_FILTER_TYPE)],
        },
    })
}

pub fn node() -> Value {
    json!({
        note("node"): "Envoy wants both even to read a file. If you have a node, keep your own.",
        "node": { "id": "slidegate", "cluster": "slidegate" },
    })
}

/// So that the parts differ whenever a change needs a restart.
pub fn memory_note(bytes: u64) -> Value {
    json!({ note(""): format!("Envoy also keeps the memory.size that it starts with: {bytes} bytes.") })
}
