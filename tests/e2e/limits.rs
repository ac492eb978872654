//! The main job: a sliding window that Envoys share.

use crate::support::*;
use crate::{per_user, rules, start};

#[test]
fn two_in_ten_seconds_then_429_until_retry_after() {
    let (_redis, envoy) = start(&per_user(2, "10s"));
    let [first, second, third] = [(); 3].map(|()| envoy.user("alice"));
    assert_eq!([first.status, second.status, third.status], [200, 200, 429]);
    assert_eq!([first.remaining(), second.remaining(), third.remaining()], [1, 0, 0]);
    assert_eq!([first.limit(), third.limit(), first.number("x-ratelimit-reset")], [2, 2, 10]);
    assert_eq!(third.number("x-ratelimit-reset"), third.number("retry-after"));
    assert_eq!(third.header("content-type"), Some("application/problem+json"));
    assert_eq!(third.json()["violated-policies"], serde_json::json!(["api.user"]));
    assert_eq!(third.json()["status"], 429);
    assert_eq!(envoy.upstream.arrivals().len(), 2);
    assert_eq!(envoy.user("bob").remaining(), 1);

    sleep(1000 * third.number("retry-after"));
    assert_eq!(envoy.user("alice").status, 200);
}

#[test]
fn bursts_on_each_side_of_a_boundary_share_one_limit() {
    let (_redis, envoy) = start(&per_user(10, "6s"));
    // This puts a boundary of the clock, and the end of a window opened here, between the bursts.
    sleep(6000 - unix_millis() % 6000);
    assert_eq!(envoy.user("alice").status, 200);
    sleep(5000 - unix_millis() % 6000);
    assert_eq!(flood(&[&envoy], 9, 9, "alice"), [(200, 9)].into());
    sleep(2000);
    assert_eq!(flood(&[&envoy], 10, 10, "alice"), [(200, 1), (429, 9)].into());
}

#[test]
fn two_envoys_of_two_workers_admit_exactly_1000_of_20000() {
    let redis = Redis::start();
    let policy = redis.section(EXACT) + &per_user(1000, "1h");
    let [one, other] = [(); 2].map(|()| EnvoyBuilder::new(&policy).workers(2).start());
    assert_eq!(flood(&[&one, &other], 400, 20_000, "alice"), [(200, 1000), (429, 19_000)].into());
    assert_eq!(one.upstream.arrivals().len() + other.upstream.arrivals().len(), 1000);
    assert!(redis.calls("evalsha") < 2000, "requests are batched, and refusals remembered");
}

#[test]
fn a_refusal_spends_nothing_in_any_rule() {
    let (_redis, envoy) = start(&rules(
        "{ segment: [user], limit: 2, period: 1h }, { segment: [ip], limit: 5, period: 1h }",
    ));
    assert_eq!(envoy.statuses("alice"), [200, 200, 429, 429, 429, 429]);
    assert_eq!(envoy.statuses("bob"), [200, 200, 429]);
    assert_eq!(envoy.statuses("carol"), [200, 429]);
    assert_eq!(envoy.user("carol").json()["violated-policies"], serde_json::json!(["api.ip"]));
    // Until then, the refusal that Bob got before the IP was full is repeated.
    sleep(1000);
    assert_eq!(
        envoy.user("bob").json()["violated-policies"],
        serde_json::json!(["api.user", "api.ip"])
    );
    let status = envoy.policy.run("status user=carol ip=127.0.0.1 --json").json();
    assert_eq!([&status["counters"][0]["used"], &status["counters"][1]["used"]], [1, 5]);
}

#[test]
fn keys_have_the_prefix_and_expire() {
    let redis = Redis::start();
    let rules = rules(
        "{ id: a, segment: [user], limit: 1, period: 3s },
         { id: b, segment: [user, ip], limit: 1, period: 3s, algorithm: fixed_window },
         { id: c, segment: [ip], limit: 1, period: 3s, algorithm: token_bucket },
         { id: d, segment: [], limit: 1, period: 3s, algorithm: leaky_bucket }",
    );
    let envoy = Envoy::start(&(redis.section(&format!("{EXACT}, key_prefix: 'rl:'")) + &rules));
    assert_eq!(envoy.statuses("alice"), [200, 429]);
    let keys = [
        "rl:{!}:v1:api.d:lb",
        "rl:{127.0.0.1}:v1:api.c:tb",
        "rl:{alice,127.0.0.1}:v1:api.b:fw",
        "rl:{alice}:v1:api.a:sw",
    ];
    assert_eq!(redis.keys(), keys);
    within(10, "every key expires", || redis.keys().is_empty());
}

#[test]
fn a_limit_of_zero_refuses_and_unlimited_is_not_counted() {
    let (redis, envoy) = start(&rules(
        "{ segment: [user], period: 1h, limit: { by: user, cases: { banned: 0, staff: unlimited }, default: 1 } }",
    ));
    let refusal = envoy.user("banned");
    assert_eq!((refusal.status, refusal.limit(), refusal.header("retry-after")), (429, 0, None));
    assert_eq!(envoy.statuses("staff"), [200; 3]);
    assert!(!envoy.user("staff").is_counted());
    assert_eq!(redis.keys(), [""; 0]);
}

#[test]
fn a_flood_of_refusals_costs_redis_little_however_many_rules_match() {
    let rule = |id| format!("{{ id: r{id}, segment: [user], limit: 5, period: 1h }}");
    let (redis, envoy) =
        crate::start(&crate::rules(&(0..40).map(rule).collect::<Vec<_>>().join(",")));
    let started = now();
    assert_eq!(flood(&[&envoy], 1, 2000, "alice"), [(200, 5), (429, 1995)].into());
    assert!(redis.calls("evalsha") <= 8 + started.elapsed().as_secs());
}
