//! What `on_error` does. `tests/faults` has the rest of what can go wrong.

use crate::per_user;
use crate::support::*;

#[test]
fn script_flush_under_load_loses_no_request_and_no_count() {
    let redis = Redis::start();
    let envoy = Envoy::start(&(redis.section("timeout: 20s") + audit::RULES));
    let load = Load::on(&envoy);
    for remaining in (0..10).rev() {
        redis.run("SCRIPT FLUSH");
        assert_eq!(envoy.user("alice").remaining(), 10 + remaining);
    }
    load.audit(&envoy, [&redis], Exceptions::default());
}

#[test]
fn a_restart_under_load_needs_no_action() {
    let mut redis = Redis::with("--appendonly yes");
    let envoy = Envoy::start(&(redis.section("timeout: 20s") + audit::RULES));
    let load = Load::on(&envoy);
    redis.restart();
    within(5, "counting resumes", || envoy.user("strict").status == 200);
    load.audit(&envoy, [&redis], Exceptions::BROKEN_CONNECTIONS);
}

/// Two workers note one client's usage within a millisecond of each other, in either order. That
/// race is rare, so there are many clients.
#[test]
fn the_fallback_goes_on_from_the_highest_usage_that_any_worker_saw() {
    let mut redis = Redis::start();
    let policy = redis.section("timeout: 20s") + &per_user(20, "1h");
    let envoy = EnvoyBuilder::new(&policy).workers(2).start();
    let users: Vec<_> = (0..600).map(|it| format!("user{it}")).collect();
    for user in &users {
        assert_eq!(flood(&[&envoy], 8, 12, user), [(200, 12)].into());
    }
    redis.process.kill();
    for user in &users {
        assert_eq!(flood(&[&envoy], 1, 9, user), [(200, 8), (429, 1)].into(), "{user}");
    }
}

#[test]
fn a_connection_whose_password_was_refused_is_replaced_once_the_password_is_right() {
    let redis = Redis::with("--requirepass other");
    let file = PolicyFile::new("secret");
    let settings = format!("{EXACT}, password: {{ file: {} }}", file.path());
    let envoy = Envoy::start(&(redis.section(&settings) + &per_user(5, "1h")));
    assert_eq!([(); 3].map(|()| envoy.user("alice").status), [503; 3]);
    assert!(envoy.errors("auth") > 0);

    let mut admin = redis.connect();
    ::redis::cmd("ACL").arg(&["SETUSER", "default", ">secret"]).exec(&mut admin).unwrap();
    // One request at a time, so that no command is long enough to close the connection by chance.
    eventually("counting resumes", || envoy.user("bob").status == 200);
    assert_eq!(flood(&[&envoy], 4, 12, "alice"), [(200, 5), (429, 7)].into());
    assert_eq!(usage([&redis])["alice"], 5);
}

#[test]
fn a_damaged_key_fails_only_its_own_client_until_it_is_reset() {
    let (redis, envoy) = crate::start(&per_user(50, "1h"));
    redis.run("SET ratelimit:{user0}:v1:api.user:sw 0");
    let tally = flood_each(&[&envoy], 50, 3000, |it| format!("x-user-id: user{}\r\n", it % 50));
    assert_eq!(tally, [(200, 49 * 50), (429, 49 * 10), (503, 60)].into());
    envoy.await_log("ratelimit:{user0}:v1:api.user:sw is not a counter");
    assert_contains(&envoy.policy.run("status user=user0").error(), "`slidegate reset` deletes it");
    envoy.policy.run("reset user=user0").ok();
    assert_eq!(flood(&[&envoy], 10, 60, "user0"), [(200, 50), (429, 10)].into());
    assert!(usage([&redis]).values().eq(&[50; 50]));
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
        let filters = &mut it["static_resources"]["listeners"][1]["filter_chains"][0]["filters"];
        filters[Host::tested().pick(1, 0)]["typed_config"]["settings"]["op_timeout"] =
            "100s".into();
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
        _ = it["static_resources"][Host::tested().pick("clusters", "listeners")]
            .as_array_mut()
            .unwrap()
            .remove(1)
    };
    let envoy = EnvoyBuilder::new(&policy).edit(remove_bridge).start();
    assert_eq!(envoy.get("/").status, 503);
    envoy.await_log("add the listener and the clusters from");
    assert_eq!(envoy.metric(&["slidegate_unsettled_charges_total"]), 0, "nothing was sent");
}
