//! Values from Redis: the cache, and the requests that wait for it.

use super::host::{Host, PASSED, PAUSED};
use crate::engine::Caps;
use crate::host::caps;
use crate::testing::assert_contains;

const TIERS: &str = "redis: { timeout: 100ms }
attributes: { user: { header: u }, tier: { redis_hash: tiers, field_from: user, cache: 10s } }
policies:
  - { id: p, rules: [{ segment: [user], limit: { by: tier, cases: { pro: 50 }, default: 9 }, period: 1h }] }";

fn host_with_a_pro(document: &str, caps: Caps) -> Host {
    let host = Host::with_caps(document, caps);
    host.redis.run("HSET tiers a pro");
    host
}

fn limit_of(host: &mut Host, user: &str) -> u64 {
    let stream = host.served(user);
    host.header(stream, "x-ratelimit-limit").unwrap()
}

#[test]
fn requests_share_one_lookup_and_values_and_misses_are_cached() {
    let mut host = host_with_a_pro(TIERS, caps());
    let streams = ["a", "a", "b"].map(|user| host.request(user));
    assert_eq!((streams.map(|it| host.answer(it)), host.calls.len()), ([PAUSED; 3], 2));
    host.serve();
    assert_eq!(streams.map(|it| host.header(it, "x-ratelimit-limit")), [50, 50, 9].map(Some));
    host.pass(4999);
    assert_eq!(["a", "b"].map(|user| limit_of(&mut host, user)), [50, 9]);
    assert_eq!(host.redis.calls("hget"), 2);
}

#[test]
fn a_value_is_refreshed_from_half_its_life_without_a_wait_and_waited_for_after_all_of_it() {
    let mut host = host_with_a_pro(TIERS, caps());
    assert_eq!(limit_of(&mut host, "a"), 50);
    host.redis.run("HDEL tiers a");
    host.pass(5000);
    assert_eq!([(); 2].map(|()| limit_of(&mut host, "a")), [50, 9]);
    host.redis.run("HSET tiers a pro");
    host.pass(10_000);
    assert_eq!(limit_of(&mut host, "a"), 50);
    assert_eq!(host.redis.calls("hget"), 3);
}

#[test]
fn a_value_and_the_checks_each_get_all_of_the_timeout() {
    let mut host = host_with_a_pro(TIERS, caps());
    let stream = host.request("a");
    for _ in 0..2 {
        host.pass(99);
        let call = host.call();
        host.complete(call);
    }
    assert_eq!((host.header(stream, "x-ratelimit-limit"), host.count("allowed")), (Some(50), 1));
}

#[test]
fn a_request_whose_value_is_late_does_not_wait_again_and_the_value_serves_the_next() {
    // A ring has no breaker that would spare it the second wait.
    let mut host = host_with_a_pro(&TIERS.replace("100ms", "100ms, mode: ring"), caps());
    let stream = host.request("a");
    host.pass(99);
    assert_eq!(host.answer(stream), PAUSED);
    host.pass(1);
    assert_eq!((host.answer(stream), host.header(stream, "x-ratelimit-limit")), (PASSED, Some(9)));
    host.serve();
    assert_eq!((limit_of(&mut host, "a"), host.redis.calls("hget")), (50, 1));
}

#[test]
fn on_error_decides_a_policy_whose_value_is_unavailable() {
    let uses = [
        "match: { tier: trial }, rules: [{ segment: [], limit: 1, period: 1h }]",
        "except: { tier: staff }, rules: [{ segment: [], limit: 1, period: 1h }]",
        "rules: [{ segment: [], limit: { by: tier, cases: { a: 5 }, default: 0 }, period: 1h }]",
        "rules: [{ segment: [tier], on_missing: unauthorized, limit: 1, period: 1h }]",
        "match: { tier: trial, user: b }, rules: [{ segment: [], limit: 0 }]",
    ];
    for (on_error, expected, waived) in [
        ("deny", [503, 503, 503, 503, 200], 0),
        ("allow", [200; 5], 4),
        ("local", [200, 200, 429, 503, 200], 1),
    ] {
        let (attributes, _) = TIERS.split_once("  - ").unwrap();
        let mut counted = 0;
        let statuses = uses.map(|it| {
            let mut host =
                Host::new(&format!("{attributes}  - {{ id: p, on_error: {on_error}, {it} }}"));
            let status = host.status_in_outage("a");
            counted += host.count("error_allowed");
            status
        });
        assert_eq!((statuses, counted), (expected, waived), "{on_error}");
    }
}

#[test]
fn a_value_that_is_known_to_be_absent_stays_so_and_an_unavailable_one_is_asked_for_again() {
    let (attributes, _) = TIERS.split_once("  - ").unwrap();
    let policy =
        "  - { id: p, on_error: deny, match: { tier: trial }, rules: [{ segment: [], limit: 0 }] }";
    let mut host = Host::new(&format!("{attributes}{policy}"));
    assert_eq!(host.status("a"), 200);
    host.pass(60_000);
    assert_eq!(["a", "b"].map(|user| host.status_in_outage(user)), [200, 503]);
    assert_eq!(host.status("b"), 200);
}

