//! What Redis is told after an outage, and how a long quota is divided during one.

use super::host::{Host, PASSED, document};
use crate::budget::Budget;
use crate::engine::Caps;
use crate::host::caps;
use crate::testing::send;

const RULE: &str = "{ segment: [user], limit: 120, period: 1h }";
const NOT_RUN: [&str; 4] = ["LOADING", "OOM", "no upstream host", "READONLY"];
/// What redis_proxy answers for a dead or frozen node.
const DEAD: &str = "upstream failure";

fn losses(host: &Host) -> [usize; 2] {
    ["UnsettledCharge", "LostExtraCharge"].map(|it| host.count(it))
}

/// Alice and Bob have reserved 10 each, and hold a slot. Carol has failed to log in.
fn with_open_streams() -> (Host, impl Fn(&mut Host)) {
    let rules = "{ segment: [user], limit: 100, period: 1d, cost: 10, reset_on: 204, \
                   settle: { by: status, cases: { 200: 3, 201: 150 } } }, \
                 { id: open, segment: [], algorithm: in_flight, limit: 9 }";
    let mut host = Host::new(&document("", rules));
    let streams =
        [("alice", 200), ("bob", 201), ("carol", 204)].map(|it| (host.served(it.0), it.1));
    host.pass(1000);
    let end = move |host: &mut Host| {
        for (stream, status) in streams {
            host.respond(stream, status);
            host.end(stream);
        }
    };
    (host, end)
}

fn used(host: &Host) -> [u64; 3] {
    ["alice", "bob", "carol"].map(|user| host.used(user))
}

#[test]
fn every_change_that_did_not_run_is_sent_again_until_it_has() {
    let (mut host, end) = with_open_streams();
    end(&mut host);
    for error in NOT_RUN.repeat(100) {
        host.refuse_all(error);
        host.pass(50);
    }
    host.recover();
    assert_eq!((used(&host), losses(&host), host.redis.keys().len()), ([3, 150, 0], [0, 0], 2));
}

#[test]
fn no_change_is_sent_to_a_server_that_has_died_unseen() {
    let (mut host, end) = with_open_streams();
    end(&mut host);
    for _ in 0..10 {
        host.refuse_all(DEAD);
        host.pass(50);
    }
    host.recover();
    assert_eq!((used(&host), losses(&host)), ([3, 150, 0], [0, 0]));
}

#[test]
fn a_retiring_engine_keeps_trying_for_an_hour_and_then_counts_the_loss() {
    let (mut host, end) = with_open_streams();
    end(&mut host);
    host.retire();
    for _ in 0..3600 * 4 {
        host.refuse_all("LOADING");
        assert!(!host.is_retired);
        host.pass(250);
    }
    host.refuse_all("LOADING");
    host.pass(250);
    assert_eq!((losses(&host), host.is_retired), ([5, 1], true));
}

/// Returns how many were admitted.
fn serve_in_outage(host: &mut Host, user: &str, requests: usize) -> usize {
    let mut is_admitted = || {
        let stream = host.request_in_outage(user);
        host.end(stream);
        host.refuse_all("LOADING");
        host.answer(stream) == PASSED
    };
    (0..requests).filter(|_| is_admitted()).count()
}

#[test]
fn what_the_fallback_admitted_reaches_redis_as_one_amendment_before_the_next_request() {
    let mut host = Host::new(&document("", RULE));
    assert_eq!(serve_in_outage(&mut host, "alice", 200), 120);
    host.stall(1000);
    let stream = host.request("alice");
    assert!(host.calls.iter().map(|call| call.commands).eq([2]));
    host.serve();
    assert_eq!(
        (host.answer(stream), host.used("alice"), host.count("refused")),
        (Some(429), 120, 1)
    );
}

/// By the header of a request that costs 1.
fn room_after_outage(host: &mut Host) -> u64 {
    host.recover();
    let stream = host.served("alice");
    host.header(stream, "x-ratelimit-remaining").unwrap() + 1
}

#[test]
fn of_a_long_outage_only_the_last_period_is_charged_however_often_that_was_tried() {
    for algorithm in ["sliding_window", "fixed_window", "token_bucket"] {
        let rule = format!("{{ segment: [user], limit: 100, period: 1m, algorithm: {algorithm} }}");
        let mut host = Host::new(&document("", &rule));
        // Ten a minute, for nearly ten minutes.
        for _ in 0..99 {
            assert_eq!(serve_in_outage(&mut host, "alice", 1), 1);
            for _ in 0..24 {
                host.pass(250);
                host.refuse_all("OOM");
            }
        }
        let room = room_after_outage(&mut host);
        assert!((89..=93).contains(&room) && losses(&host) == [0, 0], "{algorithm}: {room}");
    }
}

#[test]
fn what_a_fixed_window_admitted_before_it_closed_is_not_charged_to_the_next() {
    let mut host = Host::new(&document("", &RULE.replace("1h", "1h, algorithm: fixed_window")));
    host.status("alice");
    for (minutes, requests) in [(50, 50), (15, 7)] {
        host.stall(minutes * 60_000);
        serve_in_outage(&mut host, "alice", requests);
        // Redis's clock is real, so its window would stay open.
        host.redis.run("DEL ratelimit:{alice}:v1:p.user:fw");
    }
    assert_eq!(room_after_outage(&mut host), 120 - 7);
}

#[test]
fn usage_that_the_budget_has_no_room_for_is_counted() {
    let mut host = Host::with_limits(&document("", RULE), caps(), Budget::new(16, || 9));
    assert_eq!((serve_in_outage(&mut host, "alice", 3), losses(&host)), (3, [0, 3]));
}

#[test]
fn an_envoy_admits_its_share_of_a_long_quota_and_all_of_a_short_one() {
    let rules = "{ segment: [user], limit: 120, period: { by: user, cases: { bob: 59m }, default: 1h }, ban: 1d }";
    let mut host = Host::new(&document("", rules));
    host.join_fleet(3);
    (0..20).for_each(|_| _ = host.status("alice"));
    let admitted = ["alice", "bob", "carol"].map(|user| serve_in_outage(&mut host, user, 60));
    assert_eq!((admitted, host.count("ban")), ([25, 60, 30], 0));

    host.recover();
    assert_eq!((host.status("alice"), host.used("alice")), (200, 46));
    assert_eq!(serve_in_outage(&mut host, "alice", 60), 19, "a quarter of what is left now");
}

#[test]
fn a_query_that_reaches_redis_long_after_its_timeout_is_not_run() {
    let mut host = Host::new(&document("", RULE));
    // Redis's clock is real, and this one now reads 1970.
    host.shift_wall(-(crate::testing::START as i64));
    let stream = host.request("alice");
    let call = host.call();
    let reply = send(&call, host.redis.port);
    assert_eq!(host.used("alice"), 0);

    // A reply that is in time shows that only the clocks differ.
    host.reply(call.id, Ok(&reply));
    host.serve();
    assert_eq!((host.answer(stream), host.used("alice"), host.count("allowed")), (PASSED, 1, 1));
}
