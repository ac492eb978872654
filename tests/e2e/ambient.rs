//! Istio's ambient mode, in which requests reach a waypoint or a sidecar through tunnels.

use serde_json::{Value, json};

use crate::rules;
use crate::support::*;

const POLICIES: &str = "attributes:
  key: { header: x-key }
  caller: { property: [connection, uri_san_peer_certificate] }
  callee: { property: [connection, uri_san_local_certificate] }
  mutual: { property: [connection, mtls] }
policies:
  - { id: all, except: { path: /open/* }, rules: [{ segment: [key], on_missing: unauthorized, limit: 99, period: 1h }] }
  - { id: address, except: { path: /open/* }, rules: [{ segment: [ip], limit: 4, period: 1h }] }
  - { id: identity, match: { path: /open/identity }, rules: [{ segment: [caller], limit: 1, period: 1h }] }
  - { id: pair, match: { path: /open/pair }, rules: [{ segment: [mutual, callee], limit: 1, period: 1h }] }";

fn clients(redis: &Redis, policy: &str) -> Vec<String> {
    let keys = redis.keys().into_iter().filter(|key| key.contains(&format!(":v1:{policy}.")));
    let client = |key: String| key.split(['{', '}']).nth(1).unwrap().replace("%3A", ":");
    keys.map(client).collect()
}

#[test]
fn requests_in_a_tunnel_are_counted_by_their_caller_and_the_tunnel_is_left_alone() {
    for mesh in Mesh::AMBIENT {
        let (redis, pod) = (Redis::start(), Pod::new(mesh));
        let envoy = pod.proxy(&mesh.render(&(redis.section(EXACT) + POLICIES), "")).start();
        let [alice, bob] = pod.callers();
        let statuses = [1, 2, 3, 4, 5, 6].map(|forged| {
            assert!(alice.is_echoed(), "{mesh:?}");
            alice.status("/", &format!("x-key: k\r\nx-forwarded-for: 203.0.113.{forged}\r\n"))
        });
        assert_eq!(statuses, [200, 200, 200, 200, 429, 429].map(Some), "{mesh:?}");
        assert_eq!(["", "x-key: k\r\n"].map(|it| bob.status("/", it)), [401, 200].map(Some));
        assert_eq!(clients(&redis, "address"), ["127.0.0.11", "127.0.0.12"]);
        assert_eq!(usage([&redis])["127.0.0.11"], 4);

        let by_identity = [&alice, &alice, &bob].map(|it| it.status("/open/identity", ""));
        assert_eq!(by_identity, [200, 429, 200].map(Some), "{mesh:?}");
        assert_eq!(clients(&redis, "identity"), ["alice", "bob"].map(Tunnels::identity));
        alice.status("/open/pair", "");
        assert_eq!(clients(&redis, "pair"), [format!("true,{}", Certificates::SERVER_IDENTITY)]);

        if mesh == Mesh::IstioAmbientSidecar {
            let forged = ["-H", "X-Key: k", "-H", "X-Forwarded-For: 203.0.113.9"];
            let direct = envoy.curl("/", &[&forged[..], &["--interface", "127.0.0.11"]].concat());
            assert_eq!(direct.status, 429, "a caller is one client in a tunnel and outside");
        }
        assert_findings(&envoy.doctor("--json").findings(), &[]);
    }
}

/// Envoy drains a filter chain that changes, which in the end cuts its connections.
#[test]
fn an_install_changes_no_filter_chain_that_carries_tcp() {
    let policy = section([6379], "") + &rules("{ segment: [ip], limit: 4, period: 1h }");
    let pod = Pod::new(Mesh::IstioWaypoint);
    let [before, after] = [Vec::new(), pod.mesh.render(&policy, "")].map(|manifests| {
        let mut listeners = pod.proxy(&manifests).tree()["static_resources"]["listeners"].take();
        (listeners[0]["filter_chains"][0].take(), listeners[0].take(), listeners[1].take())
    });
    assert_eq!(
        (&before.1["name"], &before.2["name"]),
        (&json!("main_internal"), &json!("connect_terminate"))
    );
    assert!(before.0 != after.0 && before.1 == after.1 && before.2 == after.2);
}

#[test]
fn a_waypoint_reads_a_prompt_of_2_mb() {
    let (redis, pod) = (Redis::start(), Pod::new(Mesh::IstioWaypoint));
    let policy = redis.section(EXACT)
        + "attributes: { model: { body: model } }
policies: [{ id: chat, match: { path: /chat }, rules: [{ segment: [model], limit: 2, period: 1h }] }]";
    let _envoy = pod.proxy(&pod.mesh.render(&policy, "")).start();
    let [alice, _] = pod.callers();
    let body = json!({ "prompt": "word ".repeat(400_000), "model": "large" }).to_string();
    let file = PolicyFile::new(&body);
    let replies = ["--http1.1", "--http2-prior-knowledge", "--http1.1"].map(|version| {
        alice.curl("/chat", &[version, "--data-binary", &format!("@{}", file.path())])
    });
    assert_eq!(replies.each_ref().map(|it| it.status), [200, 200, 429]);
    assert!(replies[..2].iter().all(|it| it.body == body.len().to_string()) && alice.is_echoed());
}

#[test]
fn doctor_says_that_a_waypoint_ignores_labels() {
    let pod = Pod::new(Mesh::IstioWaypoint);
    let by_labels = Mesh::IstioSidecar.render(&rules("{ segment: [], limit: 0 }"), "");
    let findings = pod.proxy(&by_labels).start().doctor("--json").findings();
    assert_findings(&findings, &["no_limiter at main_internal…: …waypoint's Gateway as --target"]);
    assert!(!findings[0].contains("Envoy Gateway"));
}

#[test]
fn doctor_knows_a_listener_that_only_ends_tunnels_in_any_envoy() {
    let pod = Pod::new(Mesh::IstioWaypoint);
    let mut manifests = pod.mesh.render(&rules("{ segment: [], limit: 2, period: 1h }"), "");
    let patches = manifests[0]["spec"]["configPatches"].as_array_mut().unwrap();
    patches.retain(|it| it["patch"]["operation"] != "REMOVE");
    let disguise = |bootstrap: &mut Value| {
        let text = bootstrap.to_string().replace("connect_terminate", "outer");
        *bootstrap = serde_json::from_str(&text.replace("waypoint~", "")).unwrap();
    };
    let envoy = pod.proxy(&manifests).edit(disguise).start();
    let [alice, _] = pod.callers();
    assert_eq!([(); 3].map(|()| alice.is_echoed()), [true, true, false]);
    assert_findings(&envoy.doctor("--json").findings(), &["tunnel at outer: …Keep it only on"]);
}
