//! Manifests for Envoy Gateway.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::clusters::merge;
use super::filter::type_url;
use super::parts::Parts;
use super::placement::Placement;
use super::yaml::{note, to_yaml};

pub fn manifests(parts: &Parts, placement: &Placement) -> Result<Vec<Value>> {
    let Placement { namespace, target, image, module } = placement;
    ensure!(!target.contains('='), "for Envoy Gateway, --target is the name of a Gateway");
    let is_in_image = Path::new(module).ends_with("plugin.wasm");
    ensure!(is_in_image, "the image is mounted for the bridge, so --wasm must end in /plugin.wasm");
    let gateway =
        json!({ "group": "gateway.networking.k8s.io", "kind": "Gateway", "name": target });
    let resource = |kind: &str, why: &str, spec: Value| {
        json!({
            note(""): why,
            "apiVersion": "gateway.envoyproxy.io/v1alpha1",
            "kind": kind,
            "metadata": { "name": "slidegate", "namespace": namespace },
            "spec": spec,
        })
    };
    let wasm = json!({
        "name": "slidegate",
        "code": { "type": "Image", "image": { "url": image } },
        "config": parts.policy,
    });
    let mut manifests = vec![
        resource(
            "EnvoyProxy",
            "Name this in the Gateway's spec.infrastructure.parametersRef, or merge it into yours.",
            proxy(parts, image, module),
        ),
        resource(
            "EnvoyExtensionPolicy",
            "The limiter.",
            json!({ "targetRefs": [gateway], "wasm": [wasm] }),
        ),
    ];
    if parts.has_bridge() {
        manifests.push(resource(
            "EnvoyPatchPolicy",
            "The bridge and Redis. Envoy Gateway needs extensionApis.enableEnvoyPatchPolicy for this.",
            json!({ "targetRef": gateway, "type": "JSONPatch", "jsonPatches": patches(parts) }),
        ));
    }
    Ok(manifests)
}

fn proxy(parts: &Parts, image: &str, module: &str) -> Value {
    let mut spec =
        json!({ "bootstrap": { "type": "Merge", "value": to_yaml(&parts.bootstrap_fields()) } });
    if parts.has_bridge() {
        let folder = Path::new(module).parent().map(Path::to_string_lossy);
        let deployment = json!({
            note("pod"): "The bridge loads the module from a file. This needs Kubernetes's image volumes.",
            "pod": { "volumes": [{ "name": "slidegate", "image": { "reference": image } }] },
            "container": { "volumeMounts": [{ "name": "slidegate", "mountPath": folder, "readOnly": true }] },
        });
        let provider =
            json!({ "type": "Kubernetes", "kubernetes": { "envoyDeployment": deployment } });
        merge(&mut spec, json!({ "provider": provider }));
    }
    spec
}

fn patches(parts: &Parts) -> Value {
    let add = |kind: &str, value: &Value| json!({ "type": type_url(kind), "name": value.get("name"), "operation": { "op": "add", "path": "", "value": value } });
    let clusters =
        parts.clusters.iter().map(|cluster| add("envoy.config.cluster.v3.Cluster", cluster));
    clusters
        .chain(parts.listeners.iter().map(|it| add("envoy.config.listener.v3.Listener", it)))
        .collect()
}
