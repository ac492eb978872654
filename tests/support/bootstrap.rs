//! Edits to a rendered bootstrap.

use serde_json::Value;

pub fn network_filters(bootstrap: &mut Value) -> &mut Vec<Value> {
    let chain = &mut bootstrap["static_resources"]["listeners"][0]["filter_chains"][0];
    chain["filters"].as_array_mut().unwrap()
}

/// The connection manager of a rendered bootstrap.
pub fn manager(bootstrap: &mut Value) -> &mut Value {
    &mut network_filters(bootstrap).last_mut().unwrap()["typed_config"]
}

pub fn http_filters(bootstrap: &mut Value) -> &mut Vec<Value> {
    manager(bootstrap)["http_filters"].as_array_mut().unwrap()
}

/// The route that plain HTTP takes.
pub fn usual_route(bootstrap: &mut Value) -> &mut Value {
    let routes = &mut manager(bootstrap)["route_config"]["virtual_hosts"][0]["routes"];
    routes.as_array_mut().unwrap().last_mut().unwrap()
}

/// In place of the test's usual upstream.
pub fn send_to(bootstrap: &mut Value, port: u16) {
    let clusters = bootstrap["static_resources"]["clusters"].as_array_mut().unwrap();
    for cluster in
        clusters.iter_mut().filter(|it| it["name"].as_str().unwrap().starts_with("upstream"))
    {
        let endpoint =
            &mut cluster["load_assignment"]["endpoints"][0]["lb_endpoints"][0]["endpoint"];
        endpoint["address"]["socket_address"]["port_value"] = port.into();
    }
}

/// For loads that the test's upstream would not keep up with.
pub fn answer_in_envoy(bootstrap: &mut Value) {
    manager(bootstrap)["route_config"]["virtual_hosts"][0]["routes"] =
        serde_json::json!([{ "match": { "prefix": "/" }, "direct_response": { "status": 200 } }]);
}

/// Into the process's log.
pub fn log_accesses(bootstrap: &mut Value, format: &str) {
    manager(bootstrap)["access_log"] = serde_json::json!([{ "name": "log", "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog",
        "log_format": { "text_format_source": { "inline_string": format } },
    }}]);
}

pub fn add_resource(bootstrap: &mut Value, resource: &Value) {
    let kind = if resource.get("filter_chains").is_some() { "listeners" } else { "clusters" };
    bootstrap["static_resources"][kind].as_array_mut().unwrap().push(resource.clone());
}

/// Puts what `render --for snippets` prints in the place of a bootstrap's own limiter.
pub fn add_snippets(bootstrap: &mut Value, snippets: &Value) {
    for (name, value) in snippets.as_object().unwrap() {
        match name.as_str() {
            "http_filters" => {
                _ = http_filters(bootstrap).splice(..1, value.as_array().unwrap().clone())
            }
            "network_filters" => {
                _ = network_filters(bootstrap).splice(..0, value.as_array().unwrap().clone())
            }
            "static_resources" => {
                (value.as_object().unwrap().values().flat_map(|it| it.as_array().unwrap()))
                    .for_each(|resource| add_resource(bootstrap, resource))
            }
            _ => bootstrap[name] = value.clone(),
        }
    }
}
