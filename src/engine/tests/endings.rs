//! Each way in which a stream can end, and what its grants then come to.
//!
//! `Host` fails any test that resumes an ended stream, or leaves a grant or a stream behind.

use super::host::{Host, ONE_EACH, PASSED, PAUSED, document};
use crate::engine::Caps;
use crate::engine::settle::Ending;
use crate::engine::stream::Phase;
use crate::host::caps;

const REFUNDABLE: &str = "{ segment: [user], limit: 1, period: 1h, refund_on: 5xx }";
const LEAKY: &str = "{ segment: [], algorithm: leaky_bucket, limit: 1, period: 10s, queue: 5 }";
const SHADOW: &str = "  - { id: trial, shadow: true, rules: [{ segment: [user], limit: 1, period: 1h, refund_on: 5xx }] }";

#[test]
fn a_stream_goes_through_every_phase_in_order() {
    let rules = "{ segment: [plan], algorithm: leaky_bucket, limit: 1, period: 10s, queue: 5, refund_on: 5xx }";
    let mut host = Host::new(
        &document("", rules).replace("user:", "plan: { redis_key: plan, cache: 1ms }, user:"),
    );
    host.served("first");
    host.pass(1);

    let stream = host.request("a");
    assert_eq!(host.phase(stream), Some(Phase::Gathering));
    let lookup = host.call();
    host.complete(lookup);
    assert_eq!(host.phase(stream), Some(Phase::Admitting));
    host.serve();
    assert!(matches!(host.phase(stream), Some(Phase::Delayed(_))));
    assert_eq!((host.answer(stream), host.header(stream, "x-ratelimit-limit")), (PAUSED, None));
    host.pass(10_000);
    assert!(matches!(host.phase(stream), Some(Phase::Upstream { status: None, .. })));
    assert_eq!((host.answer(stream), host.header(stream, "x-ratelimit-limit")), (PASSED, Some(1)));
    host.respond(stream, 200);
    assert!(matches!(host.phase(stream), Some(Phase::Upstream { status: Some(200), .. })));
    host.end(stream);
    assert_eq!(host.phase(stream), None);
}

#[test]
fn a_response_keeps_the_charge_unless_its_status_refunds_it() {
    for (status, used) in [(Some(200), 1), (Some(503), 0), (None, 1)] {
        let mut host = Host::new(&document("", REFUNDABLE));
        let stream = host.served("a");
        status.into_iter().for_each(|status| _ = host.respond(stream, status));
        host.serve();
        assert_eq!(host.used("{a}"), used, "before the end, after {status:?}");
        host.end(stream);
        host.serve();
        assert_eq!((host.used("{a}"), host.phase(stream)), (used, None), "{status:?}");
    }
}

#[test]
fn a_second_status_refunds_nothing_more() {
    let mut host = Host::new(&document("", &REFUNDABLE.replace("limit: 1", "limit: 1000")));
    let streams = [(); 2].map(|()| host.arrive("a"));
    host.run();
    host.serve();
    (0..2).for_each(|_| _ = host.respond(streams[0], 503));
    host.serve();
    assert_eq!(host.used("{a}"), 1);
}

#[test]
fn a_request_that_no_policy_matches_is_never_paused() {
    let mut host =
        Host::new(&document("", ONE_EACH).replace("id: p,", "id: p, match: { user: a },"));
    let stream = host.arrive("b");
    assert_eq!((host.answer(stream), host.header(stream, "x-ratelimit-limit")), (PASSED, None));
    host.end(stream);
    assert_eq!((host.phase(stream), host.calls.len(), host.timer), (None, 0, None));
}

#[test]
fn a_refusal_in_one_group_refunds_the_others() {
    let rules = format!("{ONE_EACH}, {{ segment: [ip], limit: 1, period: 1h }}");
    let mut host = Host::new(&document("mode: ring", &rules));
    assert_eq!([host.status("a"), host.status("b")], [200, 429]);
    assert_eq!(["{a}", "{b}", "{192"].map(|it| host.used(it)), [1, 0, 1]);
    assert_eq!(host.redis.calls("zremrangebyscore"), 1);
}

#[test]
fn a_503_refunds_the_groups_that_redis_did_charge() {
    let rules = format!("{ONE_EACH}, {{ segment: [], limit: 9, period: 1h }}");
    let mut host = Host::new(&document("mode: ring, on_error: deny", &rules));
    let stream = host.request("a");
    let first_round = host.call();
    host.complete(first_round);
    assert_eq!(host.used("{a}"), 1);
    let second_round = host.call();
    host.refuse(second_round, "upstream failure");
    host.serve();
    assert_eq!((host.answer(stream), host.used("{a}")), (Some(503), 0));
}

