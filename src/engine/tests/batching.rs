//! How requests share calls, what several groups add up to, and the caps.

use super::host::{Host, ONE_EACH, PASSED, PAUSED, document};
use crate::engine::Caps;
use crate::engine::stream::Phase;
use crate::host::caps;

#[test]
fn one_turns_requests_share_a_call_and_a_refusal_is_repeated_for_a_second() {
    let mut host = Host::new(&document("", ONE_EACH));
    let streams = ["a", "b", "a"].map(|user| host.arrive(user));
    host.run();
    let call = host.call();
    assert_eq!((call.commands, call.queries, host.calls.len()), (1, 3, 0));
    host.complete(call);
    assert_eq!(streams.map(|it| host.answer(it)), [PASSED, PASSED, Some(429)]);
    host.pass(999);
    let repeated = host.request("a");
    assert_eq!((host.answer(repeated), host.calls.len()), (Some(429), 0));
    host.pass(1);
    let asked = host.request("a");
    assert_eq!((host.answer(asked), host.calls.len()), (PAUSED, 1));
}

#[test]
fn past_the_cap_the_oldest_refusal_is_forgotten() {
    let mut host = Host::with_caps(&document("", ONE_EACH), Caps { refusals: 2, ..caps() });
    for user in ["a", "b", "c"] {
        assert_eq!([host.status(user), host.status(user)], [200, 429]);
    }
    let streams = ["a", "b", "c"].map(|user| host.request(user));
    assert_eq!(streams.map(|it| host.answer(it)), [PAUSED, Some(429), Some(429)]);
}

#[test]
fn only_a_busy_worker_waits_for_a_reply_and_for_five_milliseconds_at_most() {
    for (first_batch, waits) in [(3, false), (4, true)] {
        let mut host = Host::new(&document("", ONE_EACH));
        (0..first_batch).for_each(|_| _ = host.arrive("a"));
        host.run();
        host.request("b");
        assert_eq!(host.calls.len(), if waits { 1 } else { 2 });
        host.pass(4);
        assert_eq!(host.calls.len(), if waits { 1 } else { 2 });
        host.pass(1);
        assert_eq!(host.calls.len(), 2);
    }
}

#[test]
fn a_busy_worker_evaluates_a_turns_requests_together_while_it_holds_back_a_call() {
    let mut host = Host::new(&document("", ONE_EACH));
    (0..4).for_each(|_| _ = host.arrive("a"));
    host.run();
    let streams = ["b", "c"].map(|user| host.arrive(user));
    assert_eq!(streams.map(|it| host.phase(it)), [Phase::Admitting, Phase::Gathering].map(Some));
    host.run();
    assert_eq!(streams.map(|it| host.phase(it)), [Some(Phase::Admitting); 2]);
    assert_eq!(host.calls.len(), 1);
}

#[test]
fn nothing_is_kept_of_a_request_that_is_exempt_or_matches_no_policy() {
    let document = document("", ONE_EACH).replace("id: p,", "id: p, match: { path: '/api/*' },");
    let mut host = Host::new(&(document + "except: { user: admin }\nquota_path: /quota"));
    for (path, user) in [("/other", "a"), ("/api/x", "admin")] {
        let stream = host.get(path, user);
        assert_eq!((host.answer(stream), host.phase(stream)), (PASSED, None));
        assert!(!host.respond(stream, 200) && !host.end_in_turn(stream));
    }
    let streams = ["/api/x", "/api/%2e%2e/x"].map(|path| host.get(path, "a"));
    assert_eq!(streams.map(|it| host.answer(it)), [PASSED, Some(429)]);
    host.get("/quota", "a");
    assert_eq!(host.last_reply.as_ref().map(|it| it.status), Some(200));
}

#[test]
fn requests_that_match_no_policy_are_deferred_only_while_they_come_together() {
    let document = document("", ONE_EACH).replace("id: p,", "id: p, match: { path: '/api/*' },");
    let mut host = Host::new(&document);
    let mut deferred_in_a_turn_of = |requests| {
        let streams = Vec::from_iter((0..requests).map(|_| host.arrive("a")));
        let deferred = streams.iter().filter(|it| host.answer(**it) == PAUSED).count();
        host.run();
        assert!(streams.iter().all(|it| host.answer(*it) == PASSED));
        deferred
    };
    assert_eq!((0..130).map(|_| deferred_in_a_turn_of(1)).sum::<usize>(), 2);
    assert_eq!([60, 10, 10, 1, 10].map(deferred_in_a_turn_of), [0, 6, 10, 1, 0]);
}

#[test]
fn a_run_answers_too_few_requests_to_overflow_envoys_stack() {
    let mut host = Host::new(&document("on_error: deny", ONE_EACH));
    (0..1000).for_each(|_| _ = host.arrive("a"));
    host.run();
    host.pass(100);
    assert_eq!((host.count("error_denied"), host.most_answers_in_a_run), (1000, 100));
}

