//! Leases. Redis's clock is the real one, so nothing that it has counted comes back during a test.

use super::host::{Host, PASSED, PAUSED, document};
use crate::engine::Caps;
use crate::host::caps;

/// Its leases last a second.
const RULE: &str = "{ segment: [user], limit: 1000, period: 1h, prefetch: true }";

fn host(rules: &str) -> Host {
    Host::new(&document("on_error: deny", rules))
}

/// Sends requests until the worker holds a good lease, and returns how many.
fn warm_up(host: &mut Host, user: &str) -> u64 {
    (0..30).for_each(|_| assert_eq!(host.status(user), 200));
    30
}

fn is_admitted_at_once(host: &mut Host, user: &str) -> bool {
    let id = host.arrive(user);
    let answer = host.answer(id);
    host.run();
    answer == PASSED
}

#[test]
fn a_busy_client_does_not_wait_and_its_headers_count_down() {
    for algorithm in ["sliding_window", "fixed_window"] {
        let mut host = host(&RULE.replace("true", &format!("true, algorithm: {algorithm}")));
        let sent = warm_up(&mut host, "a");
        let calls = host.redis.calls("evalsha");
        for number in sent + 1..=sent + 200 {
            let id = host.arrive("a");
            assert_eq!(host.header(id, "x-ratelimit-remaining"), Some(1000 - number));
            host.run();
            host.serve();
        }
        assert!(host.redis.calls("evalsha") - calls < 10);
        assert_eq!(host.count("allowed"), 230);
    }
}

#[test]
fn a_rare_client_leases_nothing() {
    let mut host = host(RULE);
    for number in 1..=20 {
        assert_eq!((host.status("a"), host.used("{a}")), (200, number));
        host.pass(450);
    }
}

#[test]
fn a_burst_gets_exactly_the_limit_and_near_it_nothing_is_leased() {
    let mut host = host(RULE);
    for number in 1..=1000 {
        assert_eq!(host.status("a"), 200);
        assert!(number < 995 || host.used("{a}") == number);
    }
    assert_eq!(host.status("a"), 429);
}

#[test]
fn a_refusal_that_the_workers_own_lease_has_caused_does_not_keep_it_from_being_spent() {
    let mut host = host(&RULE.replace("1000", "100"));
    for count in [20, 80] {
        (0..count).for_each(|_| _ = host.arrive("a"));
        host.run();
    }
    host.serve();
    assert!(host.count("refused") > 0);
    (0..20).for_each(|_| _ = host.served("a"));
    assert_eq!((host.count("allowed"), host.used("{a}")), (100, 100));
}

#[test]
fn a_refused_flood_leases_nothing_of_a_counter_that_it_shares() {
    let mut host =
        host(&format!("{}, {}", RULE.replace("1000", "1"), RULE.replace("[user]", "[]")));
    (0..100).for_each(|_| _ = host.served("a"));
    assert_eq!((host.count("refused"), host.used("{!}")), (99, 1));
}

#[test]
fn a_rest_that_is_too_small_for_a_request_does_not_hold_up_the_next_lease() {
    let cost = "{ by: path, cases: { /a: 5 }, default: 7 }";
    let mut host = host(&RULE.replace("1000", &format!("1000000, cost: {cost}")));
    (0..600).for_each(|number| _ = host.get(["/a", "/b"][number % 2], "a"));
    assert!(host.redis.calls("evalsha") < 60);
}

#[test]
fn a_lease_that_ends_with_its_window_before_it_is_in_is_followed_by_the_next() {
    let mut host = host(&RULE.replace("true", "true, algorithm: fixed_window"));
    (0..20).for_each(|_| _ = host.arrive("a"));
    host.run();
    // Twenty requests and a lease, each charged with `used`, a `reset` of 1 ms and a receipt.
    let reply = [b"$108\r\n\xdc\0\x69".as_slice(), &[1, 30, 1, 9, 0].repeat(21), b"\r\n"].concat();
    let call = host.call();
    host.reply(call.id, Ok(&reply));
    assert!(!is_admitted_at_once(&mut host, "a"));
    host.serve();
    assert!(is_admitted_at_once(&mut host, "a"));
}

#[test]
fn a_turn_in_a_leaky_bucket_excuses_only_its_own_wait() {
    let leaky = "{ id: l, segment: [], algorithm: leaky_bucket, limit: 1, period: 40s, queue: 1 }";
    for (stall, answer) in [(0, PASSED), (31_000, Some(503))] {
        let mut host = host(&format!("{}, {leaky}", RULE.replace("1h", "1m")));
        let [_, held] = ["a", "b"].map(|user| host.served(user));
        host.stall(40_000 + stall);
        host.tick();
        assert_eq!(host.answer(held), answer);
    }
}

#[test]
fn what_is_not_spent_goes_back_within_a_second_or_when_the_worker_retires() {
    for end in [|host: &mut Host| host.pass(1000), Host::retire] {
        let mut host = host(RULE);
        let sent = warm_up(&mut host, "a");
        assert!(host.used("{a}") > sent);
        end(&mut host);
        host.run();
        host.serve();
        assert_eq!(host.used("{a}"), sent);
    }
}

