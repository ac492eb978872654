//! Whose time counts against `redis.timeout`, and what comes of a call that outlasts it.

use super::host::{Host, ONE_EACH, PASSED, PAUSED, document};
use crate::store::redis::{Cause, Failure};

#[test]
fn a_worker_that_is_stalled_or_busy_gives_redis_twenty_turns_however_long_they_take() {
    for millis in [5, 300, 60_000] {
        let mut host = Host::new(&document("on_error: deny", ONE_EACH));
        let streams = ["a", "b"].map(|user| host.request(user));
        host.labour(19, millis);
        let first = host.call();
        host.complete(first);
        assert_eq!(streams.map(|it| host.answer(it)), [PASSED, PAUSED]);
        host.labour(1, millis);
        assert_eq!(host.answer(streams[1]), Some(503));
    }
}

#[test]
fn a_burst_waits_in_envoy_untimed_so_that_it_makes_no_queue_in_redis() {
    let mut host = Host::new(&document("on_error: deny", &ONE_EACH.replace("1,", "3000,")));
    (0..4000).for_each(|_| _ = host.arrive("a"));
    host.run();
    while !host.calls.is_empty() {
        assert!(host.calls.iter().map(|call| call.queries).sum::<usize>() <= 300);
        host.pass(90);
        std::mem::take(&mut host.calls).into_iter().for_each(|call| host.complete(call));
    }
    assert_eq!(["allowed", "refused"].map(|it| host.count(it)), [3000, 1000]);
    assert_eq!(host.used("{a}"), 3000);
}

#[test]
fn when_redis_freezes_the_whole_burst_gets_on_error_within_the_timeout_and_the_rest_is_never_sent()
{
    for mode in ["standalone", "ring"] {
        let settings = format!("mode: {mode}, on_error: deny");
        let mut host = Host::new(&document(&settings, &ONE_EACH.replace("1,", "3000,")));
        (0..4000).for_each(|_| _ = host.arrive("a"));
        host.run();
        host.pass(100);
        assert_eq!(host.count("error_denied"), 4000);
        assert!((200..=300).contains(&host.calls.iter().map(|call| call.queries).sum::<usize>()));
        host.serve();
        assert_eq!((host.used("{a}"), host.count("UnsettledCharge")), (0, 0));
    }
}

#[test]
fn a_request_whose_first_round_is_late_has_no_second() {
    let rules = format!("{ONE_EACH}, {{ segment: [], limit: 9, period: 1h }}");
    let mut host = Host::new(&document("mode: ring", &rules));
    let stream = host.request("a");
    host.pass(100);
    assert_eq!((host.answer(stream), host.calls.len()), (PASSED, 1));
}

#[test]
fn a_lost_reply_is_counted_and_neither_resent_nor_refunded() {
    let mut host = Host::new(&document("on_error: deny", ONE_EACH));
    let lost = host.request("a");
    let call = host.call();
    host.time_out(call);
    assert_eq!((host.answer(lost), host.calls.len()), (Some(503), 0));
    assert_eq!(host.count("UnsettledCharge"), 1);
}

#[test]
fn a_call_that_envoy_gives_up_on_during_a_stall_admits_nobody() {
    let mut host = Host::new(&document("on_error: allow", ONE_EACH));
    let [first, second] = ["a", "b"].map(|user| host.request(user));
    host.stall(5000);
    let streams = [first, second, host.request("c")];
    let call = host.call();
    host.reply(call.id, Err(&Failure::new(Cause::Transport, "")));
    std::mem::take(&mut host.calls).into_iter().for_each(|it| host.refuse(it, "upstream failure"));
    assert_eq!(streams.map(|it| host.answer(it)), [Some(503); 3]);
    assert_eq!((host.status("d"), host.count("allowed"), host.is_degraded), (200, 1, false));
}

#[test]
fn envoy_gets_one_timeout_to_find_the_servers() {
    for (refusals, answer) in [(20, PASSED), (21, Some(503))] {
        let mut host = Host::new(&document("on_error: deny", ONE_EACH));
        let stream = host.request("a");
        for _ in 0..refusals {
            let call = host.call();
            host.refuse(call, "no upstream host");
            host.pass(5);
        }
        host.serve();
        assert_eq!(host.answer(stream), answer);
    }
}

#[test]
fn only_for_an_access_log_does_a_response_wait_for_a_shadow_and_then_for_20_ms_at_most() {
    let shadow = document("", ONE_EACH).replace("id: p,", "id: p, shadow: true,");
    let mut host = Host::new(&(shadow.clone() + "access_log: true"));
    let early = host.request("a");
    host.respond(early, 200);
    assert!(host.held.contains(&early));
    host.serve();
    assert!(host.held.is_empty());

    let [slow, gone] = ["b", "c"].map(|user| host.request(user));
    [slow, gone].into_iter().for_each(|id| _ = host.respond(id, 200));
    host.end(gone);
    host.pass(19);
    assert!(host.held.contains(&slow));
    host.pass(1);
    assert_eq!(Vec::from_iter(host.held.clone()), [gone]);
    host.serve();

    let mut host = Host::new(&shadow);
    let unlogged = host.request("a");
    host.respond(unlogged, 200);
    assert!(host.held.is_empty());
    host.serve();
}
