//! `slidegate render` for Istio and Envoy Gateway. `tests/e2e` loads its filters into Envoy.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::*;

const REDIS: &str = "redis: { servers: ['redis:6379'] }\n";
const BY_USER: &str = "attributes: { user: { header: x-user-id } }
policies: [{ id: api, rules: [{ segment: [user], limit: 1, period: 1m }] }]";
const BY_IP: &str = "policies: [{ id: api, rules: [{ segment: [ip], limit: 1, period: 1m }] }]";
const BY_BODY: &str = "body: { max_size: 8MiB }
attributes: { model: { body: model } }
policies: [{ id: chat, match: { path: /chat }, rules: [{ segment: [model], limit: 1, period: 1m }] }]";

fn run(mesh: Mesh, policy: &str, flags: &str) -> Output {
    PolicyFile::new(policy).run(format!("{} {flags}", mesh.arguments()).trim())
}

/// Each item as the strings at these pointers.
fn outline<'a>(items: impl IntoIterator<Item = &'a Value>, pointers: &[&str]) -> Vec<String> {
    let line = |item: &Value| {
        Vec::from_iter(pointers.iter().filter_map(|it| item.pointer(it)?.as_str())).join(" ")
    };
    items.into_iter().map(line).collect()
}

fn list<'a>(manifest: &'a Value, field: &str) -> &'a [Value] {
    manifest["spec"][field].as_array().unwrap()
}

/// The comments, as running text.
fn comments(rendered: &str) -> String {
    Vec::from_iter(rendered.lines().filter_map(|it| it.trim().strip_prefix("# "))).join(" ")
}

#[test]
fn manifests_are_named_and_labelled_in_the_order_in_which_to_apply_them() {
    let component = "/metadata/labels/app.kubernetes.io~1component";
    let heads = |mesh: Mesh, policy: &str, flags: &str| {
        let pointers = [component, "/kind", "/metadata/namespace", "/metadata/name"];
        outline(&mesh.render(policy, flags), &pointers)
    };
    let policy = format!("{REDIS}{BY_USER}");
    assert_eq!(
        heads(Mesh::IstioGateway, &policy, "--namespace shop"),
        ["bridge EnvoyFilter shop limits", "limiter EnvoyFilter shop limits-limiter"]
    );
    assert_eq!(
        heads(Mesh::IstioGateway, BY_USER, ""),
        ["limiter EnvoyFilter default limits-limiter"]
    );
    for (policy, flags, proxies) in [
        (policy.as_str(), "--namespace shop", "envoy-gateway-system"),
        (BY_USER, "--namespace shop --proxy-namespace edge", "edge"),
    ] {
        let config_map = format!("bridge ConfigMap {proxies} limits-shop");
        assert_eq!(
            heads(Mesh::EnvoyGateway, policy, flags),
            [&config_map, "bridge EnvoyProxy shop limits", "limiter EnvoyPatchPolicy shop limits"]
        );
    }
}

#[test]
fn istio_gets_every_filter_by_discovery_and_only_where_requests_come_in() {
    let manifests = Mesh::IstioSidecar.render(&format!("{REDIS}{BY_BODY}"), "");
    let pointers = [
        "/match/context",
        "/patch/operation",
        "/applyTo",
        "/match/listener/name",
        "/patch/value/name",
        "/match/listener/filterChain/filter/subFilter/name",
        "/patch/value/typed_config/config/vm_config/code/remote/http_uri/uri",
    ];
    let lines =
        |index: usize| outline(list(&manifests[index], "configPatches"), &pointers).join("\n");
    let shown = [lines(0), lines(1)].join("\n---\n").replace("_default_limits", "*");
    assert_eq!(
        shown
            .replace("envoy.filters.", "")
            .replace(" oci://example.com/slidegate:1", " from the image"),
        "ADD EXTENSION_CONFIG slidegate_bridge* from the image
GATEWAY ADD CLUSTER slidegate_bridge*
GATEWAY ADD CLUSTER slidegate_redis*
SIDECAR_INBOUND ADD CLUSTER slidegate_bridge*
SIDECAR_INBOUND ADD CLUSTER slidegate_redis*
ANY ADD LISTENER slidegate_bridge*
GATEWAY MERGE LISTENER
GATEWAY MERGE NETWORK_FILTER network.http_connection_manager
SIDECAR_INBOUND MERGE LISTENER
SIDECAR_INBOUND MERGE NETWORK_FILTER network.http_connection_manager
---
ADD EXTENSION_CONFIG slidegate_reader* from the image
ADD EXTENSION_CONFIG slidegate* from the image
SIDECAR_INBOUND INSERT_BEFORE NETWORK_FILTER slidegate_peer
GATEWAY INSERT_BEFORE HTTP_FILTER slidegate_reader* http.router
GATEWAY INSERT_BEFORE HTTP_FILTER slidegate* http.router
SIDECAR_INBOUND INSERT_BEFORE HTTP_FILTER slidegate_reader* http.router
SIDECAR_INBOUND INSERT_BEFORE HTTP_FILTER slidegate* http.router
SIDECAR_INBOUND REMOVE NETWORK_FILTER connect_terminate
SIDECAR_INBOUND REMOVE HTTP_FILTER connect_terminate slidegate_reader*
SIDECAR_INBOUND REMOVE HTTP_FILTER connect_terminate slidegate*"
    );
    let priorities =
        |all: &[Value]| Value::from_iter(all.iter().map(|it| it["spec"]["priority"].clone()));
    assert_eq!(priorities(&manifests), json!([8 << 20, null]));
    assert_eq!(priorities(&Mesh::IstioSidecar.render(BY_BODY, "")), json!([8 << 20]));
}

