//! What `on_error` does. `tests/faults` has the rest of what can go wrong.

use crate::per_user;
use crate::support::*;

#[test]
fn script_flush_under_load_loses_no_request_and_no_count() {
    let (redis, envoy) = crate::start(&per_user(1_000_000, "1h"));
    let load = Load::on(&envoy);
    for remaining in (999_990..1_000_000).rev() {
        redis.run("SCRIPT FLUSH");
        assert_eq!(envoy.user("alice").remaining(), remaining);
    }
    load.finish(&[200]);
}

#[test]
fn a_restart_under_load_needs_no_action() {
    let (mut redis, envoy) = crate::start(&per_user(1_000_000, "1h"));
    let load = Load::on(&envoy);
    redis.restart();
    within(5, "counting resumes", || envoy.user("alice").is_counted());
    load.finish(&[200, 503]);
}

#[test]
fn on_error_decides_while_redis_is_frozen_or_gone_and_the_strictest_wins() {
    let policies = "policies:
  - { id: open, on_error: allow, rules: [{ segment: [], limit: 3, period: 1m }] }
  - { id: local, match: { path: '/local*' }, rules: [{ segment: [path], limit: 2, period: 1m }] }
  - { id: closed, match: { path: '*/closed' }, on_error: deny, rules: [{ segment: [], limit: 9, period: 1m }] }
  - { id: never, match: { path: /never }, on_error: allow, rules: [{ segment: [], limit: 1, cost: 2, period: 1m }] }";
    for signal in ["STOP", "KILL"] {
        let redis = Redis::start();
        let envoy = Envoy::start(&(redis.section("timeout: 200ms") + policies));
        redis.process.signal(signal);
        let statuses = |path| [(); 3].map(|()| envoy.curl(path, &["--max-time", "3"]).status);
        assert_eq!([statuses("/"), statuses("/")], [[200; 3]; 2]);
        assert!(!envoy.get("/").is_counted());
        assert_eq!(statuses("/local"), [200, 200, 429]);
        assert_eq!(statuses("/local/closed"), [503; 3]);
        assert_eq!(statuses("/never"), [429; 3]);
        assert_eq!(["error_allowed", "local_refused"].map(|it| envoy.decisions(it) > 0), [true; 2]);
        assert!(envoy.decisions("error_denied") >= 3 && envoy.errors("unreachable") > 0);
        assert_eq!(envoy.metric(&["slidegate_degraded"]), 1);
    }
}

#[test]
fn the_timeout_holds_when_the_bridge_would_wait_longer() {
    let redis = Redis::start();
    let builder =
        EnvoyBuilder::new(&(redis.section("timeout: 200ms, on_error: deny") + &per_user(9, "1m")));
    let envoy = builder.edit(|it| {
        it["static_resources"]["listeners"][1]["filter_chains"][0]["filters"][1]["typed_config"]
            ["settings"]["op_timeout"] = "100s".into();
    });
    let envoy = envoy.start();
    eventually("Redis answers", || envoy.get("/").status == 200);
    redis.process.signal("STOP");
    assert_eq!(envoy.curl("/", &["--max-time", "3"]).status, 503);
    eventually("the cause is counted", || envoy.errors("timeout") > 0);
}

#[test]
fn a_missing_bridge_says_what_to_add() {
    let policy = section([free_port()], "on_error: deny") + &per_user(9, "1m");
    let remove_bridge = |it: &mut serde_json::Value| {
        _ = it["static_resources"]["clusters"].as_array_mut().unwrap().remove(1)
    };
    let envoy = EnvoyBuilder::new(&policy).edit(remove_bridge).start();
    assert_eq!(envoy.get("/").status, 503);
    envoy.await_log("add the bridge's cluster and listener");
}
