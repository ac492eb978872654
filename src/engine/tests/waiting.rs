//! Requests that `wait` holds for room. Slots let a test say when there is some.

use super::host::{Host, PASSED, PAUSED, document};
use crate::engine::Caps;
use crate::host::caps;
use crate::testing::request;

const REFUSED: Option<u16> = Some(429);
const ONE_SLOT: &str =
    "{ segment: [], algorithm: in_flight, limit: 1, expire_after: 1h, wait: 10s }";

/// Time passes, and Redis answers each call at once. Returns how many there were.
fn pass(host: &mut Host, millis: u64) -> u64 {
    let before = host.redis.calls("evalsha");
    for _ in 0..millis / 10 {
        host.pass(10);
        host.serve();
    }
    host.redis.calls("evalsha") - before
}

#[test]
fn they_pass_in_the_order_of_their_arrival_and_one_that_hangs_up_leaves_its_place() {
    let mut host = Host::new(&document("", ONE_SLOT));
    let [first, second, third, fourth] = ["a", "b", "c", "d"].map(|user| host.served(user));
    host.end(second);
    host.end(first);
    // It comes after the slot is free, and before the line has asked for it.
    let late = host.arrive("e");
    pass(&mut host, 20);
    assert_eq!([third, fourth, late].map(|it| host.answer(it)), [PASSED, PAUSED, PAUSED]);
    assert_eq!((host.count("Waited"), host.count("Abandoned")), (4, 1));
}

#[test]
fn one_that_waits_holds_no_charge_in_another_group_and_is_charged_once_when_it_passes() {
    let rules = format!("{{ segment: [user], limit: 9, period: 1h }}, {ONE_SLOT}");
    let mut host = Host::new(&document("mode: ring", &rules));
    let [first, second] = ["a", "a"].map(|user| host.served(user));
    pass(&mut host, 1000);
    assert_eq!((host.answer(second), host.used("p.user")), (PAUSED, 1));
    host.end(first);
    pass(&mut host, 100);
    assert_eq!((host.answer(second), host.used("p.user")), (PASSED, 2));
}

#[test]
fn a_rule_without_wait_refuses_at_once_whatever_the_others_allow() {
    let rules = format!("{{ segment: [user], limit: 1, period: 1h }}, {ONE_SLOT}");
    let mut host = Host::new(&document("", &rules));
    assert_eq!(
        ["a", "b", "a"].map(|user| host.served(user)).map(|it| host.answer(it)),
        [PASSED, PAUSED, REFUSED]
    );
}

#[test]
fn a_ban_starts_only_when_the_wait_is_over() {
    let mut host = Host::new(&document("", &ONE_SLOT.replace("wait: 10s", "wait: 1s, ban: 1h")));
    let [first, second] = ["a", "a"].map(|user| host.served(user));
    pass(&mut host, 900);
    host.end(first);
    pass(&mut host, 100);
    let third = host.served("a");
    pass(&mut host, 990);
    assert_eq!((host.answer(second), host.answer(third), host.count("ban")), (PASSED, PAUSED, 0));
    pass(&mut host, 20);
    assert_eq!((host.answer(third), host.count("ban")), (REFUSED, 1));
}

#[test]
fn one_line_takes_a_quarter_of_the_cap_and_a_flood_past_that_costs_redis_little() {
    let rules = ONE_SLOT.replace("[]", "[user]") + ", { segment: [], limit: 99, period: 1h }";
    let mut host = Host::with_caps(&document("", &rules), Caps { delayed: 8, ..caps() });
    let mut answers = |user| [(); 4].map(|()| host.served(user)).map(|it| host.answer(it));
    for user in ["a", "b", "c", "d"] {
        assert_eq!(answers(user), [PASSED, PAUSED, PAUSED, REFUSED]);
    }
    assert_eq!(answers("e"), [PASSED, REFUSED, REFUSED, REFUSED]);
    host.request("e");
    assert!(host.calls.is_empty());
}

