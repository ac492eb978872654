//! What only the native host has, and both hosts side by side. These need Envoy 1.40.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::jwt::{bearer, jwt_authn};
use crate::support::*;
use crate::{per_user, rules};

const HOSTS: [Host; 2] = [Host::Wasm, Host::Native];

#[test]
fn envoys_on_both_hosts_share_one_exact_limit_in_every_mode() {
    let document = rules(
        "{ segment: [user], limit: 300, period: 1h }, { segment: [], limit: 700, calendar: year }",
    );
    for start in [Store::standalone, Store::cluster, Store::ring, Store::failover] {
        let store = start();
        let [wasm, native] = HOSTS.map(|host| {
            let envoy =
                EnvoyBuilder::on(host, &(store.section.clone() + &document)).workers(2).start();
            if store.section.contains("failover") {
                envoy.await_primaries(1)
            } else {
                envoy.await_redis()
            }
        });
        let used =
            || wasm.policy.run("status user=alice --json").json()["counters"][1]["used"].clone();
        assert_eq!(flood(&[&wasm, &native], 100, 2000, "alice"), [(200, 300), (429, 1700)].into());
        eventually("the refusals are refunded", || used() == 300);
        let others = |number| format!("x-user-id: other{}\r\n", number % 9);
        assert_eq!(
            flood_each(&[&wasm, &native], 100, 2000, others),
            [(200, 400), (429, 1600)].into()
        );
        assert!(wasm.forwarded() > 0 && native.forwarded() > 0, "{}", store.section);
    }
}

const NESTED: &str = r#"attributes:
  user: { jwt_claim: [org, id] }
  group: { jwt_claim: [groups, "1"] }
  zone: { property: [xds, route_metadata, filter_metadata, "it's 100%)", zones, "0"] }
  site: { property: [xds, virtual_host_name] }
  plan: { property: [xds, route_metadata, filter_metadata, "it's 100%)", in, plan] }
  seats: { property: [xds, route_metadata, filter_metadata, "it's 100%)", seats] }
  agent: { property: [request, useragent] }
  mutual: { property: [connection, mtls] }
policies: [{ id: api, rules: [{ id: r, segment: [user, group, zone, site, plan, seats, agent, mutual], limit: 9, period: 1h }] }]"#;

fn with_nested_values(bootstrap: &mut Value) {
    http_filters(bootstrap).insert(0, jwt_authn("payload"));
    let values = json!({ "in": { "plan": "pro" }, "seats": 12, "zones": ["eu"] });
    usual_route(bootstrap)["metadata"] = json!({ "filter_metadata": { "it's 100%)": values } });
}

#[test]
fn claims_and_properties_that_the_module_cannot_ask_for_give_the_keys_that_wasm_has() {
    let redis = Redis::start();
    let token =
        bearer(json!({ "org": { "id": 1_956_164_437_093_599_665_u64 }, "groups": ["a", "b"] }));
    for (host, remaining) in HOSTS.into_iter().zip([8, 7]) {
        let builder = EnvoyBuilder::on(host, &(redis.section(EXACT) + NESTED));
        let envoy = builder.edit(with_nested_values).start();
        assert_eq!(envoy.curl("/", &["-H", &token, "-A", "me"]).remaining(), remaining);
        assert_findings(&envoy.doctor("--json").findings(), &[]);
    }
    assert_eq!(
        redis.keys(),
        ["ratelimit:{1956164437093599700,b,eu,all,pro,12,me,false}:v1:api.r:sw"]
    );
}

#[test]
fn a_claim_that_is_an_object_has_one_key_on_both_hosts() {
    let redis = Redis::start();
    let policy = "attributes: { org: { jwt_claim: org } }
policies: [{ id: api, rules: [{ id: r, segment: [org], limit: 18, period: 1h }] }]";
    let teams = json!([{ "name": "b", "is_paid": true }, { "name": "a" }]);
    let token = bearer(json!({ "org": { "id": 7, "zone": "eu", "note": "", "teams": teams } }));
    let with_null = bearer(json!({ "org": ["acme", null] }));
    for (host, last) in HOSTS.into_iter().zip([200, 429]) {
        let builder = EnvoyBuilder::on(host, &(redis.section(EXACT) + policy));
        let envoy = builder.edit(with_nested_values).start();
        assert_eq!([(); 10].map(|()| envoy.with_header(&token).status)[9], last);
        envoy.with_header(&with_null);
    }
    // A client whose claim has no value is counted by its address.
    let tags = ["+#b8ca44412d787deed1f182ebf4c2e9f1", "~127.0.0.1"];
    assert_eq!(redis.keys(), tags.map(|tag| format!("ratelimit:{{{tag}}}:v1:api.r:sw")));
}

