//! The manifests for Istio and Envoy Gateway, in a real Envoy under a stand-in for each control plane.

use serde_json::{Value, json};

use crate::per_user;
use crate::support::audit::RULES;
use crate::support::*;

#[track_caller]
fn assert_sound(envoy: &Envoy) {
    assert_findings(&envoy.doctor("--json").findings(), &[]);
}

#[test]
fn every_store_enforces_the_limit_and_passes_doctor() {
    let stores = [Store::standalone, Store::cluster, Store::ring, Store::failover, Store::memory];
    for store in stores.map(|start| start()) {
        for mesh in Mesh::BOTH {
            let pod = Pod::new(mesh);
            let manifests = mesh.render(&(store.section.clone() + &per_user(2, "1h")), "");
            let envoy = match pod.proxy(&manifests).start() {
                envoy if store.section.contains("failover") => envoy.await_primaries(1),
                envoy if store.is_redis() => envoy.await_redis(),
                envoy => envoy,
            };
            let user = format!("{mesh:?}");
            assert_eq!(envoy.statuses(&user), [200, 200, 429], "{}", store.section);
            assert_eq!(store.keys().iter().any(|key| key.contains(&user)), store.is_redis());
            assert_sound(&envoy);
        }
    }
}

#[test]
fn on_a_sidecar_a_preflight_is_not_counted_and_a_browser_can_read_a_refusal() {
    let pod = Pod::new(Mesh::IstioSidecar);
    let manifests = Mesh::IstioSidecar.render(&per_user(1, "1h"), "");
    let cors = json!({ "cors": {
        "@type": "type.googleapis.com/envoy.extensions.filters.http.cors.v3.CorsPolicy",
        "allow_origin_string_match": [{ "exact": "https://app.test" }],
    }});
    let builder =
        pod.proxy(&manifests).edit(|it| usual_route(it)["typed_per_filter_config"] = cors);
    let envoy = builder.start();
    let send =
        |more: &[&str]| envoy.curl("/", &[&["-H", "Origin: https://app.test"], more].concat());
    assert!(!send(&["-X", "OPTIONS", "-H", "Access-Control-Request-Method: GET"]).is_counted());
    let replies = [send(&[]), send(&[])];
    assert_eq!(replies.each_ref().map(|it| it.status), [200, 429]);
    assert_eq!(replies[1].header("access-control-allow-origin"), Some("https://app.test"));
    assert_sound(&envoy);
}

#[test]
fn a_changed_config_map_is_applied_under_load_and_closes_no_connection() {
    let (redis, pod) = (Redis::start(), Pod::new(Mesh::EnvoyGateway));
    let version = |number: u64| {
        let rule = format!("{{ segment: [], limit: {number}, cost: 99999, period: 1s }}");
        let last = format!("  - {{ id: version, match: {{ path: /version }}, rules: [{rule}] }}\n");
        Mesh::EnvoyGateway.render(&(redis.section("timeout: 20s") + RULES + &last), "")
    };
    let first = version(1);
    let envoy = pod.proxy(&first).workers(2).start();
    let (load, mut client) = (Load::on(&envoy), Client::new(envoy.port));
    for number in 2..=10 {
        let manifests = version(number);
        assert!(manifests[1..] == first[1..], "a new limit must not roll pods or drain listeners");
        pod.publish(&manifests);
        eventually("the new limit applies", || {
            client.request("GET /version", b"").limit() == number
        });
    }
    load.audit(&envoy, [&redis], Exceptions::default());
    let opened = envoy.admin("/stats?filter=^http.ingress.downstream_cx_total");
    assert_eq!(opened, format!("http.ingress.downstream_cx_total: {}\n", audit::IN_FLIGHT + 1));
}

/// The policy, wherever a manifest holds it, with a field that no policy has.
fn spoiled(manifests: &[Value]) -> Vec<Value> {
    serde_json::from_str(&json!(manifests).to_string().replace("period", "perod")).unwrap()
}

