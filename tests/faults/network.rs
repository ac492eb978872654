//! Redis is healthy, and the way to it is not.

use std::time::Duration;

use crate::support::audit::{LIMIT, RULES};
use crate::support::*;
use crate::{admitted, assert_recovers, used};

#[test]
fn a_redis_that_takes_more_than_half_of_the_timeout_decides_everything() {
    let redis = Redis::start();
    // The default timeout and 60 ms, scaled up so that a busy machine's delays do not matter.
    let relay = Relay::to(redis.port, Duration::from_millis(600));
    let rules = RULES
        .replace("query: user }", "query: user }, limit: { redis_hash: limits, field_from: user }")
        .replace("limit: 20", "limit: { from: limit, default: 1 }");
    let envoy = Envoy::start(&(section([relay.port], "timeout: 1s") + &rules));
    redis.run("HSET limits alice 20");
    assert_eq!(flood(&[&envoy], 30, 30, "alice"), [(200, 20), (429, 10)].into());
    assert_eq!([envoy.decisions("allowed"), envoy.metric(&["slidegate_redis_errors"])], [20, 0]);
    assert_eq!(usage([&redis])["alice"], 20);
}

#[test]
fn a_redis_that_takes_longer_than_the_timeout_admits_nobody_and_keeps_no_charge() {
    let redis = Redis::start();
    assert_eq!(Envoy::start(&(redis.section(EXACT) + RULES)).user("loads-the-script").status, 200);
    let relay = Relay::to(redis.port, Duration::from_millis(400));
    let envoy = Envoy::start(&(section([relay.port], "") + RULES));
    assert_eq!(flood(&[&envoy], 30, 90, "strict"), [(503, 90)].into());
    eventually("the late charges are refunded", || usage([&redis]).get("strict") == Some(&0));
    assert_eq!(envoy.metric(&["slidegate_unsettled_charges_total"]), 0);
}

#[test]
fn a_connection_that_is_silently_dropped_gives_nobody_a_new_limit_and_is_replaced() {
    let redis = Redis::start();
    let relay = Relay::to(redis.port, Duration::ZERO);
    let envoy = Envoy::start(&(section([relay.port], "timeout: 300ms") + RULES));
    assert_eq!([("spent", 30), ("half", 12)].map(|(it, n)| admitted(&envoy, it, n)), [LIMIT, 12]);
    // Past the second for which the refusal is remembered.
    sleep(1000);
    relay.drop_connections();
    assert_eq!(["spent", "half"].map(|it| admitted(&envoy, it, 30)), [0, 8]);
    assert_eq!(envoy.decisions("local_allowed"), 8);
    assert_recovers(&envoy, "strict");
    eventually("Redis has the fallback's 8 too", || {
        ["spent", "half"].map(|it| used(&envoy, it)) == [LIMIT; 2]
    });
}
