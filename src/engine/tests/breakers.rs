//! Circuit breakers: when they open, what they spare, and how they close.

use super::host::{Host, PASSED, PAUSED, document};
use crate::store::redis::Call;
use crate::testing::assert_contains;

const RULE: &str = "{ segment: [user], limit: 5, period: 1h }";
/// What redis_proxy answers for a dead or frozen node.
const DEAD: &str = "upstream failure";

fn is_probe(call: &Call) -> bool {
    call.body.starts_with(b"*2\r\n$4\r\nPTTL")
}

/// Each request's call fails with `error`.
fn fail(host: &mut Host, user: &str, times: usize, error: &str) {
    for _ in 0..times {
        host.request(user);
        let call = host.call();
        assert!(!is_probe(&call));
        host.refuse(call, error);
    }
}

/// Whether a request goes to Redis. If it does, it gets its reply.
fn is_sent(host: &mut Host, user: &str) -> bool {
    let (earlier, stream) = (host.calls.len(), host.request(user));
    let is_sent = host.answer(stream) == PAUSED;
    host.calls.split_off(earlier).into_iter().for_each(|call| host.complete(call));
    is_sent
}

#[test]
fn the_third_failure_in_a_row_opens_the_breaker_and_on_error_then_decides_at_once() {
    let mut host = Host::new(&document("", RULE));
    fail(&mut host, "a", 2, DEAD);
    assert!(is_sent(&mut host, "b"), "and this success starts the count again");
    fail(&mut host, "a", 3, DEAD);
    assert!(host.calls.iter().map(is_probe).eq([true]));

    let streams = [(); 6].map(|()| host.request("c"));
    assert_eq!(
        streams.map(|it| host.answer(it)),
        [PASSED, PASSED, PASSED, PASSED, PASSED, Some(429)]
    );
    assert_eq!((host.calls.len(), host.count("unreachable"), host.is_degraded), (1, 5, true));
    assert_eq!(host.log.matches("Redis failed (unreachable)").count(), 1);
}

#[test]
fn one_probe_is_out_at_a_time_four_a_second_and_the_first_answer_closes_the_breaker() {
    let mut host = Host::new(&document("", RULE));
    fail(&mut host, "a", 3, DEAD);
    for _ in 0..3 {
        let probe = host.call();
        assert!(is_probe(&probe) && host.calls.is_empty() && host.is_degraded);
        host.time_out(probe);
        host.pass(249);
        assert!(host.calls.is_empty() && !is_sent(&mut host, "b"));
        host.pass(1);
    }
    host.serve();
    assert!(is_sent(&mut host, "b"));
    host.pass(2000);
    assert_eq!((host.used("{b}"), host.is_degraded), (1, false));
    assert_eq!((host.calls.len(), host.timer), (0, None));
}

#[test]
fn an_error_that_costs_no_time_opens_no_breaker_and_degrades_for_two_seconds() {
    let mut host = Host::new(&document("", RULE));
    fail(&mut host, "a", 4, "OOM command not allowed");
    assert!(host.calls.is_empty() && is_sent(&mut host, "b"));
    assert_contains(&host.log, "raise maxmemory");
    host.pass(1999);
    assert!(host.is_degraded);
    host.pass(1);
    assert!(!host.is_degraded);
}

#[test]
fn a_shadows_failures_open_no_breaker() {
    let mut host = Host::new(&document("", RULE).replace("id: p,", "id: p, shadow: true,"));
    fail(&mut host, "a", 5, DEAD);
    assert_eq!((host.calls.len(), host.count("shadow_local_allowed")), (0, 5));
}

#[test]
fn one_late_call_opens_the_breaker_and_only_a_probe_that_is_in_time_closes_it() {
    let mut host = Host::new(&document("on_error: allow", RULE));
    host.request("a");
    host.pass(100);
    assert!(!is_sent(&mut host, "b"));
    host.pass(100);
    let (call, late_probe) = (host.call(), host.call());
    host.complete(call);
    host.complete(late_probe);
    assert!(!is_sent(&mut host, "b"), "Redis may be only slow");
    assert!(host.calls.iter().map(is_probe).eq([true]), "but the next probe does not wait");
    host.serve();
    assert!(is_sent(&mut host, "b"));
}

#[test]
fn a_redis_that_is_always_late_still_gets_its_refunds() {
    let mut host = Host::new(&document("on_error: deny", RULE));
    host.request("a");
    host.pass(150);
    let (call, _probe) = (host.call(), host.call());
    host.complete(call);
    host.pass(150);
    let refund = host.call();
    host.complete(refund);
    assert_eq!((host.used("{a}"), is_sent(&mut host, "b")), (0, false));
}

