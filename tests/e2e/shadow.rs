//! Policies that only count.

use crate::start;
use crate::support::*;

#[test]
fn a_shadow_counts_and_logs_but_changes_nothing() {
    let (_redis, envoy) = start(
        "attributes: { user: { header: x-user-id }, key: { header: x-key } }
policies:
  - { id: api, rules: [{ segment: [user], limit: 5, period: 1h }] }
  - { id: trial, shadow: true, rules: [{ segment: [user], limit: 2, period: 1h }] }
  - { id: slow, shadow: true, rules: [{ segment: [], algorithm: leaky_bucket, limit: 1, period: 10s, queue: 6 }] }
  - { id: keyed, shadow: true, rules: [{ segment: [key], limit: 9, period: 1h, on_missing: unauthorized }] }",
    );
    let responses =
        [(); 7].map(|()| envoy.curl("/", &["-H", "X-User-Id: alice", "--max-time", "9"]));
    assert_eq!(responses.each_ref().map(|it| it.status), [200, 200, 200, 200, 200, 429, 429]);
    assert!(responses.iter().all(|response| response.limit() == 5));

    eventually("the shadows are counted", || envoy.decisions("shadow_allowed") == 2 + 5);
    assert_eq!([envoy.decisions("shadow_refused"), envoy.decisions("shadow_unauthorized")], [3, 5]);
    envoy.await_log(r#"shadow_refused rule=trial.user ip="127.0.0.1""#);
}

#[test]
fn a_shadow_refunds_as_if_it_were_enforced() {
    let (_redis, envoy) = start(
        "policies: [{ id: login, shadow: true, rules: [{ segment: [ip], limit: 99, period: 1h, refund_on: 2xx }] }]",
    );
    for status in [200, 401, 200, 401, 200] {
        assert!(!envoy.with_header(&format!("X-Status: {status}")).is_counted());
    }
    eventually("all are counted", || envoy.decisions("shadow_allowed") == 5);
    eventually("only failures stay", || {
        envoy.policy.run("status ip=127.0.0.1 --json").json()["counters"][0]["used"] == 2
    });
}

#[test]
fn nothing_waits_for_a_shadow() {
    let (redis, envoy) = start(
        "policies: [{ id: trial, shadow: true, rules: [{ segment: [], limit: 1, period: 1h }] }]",
    );
    redis.process.signal("STOP");
    assert_eq!(envoy.curl("/", &["--max-time", "9"]).status, 200);
}
