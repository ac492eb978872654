//! Circuit breakers: when they open, what they spare, and how they close.

use super::host::{Host, PASSED, PAUSED, document};
use crate::engine::Event;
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
    host.pass(5000);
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
    assert_eq!((host.used("{b}"), host.is_degraded), (1, false));
    host.pass(1000);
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
fn on_a_ring_only_calls_that_go_unanswered_open_the_breaker() {
    let mut host = Host::new(&document("mode: ring", RULE));
    fail(&mut host, "a", 4, DEAD);
    for _ in 0..3 {
        host.request("b");
        let call = host.call();
        host.time_out(call);
    }
    assert!(!is_sent(&mut host, "c"));
    let probe = host.call();
    host.refuse(probe, DEAD);
    assert!(is_sent(&mut host, "c"), "the bridge answers, though the probe's node is dead");
}

/// Answers the request for the slot map: these ports have the lower and the upper half.
fn give_slots(host: &mut Host, ports: [u16; 2]) {
    let call = host.call();
    assert_contains(&String::from_utf8_lossy(&call.body), "'CLUSTER','SLOTS'");
    let row = |first: u16, port| {
        format!("*3\r\n:{first}\r\n:{}\r\n*2\r\n$1\r\nh\r\n:{port}\r\n", first + 8191)
    };
    let reply = format!("*2\r\n{}{}", row(0, ports[0]), row(8192, ports[1]));
    host.handle(Event::Reply(call.id, Ok(reply.into())));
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