#[test]
fn on_a_ring_no_breaker_opens_and_after_a_late_call_each_client_gets_a_call_of_its_own() {
    let mut host = Host::new(&document("mode: ring", RULE));
    fail(&mut host, "a", 4, DEAD);
    let batch_of = |host: &mut Host| {
        let streams = ["a", "b", "c"].map(|user| host.arrive(user));
        host.run();
        (streams, host.calls.len())
    };
    assert_eq!(batch_of(&mut host).1, 1);
    host.pass(100);
    let late = host.call();
    let (streams, calls) = batch_of(&mut host);
    let stranded = host.call();
    host.serve();
    assert_eq!((calls, streams.map(|it| host.answer(it))), (3, [PAUSED, PASSED, PASSED]));
    [late, stranded].into_iter().for_each(|call| host.refuse(call, DEAD));
    assert_eq!(batch_of(&mut host).1, 1);
}

#[test]
fn on_a_ring_the_late_calls_are_capped_and_long_before_that_they_are_not_kept_open() {
    let mut host = Host::new(&document("mode: ring", RULE));
    for user in 0..1000 {
        host.request(&user.to_string());
        host.pass(1);
    }
    assert!((256..=512).contains(&host.calls.len()), "{}", host.calls.len());
    assert!(!is_sent(&mut host, "a"));
    let (first, last) = (&host.calls[0], host.calls.back().unwrap());
    assert_eq!([first, last].map(|call| call.timeout.0), [6400, 200]);
}

/// Answers the request for the slot map: these ports have the lower and the upper half.
fn give_slots(host: &mut Host, ports: [u16; 2]) {
    let call = host.call();
    assert_contains(&String::from_utf8_lossy(&call.body), "'CLUSTER', 'SLOTS'");
    let row = |first: u16, port| {
        format!("*3\r\n:{first}\r\n:{}\r\n*2\r\n$1\r\nh\r\n:{port}\r\n", first + 8191)
    };
    let reply = format!("*2\r\n{}{}", row(0, ports[0]), row(8192, ports[1]));
    host.reply(call.id, Ok(reply.as_ref()));
}

#[test]
fn a_clusters_node_has_its_own_breaker_which_a_failover_closes() {
    // Their hash slots are 15,495 and 3,300.
    let (stranded, healthy) = ("a", "b");
    let mut host = Host::new(&document("mode: cluster", RULE));
    host.request(healthy);
    give_slots(&mut host, [1, 2]);
    host.serve();
    fail(&mut host, stranded, 3, DEAD);
    let probe = host.call();
    assert_contains(&String::from_utf8_lossy(&probe.body), "{a}");
    assert_eq!([stranded, healthy].map(|user| is_sent(&mut host, user)), [false, true]);

    host.refuse(probe, DEAD);
    host.pass(250);
    let _unanswered_probe = host.call();
    give_slots(&mut host, [1, 3]);
    assert!(is_sent(&mut host, stranded));
}

#[test]
fn on_a_cluster_no_call_is_for_two_nodes_or_two_priorities() {
    let shadow = "  - { id: trial, shadow: true, rules: [{ segment: [tier], limit: 9, period: 1h, refund_on: 5xx }] }";
    let document = (document("mode: cluster", RULE) + shadow)
        .replace("user:", "tier: { redis_key: tier, cache: 1ms }, user:");
    let mut host = Host::new(&document);
    let first = host.request("b");
    give_slots(&mut host, [1, 2]);
    host.serve();
    host.pass(1);

    let streams = ["a", "b"].map(|user| host.arrive(user));
    host.respond(first, 503);
    let has = |call: &Call, part| String::from_utf8_lossy(&call.body).contains(part);
    let parts = |call| ["{a}:v1:p", "{b}:v1:p", "trial", "GET"].map(|part| has(call, part));
    assert!(host.calls.iter().all(|call| parts(call).iter().filter(|it| **it).count() == 1));
    assert_eq!(host.calls.len(), 4);
    let healthy = host.calls.iter().position(|call| has(call, "{b}:v1:p")).unwrap();
    let healthy = host.calls.remove(healthy).unwrap();
    host.complete(healthy);
    assert_eq!(streams.map(|it| host.answer(it)), [PAUSED, PASSED]);
}

#[test]
fn a_slot_map_that_cannot_be_read_is_logged_and_counted_and_clients_still_get_calls_of_their_own() {
    let mut host = Host::new(&document("mode: cluster", RULE));
    host.request("a");
    let slots = host.call();
    host.refuse(
        slots,
        "ERR ACL failure in script: no permissions to run the 'cluster|slots' command",
    );
    host.serve();
    assert_contains(&host.log, "(slot_map)");
    ["a", "b"].into_iter().for_each(|user| _ = host.arrive(user));
    host.run();
    assert_eq!((host.count("slot_map"), host.calls.len()), (1, 2));
}
