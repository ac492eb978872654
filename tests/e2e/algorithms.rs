//! The other algorithms, through Envoy. `src/store/tests` has their arithmetic.

use crate::support::*;
use crate::{per_user, rules, start};

#[test]
fn a_fixed_window_returns_all_permits_at_once() {
    let (_redis, envoy) =
        start(&rules("{ segment: [user], algorithm: fixed_window, limit: 3, period: 4s }"));
    envoy.user("alice");
    sleep(2000);
    assert_eq!(envoy.statuses("alice"), [200, 200, 429]);
    sleep(1000 * envoy.user("alice").number("retry-after"));
    assert_eq!(envoy.statuses("alice"), [200, 200, 200, 429]);
}

#[test]
fn a_calendar_window_resets_on_the_boundary() {
    let (_redis, envoy) = start(
        &(rules("{ segment: [user], limit: 1, calendar: day }") + "response: { reset: epoch }"),
    );
    let reset = envoy.user("alice").number("x-ratelimit-reset");
    // The reply's way back from Redis is rounded up.
    assert!(reset % 86_400 <= 2 && reset - unix_millis() / 1000 <= 86_402, "{reset}");
    assert_eq!(envoy.user("alice").status, 429);
}

#[test]
fn a_token_bucket_allows_its_burst_then_its_rate() {
    let (_redis, envoy) = start(&rules(
        "{ segment: [user], algorithm: token_bucket, limit: 1, period: 3s, burst: 4 }",
    ));
    assert_eq!(flood(&[&envoy], 6, 6, "alice"), [(200, 4), (429, 2)].into());
    sleep(1000 * envoy.user("alice").number("retry-after"));
    assert_eq!(envoy.statuses("alice"), [200, 429]);
}

#[test]
fn a_leaky_bucket_holds_requests_until_their_turns_with_redis_and_without() {
    let redis = Redis::start();
    for store in [redis.section(EXACT), String::new()] {
        let envoy = Envoy::start(
            &(store
                + &rules(
                    "{ segment: [], algorithm: leaky_bucket, limit: 1, period: 1s, queue: 3 }",
                )),
        );
        let sent = now();
        assert_eq!(flood(&[&envoy], 7, 7, "alice"), [(200, 4), (429, 3)].into());
        for (turn, arrival) in envoy.upstream.arrivals().into_iter().enumerate() {
            assert!(
                (arrival - sent).as_millis() + 5 >= 1000 * turn as u128,
                "turn {turn} came early"
            );
        }
    }
}

#[test]
fn a_new_limit_keeps_the_count_and_a_new_algorithm_starts_its_own() {
    let (redis, envoy) = start(&per_user(3, "1h"));
    assert_eq!(envoy.statuses("alice"), [200; 2]);
    let remaining_under = |rule: &str| {
        let rules = rules(&format!("{{ segment: [user], limit: 10, period: 1h{rule} }}"));
        Envoy::start(&(redis.section(EXACT) + &rules)).user("alice").remaining()
    };
    assert_eq!(remaining_under(""), 7);
    assert_eq!(remaining_under(", algorithm: fixed_window"), 9);
    assert_eq!(remaining_under(", algorithm: token_bucket"), 9);
}
