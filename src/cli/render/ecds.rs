//! Filters that Envoy reloads, by its extension config discovery service.

use std::path::Path;

use serde_json::{Value, json};

use super::resources::{merge, type_url};
use super::yaml::{note, without_notes};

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

/// Tells one offer of a wasm filter from the one before it.
#[derive(Clone, Copy, Default)]
pub struct Revision {
    /// Envoy skips an update that equals the last one, so this alternates.
    pub is_odd: bool,
    /// Filters with different numbers run in different VMs, which still share the memory store.
    pub vm: u32,
}

/// A file for `run --watch`.
pub fn revised_file(mut filter: Value, Revision { is_odd, vm }: Revision) -> Value {
    if let Some(vm_config) = filter.pointer_mut("/typed_config/config/vm_config") {
        let number =
            json!({ "@type": type_url("google.protobuf.StringValue"), "value": vm.to_string() });
        // The flag is only for remote code. Envoy tells neither VMs nor plugins apart by it, so
        // changing it alone makes no worker load the policy again.
        merge(vm_config, json!({ "configuration": number, "nack_on_code_cache_miss": is_odd }));
    }
    without_notes(discovery_response(filter))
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