#[test]
fn no_flood_takes_a_waiting_requests_value_and_past_the_cap_there_is_503_and_no_default() {
    let mut host = host_with_a_pro(TIERS, Caps { lookups: 1, waiting: 5, ..caps() });
    let streams = ["a", "b", "c", "d", "e", "f"].map(|user| host.arrive(user));
    host.run();
    assert_eq!((host.answer(streams[5]), host.count("overload")), (Some(503), 1));
    host.serve();
    assert_eq!((host.header(streams[0], "x-ratelimit-limit"), host.is_degraded), (Some(50), false));
}

#[test]
fn a_flood_does_not_keep_an_expired_value_in_force() {
    let (attributes, _) = TIERS.split_once("  - ").unwrap();
    let policy = "  - { id: p, match: { tier: trial }, rules: [{ segment: [], limit: 0 }] }";
    let caps = Caps { waiting: 1, ..caps() };
    let mut host = Host::with_caps(&format!("{attributes}{policy}"), caps);
    assert_eq!(host.status("a"), 200);
    host.pass(10_000);
    let streams = ["b", "a"].map(|user| host.request(user));
    assert_eq!(streams.map(|it| host.answer(it)), [PAUSED, Some(503)]);
}

#[test]
fn a_request_never_waits_for_a_shadows_lookup_of_the_same_value() {
    let shadow =
        "\n  - { id: trial, shadow: true, rules: [{ segment: [tier], limit: 9, period: 1h }] }";
    let document = TIERS.replace("id: p,", "id: p, match: { user: b },") + shadow;
    let mut host =
        Host::new(&document.replace("redis_hash: tiers, field_from: user", "redis_key: tier"));
    host.request("a");
    let unanswered = std::mem::take(&mut host.calls);
    assert_eq!(limit_of(&mut host, "b"), 9);
    host.calls = unanswered;
}

#[test]
fn after_a_failure_the_last_known_value_serves_for_a_second() {
    let mut host = host_with_a_pro(TIERS, caps());
    host.served("a");
    host.redis.run("HDEL tiers a");
    host.pass(10_000);
    let stream = host.request("a");
    let lookup = host.call();
    host.time_out(lookup);
    host.serve();
    assert_eq!(host.header(stream, "x-ratelimit-limit"), Some(50));
    host.pass(499);
    assert_eq!((limit_of(&mut host, "a"), host.redis.calls("hget")), (50, 1));
    host.pass(501);
    assert_eq!(limit_of(&mut host, "a"), 9);
}

#[test]
fn nothing_waits_for_a_value_while_the_breaker_is_open() {
    let mut host = host_with_a_pro(TIERS, caps());
    host.served("a");
    for _ in 0..3 {
        host.request("a");
        let call = host.call();
        host.time_out(call);
    }
    host.pass(10_000);
    let streams = ["a", "b"].map(|user| host.request(user));
    assert_eq!(streams.map(|it| host.header(it, "x-ratelimit-limit")), [Some(50), Some(9)]);
}

#[test]
fn past_the_cap_the_least_recently_used_value_goes() {
    let mut host = host_with_a_pro(TIERS, Caps { lookups: 2, ..caps() });
    let lookups = ["a", "b", "a", "c", "a", "b"].map(|user| {
        host.served(user);
        host.redis.calls("hget")
    });
    assert_eq!(lookups, [1, 2, 2, 3, 3, 4]);
}

#[test]
fn a_value_of_the_wrong_type_or_size_is_absent_and_logged() {
    for command in ["SET tiers text".to_owned(), format!("HSET tiers a {}", "x".repeat(257))] {
        let mut host = Host::new(TIERS);
        host.redis.run(&command);
        assert_eq!([(); 2].map(|()| limit_of(&mut host, "a")), [9; 2]);
        assert_eq!((host.count("wrong_type"), host.is_degraded), (1, false));
        assert_contains(&host.log, "\"tiers ");
    }
}

#[test]
fn a_shadow_never_waits_for_a_value() {
    let mut host = host_with_a_pro(&TIERS.replace("id: p,", "id: p, shadow: true,"), caps());
    let stream = host.arrive("a");
    assert_eq!(host.answer(stream), PASSED);
    host.run();
    host.serve();
    assert_eq!(host.redis.calls("hget"), 1);
}

#[test]
fn the_log_names_a_refused_client_by_its_values_from_redis() {
    let mut host = host_with_a_pro(&TIERS.replace("[user]", "[tier]").replace("50", "1"), caps());
    assert_eq!([host.status("a"), host.status("a")], [200, 429]);
    assert_contains(&host.log, r#"refused rule=p.tier ip="192.0.2.1" user="a" tier="pro""#);
}

#[test]
fn the_log_names_the_client_whose_value_is_bad() {
    let document = super::host::document(
        "",
        "{ segment: [user], limit: { from: own, default: 1 }, period: 1h }",
    )
    .replace("user:", "own: { redis_hash: own, field_from: user }, user:");
    let mut host = Host::new(&document);
    host.redis.run("HSET own bob 10,000");
    assert_eq!([(); 2].map(|()| host.status("bob")), [200, 429]);
    crate::testing::assert_contains(&host.log, r#" key="own" user="bob""#);
}