#[test]
fn those_that_a_line_refuses_start_no_more_bans_than_may_wait_for_redis() {
    let rule = ONE_SLOT.replace("wait: 10s", "wait: 10s, ban: 1h");
    let mut host = Host::with_caps(&document("", &rule), Caps { waiting: 2, delayed: 1, ..caps() });
    assert_eq!(
        ["a", "b"].map(|user| host.served(user)).map(|it| host.answer(it)),
        [PASSED, PAUSED]
    );
    let answers = ["c", "d", "e"].map(|user| host.request(user)).map(|it| host.answer(it));
    assert_eq!(answers, [PAUSED, PAUSED, Some(503)]);
}

#[test]
fn a_cheap_request_that_has_room_does_not_wait_behind_a_dear_one() {
    let rule = ONE_SLOT.replace("limit: 1", "limit: 10, cost: { from: user }");
    let mut host = Host::new(&document("", &rule));
    assert_eq!(
        ["6", "6", "3", "3"].map(|cost| host.served(cost)).map(|it| host.answer(it)),
        [PASSED, PAUSED, PASSED, PAUSED]
    );
}

#[test]
fn a_charge_that_redis_reports_after_the_fallback_has_had_its_request_wait_is_refunded() {
    let mut host = Host::new(&document("on_error: local", ONE_SLOT));
    let first = host.served("a");
    host.redis.run("FLUSHALL");
    let second = host.request("b");
    host.pass(110);
    assert_eq!((host.answer(second), host.count("Waited")), (PAUSED, 1));
    host.end(second);
    host.end(first);
    pass(&mut host, 1000);
    assert_eq!(host.redis.keys(), [""; 0]);
}

#[test]
fn a_damaged_key_of_one_who_waits_leaves_the_others_to_redis() {
    let rules = ONE_SLOT.replace("10s", "1s") + ", { segment: [user], limit: 9, period: 1h }";
    let mut host = Host::new(&document("on_error: local", &rules));
    host.served("a");
    host.redis.run("SET ratelimit:{b}:v1:p.user:sw damaged");
    let waiting = ["b", "c"].map(|user| host.served(user));
    pass(&mut host, 500);
    let late = host.served("d");
    pass(&mut host, 1100);
    assert_eq!([waiting[0], waiting[1], late].map(|it| host.answer(it)), [REFUSED; 3]);
    assert_eq!([host.count("local_refused"), host.count("refused")], [1, 2]);
}

/// Four slots in `x` and two in `z`. A header of each name gives its cost.
fn two_rules(store: &str) -> Host {
    let slots = |id, limit| {
        ONE_SLOT.replace("limit: 1", &format!("id: {id}, limit: {limit}, cost: {{ from: {id} }}"))
    };
    let attributes = "attributes: { x: { header: x }, z: { header: z } }";
    Host::new(&format!(
        "{store}\n{attributes}\npolicies: [{{ id: p, rules: [{}, {}] }}]",
        slots("x", 4),
        slots("z", 2)
    ))
}

#[test]
fn those_that_were_called_together_keep_waiting_if_a_store_that_answers_at_once_refuses_one() {
    let mut host = two_rules("");
    let first = host.arrive_with(request(&[("x", b"4")]));
    let waiting = [(); 5].map(|()| host.served("a"));
    host.end(first);
    host.pass(1000);
    assert_eq!(waiting.map(|it| host.answer(it)), [PASSED, PASSED, PAUSED, PAUSED, PAUSED]);
}

#[test]
fn a_line_that_another_rule_holds_up_asks_as_one() {
    let mut host = two_rules("redis: {}");
    let first = host.arrive_with(request(&[("x", b"4")]));
    let waiting = [(); 200].map(|()| host.served("a"));
    host.end(first);
    let calls = pass(&mut host, 1000);
    assert!(calls < 20, "{calls}");
    host.end(waiting[0]);
    pass(&mut host, 100);
    assert_eq!([1, 2, 3].map(|it| host.answer(waiting[it])), [PASSED, PASSED, PAUSED]);
}