#[test]
fn a_rejected_first_configuration_gives_the_default_and_a_later_one_changes_nothing() {
    let redis = Redis::start();
    let settings = [("deny", 503), ("local", 200)];
    for (mesh, (on_error, status)) in
        Mesh::BOTH.into_iter().flat_map(|mesh| settings.map(|it| (mesh, it)))
    {
        let section = redis.section(&format!("timeout: 20s, on_error: {on_error}"));
        let (pod, good) = (Pod::new(mesh), mesh.render(&(section + &per_user(1, "1h")), ""));
        let envoy = pod.proxy(&spoiled(&good)).start().expecting_rejections();
        let user = format!("{mesh:?}-{on_error}");
        assert_eq!(envoy.statuses(&user), [status; 3], "{user}");
        assert_findings(
            &envoy.doctor("--json").findings(),
            &["rejected at …policies[0].rules[0].perod", "no_limiter at …never been able to load"],
        );

        pod.publish(&good);
        eventually("the good one applies", || envoy.get("/").is_counted());
        pod.publish(&spoiled(&good));
        eventually("the bad one is rejected", || {
            envoy.admin("/stats?filter=http_filter.slidegate[^.]*.config_fail").ends_with(": 2\n")
        });
        assert_eq!(envoy.statuses(&user), [200, 429], "{user}");
    }
}

#[test]
fn a_prompt_of_2_mb_is_limited_by_its_model_over_both_versions_of_http() {
    let redis = Redis::start();
    let policy = redis.section(EXACT)
        + "attributes: { model: { body: model } }
policies: [{ id: chat, match: { path: /chat }, rules: [{ segment: [model], limit: 1, period: 1h }] }]";
    for mesh in Mesh::BOTH {
        let pod = Pod::new(mesh);
        let builder = pod.proxy(&mesh.render(&policy, ""));
        let envoy = builder.edit(|it| manager(it)["proxy_100_continue"] = false.into()).start();
        for version in ["--http1.1", "--http2-prior-knowledge"] {
            let send = |model: &str| {
                // The model comes last, so all of the prompt must be buffered.
                let body = json!({ "prompt": "word ".repeat(400_000), "model": model });
                let file = PolicyFile::new(body.to_string());
                envoy
                    .curl("/chat", &[version, "--data-binary", &format!("@{}", file.path())])
                    .status
            };
            let [large, small] = ["large", "small"].map(|size| format!("{size}-{mesh:?}{version}"));
            assert_eq!([&large, &large, &small].map(|it| send(it)), [200, 429, 200], "{large}");
            assert!(redis.keys().contains(&format!("ratelimit:{{{large}}}:v1:chat.model:sw")));
        }
        assert_sound(&envoy);
    }
}

#[test]
fn redis_inside_the_mesh_is_reached_by_mutual_tls_and_only_under_its_identity() {
    let (certificates, port) = (Certificates::new(), free_port());
    let _redis = Redis::with(&certificates.redis_arguments(port));
    let policy = section([port], EXACT) + &per_user(1, "1h");
    let file = |name: &str| json!({ "filename": certificates.path(name) });
    let other = "spiffe://cluster.local/ns/other/sa/other";
    for (identity, statuses) in [(Certificates::SERVER_IDENTITY, [200, 429]), (other, [503; 2])] {
        let pod = Pod::new(Mesh::IstioGateway);
        let kind = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret";
        let own =
            json!({ "certificate_chain": file("client.pem"), "private_key": file("client.key") });
        pod.serve(json!({ "@type": kind, "name": "default", "tls_certificate": own }));
        let roots = json!({ "trusted_ca": file("ca.pem") });
        pod.serve(json!({ "@type": kind, "name": "ROOTCA", "validation_context": roots }));
        let manifests = Mesh::IstioGateway.render(&policy, &format!("--redis-identity {identity}"));
        assert_eq!(pod.proxy(&manifests).start().statuses("alice"), statuses, "{identity}");
    }
}

#[test]
fn the_secret_fills_the_variable_from_which_envoy_takes_the_password() {
    let (redis, pod) = (Redis::with("--requirepass s3cret"), Pod::new(Mesh::EnvoyGateway));
    let policy = redis.section(&format!("{EXACT}, password: {{ env: PASS }}")) + &per_user(1, "1h");
    let manifests = Mesh::EnvoyGateway.render(&policy, "--secret redis");
    let container = &manifests[1]["spec"]["provider"]["kubernetes"]["envoyDeployment"]["container"];
    let source = json!({ "secretKeyRef": { "name": "redis", "key": "password" } });
    assert_eq!(container["env"], json!([{ "name": "PASS", "valueFrom": source }]));
    let envoy = pod.proxy(&manifests).variable("PASS", "s3cret").start();
    assert_eq!(envoy.statuses("alice"), [200, 429]);
}