#[test]
fn no_two_istio_installs_share_a_listener_a_cluster_an_extension_or_a_vm() {
    let file = PolicyFile::new(format!("redis: {{ servers: [r], bridge_cluster: b }}\n{BY_BODY}"));
    let mut owners = std::collections::HashMap::new();
    for install in [("a-b", "c"), ("a", "b-c"), ("a", "b"), ("reader", "a"), ("a", "bridge")] {
        let words = format!(
            "render --for istio --target a=b --image c --namespace {} --name {}",
            install.0, install.1
        );
        let manifests = documents(&file.run(&words).ok());
        let patches = manifests.iter().flat_map(|it| list(it, "configPatches"));
        let added = patches.filter(|it| it["patch"]["operation"] == "ADD");
        for value in added.map(|it| &it["patch"]["value"]) {
            let places = ["/name", "/typed_config/config/vm_config/vm_id"];
            for name in places.iter().filter_map(|it| value.pointer(it)) {
                assert_eq!(*owners.entry(name.to_string()).or_insert(install), install, "{name}");
            }
        }
    }
    assert_eq!(owners.len(), 5 * 5);
}

#[test]
fn the_labels_of_a_waypoint_get_a_warning() {
    let target = "app=a,gateway.networking.k8s.io/gateway-name=waypoint";
    let output = PolicyFile::new(BY_IP)
        .run(&format!("render --for istio --name a --image b --target {target}"));
    assert_contains(&output.stderr, "pass its Gateway's name as --target");
    output.ok();
}

#[test]
fn istio_selects_by_labels_or_by_a_gateway() {
    let selectors = |target: &str| {
        let words = format!("render --for istio --name a --image b --target {target}");
        let mut manifests =
            documents(&PolicyFile::new(format!("{REDIS}{BY_USER}")).run(&words).ok());
        let specs = manifests.iter_mut().map(|it| it["spec"].as_object_mut().unwrap());
        Vec::from_iter(specs.map(|spec| spec.shift_remove("configPatches").map(|_| json!(spec))))
    };
    let labels = json!({ "app.kubernetes.io/name": "web", "version": "1" });
    let by_labels = json!({ "workloadSelector": { "labels": labels } });
    assert_eq!(selectors("app.kubernetes.io/name=web,version=1"), vec![Some(by_labels); 2]);
    let gateway =
        json!({ "group": "gateway.networking.k8s.io", "kind": "Gateway", "name": "edge" });
    assert_eq!(selectors("edge"), vec![Some(json!({ "targetRefs": [gateway] })); 2]);
}

