//! The rendered manifests against the CustomResourceDefinitions of Istio and Envoy Gateway.
//!
//! `CRDS` lists those files, separated by spaces. They belong to those projects, and are not kept here.

mod support;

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

#[test]
fn manifests_fit_their_definitions() {
    let paths = std::env::var("CRDS").unwrap_or_default();
    let texts: Vec<_> =
        paths.split_whitespace().map(|path| std::fs::read_to_string(path).unwrap()).collect();
    let definitions: Vec<_> =
        texts.iter().flat_map(|text| text.split("\n---\n")).map(yaml).collect();
    let mut checked = 0;
    for flags in ["istio --target app=shop", "istio --target edge", "envoy-gateway --target edge"] {
        let arguments = format!(
            "render envoy/policies/tiers.yaml --image example.com/slidegate:1 --for {flags}"
        );
        for manifest in
            Output::of(slidegate().args(arguments.split(' '))).ok().split("---\n").map(yaml)
        {
            let validator = jsonschema::draft4::new(&schema_for(&manifest, &definitions)).unwrap();
            let errors: Vec<_> =
                validator.iter_errors(&manifest["spec"]).map(|it| it.to_string()).collect();
            assert_eq!(errors, [""; 0], "{}", manifest["kind"]);
            checked += 1;
        }
    }
    assert_eq!(checked, 7);
}