#[test]
fn a_refusal_by_any_number_of_rules_is_repeated_and_the_checks_that_are_kept_are_capped() {
    let rule = |id| format!("{{ id: r{id}, segment: [user], limit: 1, period: 1h }}");
    let rules: Vec<_> = (0..40).map(rule).collect();
    let mut host = Host::with_caps(&document("", &rules.join(",")), Caps { refusals: 5, ..caps() });
    for user in ["a", "b", "c"] {
        assert_eq!([host.status(user), host.status(user)], [200, 429]);
    }
    let streams = ["a", "b", "c"].map(|user| host.request(user));
    assert_eq!(streams.map(|it| host.answer(it)), [PAUSED, Some(429), Some(429)]);
}

#[test]
fn a_doomed_request_never_charges_everybodys_counter() {
    let rules = format!("{ONE_EACH}, {{ segment: [], limit: 2, period: 1h }}");
    let mut host = Host::new(&document("mode: ring", &rules));
    let streams = ["abuser", "abuser", "abuser", "b"].map(|user| host.arrive(user));
    host.run();
    host.serve();
    assert_eq!(streams.map(|it| host.answer(it)), [PASSED, Some(429), Some(429), PASSED]);
    assert_eq!([host.used("{b}"), host.used("{!}")], [1, 2]);
    assert_eq!(host.redis.calls("zremrangebyscore"), 0, "nothing needed a refund");
}

#[test]
fn a_slot_that_has_finished_moving_does_not_override_on_error() {
    let rules = format!("{ONE_EACH}, {{ segment: [], limit: 9, period: 1h }}");
    let mut host = Host::new(&document("mode: cluster, on_error: allow", &rules));
    let stream = host.request("a");
    let (_slots, call) = (host.call(), host.call());
    host.refuse(call, "TRYAGAIN");
    host.pass(5);
    let retry = host.call();
    host.complete(retry);
    let second_round = host.call();
    host.refuse(second_round, "upstream failure");
    assert_eq!(host.answer(stream), PASSED);
}

#[test]
fn a_slot_that_keeps_moving_gets_503_after_the_timeout_whatever_on_error_says() {
    let mut host = Host::new(&document("mode: cluster, on_error: allow", ONE_EACH));
    let stream = host.request("a");
    let _slots = host.call();
    for _ in 0..=20 {
        assert_eq!(host.answer(stream), PAUSED);
        let call = host.call();
        host.refuse(call, "TRYAGAIN");
        host.pass(5);
    }
    assert_eq!(host.answer(stream), Some(503));
}

#[test]
fn past_the_cap_on_waiting_requests_the_rest_get_503_and_shadows_go_first() {
    let shadow = "  - { id: trial, shadow: true, rules: [{ segment: [], limit: 9, period: 1h }] }";
    for on_error in ["allow", "local", "deny"] {
        let document = document(&format!("on_error: {on_error}"), ONE_EACH) + shadow;
        let mut host = Host::with_caps(&document, Caps { waiting: 4, ..caps() });
        let streams = ["a", "b", "c", "d", "e"].map(|user| host.request(user));
        assert_eq!(streams.map(|it| host.answer(it)), [PAUSED, PAUSED, PAUSED, PAUSED, Some(503)]);
        let first = host.call();
        host.complete(first);
        let counts = ["overload", "error_denied", "shadow_error_allowed"].map(|it| host.count(it));
        assert_eq!((counts, host.is_degraded), ([1, 1, 1], false));
    }
}

#[test]
fn past_the_cap_on_delayed_requests_the_rest_get_503_unless_clients_have_left() {
    let rule = "{ segment: [], algorithm: leaky_bucket, limit: 1, period: 10s, queue: 5 }";
    for (on_error, have_left, answer) in
        [("local", false, Some(503)), ("allow", false, Some(503)), ("local", true, PAUSED)]
    {
        let document = document(&format!("on_error: {on_error}"), rule);
        let mut host = Host::with_caps(&document, Caps { delayed: 2, ..caps() });
        let streams = [(); 3].map(|()| host.served("a"));
        assert_eq!(streams.map(|it| host.answer(it)), [PASSED, PAUSED, PAUSED]);
        streams.into_iter().filter(|_| have_left).for_each(|it| host.end(it));
        host.serve();
        let (before, last) = (host.redis.calls("evalsha"), host.served("a"));
        assert_eq!((host.answer(last), host.count("overload")), (answer, usize::from(!have_left)));
        let refunds = host.redis.calls("evalsha") - before - 1;
        assert_eq!(refunds, u64::from(answer == Some(503)));
    }
}
