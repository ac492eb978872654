//! gRPC's own client and server, on either side of Envoy.

use serde_json::{Value, json};

use crate::rules;
use crate::support::*;

fn peer(arguments: &[&str]) -> std::process::Command {
    let mut command = program("GRPC_PYTHON", "grpc-python");
    command.arg(project("tests/e2e/grpc_peers.py")).args(arguments);
    command
}

fn start(rule: &str) -> (Redis, Process, Envoy) {
    start_with(&rules(rule))
}

fn start_with(document: &str) -> (Redis, Process, Envoy) {
    let (redis, port) = (Redis::start(), free_port());
    let server = Process::listening(&mut peer(&["serve", &port.to_string()]), port);
    let builder = EnvoyBuilder::new(&(redis.section(EXACT) + document));
    (redis, server, builder.run(&format!("--upstream 127.0.0.1:{port}")))
}

fn calls(envoy: &Envoy, retries: &str, messages: &[&str]) -> Vec<Value> {
    let printed = Output::of(peer(&["call", &envoy.port.to_string(), retries]).args(messages)).ok();
    printed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn codes(calls: &[Value]) -> Vec<&str> {
    calls.iter().map(|call| call["code"].as_str().unwrap()).collect()
}

#[test]
fn a_client_with_a_retry_policy_waits_and_succeeds_and_gives_up_on_what_never_fits() {
    let (_redis, _server, envoy) = start("{ segment: [ip], limit: 1, period: 3s }");
    let found = calls(&envoy, "retry", &["OK", "OK"]);
    assert_eq!((codes(&found), envoy.decisions("allowed")), (vec!["OK"; 2], 2));
    assert!(envoy.decisions("refused") > 0);

    let (_redis, _server, envoy) = start("{ segment: [ip], limit: 0 }");
    let found = calls(&envoy, "retry", &["OK"]);
    assert_eq!((codes(&found), envoy.decisions("refused")), (vec!["RESOURCE_EXHAUSTED"], 1));
}

#[test]
fn a_failed_login_is_charged_wherever_its_status_comes_and_a_success_is_not() {
    let failures = ["UNAUTHENTICATED", "UNAUTHENTICATED late"];
    for (field, left) in [("refund_on", 1), ("reset_on", 3)] {
        let (_redis, _server, envoy) =
            start(&format!("{{ segment: [ip], limit: 3, period: 1h, {field}: 2xx }}"));
        let found = calls(&envoy, "once", &[failures[0], failures[1], "OK late"]);
        assert_eq!(codes(&found), ["UNAUTHENTICATED", "UNAUTHENTICATED", "OK"]);
        let found = calls(&envoy, "once", &[failures[1]; 4]);
        let expected =
            [vec!["UNAUTHENTICATED"; left], vec!["RESOURCE_EXHAUSTED"; 4 - left]].concat();
        assert_eq!(
            (codes(&found), &found[3]["details"]),
            (expected, &json!("Rate limit exceeded."))
        );
    }
}

#[test]
fn a_stream_in_both_directions_flows_past_the_reader_and_its_status_sets_the_final_cost() {
    let (_redis, _server, envoy) = start_with(
        "attributes: { account: { body: email } }
policies:
  - { id: login, match: { path: /login }, rules: [{ segment: [account], limit: 1, period: 1h }] }
  - { id: all, rules: [{ segment: [ip], limit: 9, period: 1h, settle: { by: status, cases: { 401: 8 } } }] }",
    );
    let mut chat = peer(&["chat", &envoy.port.to_string(), "one", "two", "three"]);
    assert_eq!(Output::of(&mut chat).ok(), "ONE\nTWO\nTHREE\n");
    let found = calls(&envoy, "once", &["UNAUTHENTICATED late", "OK"]);
    assert_eq!(codes(&found), ["UNAUTHENTICATED", "RESOURCE_EXHAUSTED"]);
}

#[test]
fn a_grpc_web_client_is_told_that_its_quota_is_exhausted() {
    let kind = "type.googleapis.com/envoy.extensions.filters.http.grpc_web.v3.GrpcWeb";
    let translator = json!({ "name": "web", "typed_config": { "@type": kind } });
    for place in [None, Some(0), Some(1)] {
        let envoy = EnvoyBuilder::new(&rules("{ segment: [ip], limit: 0 }"))
            .edit(|it| place.iter().for_each(|at| http_filters(it).insert(*at, translator.clone())))
            .start();
        for content_type in ["grpc-web", "grpc-web+proto", "grpc-web-text"] {
            let header = format!("Content-Type: application/{content_type}");
            let reply = envoy.curl("/a.B/C", &["-H", &header, "-d", ""]);
            assert_eq!((reply.status, reply.header("grpc-status")), (200, Some("8")), "{reply:?}");
            assert_contains(reply.header("content-type").unwrap(), "application/grpc-web");
        }
    }
}
