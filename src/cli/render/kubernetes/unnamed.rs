//! The manifests without `--name`, which hold the limiter in a WasmPlugin or an EnvoyExtensionPolicy.
//!
//! A pipeline that applies these must keep getting them: the named ones would be a second limiter.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::flags::Flags;
use super::install::{gateway, mount_folder};
use super::istio::peer_patch;
use crate::cli::render::parts::Parts;
use crate::cli::render::resources::{merge, type_url};
use crate::cli::render::yaml::{note, to_yaml};

pub const MISSED_ON_ISTIO: &str = "a sidecar limits its outgoing calls too, preflights and \
    forbidden requests are counted, a 429 has no CORS headers, and the bridge needs a mount";
pub const MISSED_ON_ENVOY_GATEWAY: &str = "a route with an EnvoyExtensionPolicy of its own is not \
    limited, the GatewayClass's EnvoyProxy is replaced, and a pod's shutdown waits for the bridge";

pub fn for_istio(parts: &Parts, flags: &Flags, module: &str) -> Result<Vec<Value>> {
    let (target, image) = (flags.target()?, flags.image()?);
    let metadata = json!({ "name": "slidegate", "namespace": flags.namespace() });
    let (mut plugin, mut envoy_filter) = match target.split_once('=') {
        Some((key, value)) => (
            json!({ "selector": { "matchLabels": { key: value } } }),
            json!({ "workloadSelector": { "labels": { key: value } } }),
        ),
        None => {
            (json!({ "targetRefs": [gateway(target)] }), json!({ "targetRefs": [gateway(target)] }))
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

    let context = if target.contains('=') { "ANY" } else { "GATEWAY" };
    let add = |kind: &str, value: &Value| json!({ "applyTo": kind, "match": { "context": context }, "patch": { "operation": "ADD", "value": value } });
    let clusters = parts.clusters.iter().map(|cluster| add("CLUSTER", cluster));
    let listeners = parts.listeners.iter().map(|it| add("LISTENER", it));
    let peer = (target.contains('=') && parts.may_use_ip).then(peer_patch);
    let patches: Vec<_> = clusters.chain(listeners).chain(peer).collect();
    if patches.is_empty() {
        return Ok(vec![plugin]);
    }
    merge(&mut envoy_filter, json!({ "configPatches": patches }));
    let envoy_filter = json!({
        note(""): match parts.has_bridge() {
            true => format!(
                "Istio fetches the module only for the limiter. Mount it in the proxy's container at \
                 {} for the bridge, before you apply this.",
                module.escape_default()
            ),
            false => "Keeps a sidecar's callers from choosing their own `ip`.".to_owned(),
        },
        "apiVersion": "networking.istio.io/v1alpha3",
        "kind": "EnvoyFilter",
        "metadata": metadata,
        "spec": envoy_filter,
    });
    Ok(vec![plugin, envoy_filter])
}

pub fn for_envoy_gateway(parts: &Parts, flags: &Flags, module: &str) -> Result<Vec<Value>> {
    let (target, image) = (flags.target()?, flags.image()?);
    ensure!(!target.contains('='), "for Envoy Gateway, --target is the name of a Gateway");
    let resource = |kind: &str, why: &str, spec: Value| {
        json!({
            note(""): why,
            "apiVersion": "gateway.envoyproxy.io/v1alpha1",
            "kind": kind,
            "metadata": { "name": "slidegate", "namespace": flags.namespace() },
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
            proxy(parts, image, mount_folder(module)?),
        ),
        resource(
            "EnvoyExtensionPolicy",
            "The limiter.",
            json!({ "targetRefs": [gateway(target)], "wasm": [wasm] }),
        ),
    ];
    if parts.has_bridge() {
        manifests.push(resource(
            "EnvoyPatchPolicy",
            "The bridge and Redis. Envoy Gateway needs extensionApis.enableEnvoyPatchPolicy for this.",
            json!({ "targetRef": gateway(target), "type": "JSONPatch", "jsonPatches": patches(parts) }),
        ));
    }
    Ok(manifests)
}

fn proxy(parts: &Parts, image: &str, folder: &str) -> Value {
    let mut spec =
        json!({ "bootstrap": { "type": "Merge", "value": to_yaml(&parts.bootstrap_fields()) } });
    if parts.has_bridge() {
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