#[test]
fn istio_takes_a_mounted_path_or_a_url_that_is_pinned_to_this_module() {
    let file = PolicyFile::new(format!("{REDIS}{BY_USER}"));
    let sum = hex::encode(Sha256::digest(std::fs::read(Build::Current.module()).unwrap()));
    for (place, pointer, expected, advice) in [
        ("/m/s.wasm", "/local/filename", "/m/s.wasm", "Mount the module at \"/m/s.wasm\""),
        ("https://example.com/s.wasm", "/remote/sha256", &sum, "The URL must need no credentials"),
    ] {
        let rendered =
            file.run(&format!("render --for istio --name a --target b --wasm {place}")).ok();
        assert_contains(&comments(&rendered), advice);
        for manifest in documents(&rendered) {
            let filter = &list(&manifest, "configPatches")[0]["patch"]["value"];
            let code = &filter["typed_config"]["config"]["vm_config"]["code"];
            assert_eq!(code.pointer(pointer).unwrap(), expected);
        }
    }
}

#[test]
fn envoy_gateway_patches_each_listener_once_and_keeps_the_classes_settings() {
    let flags = "--namespace shop --listener https-quic --listener shop/edge/http \
                 --listener other/gateway/web --listener tcp-80 --listener udp-443 --listener tcp-in";
    let manifests = Mesh::EnvoyGateway.render(&format!("{REDIS}{BY_USER}"), flags);
    assert_eq!(
        outline(list(&manifests[2], "jsonPatches"), &["/name"]).join(" "),
        "shop/edge/http shop/edge/https-quic other/gateway/web tcp-80 udp-443 shop/edge/tcp-in"
    );
    let proxy = &manifests[1]["spec"];
    assert_eq!(outline([proxy], &["/mergeType", "/bootstrap/type"]), ["StrategicMerge Merge"]);
}

#[test]
fn the_bridge_loads_the_images_module_and_does_not_hold_up_a_shutdown() {
    for mesh in Mesh::BOTH {
        let rendered = run(mesh, &format!("{REDIS}{BY_USER}"), "").ok();
        assert_contains(&rendered, "stat_prefix: slidegate_worker_bridge\n");
        assert!(!rendered.contains("inline_bytes"));
    }
}

#[test]
fn the_default_refuses_only_if_an_enforced_policy_would() {
    let rules = "rules: [{ segment: [], limit: 1, period: 1m }]";
    for (on_error, policy, refuses) in [
        ("deny", "", true),
        ("local", "", false),
        ("allow", "", false),
        ("local", "on_error: deny,", true),
        ("deny", "on_error: allow,", false),
        ("deny", "shadow: true,", false),
    ] {
        let text = format!(
            "redis: {{ servers: [r], on_error: {on_error} }}\npolicies: [{{ id: a, {policy} {rules} }}]"
        );
        for mesh in Mesh::BOTH {
            assert_eq!(run(mesh, &text, "").ok().contains("http_status: 503"), refuses, "{text}");
        }
    }
}

#[test]
fn the_output_says_what_the_image_needs() {
    let istio = comments(&run(Mesh::IstioGateway, BY_USER, "--namespace shop").ok());
    assert_contains(&istio, "The image must need no credentials");
}

#[test]
fn what_the_manifests_cannot_give_a_policy_gets_a_warning() {
    let by_claim = BY_USER.replace("header: x-user-id", "jwt_claim: sub");
    let with = |field: &str| format!("redis: {{ servers: [r], {field} }}\n{BY_USER}");
    let (variable, file) = (with("password: { env: P }"), with("tls: { ca: /ca.pem }"));
    for (mesh, policy, flags, expected) in [
        (Mesh::IstioSidecar, BY_IP, "", ""),
        (Mesh::IstioSidecar, BY_USER, "", ""),
        (Mesh::IstioGateway, BY_IP, "", ""),
        (Mesh::IstioGateway, &by_claim, "", ""),
        (Mesh::IstioGateway, &variable, "", "the variable \"P\" must be in the proxy's container"),
        (Mesh::EnvoyGateway, &by_claim, "", ""),
        (Mesh::EnvoyGateway, &variable, "", "pass --secret NAME"),
        (Mesh::EnvoyGateway, &variable, "--secret redis", ""),
        (Mesh::EnvoyGateway, &file, "", "nothing here mounts the file \"/ca.pem\""),
    ] {
        let output = run(mesh, policy, flags);
        assert_contains(&output.stderr, expected);
        assert_eq!(output.stderr.is_empty(), expected.is_empty(), "{}", output.stderr);
        output.ok();
    }
}

