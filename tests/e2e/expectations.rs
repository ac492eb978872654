//! `Expect: 100-continue` behind `proxy_100_continue`, where only the upstream can answer it.

use std::process::Command;

use crate::support::*;

const POLICIES: &str = "attributes: { account: { body: email } }
policies: [{ id: login, match: { path: /login }, rules: [{ segment: [account], limit: 1, period: 1h }] }]";

/// The status of each answer that curl gets. It sends `Expect` by itself for a body of this size.
fn statuses(port: u16, account: &str, patience: &str) -> Vec<u16> {
    let body = PolicyFile::new(format!("email={account}&pad={}", "x".repeat(2 << 20)));
    let mut curl = Command::new("curl");
    curl.args(["-sS", "--dump-header", "-", "-o", "/dev/null", "--noproxy", "*", "-m", "60"]);
    curl.args(["--expect100-timeout", patience, "--data-binary", &format!("@{}", body.path())]);
    let heads = Output::of(curl.arg(format!("http://127.0.0.1:{port}/login"))).ok();
    let mut rest = heads.as_bytes();
    std::iter::from_fn(|| Response::read(&mut rest)).map(|head| head.status).collect()
}

#[test]
fn a_client_that_waits_gets_417_and_curl_is_charged_once_when_it_asks_again() {
    let (redis, pod) = (Redis::start(), Pod::new(Mesh::IstioAmbientSidecar));
    let envoy = pod.proxy(&pod.mesh.render(&(redis.section(EXACT) + POLICIES), "")).start();
    let [alice, _] = pod.callers();

    let mut waiting = Client::new(envoy.port);
    waiting.send("POST /login", b"expect: 100-Continue\r\ncontent-length: 9\r\n");
    let patient = std::thread::scope(|scope| {
        let ask = |(port, account)| scope.spawn(move || statuses(port, account, "60"));
        [(envoy.port, "direct"), (alice.http, "tunnelled")].map(ask).map(|it| it.join().unwrap())
    });
    assert_eq!(patient, [[417, 200]; 2]);
    let refusal = waiting.receive();
    assert_eq!((refusal.status, refusal.header("connection")), (417, Some("close")));
    assert_contains(&refusal.body, "without Expect");
    assert_eq!(usage([&redis]), [("direct".into(), 1), ("tunnelled".into(), 1)].into());
    assert_eq!(envoy.forwarded(), 2, "the upstream saw no request that was not admitted");
    envoy.await_log("ENABLE_100_CONTINUE_HEADERS=false");

    assert_eq!([(); 2].map(|()| statuses(envoy.port, "hasty", "0.1")), [[200], [429]]);
    assert_eq!(envoy.forwarded(), 3);
    let cure = "…proxy_100_continue…Set ENABLE_100_CONTINUE_HEADERS=false on istiod";
    let found = ["ingress", "main_internal"].map(|place| format!("reader at {place}{cure}"));
    assert_findings(&envoy.doctor("--json").findings(), &found.each_ref().map(String::as_str));
}
