//! Limits that operators change in Redis while Envoy runs.

use crate::support::*;

const TIERS: &str = "attributes:
  user: { header: x-user-id }
  tier: { redis_hash: 'user:tier', field_from: user, cache: 300ms }
  window: { redis_key: 'rate_limit:window', cache: 300ms }
policies:
  - id: api
    rules:
      - { segment: [user], limit: { by: tier, cases: { pro: 50 }, default: 2 }, period: { from: window, default: 1h } }
";

#[test]
fn a_new_tier_reaches_every_envoy_within_the_cache_time_and_keeps_the_usage() {
    let redis = Redis::start();
    redis.run("HSET user:tier bob pro");
    let [one, other] = [(); 2].map(|()| Envoy::start(&(redis.section(EXACT) + TIERS)));
    assert_eq!(one.user("bob").limit(), 50, "a cold lookup is waited for");
    assert_eq!([&one, &other, &one].map(|it| it.user("alice").status), [200, 200, 429]);
    redis.run("HSET user:tier alice pro");
    sleep(320);
    assert_eq!([&one, &other].map(|it| it.user("alice").remaining()), [47, 46]);
}

#[test]
fn a_live_window_changes_and_a_bad_value_gives_the_default_and_a_warning() {
    let (redis, envoy) = crate::start(TIERS);
    let window_after = |command: &str, user: &str| {
        redis.run(command);
        sleep(320);
        envoy.user(user).number("x-ratelimit-reset")
    };
    assert_eq!(envoy.statuses("alice"), [200, 200]);
    assert!(window_after("SET rate_limit:window 20", "alice") <= 20);
    assert_eq!(window_after("SET rate_limit:window 5m", "bob"), 300);
    assert_eq!(window_after("SET rate_limit:window soon", "carol"), 3600);
    envoy.await_log("`window` has a bad value in Redis, so the default applies");
    envoy.await_log(r#"key="rate_limit:window""#);
    assert_eq!(window_after("SET user:tier not-a-hash", "dave"), 3600);
    envoy.await_log("(wrong_type)");
}

#[test]
fn values_and_misses_are_cached() {
    let (redis, envoy) = crate::start(&TIERS.replace("300ms", "1h"));
    flood(&[&envoy], 20, 200, "alice");
    assert_eq!([redis.calls("hget"), redis.calls("get")], [1, 1]);
}

#[test]
fn the_last_known_value_stays_while_redis_fails() {
    let mut redis = Redis::start();
    redis.run("HSET user:tier alice pro");
    let envoy = Envoy::start(&(redis.section("timeout: 5s") + TIERS));
    assert_eq!(envoy.user("alice").limit(), 50);
    redis.process.kill();
    sleep(320);
    assert_eq!([(); 5].map(|()| envoy.user("alice").limit()), [50; 5]);
}

#[test]
fn a_secret_names_its_field_by_digest_and_a_lookup_can_be_matched() {
    let (redis, envoy) = crate::start(
        "attributes:
  key: { header: x-key, secret: true }
  plan: { redis_hash: plans, field_from: key }
policies: [{ id: api, match: { plan: trial }, rules: [{ segment: [plan], limit: 7, period: 1h }] }]",
    );
    redis.run("HSET plans 1ec1c26b50d5d3c58d9583181af8076655fe00756bf7285940ba3670f99fcba0 trial");
    assert_eq!(envoy.with_header("X-Key: s3cret").limit(), 7);
    assert!(!envoy.with_header("X-Key: other").is_counted());
}

#[test]
fn a_value_that_redis_cannot_give_is_not_taken_for_an_absent_one() {
    let (mut redis, envoy) = crate::start(
        "attributes: { user: { header: x-user-id }, plan: { redis_hash: plans, field_from: user } }
policies: [{ id: api, match: { plan: trial }, rules: [{ segment: [user], limit: 1, period: 1h }] }]",
    );
    assert_eq!(envoy.statuses("without-a-plan"), [200; 2]);
    redis.process.kill();
    assert_eq!(["without-a-plan", "unknown"].map(|user| envoy.user(user).status), [200, 503]);
    assert_eq!((envoy.decisions("error_denied"), envoy.upstream.arrivals().len()), (1, 3));
}