#[test]
fn a_lease_that_has_lapsed_during_a_stall_is_not_spent() {
    let mut host = host(RULE);
    warm_up(&mut host, "a");
    host.stall(870);
    assert!(is_admitted_at_once(&mut host, "a"));
    host.stall(5);
    assert!(!is_admitted_at_once(&mut host, "a"));
}

#[test]
fn a_lease_counts_from_when_it_was_asked_for() {
    let mut host = host(RULE);
    let streams = [(); 20].map(|()| host.arrive("a"));
    host.run();
    host.stall(900);
    host.serve();
    assert_eq!((streams.map(|it| host.answer(it)), host.used("{a}")), ([PASSED; 20], 20));
    assert!(!is_admitted_at_once(&mut host, "a"));
}

#[test]
fn a_request_that_is_let_through_late_is_renewed_and_one_that_is_too_late_gets_503() {
    for (stall, answer, scripts, used) in
        [(870, 200, 1, 1), (880, 200, 2, 1), (1_900_000, 503, 2, 0)]
    {
        let mut host = host(RULE);
        let id = host.request("a");
        host.stall(stall);
        host.serve();
        let found = (host.answer(id), host.redis.calls("evalsha"), host.used("{a}"));
        assert_eq!(found, (Some(answer), scripts, used), "after {stall} ms");
    }
}

#[test]
fn a_request_waits_unless_every_one_of_its_checks_is_covered() {
    let everybody = RULE.replace("[user]", "[]");
    let mut mixed = host(&format!("{RULE}, {}", everybody.replace("true", "false")));
    let sent = warm_up(&mut mixed, "a");
    assert_eq!(mixed.used("{a}"), sent);

    for settings in ["", "mode: ring"] {
        let mut host = Host::new(&document(settings, &format!("{RULE}, {everybody}")));
        warm_up(&mut host, "a");
        assert!(is_admitted_at_once(&mut host, "a"));
        assert!(!is_admitted_at_once(&mut host, "b"));
        host.serve();
        host.pass(1000);
        host.serve();
        assert_eq!(["{a}", "{b}", "{!}"].map(|it| host.used(it)), [31, 1, 32]);
    }
}

#[test]
fn a_lease_under_one_limit_is_not_spent_under_another() {
    let limit = "{ by: path, cases: { /small: 30 }, default: 1000 }";
    let mut host = host(&RULE.replace("1000", limit));
    warm_up(&mut host, "a");
    let id = host.get("/small", "a");
    assert_eq!(host.answer(id), Some(429));
}

#[test]
fn refund_on_gives_back_a_leased_permit_even_after_its_lease() {
    let mut host = host(&RULE.replace("true", "true, refund_on: 5xx"));
    let sent = warm_up(&mut host, "a");
    let streams = [(); 2].map(|()| host.served("a"));
    for id in streams {
        host.respond(id, 500);
        host.pass(1000);
        host.serve();
    }
    assert_eq!(host.used("{a}"), sent);
}

#[test]
fn a_rule_that_bans_takes_no_lease() {
    let mut host = host(&RULE.replace("true", "true, ban: 1h"));
    assert!((0..200).all(|_| host.status("a") == 200));
    assert_eq!(host.used("{a}"), 200);
}

#[test]
fn a_lease_that_fails_affects_no_request_and_is_not_asked_for_again_at_once() {
    let mut host = host(RULE);
    warm_up(&mut host, "a");
    while host.calls.is_empty() {
        assert!(is_admitted_at_once(&mut host, "a"));
    }
    let renewal = host.call();
    host.refuse(renewal, "LOADING");
    assert!(is_admitted_at_once(&mut host, "a"));
    assert_eq!((host.calls.len(), host.is_degraded), (0, false));
}

#[test]
fn the_fallback_goes_on_from_what_leases_have_spent() {
    let mut host = Host::new(&document("on_error: local", &RULE.replace("1000", "100")));
    let sent = warm_up(&mut host, "a");
    host.pass(1000);
    host.serve();
    let admitted = (0..100).filter(|_| host.status_in_outage("a") == 200).count();
    assert_eq!(admitted as u64, 100 - sent);
}

#[test]
fn past_the_cap_the_account_that_was_used_longest_ago_gives_its_permits_back() {
    let mut host = Host::with_caps(&document("", RULE), Caps { accounts: 2, ..caps() });
    let sent = warm_up(&mut host, "a");
    host.served("b");
    assert!(host.used("{a}") > sent);
    host.served("c");
    assert_eq!(host.used("{a}"), sent);
    let id = host.request("a");
    assert_eq!(host.answer(id), PAUSED);
}

#[test]
fn a_shadow_policy_leases_too() {
    let mut host = Host::new(&document("", RULE).replace("id: p,", "id: p, shadow: true,"));
    (0..200).for_each(|_| _ = host.served("a"));
    assert!(host.redis.calls("evalsha") < 20);
    host.pass(1000);
    host.serve();
    assert_eq!((host.count("shadow_allowed"), host.used("{a}")), (200, 200));
}
