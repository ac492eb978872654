//! The policies in `envoy/policies` do what their comments say.

use serde_json::json;

use crate::jwt::{bearer, behind_jwt_authn};
use crate::support::*;

pub fn start(name: &str) -> (Redis, Envoy) {
    let redis = Redis::start();
    let envoy = Envoy::start(&redis.example(name));
    (redis, envoy)
}

#[test]
fn failed_logins() {
    let (_redis, envoy) = start("failed-logins");
    let log_in = |status: u16| {
        envoy.curl("/login", &["-X", "POST", "-H", &format!("X-Status: {status}")]).status
    };
    assert_eq!([302; 7].map(log_in), [302; 7]);
    assert_eq!([401; 6].map(log_in), [401, 401, 401, 401, 401, 429]);
}

#[test]
fn anonymous_against_signed_in() {
    let redis = Redis::start();
    let envoy = behind_jwt_authn(&redis.example("anonymous"), "payload");
    assert_eq!(envoy.get("/").limit(), 20);
    assert_eq!(envoy.with_header(&bearer(json!({ "sub": "alice" }))).limit(), 600);
    assert!(!envoy.get("/healthz").is_counted());
}

#[test]
fn tiers() {
    let (redis, envoy) = start("tiers");
    redis.run("HSET user:tier alice pro acme pro root staff");
    redis.run("HSET user:limit acme 25000");
    assert_eq!(["bob", "alice", "acme"].map(|user| envoy.user(user).limit()), [60, 1000, 25_000]);
    assert!(!envoy.user("root").is_counted());
}

#[test]
fn minute_and_hour() {
    let (_redis, envoy) = start("minute-and-hour");
    let mut client = Client::new(envoy.port);
    let responses: Vec<_> =
        (0..110).map(|_| client.request("GET /api/x", b"x-user-id: alice\r\n")).collect();
    assert_eq!(responses.iter().filter(|response| response.status == 200).count(), 100);
    for left in ["\"api.minute\";r=0;", "\"api.hour\";r=4900;", "\"api.ip\";r=200;"] {
        assert_contains(responses[109].header("ratelimit").unwrap(), left);
    }
}

#[test]
fn records_per_day() {
    let (_redis, envoy) = start("records-per-day");
    assert_eq!(envoy.get("/export").status, 401);
    assert_eq!(
        envoy.curl("/export?count=500", &["-H", "Authorization: Bearer k"]).remaining(),
        99_500
    );
}

#[test]
fn smoothing() {
    let (_redis, envoy) = start("smoothing");
    let (mut client, sent) = (Client::new(envoy.port), now());
    assert_eq!([(); 10].map(|()| client.request("GET /reports/x", b"").status), [200; 10]);
    assert!(sent.elapsed().as_millis() >= 9 * 50 - 10);
}

#[test]
fn fair_shares() {
    let (redis, envoy) = start("fair-shares");
    redis.run(&format!("HSET key:team {} search {} batch", sha256("one"), sha256("other")));
    let call = |key: &str| {
        let (key, body) =
            (format!("Authorization: Bearer {key}"), r#"{"messages":[],"max_tokens":29000}"#);
        envoy.curl("/v1/chat/completions", &["-H", &key, "--json", body, "-H", "X-Status: 200"])
    };
    assert_eq!([call("made-up").status, call("one").status, call("other").status], [401, 200, 200]);
    let status = envoy.policy.run("status --json").json();
    assert_eq!(status["shares"].as_array().unwrap().len(), 2, "{status}");
}

#[test]
fn waiting() {
    let (_redis, envoy) = start("waiting");
    let (mut client, sent) = (Client::new(envoy.port), now());
    assert_eq!([(); 11].map(|()| client.request("GET /reports/x", b"").status), [200; 11]);
    assert!(sent.elapsed().as_millis() >= 2000 - 10);
}

#[test]
fn the_demo_passes_the_smoke_test() {
    let (_redis, envoy) = start("demo");
    let mut smoke = std::process::Command::new(project("tests/smoke.sh"));
    assert_contains(
        &Output::of(smoke.arg(format!("http://127.0.0.1:{}", envoy.port))).ok(),
        "admitted again",
    );
}
