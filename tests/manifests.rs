//! The rendered manifests against the CustomResourceDefinitions of Istio and Envoy Gateway.
//!
//! `CRDS` lists those files, separated by spaces. They belong to those projects, and are not kept here.

mod support;

use std::collections::BTreeMap;

use serde_json::Value;
use support::*;

/// Kubernetes drops unknown fields without a word, so here they are errors.
fn forbid_unknown_fields(schema: &mut Value) {
    let is_open = ["additionalProperties", "x-kubernetes-preserve-unknown-fields"]
        .iter()
        .any(|it| schema.get(it).is_some());
    if schema["type"] == "object" && schema.get("properties").is_some() && !is_open {
        schema["additionalProperties"] = false.into();
    }
    schema.get_mut("items").into_iter().for_each(forbid_unknown_fields);
    let properties = schema.get_mut("properties").and_then(Value::as_object_mut);
    properties.into_iter().flat_map(|it| it.values_mut()).for_each(forbid_unknown_fields);
}

fn schema_for(manifest: &Value, definitions: &[Value]) -> Value {
    let (group, version) = manifest["apiVersion"].as_str().unwrap().split_once('/').unwrap();
    let is_it = |it: &&Value| {
        it["spec"]["group"] == group && it["spec"]["names"]["kind"] == manifest["kind"]
    };
    let definition =
        definitions.iter().find(is_it).unwrap_or_else(|| panic!("CRDS lacks {}", manifest["kind"]));
    let versions = definition["spec"]["versions"].as_array().unwrap();
    let served = versions.iter().find(|it| it["name"] == version && it["served"] == true).unwrap();
    let mut schema = served["schema"]["openAPIV3Schema"]["properties"]["spec"].clone();
    forbid_unknown_fields(&mut schema);
    schema
}

/// Kubernetes defines it, and asks only for text under keys that are file names.
fn check_config_map(manifest: &Value) {
    let data = manifest["data"].as_object().unwrap();
    assert_eq!(manifest["apiVersion"], "v1");
    assert!(data.keys().eq(["slidegate.json"]) && data.values().all(Value::is_string));
}

/// Each form of output, as a policy and the flags after `--for`.
fn forms() -> Vec<(String, String)> {
    let plain = "policies: [{ id: api, rules: [{ segment: [ip], limit: 1, period: 1h }] }]";
    let with_reader = "attributes: { model: { body: model } }
policies: [{ id: chat, match: { path: /chat }, rules: [{ segment: [model], limit: 1, period: 1h }] }]";
    let targets = ["istio --target app=shop", "istio --target edge", "envoy-gateway --target edge"]
        .map(|flags| format!("{flags} --image example.com/slidegate:1"));
    let gateway = format!("{} --name a --listener http --listener udp-443", targets[2]);
    let named = [
        format!("{} --name a", targets[0]),
        format!("{} --name a", targets[1]),
        "istio --name a --target edge --wasm /slidegate.wasm".to_owned(),
        "istio --name a --target edge --wasm https://example.com/slidegate.wasm".to_owned(),
        gateway.clone(),
    ];
    let with_redis = [
        format!("{} --redis-identity spiffe://cluster.local/ns/redis/sa/redis", named[0]),
        format!("{gateway} --secret redis"),
    ];
    let modes = [("standalone", "a"), ("cluster", "a, b"), ("ring", "a, b"), ("failover", "a, b")].map(|(mode, servers)| {
        format!("redis: {{ mode: {mode}, servers: [{servers}], password: {{ env: P }}, on_error: deny }}\n")
    });
    let mut forms = Vec::new();
    for store in modes.iter().chain([&String::new()]) {
        for flags in named.iter().chain(with_redis.iter().filter(|_| !store.is_empty())) {
            forms.extend([plain, with_reader].map(|it| (format!("{store}{it}"), flags.clone())));
        }
    }
    forms
}

#[test]
fn manifests_fit_their_definitions() {
    let paths = std::env::var("CRDS").unwrap_or_default();
    let texts = paths.split_whitespace().map(|path| std::fs::read_to_string(path).unwrap());
    let definitions: Vec<_> = texts.flat_map(|text| documents(&text)).collect();
    let mut validators = BTreeMap::new();
    for (policy, flags) in forms() {
        for manifest in
            documents(&PolicyFile::new(&policy).run(&format!("render --for {flags}")).ok())
        {
            let kind = manifest["kind"].as_str().unwrap();
            if kind == "ConfigMap" {
                check_config_map(&manifest);
                continue;
            }
            let validator = validators.entry(kind.to_owned()).or_insert_with(|| {
                jsonschema::draft4::new(&schema_for(&manifest, &definitions)).unwrap()
            });
            let errors: Vec<_> =
                validator.iter_errors(&manifest["spec"]).map(|it| it.to_string()).collect();
            assert_eq!(errors, [""; 0], "{kind} from --for {flags}:\n{policy}");
        }
    }
    let kinds = ["EnvoyFilter", "EnvoyPatchPolicy", "EnvoyProxy"];
    assert_eq!(Vec::from_iter(validators.into_keys()), kinds);
}
