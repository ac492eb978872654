//! Manifests for Istio.

use serde_json::{Value, json};

use super::clusters::merge;
use super::parts::Parts;
use super::placement::Placement;
use super::yaml::note;

pub fn manifests(parts: &Parts, placement: &Placement) -> Vec<Value> {
    let Placement { namespace, target, image, module } = placement;
    let metadata = json!({ "name": "slidegate", "namespace": namespace });
    let (mut plugin, mut envoy_filter) = match target.split_once('=') {
        Some((key, value)) => (
            json!({ "selector": { "matchLabels": { key: value } } }),
            json!({ "workloadSelector": { "labels": { key: value } } }),
        ),
        None => {
            let gateway =
                json!({ "group": "gateway.networking.k8s.io", "kind": "Gateway", "name": target });
            (json!({ "targetRefs": [gateway] }), json!({ "targetRefs": [gateway] }))
        }
    };
    let settings = json!({
        "url": format!("oci://{image}"),
        note("phase"): "After Istio's authentication, so that JWT claims are there.",
        "phase": "AUTHZ",
        "failStrategy": "FAIL_RELOAD",
        "pluginConfig": parts.policy,
    });
    merge(&mut plugin, settings);
    let plugin = json!({
        "apiVersion": "extensions.istio.io/v1alpha1",
        "kind": "WasmPlugin",
        "metadata": metadata,
        "spec": plugin,
    });
    if !parts.has_bridge() {
        return vec![plugin];
    }

    let context = if target.contains('=') { "ANY" } else { "GATEWAY" };
    let add = |kind: &str, value: &Value| json!({ "applyTo": kind, "match": { "context": context }, "patch": { "operation": "ADD", "value": value } });
    let clusters = parts.clusters.iter().map(|cluster| add("CLUSTER", cluster));
    let patches: Value =
        clusters.chain(parts.listeners.iter().map(|it| add("LISTENER", it))).collect();
    merge(&mut envoy_filter, json!({ "configPatches": patches }));
    let envoy_filter = json!({
        note(""): format!(
            "Istio fetches the module only for the limiter. Mount it in the proxy's container at {} \
             for the bridge, before you apply this.",
            module.escape_default()
        ),
        "apiVersion": "networking.istio.io/v1alpha3",
        "kind": "EnvoyFilter",
        "metadata": metadata,
        "spec": envoy_filter,
    });
    vec![plugin, envoy_filter]
}
