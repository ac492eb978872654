//! Requests that wait for their bodies, and the bounds on that.

use super::host::{Host, PASSED, PAUSED};
use crate::budget::Budget;
use crate::engine::Caps;
use crate::engine::RequestBody::{Follows, Unreadable};
use crate::host::caps;
use crate::id::StreamId;
use crate::testing::request;

const BOB: &str = r#"{"account":"bob"}"#;
const BY_ACCOUNT: &str = "rules: [{ segment: [account], limit: 1, period: 1h }]";

fn document(policy: &str) -> String {
    format!(
        "redis: {{ timeout: 100ms }}
attributes:
  user: {{ header: u }}
  account: {{ body: account }}
  tier: {{ redis_hash: tiers, field_from: user }}
  plan: {{ redis_hash: plans, field_from: account }}
policies: [{{ id: p, {policy} }}]"
    )
}

fn send(host: &mut Host, id: StreamId, bytes: usize) {
    host.send_body(id, &vec![b' '; bytes], false);
}

#[test]
fn a_body_can_come_before_or_after_the_lookups_and_can_lead_to_another() {
    let limit = "{ by: plan, cases: { gold: 2 }, default: 0 }";
    let rules = format!(
        "match: {{ tier: pro }}, rules: [{{ segment: [account], limit: {limit}, period: 1h }}]"
    );
    let mut host = Host::new(&document(&rules));
    host.redis.run("HSET tiers early pro late pro");
    host.redis.run("HSET plans bob gold");
    let early = host.post("early", Follows);
    host.upload(early, BOB);
    let late = host.post("late", Follows);
    host.serve();
    assert_eq!(host.answer(late), PAUSED);
    host.upload(late, BOB);
    assert_eq!(([early, late].map(|id| host.answer(id)), host.used("bob")), ([PASSED; 2], 2));

    let other = host.post("free", Follows);
    host.serve();
    assert_eq!(
        (host.answer(other), host.wants_body(other)),
        (PASSED, false),
        "no policy needs its body"
    );
}

#[test]
fn a_policy_whose_match_is_unavailable_goes_to_on_error_though_its_body_is_unread() {
    let mut host =
        Host::new(&document(&format!("match: {{ tier: pro }}, on_error: deny, {BY_ACCOUNT}")));
    let id = host.post("alice", Follows);
    let call = host.call();
    host.refuse(call, "LOADING");
    assert_eq!(host.answer(id), Some(503));
}

#[test]
fn a_body_may_trickle_or_pause_until_the_timeout_and_then_gets_408() {
    let mut host = Host::new(&document(BY_ACCOUNT));
    let ids @ [silent, trickling, paused] = ["a", "b", "c"].map(|user| host.post(user, Follows));
    ids.into_iter().for_each(|id| send(&mut host, id, 40_000));
    for _ in 1..30 {
        host.pass(1000);
        send(&mut host, trickling, 1);
        assert_eq!(ids.map(|id| host.answer(id)), [PAUSED; 3]);
    }
    host.upload(paused, BOB);
    host.pass(1000);
    assert_eq!(
        [silent, trickling, paused].map(|id| host.answer(id)),
        [Some(408), Some(408), PASSED]
    );
    assert_eq!((host.count("bad_body"), host.redis.keys().len()), (2, 1));
}

#[test]
fn a_body_that_waits_for_100_continue_gets_417_after_five_seconds_unless_it_has_begun() {
    for (settings, patience) in [("", 5000), ("body: { timeout: 2s }\n", 2000)] {
        let mut host = Host::new(&(settings.to_owned() + &document(BY_ACCOUNT)));
        let ids @ [_, begun, sent] = ["a", "b", "c"].map(|user| host.post_expecting(user));
        host.pass(patience - 1);
        send(&mut host, begun, 1);
        host.upload(sent, BOB);
        assert_eq!(ids.map(|id| host.answer(id)), [PAUSED, PAUSED, PASSED]);
        host.pass(1);
        let of_begun = if settings.is_empty() { PAUSED } else { Some(408) };
        assert_eq!(ids.map(|id| host.answer(id)), [Some(417), of_begun, PASSED]);
        assert_eq!((host.used("bob"), host.redis.keys().len()), (1, 1));
    }
}

