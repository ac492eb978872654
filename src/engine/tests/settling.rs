//! Final costs, and what becomes of an extra charge when Redis fails.

use super::host::{Host, PASSED, document};

fn host(settings: &str, fields: &str) -> Host {
    let rule = format!("{{ segment: [user], limit: 100, period: 1h, cost: 10, {fields} }}");
    let attributes = "attributes: { spent: { response_body: spent }, ";
    Host::new(&document(settings, &rule).replace("attributes: { ", attributes))
}

/// Alice's response has cost 150, and the call that says so is out.
fn in_debt(settings: &str) -> Host {
    let mut host = host(settings, "settle: { from: spent }");
    let id = host.served("alice");
    host.finish(id, r#"{"spent":150}"#);
    host
}

#[test]
fn an_extra_charge_that_may_have_run_is_counted_and_never_sent_again() {
    let mut host = in_debt("");
    let call = host.call();
    host.refuse(call, "upstream failure");
    host.pass(5000);
    host.serve();
    assert_eq!(
        (host.used("alice"), host.count("LostExtraCharge"), host.count("UnsettledCharge")),
        (10, 1, 0)
    );
}

#[test]
fn the_fallback_knows_of_a_debt_that_redis_has_not_got() {
    let mut host = in_debt("on_error: local");
    assert_eq!((host.status_in_outage("alice"), host.used_locally("alice")), (429, 150));
    host.pass(250);
    host.serve();
    assert_eq!(host.used("alice"), 150);
}

#[test]
fn a_request_that_the_fallback_admits_is_settled_there_and_then_in_redis() {
    let mut host = host("on_error: local", "settle: { from: spent }");
    let id = host.request_in_outage("alice");
    host.finish(id, r#"{"spent":3}"#);
    host.recover();
    assert_eq!((host.used_locally("alice"), host.used("alice"), host.settled_cost), (3, 3, 3));
}

#[test]
fn a_charge_that_redis_reports_after_the_response_is_settled_too_and_counted_once() {
    let mut host = host("on_error: local", "settle: { from: spent }");
    let id = host.request("alice");
    let late = host.call();
    host.pass(200);
    assert_eq!(host.answer(id), PASSED);
    host.finish(id, r#"{"spent":40}"#);
    host.complete(late);
    host.recover();
    assert_eq!((host.used("alice"), host.settled_cost), (40, 40));
}

#[test]
fn a_final_cost_that_needs_no_body_is_settled_with_the_status_and_shows_in_the_headers() {
    let mut host = host("", "settle: { by: status, cases: { 4xx: 30, 404: 1 } }, refund_on: 403");
    for (status, used) in [(401, 30), (404, 31), (403, 31), (200, 41)] {
        let id = host.served("alice");
        host.respond(id, status);
        host.serve();
        assert_eq!(
            (host.used("alice"), host.header(id, "x-ratelimit-remaining")),
            (used, Some(100 - used))
        );
        host.end(id);
        assert_eq!((host.calls.len(), host.settled_cost), (0, used));
    }
}

#[test]
fn a_request_that_never_reaches_the_upstream_costs_nothing_whatever_settle_says() {
    let mut host = host("", "settle: 50");
    let id = host.request("alice");
    host.end(id);
    host.serve();
    assert_eq!((host.used("alice"), host.settled_cost), (0, 0));
}

#[test]
fn a_redirected_request_is_settled_once_by_its_last_response() {
    let mut host = host("", "settle: { from: spent }");
    let first = host.served("alice");
    let second = host.redirect(first, "alice");
    host.finish(second, r#"{"spent":25}"#);
    host.serve();
    assert_eq!((host.used("alice"), host.settled_cost), (25, 25));
}

#[test]
fn a_body_that_is_sent_again_after_a_redirect_counts_once_in_an_estimated_prompt() {
    let rule = "{ segment: [user], limit: 100000, period: 1h, settle: { from: input } }";
    let costs = [false, true].map(|is_redirected| {
        let mut host =
            Host::new(&document("", rule).replace("user:", "input: { llm: input }, user:"));
        host.uploaded = 4000;
        let first = host.served("a");
        let last = if is_redirected { host.redirect(first, "a") } else { first };
        host.finish(last, r#"{"choices":[{"message":{"content":"hello"}}]}"#);
        host.settled_cost
    });
    assert_eq!(costs, [1000; 2]);
}