#[test]
fn a_rejected_request_asks_no_store_and_runs_no_shadow() {
    let rules = format!(
        "{{ segment: [], limit: 9, period: 1h }}, {}",
        ONE_EACH.replace("1h", "1h, on_missing: unauthorized")
    );
    let mut host = Host::new(&(document("", &rules) + SHADOW));
    let stream = host.request("");
    assert_eq!((host.answer(stream), host.phase(stream), host.calls.len()), (Some(401), None, 0));
    assert_eq!(["unauthorized", "allowed", "shadow_allowed"].map(|it| host.count(it)), [1, 0, 0]);
}

#[test]
fn a_late_charge_is_refunded_unless_the_request_passed() {
    for (on_error, answer, used) in [("deny", Some(503), 0), ("allow", PASSED, 1)] {
        let mut host = Host::new(&document(&format!("on_error: {on_error}"), ONE_EACH));
        let stream = host.request("a");
        host.pass(99);
        assert_eq!(host.answer(stream), PAUSED);
        host.pass(1);
        assert_eq!(host.answer(stream), answer);
        host.end(stream);
        assert!(matches!(host.phase(stream), Some(Phase::Settled(_))), "it waits for the reply");
        host.serve();
        assert_eq!((host.used("{a}"), host.phase(stream)), (used, None));
    }
}

#[test]
fn a_request_that_both_stores_have_charged_counts_once_in_each() {
    for (status, used) in [(200, 1), (503, 0)] {
        let mut host = Host::new(&document("", REFUNDABLE));
        let stream = host.request("a");
        host.pass(100);
        assert_eq!((host.answer(stream), host.used_locally("a")), (PASSED, 1));
        host.respond(stream, status);
        host.end(stream);
        host.recover();
        assert_eq!([host.used_locally("a"), host.used("{a}")], [used; 2]);
    }
}

#[test]
fn without_redis_the_memory_store_decides_and_nothing_counts_as_a_failure() {
    let mut host = Host::new(document("", REFUNDABLE).split_once('\n').unwrap().1);
    let stream = host.request("a");
    host.respond(stream, 503);
    assert_eq!([host.status("a"), host.status("a")], [200, 429]);
    assert_eq!(["allowed", "refused", "local_allowed"].map(|it| host.count(it)), [2, 1, 0]);
    assert_eq!((host.is_degraded, host.timer, host.redis.keys().len()), (false, None, 0));
}

#[test]
fn a_client_that_hangs_up_before_its_checks_are_known_is_not_charged() {
    let mut host = Host::new(&document("", ONE_EACH));
    let [_, in_batch] = ["a", "b"].map(|user| host.arrive(user));
    host.end(in_batch);
    host.serve();
    assert_eq!([host.used("{a}"), host.used("{b}")], [1, 0]);

    let rules = "{ segment: [plan], limit: 1, period: 1h }";
    let mut host =
        Host::new(&document("", rules).replace("user:", "plan: { redis_key: plan }, user:"));
    let gathering = host.request("a");
    host.end(gathering);
    host.serve();
    host.pass(100);
    assert_eq!((host.phase(gathering), host.redis.calls("evalsha")), (None, 0));
}

#[test]
fn a_client_that_hangs_up_while_redis_decides_is_refunded_counted_and_not_answered() {
    let mut host = Host::new(&(document("", ONE_EACH) + SHADOW));
    let stream = host.request("a");
    host.end(stream);
    assert_eq!(host.phase(stream), Some(Phase::Settled(Ending::Abandoned)));
    host.serve();
    assert_eq!((host.answer(stream), host.phase(stream)), (PAUSED, None));
    assert_eq!([host.used("p.user"), host.used("trial")], [0, 0]);
    assert_eq!(["Abandoned", "allowed"].map(|it| host.count(it)), [1, 0]);
}

#[test]
fn nothing_more_is_asked_for_a_client_that_has_hung_up_and_it_takes_no_place() {
    let rules = format!("{ONE_EACH}, {{ segment: [], limit: 9, period: 1h }}");
    let caps = Caps { waiting: 1, ..caps() };
    let mut host = Host::with_caps(&document("mode: ring", &rules), caps);
    let sent = host.request("a");
    host.end(sent);
    let unsent = host.arrive("b");
    host.end(unsent);
    assert_eq!((host.calls.len(), host.phase(unsent), host.status("c")), (1, None, 200));
    assert_eq!(["{a}", "{b}", "{!}"].map(|it| host.used(it)), [0, 0, 1]);
    assert_eq!([host.redis.calls("zremrangebyscore"), host.count("overload") as u64], [1, 0]);
}