#[test]
fn a_shadow_policy_leaves_100_continue_to_the_upstream() {
    let mut host = Host::new(&document(&format!("shadow: true, {BY_ACCOUNT}")));
    let id = host.post_expecting("alice");
    assert_eq!(host.answer(id), PASSED);
    host.pass(10_000);
    host.upload(id, BOB);
    assert_eq!((host.count("shadow_bad_body"), host.used("bob")), (0, 1));
}

#[test]
fn idle_and_large_bodies_are_shed_and_keep_no_small_one_out() {
    let document = format!("body: {{ max_size: 100KB }}\n{}", document(BY_ACCOUNT));
    let caps = Caps { bodies: 3, ..caps() };
    let mut host = Host::with_limits(&document, caps, Budget::new(96_000, || 0));
    let ids @ [_, full, excess, login] = ["a", "b", "c", "d"].map(|user| host.post(user, Follows));
    send(&mut host, full, 100_000);
    send(&mut host, excess, 40_000);
    host.upload(login, BOB);
    assert_eq!(ids.map(|id| host.answer(id)), [Some(503), PAUSED, Some(503), PASSED]);
    assert_eq!((host.count("overload"), host.is_degraded), (2, false));
    host.end(full);
    assert_eq!((host.wants_body(full), host.count("Abandoned")), (false, 1));
}

#[test]
fn for_a_body_that_the_host_cannot_show_on_error_decides_at_once() {
    for (on_error, statuses) in [("deny", [503, 503]), ("allow", [200, 200]), ("local", [200, 429])]
    {
        let mut host = Host::new(&document(&format!("on_error: {on_error}, {BY_ACCOUNT}")));
        let ids = ["a", "b"].map(|user| host.post(user, Unreadable("mend it")));
        host.serve();
        assert_eq!(ids.map(|id| host.answer(id)), statuses.map(Some), "{on_error}");
        assert!(host.count("UnreadableBody") == 2 && host.log.contains("mend it"));
    }
}

#[test]
fn a_shadow_policy_reads_a_body_on_its_way_and_only_reports() {
    let rules = "rules: [{ segment: [user, account], limit: 1, period: 1h }]";
    let plain = "{ id: plain, shadow: true, rules: [{ segment: [], limit: 9, period: 1h }] }, ";
    let mut host = Host::new(
        &document(&format!("shadow: true, {rules}"))
            .replace("policies: [", &format!("policies: [{plain}")),
    );
    for body in [BOB, BOB, "{"] {
        let id = host.post("alice", Follows);
        assert_eq!(host.answer(id), PASSED);
        host.upload(id, body);
    }
    let counts = ["shadow_allowed", "shadow_refused", "shadow_bad_body"].map(|it| host.count(it));
    assert_eq!((counts, host.used("alice,bob"), host.used("plain")), ([4, 1, 1], 1, 3));
}

#[test]
fn a_body_counts_for_as_long_as_its_request_waits_in_a_leaky_bucket() {
    let leaky = "{ id: l, segment: [], algorithm: leaky_bucket, limit: 1, period: 9s, queue: 9 }";
    let document = document(BY_ACCOUNT).replace("rules: [", &format!("rules: [{leaky}, "));
    let document = format!("body: {{ max_size: 100KB }}\n{document}");
    let mut host = Host::with_limits(&document, caps(), Budget::new(256_000, || 0));
    let upload = |host: &mut Host, account: u8| {
        let id = host.post("a", Follows);
        host.upload(id, &format!(r#"{{"account":"{account}"}}{}"#, " ".repeat(90_000)));
        host.answer(id)
    };
    assert_eq!([1, 2, 3, 4].map(|it| upload(&mut host, it)), [PASSED, PAUSED, PAUSED, Some(503)]);
    host.pass(9000);
    assert_eq!(upload(&mut host, 5), PAUSED);
}

#[test]
fn so_does_a_body_that_no_rule_reads() {
    let leaky = "{ segment: [], algorithm: leaky_bucket, limit: 1, period: 9s, queue: 9 }";
    let document = format!("body: {{ max_size: 100KB }}\n{}", super::host::document("", leaky));
    let mut host = Host::with_limits(&document, caps(), Budget::new(256_000, || 0));
    let answers = ["90000", "90000", "90000", "90000", "0"].map(|length| {
        let id = host.arrive_with(request(&[("content-length", length.as_bytes())]));
        host.run();
        host.serve();
        host.answer(id)
    });
    assert_eq!(answers, [PASSED, PAUSED, PAUSED, Some(503), PAUSED]);
}
