//! What istiod and its agent do with an EnvoyFilter. Files stand in for their xDS and SDS.

use serde_json::{Value, json};

use super::mesh::Mesh;
use super::pod::Pod;
use crate::support::{add_resource, http_filters, manager, network_filters, update_volume};

fn patches(manifests: &[Value]) -> impl Iterator<Item = &Value> {
    manifests.iter().flat_map(|it| it["spec"]["configPatches"].as_array().unwrap())
}

pub fn publish(pod: &Pod, manifests: &[Value]) {
    for patch in patches(manifests).filter(|it| it["applyTo"] == "EXTENSION_CONFIG") {
        let mut filter = patch["patch"]["value"].clone();
        let code = &mut filter["typed_config"]["config"]["vm_config"]["code"];
        assert_eq!(code["remote"]["http_uri"]["uri"], "oci://example.com/slidegate:1");
        *code = json!({ "local": { "filename": pod.module() } });
        filter["@type"] = "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig".into();
        pod.serve(filter);
    }
}

impl Pod {
    /// Istio's proxy then finds this resource by its name.
    pub fn serve(&self, resource: Value) {
        let folder = self.path("/xds").join(resource["name"].as_str().unwrap());
        std::fs::create_dir_all(&folder).unwrap();
        update_volume(&folder, "it.json", &json!({ "resources": [resource] }).to_string());
    }
}

fn subscribe_to_files(pod: &Pod, node: &mut Value) {
    if let Some(name) = node.get("name").and_then(Value::as_str) {
        let folder = pod.path("/xds").join(name);
        let source =
            json!({ "path": folder.join("it.json"), "watched_directory": { "path": folder } });
        for place in ["/config_discovery/config_source", "/sds_config"] {
            if let Some(found) = node.pointer_mut(place) {
                *found = json!({ "path_config_source": source });
            }
        }
    }
    match node {
        Value::Array(items) => items.iter_mut().for_each(|it| subscribe_to_files(pod, it)),
        Value::Object(fields) => fields.values_mut().for_each(|it| subscribe_to_files(pod, it)),
        _ => {}
    }
}

fn merge(target: &mut Value, patch: &Value) {
    match patch.as_object() {
        Some(fields) => fields.iter().for_each(|(key, value)| merge(&mut target[key], value)),
        None => *target = patch.clone(),
    }
}

pub fn apply(pod: &Pod, manifests: &[Value], bootstrap: &mut Value) {
    let is_sidecar = pod.mesh == Mesh::IstioSidecar;
    let (kind, context, direction) = match is_sidecar {
        true => ("sidecar", "SIDECAR_INBOUND", "INBOUND"),
        false => ("router", "GATEWAY", "OUTBOUND"),
    };
    bootstrap["node"] =
        json!({ "id": format!("{kind}~10.0.0.1~web.default~local"), "cluster": "web" });
    let internal =
        "type.googleapis.com/envoy.extensions.bootstrap.internal_listener.v3.InternalListener";
    bootstrap["bootstrap_extensions"] =
        json!([{ "name": "internal", "typed_config": { "@type": internal } }]);
    let listener = bootstrap["static_resources"]["listeners"][0].as_object_mut().unwrap();
    listener.remove("per_connection_buffer_limit_bytes");
    listener.insert("traffic_direction".into(), direction.into());
    manager(bootstrap)["use_remote_address"] = (!is_sidecar).into();

    for patch in patches(manifests) {
        if !["ANY", context].contains(&patch["match"]["context"].as_str().unwrap_or("ANY")) {
            continue;
        }
        let mut value = patch["patch"]["value"].clone();
        subscribe_to_files(pod, &mut value);
        let listener = &mut bootstrap["static_resources"]["listeners"][0];
        let network_filter =
            listener["filter_chains"][0]["filters"].as_array_mut().unwrap().last_mut().unwrap();
        let matched = &patch["match"]["listener"]["filterChain"]["filter"];
        assert!(matched.is_null() || matched["name"] == network_filter["name"]);
        match [&patch["applyTo"], &patch["patch"]["operation"]].map(|it| it.as_str().unwrap()) {
            ["EXTENSION_CONFIG", "ADD"] => {}
            ["CLUSTER" | "LISTENER", "ADD"] => add_resource(bootstrap, &value),
            ["LISTENER", "MERGE"] => merge(listener, &value),
            ["NETWORK_FILTER", "MERGE"] => merge(network_filter, &value),
            ["NETWORK_FILTER", "INSERT_BEFORE"] => network_filters(bootstrap).insert(0, value),
            ["HTTP_FILTER", "INSERT_BEFORE"] => {
                let filters = http_filters(bootstrap);
                let place =
                    filters.iter().position(|it| it["name"] == matched["subFilter"]["name"]);
                filters.insert(place.unwrap(), value);
            }
            other => panic!("{other:?}"),
        }
    }
}
