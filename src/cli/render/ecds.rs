//! Filters that Envoy reloads, by its extension config discovery service.

use std::path::Path;

use serde_json::{Value, json};

use super::resources::{merge, type_url};
use super::yaml::note;

pub const USUAL_PATH: &str = "/etc/envoy/slidegate/limiter.yaml";

/// A filter as it is discovered, without the comment on its place.
pub fn resource(mut filter: Value) -> Value {
    filter.as_object_mut().and_then(|fields| fields.shift_remove(&note("name")));
    filter
}

/// What a file holds.
pub fn discovery_response(filter: Value) -> Value {
    let mut typed = json!({ "@type": type_url("envoy.config.core.v3.TypedExtensionConfig") });
    merge(&mut typed, resource(filter));
    json!({
        note(""): "Envoy reloads this file when a new one is moved into its place, and does not notice \
                   one that is edited there. It reads only this first document.",
        "resources": [typed],
    })
}

pub fn from_file(path: &Path) -> Value {
    json!({ "path_config_source": {
        "path": path.to_string_lossy(),
        note("watched_directory"): "Kubernetes updates a ConfigMap's volume by moving a link in it.",
        "watched_directory": { "path": path.parent().map(Path::to_string_lossy) },
    }})
}

/// What stands in the place of `filter`. `default` runs if its first configuration is rejected.
pub fn subscription(filter: &Value, source: Value, default: Option<&Value>) -> Value {
    let configs = filter.get("typed_config").into_iter().chain(default);
    let types: Value = configs.filter_map(|config| config.get("@type").cloned()).collect();
    let mut discovery = json!({ "config_source": source, "type_urls": types });
    if let Some(default) = default {
        merge(&mut discovery, json!({ "default_config": default }));
    }
    let fields = filter.as_object().into_iter().flatten();
    let kept = fields.filter(|(key, _)| *key != "typed_config");
    let mut subscription = kept.map(|(key, value)| (key, value.clone())).collect();
    merge(&mut subscription, json!({ "config_discovery": discovery }));
    subscription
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