#[test]
fn both_hosts_settle_by_the_same_properties_of_a_response() {
    for property in ["size", "code", "grpc_status"] {
        let document = format!(
            "attributes: {{ user: {{ header: x-user-id }}, n: {{ property: [response, {property}] }} }}
policies: [{{ id: api, rules: [{{ id: r, segment: [user], limit: 9000, period: 1h, cost: 77, settle: {{ from: n }} }}] }}]"
        );
        let [wasm, native] = HOSTS.map(|host| {
            let envoy = EnvoyBuilder::on(host, &document).start();
            envoy.user("alice");
            envoy.user("alice").remaining()
        });
        assert_eq!(native, wasm, "{property}");
        assert_ne!(native, 9000 - 2 * 77, "{property}");
    }
}

#[test]
fn a_copying_filter_that_is_missing_or_too_early_is_reported() {
    let start = |edit: fn(&mut Vec<Value>)| {
        let builder = EnvoyBuilder::on(Host::Native, NESTED).edit(with_nested_values);
        builder.edit(|bootstrap| edit(http_filters(bootstrap))).start()
    };
    let envoy = start(|filters| _ = filters.remove(1));
    assert_findings(
        &envoy.doctor("--json").findings(),
        &["reader at ingress: …no slidegate_properties"],
    );
    envoy.get("/");
    envoy.await_log("no filter has copied");
    assert_eq!(envoy.metric(&["slidegate_missing_reader_total"]), 1);

    let findings = start(|filters| filters.swap(0, 1)).doctor("--json").findings();
    assert_findings(&findings, &["reader at ingress: …misses what later filters add"]);
}

#[test]
fn only_envoys_user_can_open_the_socket_and_doctor_sees_to_that() {
    let redis = Redis::start();
    let builder = || EnvoyBuilder::on(Host::Native, &(redis.section(EXACT) + &per_user(1, "1h")));
    let envoy = builder().start();
    let mode = std::fs::metadata(envoy.socket().unwrap()).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);

    let open = |it: &mut Value| {
        it["static_resources"]["listeners"][1]["address"]["pipe"]["mode"] = 0o666.into()
    };
    let findings = builder().edit(open).start().doctor("--json").findings();
    assert_findings(&findings, &["no_bridge at /tmp/slidegate-….sock: Other users"]);
}

#[test]
fn a_save_that_the_module_rejects_leaves_the_policy_in_force() {
    let (redis, folder) = (Redis::start(), tempfile::tempdir().unwrap());
    let (path, draft) = (folder.path().join("limiter.yaml"), folder.path().join("draft"));
    let file = PolicyFile::new(redis.section(EXACT) + &per_user(2, "1h"));
    let rendered =
        file.run(&format!("render --for ecds --host native --ecds-path {}", path.display())).ok();
    std::fs::write(&path, &rendered).unwrap();
    let parts = yaml(rendered.split_once("\n---\n").unwrap().1);
    let envoy =
        EnvoyBuilder::on(Host::Native, "policies: []").edit(|it| add_snippets(it, &parts)).start();
    assert_eq!(envoy.user("alice").remaining(), 1);

    std::fs::write(&draft, rendered.replace("\"limit\"", "\"limt\"")).unwrap();
    std::fs::rename(draft, path).unwrap();
    envoy.await_log("unknown field `limt`");
    assert_eq!(envoy.statuses("alice"), [200, 429]);
    assert_findings(
        &envoy.doctor("--json").findings(),
        &["rejected at ingress: …limt", "rejected at slidegate: "],
    );
}
