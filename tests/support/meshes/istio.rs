//! The proxies that istiod and its agent set up. Files stand in for their xDS and SDS.

use serde_json::{Value, json};

use super::envoy_filters::{self, patches};
use super::mesh::Mesh;
use super::pod::Pod;
use crate::support::{manager, update_volume};

pub fn publish(pod: &Pod, manifests: &[Value]) {
    for patch in
        patches(pod.mesh, manifests).iter().filter(|it| it["applyTo"] == "EXTENSION_CONFIG")
    {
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

/// Makes a bootstrap without a limiter look like this pod's before any EnvoyFilter.
pub fn shape(pod: &Pod, bootstrap: &mut Value) {
    let (kind, direction) = match pod.mesh {
        Mesh::IstioGateway => ("router", "OUTBOUND"),
        Mesh::IstioWaypoint => ("waypoint", "INBOUND"),
        _ => ("sidecar", "INBOUND"),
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
    manager(bootstrap)["use_remote_address"] = (pod.mesh == Mesh::IstioGateway).into();
    manager(bootstrap)["proxy_100_continue"] = true.into();
    if let Some(tunnels) = &pod.tunnels {
        tunnels.add_to(bootstrap);
    }
    if pod.mesh == Mesh::IstioWaypoint {
        bootstrap["static_resources"]["listeners"].as_array_mut().unwrap().remove(0);
    }
}

/// `resources` has the `listeners` and `clusters`.
pub fn apply(pod: &Pod, manifests: &[Value], resources: &mut Value) {
    let mut patches = patches(pod.mesh, manifests);
    patches.iter_mut().for_each(|patch| subscribe_to_files(pod, &mut patch["patch"]));
    envoy_filters::apply(pod.mesh, &patches, resources);
}
