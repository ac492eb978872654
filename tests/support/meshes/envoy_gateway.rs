//! What Envoy Gateway and the kubelet do with a ConfigMap, an EnvoyProxy and an EnvoyPatchPolicy.

use serde_json::{Value, json};

use super::pod::Pod;
use crate::support::{add_snippets, http_filters, manager, update_volume, yaml};

const LISTENER: &str = "default/edge/http";

fn of_kind<'a>(manifests: &'a [Value], kind: &str) -> &'a Value {
    manifests.iter().find(|it| it["kind"] == kind).unwrap()
}

/// Where the container has the volume with this kind of source.
fn mount<'a>(manifests: &'a [Value], source: &str) -> (&'a Value, &'a str) {
    let provider = &of_kind(manifests, "EnvoyProxy")["spec"]["provider"];
    let deployment = &provider["kubernetes"]["envoyDeployment"];
    let list = |path: &str| deployment.pointer(path).unwrap().as_array().unwrap().iter();
    let volume = list("/pod/volumes").find(|it| it.get(source).is_some()).unwrap();
    let mount = list("/container/volumeMounts").find(|it| it["name"] == volume["name"]).unwrap();
    (&volume[source], mount["mountPath"].as_str().unwrap())
}

/// Only what is mounted can be found.
fn with_mounts(pod: &Pod, manifests: &[Value], json: String) -> String {
    ["image", "configMap"].iter().fold(json, |json, source| {
        let folder = mount(manifests, source).1;
        json.replace(&format!("\"{folder}"), &format!("\"{}", pod.path(folder).display()))
    })
}

pub fn publish(pod: &Pod, manifests: &[Value]) {
    let (config_map, (source, folder)) =
        (of_kind(manifests, "ConfigMap"), mount(manifests, "configMap"));
    assert_eq!(source["name"], config_map["metadata"]["name"]);
    std::fs::create_dir_all(pod.path(folder)).unwrap();
    for (name, text) in config_map["data"].as_object().unwrap() {
        let text = with_mounts(pod, manifests, text.as_str().unwrap().into());
        update_volume(&pod.path(folder), name, &text);
    }
}

pub fn apply(pod: &Pod, manifests: &[Value], bootstrap: &mut Value) {
    let mounted = |node: &Value| -> Value {
        serde_json::from_str(&with_mounts(pod, manifests, node.to_string())).unwrap()
    };
    bootstrap["node"] = json!({ "id": "envoy-default-edge", "cluster": "default/edge" });
    bootstrap["static_resources"]["listeners"][0]["name"] = LISTENER.into();
    bootstrap["static_resources"]["listeners"][0]["per_connection_buffer_limit_bytes"] =
        32768.into();
    manager(bootstrap)["http2_protocol_options"] =
        json!({ "initial_stream_window_size": 65536, "initial_connection_window_size": 1 << 20 });
    let merged = &of_kind(manifests, "EnvoyProxy")["spec"]["bootstrap"]["value"];
    add_snippets(bootstrap, &mounted(&yaml(merged.as_str().unwrap())));

    let patches = of_kind(manifests, "EnvoyPatchPolicy")["spec"]["jsonPatches"].as_array().unwrap();
    for operation in patches.iter().filter(|it| it["name"] == LISTENER).map(|it| &it["operation"]) {
        assert_eq!(operation["op"], "add");
        let value = mounted(&operation["value"]);
        let field = operation["path"].as_str().and_then(|path| path.strip_prefix('/'));
        match (operation["jsonPath"].as_str(), field) {
            (None, Some(field)) => bootstrap["static_resources"]["listeners"][0][field] = value,
            (Some("$..http2_protocol_options"), Some(field)) => {
                manager(bootstrap)["http2_protocol_options"][field] = value
            }
            (Some("$..http_filters[?(@.name=='envoy.filters.http.router')]"), None) => {
                let filters = http_filters(bootstrap);
                filters.insert(filters.len() - 1, value);
            }
            other => panic!("{other:?}"),
        }
    }
}