#[test]
fn a_refused_client_that_has_hung_up_is_still_refunded() {
    let rules = format!("{ONE_EACH}, {{ segment: [ip], limit: 1, period: 1h }}");
    let mut host = Host::new(&document("mode: ring", &rules));
    host.served("a");
    let stream = host.request("b");
    host.end(stream);
    host.serve();
    assert_eq!((host.used("{b}"), host.redis.calls("zremrangebyscore")), (0, 1));
}

#[test]
fn a_client_that_hangs_up_between_its_verdict_and_its_answer_is_refunded() {
    // One run answers a hundred, so the last still waits when all have their verdicts.
    let mut host = Host::new(&document("", "{ segment: [user], limit: 500, period: 1h }"));
    let streams = [(); 101].map(|()| host.arrive("a"));
    host.run();
    host.serve_for_one_run();
    let last = streams.into_iter().find(|it| host.answer(*it) == PAUSED).unwrap();
    host.end(last);
    host.serve();
    assert_eq!((host.answer(last), host.phase(last), host.used("{a}")), (PAUSED, None, 100));
}

#[test]
fn a_client_that_hangs_up_while_it_is_delayed_is_refunded_and_moves_nobody_up() {
    let mut host = Host::new(&document("", &format!("{LEAKY}, {ONE_EACH}")));
    let [_, left, stayed] = ["a", "b", "c"].map(|user| host.served(user));
    host.end(left);
    host.serve();
    assert_eq!((host.phase(left), host.used("{b}"), host.count("Abandoned")), (None, 0, 1));
    host.pass(10_000);
    assert_eq!([left, stayed].map(|it| host.answer(it)), [PAUSED; 2]);
    host.pass(10_000);
    assert_eq!([left, stayed].map(|it| host.answer(it)), [PAUSED, PASSED]);
}

#[test]
fn a_shadow_is_settled_by_the_status_whether_its_verdict_comes_before_the_end_or_after() {
    for (is_late, status, used) in [(false, 503, 0), (true, 503, 0), (true, 200, 1)] {
        let mut host = Host::new(&(document("", ONE_EACH) + SHADOW));
        let stream = host.request("a");
        let enforced = host.call();
        host.complete(enforced);
        assert_eq!(host.answer(stream), PASSED);
        if !is_late {
            host.serve();
        }
        host.respond(stream, status);
        host.end(stream);
        host.serve();
        assert_eq!([host.used("p.user"), host.used("trial")], [1, used]);
        assert_eq!((host.count("shadow_allowed"), host.phase(stream)), (1, None));
    }
}

#[test]
fn a_retired_engine_stays_until_its_last_refund_is_in() {
    let mut host = Host::new(&document("", REFUNDABLE));
    let stream = host.served("a");
    host.respond(stream, 503);
    host.end(stream);
    host.retire();
    assert!(!host.is_retired);
    host.serve();
    assert_eq!((host.is_retired, host.timer, host.used("{a}")), (true, None, 0));
}

#[test]
fn the_reset_counts_from_when_the_response_comes() {
    let mut host = Host::new(&document("", &ONE_EACH.replace("1h", "60s")));
    let stream = host.served("a");
    let resets = [0, 45_000, 20_000].map(|millis| {
        host.pass(millis);
        host.header(stream, "x-ratelimit-reset")
    });
    assert_eq!(resets, [60, 15, 0].map(Some));
}

#[test]
fn a_redirected_request_is_charged_once_in_each_rule_and_settled_by_its_last_status() {
    let only_after = "  - { id: target, match: { user: b }, rules: [{ segment: [], limit: 9, period: 1h, refund_on: 5xx }] }\n";
    for (status, used) in [(200, 1), (503, 0)] {
        let mut host = Host::new(&(document("", REFUNDABLE) + only_after + SHADOW));
        let first = host.served("a");
        let second = host.redirect(first, "b");
        let third = host.redirect(second, "b");
        assert_eq!(
            (host.answer(third), host.header(third, "x-ratelimit-limit")),
            (PASSED, Some(1))
        );
        host.respond(third, status);
        host.end(third);
        host.serve();
        assert_eq!(["p.user", "target", "trial"].map(|it| host.used(it)), [used; 3]);
        assert_eq!([first, second, third].map(|it| host.phase(it)), [None; 3]);
    }
}

#[test]
fn a_request_that_is_interrupted_and_does_not_come_back_keeps_its_charge_and_lends_it_to_nobody() {
    let mut host = Host::new(&document("", ONE_EACH));
    let stream = host.served("a");
    host.end(stream);
    let stranger = host.come_back(stream, "a");
    assert_eq!((host.phase(stream), host.answer(stranger), host.used("{a}")), (None, Some(429), 1));
}