#[test]
fn without_a_name_nothing_is_printed_and_the_error_names_the_upgrade() {
    let file = PolicyFile::new(format!("{REDIS}{BY_USER}"));
    for mesh in ["istio", "envoy-gateway"] {
        let output = file.run(&format!("render --for {mesh} --target a --image b"));
        assert_eq!(output.stdout, "");
        let error = output.error();
        ["need --name", "CHANGELOG.md"].iter().for_each(|it| assert_contains(&error, it));
    }
    let help = Output::of(slidegate().args(["render", "--help"])).ok();
    assert!(!help.contains("WasmPlugin") && !help.contains("EnvoyExtensionPolicy"));
}

#[test]
fn a_policy_too_large_for_kubectl_is_refused_with_the_way_out() {
    let with_cases = |count: usize, key: &str| {
        let cases: Value = (0..count).map(|it| (format!("{key}{it:020}"), 5)).collect();
        let limit = json!({ "by": "route", "cases": cases, "default": 1 });
        json!({ "policies": [{ "id": "a", "rules": [{ "segment": [], "limit": limit, "period": 1 }] }] })
            .to_string()
    };
    for mesh in Mesh::BOTH {
        run(mesh, &with_cases(6_000, "aaaaaa"), "").ok();
        // kubectl writes each `&` as six bytes.
        for large in [with_cases(12_000, ""), with_cases(6_000, "&&&&&&")] {
            assert_contains(&run(mesh, &large, "").error(), "too large for `kubectl apply`");
            run(mesh, &large, "--server-side").ok();
        }
        let error = run(mesh, &with_cases(39_000, ""), "--server-side").error();
        assert_contains(&error, "too large for Kubernetes");
    }
}

#[test]
fn the_users_text_stays_text_inside_the_config_map() {
    let policy =
        json!({ "response": { "body": "a: b # c\n---\n\"\\$(X)\u{2028}é" }, "policies": [] });
    let manifests = Mesh::EnvoyGateway.render(&policy.to_string(), "");
    let inner = |text: &Value| serde_json::from_str::<Value>(text.as_str().unwrap()).unwrap();
    let file = inner(&manifests[0]["data"]["slidegate.json"]);
    let configuration = &file["resources"][0]["typed_config"]["config"]["configuration"];
    assert_eq!(inner(&configuration["value"]), policy);
}

#[test]
fn bad_and_stray_flags_say_what_to_do() {
    let file = PolicyFile::new(format!("{REDIS}{BY_USER}"));
    let (istio, gateway) = ("istio --name a", "envoy-gateway --name a --target b --image c");
    for (kind, flags, expected) in [
        ("istio", "--name A_b --target b --image c", "--name: expected up to 63 lower-case"),
        (istio, "--target b --image c --namespace a.b", "--namespace: expected"),
        (istio, "--image c", "need --target and --image"),
        (istio, "--target a=b,c --image c", "expected pod labels such as"),
        (istio, "--target a=b,a=c --image c", "--target has a twice"),
        (istio, "--target b --image https://c/d", "--image: expected an image"),
        (istio, "--target b --image c --wasm /d.wasm", "pass only one"),
        (istio, "--target b --wasm d.wasm", "expected an absolute path, or an http or https URL"),
        (istio, "--target b --image c --redis-identity redis", "expected an identity such as"),
        (istio, "--target b --image c --listener http", "need --for envoy-gateway"),
        (gateway, "--secret s", "name each listener to limit"),
        (gateway, "--listener http,https", "expected one listener"),
        (gateway, "--listener http --secret s", "needs `password: { env: NAME }`"),
        (gateway, "--listener http --wasm /etc/plugin.wasm", "in a folder of its own"),
        (gateway, "--listener http --wasm /$(A)/plugin.wasm", "Kubernetes replaces"),
        (gateway, "--listener http --redis-identity spiffe://a/b", "needs --for istio"),
        ("envoy-gateway", "--target b --image c --listener http", "need --name"),
        ("snippets", "--name a", "need --for istio or --for envoy-gateway"),
    ] {
        assert_contains(&file.run(&format!("render --for {kind} {flags}")).error(), expected);
    }
    for (redis, expected) in
        [("", "needs a `redis` section"), ("redis: { servers: ['rediss://r'] }\n", "use only one")]
    {
        let output =
            run(Mesh::IstioGateway, &format!("{redis}{BY_USER}"), "--redis-identity spiffe://a/b");
        assert_contains(&output.error(), expected);
    }
}
