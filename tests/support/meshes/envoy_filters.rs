//! The rules by which istiod applies EnvoyFilters to one proxy's listeners and clusters.

use serde_json::Value;

use super::mesh::Mesh;

const ROOT_NAMESPACE: &str = "istio-system";

/// Those that reach this kind of proxy, in the order in which they are applied.
pub fn patches(mesh: Mesh, manifests: &[Value]) -> Vec<Value> {
    let is_selected = |it: &&Value| match it["spec"].get("targetRefs") {
        Some(_) => matches!(mesh, Mesh::IstioGateway | Mesh::IstioWaypoint),
        None => mesh != Mesh::IstioWaypoint,
    };
    let mut selected: Vec<_> = manifests.iter().filter(is_selected).collect();
    selected.sort_by_key(|it| {
        let priority = it["spec"].get("priority").map_or(0, |it| it.as_i64().unwrap());
        (priority, it["metadata"]["namespace"] != ROOT_NAMESPACE)
    });
    selected
        .iter()
        .flat_map(|it| it["spec"]["configPatches"].as_array().unwrap())
        .cloned()
        .collect()
}

/// `resources` has the `listeners` and `clusters`. All of those listeners take incoming requests.
pub fn apply(mesh: Mesh, patches: &[Value], resources: &mut Value) {
    let incoming = if mesh == Mesh::IstioGateway { "GATEWAY" } else { "SIDECAR_INBOUND" };
    let mut added = Vec::new();
    for patch in patches {
        let context = patch["match"]["context"].as_str().unwrap_or("ANY");
        let value = &patch["patch"]["value"];
        match kind(patch) {
            _ if !["ANY", incoming].contains(&context) => {}
            ["EXTENSION_CONFIG", "ADD"] => {}
            ["LISTENER", "ADD"] => added.push(value.clone()),
            ["CLUSTER", "ADD"] if mesh == Mesh::IstioWaypoint && context == "ANY" => {}
            ["CLUSTER", "ADD"] => {
                let clusters = list(resources, "clusters");
                // Of two with one name, the first stays.
                if clusters.iter().all(|it| it["name"] != value["name"]) {
                    clusters.push(value.clone());
                }
            }
            _ => list(resources, "listeners").iter_mut().for_each(|it| patch_listener(patch, it)),
        }
    }
    list(resources, "listeners").extend(added);
}

fn kind(patch: &Value) -> [&str; 2] {
    [&patch["applyTo"], &patch["patch"]["operation"]].map(|it| it.as_str().unwrap())
}

fn list<'a>(node: &'a mut Value, field: &str) -> &'a mut Vec<Value> {
    node[field].as_array_mut().unwrap()
}

fn patch_listener(patch: &Value, listener: &mut Value) {
    let (matching, value) = (&patch["match"]["listener"], &patch["patch"]["value"]);
    if matching.get("name").is_some_and(|name| *name != listener["name"]) {
        return;
    }
    let wanted = &matching["filterChain"]["filter"];
    if kind(patch) == ["LISTENER", "MERGE"] {
        return merge(listener, value);
    }
    for filters in list(listener, "filter_chains").iter_mut().map(|it| list(it, "filters")) {
        match kind(patch) {
            ["NETWORK_FILTER", operation] => edit(filters, operation, wanted, value),
            ["HTTP_FILTER", operation] => {
                for manager in filters.iter_mut().filter(|it| it["name"] == wanted["name"]) {
                    let filters = list(&mut manager["typed_config"], "http_filters");
                    edit(filters, operation, &wanted["subFilter"], value);
                }
            }
            other => panic!("{other:?}"),
        }
    }
}

fn edit(filters: &mut Vec<Value>, operation: &str, wanted: &Value, value: &Value) {
    let is_wanted = |filter: &Value| filter["name"] == wanted["name"].as_str().unwrap();
    match (operation, filters.iter().position(is_wanted)) {
        ("INSERT_BEFORE" | "MERGE", None) => {}
        ("INSERT_BEFORE", Some(place)) => filters.insert(place, value.clone()),
        ("MERGE", Some(place)) => merge(&mut filters[place], value),
        ("REMOVE", _) => filters.retain(|filter| !is_wanted(filter)),
        other => panic!("{other:?}"),
    }
}

/// As protobuf does it, to which `false` is no value.
fn merge(target: &mut Value, patch: &Value) {
    match patch {
        Value::Object(fields) => fields.iter().for_each(|(key, it)| merge(&mut target[key], it)),
        Value::Bool(false) => {}
        _ => *target = patch.clone(),
    }
}
