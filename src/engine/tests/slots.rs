//! Slots in flight, while their renewals are slow, lost or refused.

use super::host::{Host, PASSED, document};

const TWO_SLOTS: &str = "{ segment: [user], algorithm: in_flight, limit: 2, expire_after: 60s }";
const RENEWAL: u64 = 15_000;

fn host(settings: &str) -> Host {
    Host::new(&("quota_path: /quota\n".to_owned() + &document(settings, TWO_SLOTS)))
}

/// By Redis's count.
fn taken(host: &mut Host) -> u64 {
    host.get("/quota", "a");
    let body: serde_json::Value =
        serde_json::from_slice(&host.last_reply.take().unwrap().body).unwrap();
    body["rules"][0]["used"].as_u64().unwrap()
}

#[test]
fn a_stream_that_ends_during_its_renewal_frees_its_own_slot_and_no_other() {
    let mut host = host("on_error: deny");
    let [first, second] = [(); 2].map(|()| host.served("a"));
    assert_eq!((host.status("a"), host.slots), (429, 2));
    host.pass(RENEWAL);
    host.end(first);
    host.serve();
    assert_eq!((taken(&mut host), host.slots), (1, 1));
    host.end(second);
    host.serve();
    assert_eq!((host.redis.keys().len(), host.slots, host.count("UnsettledCharge")), (0, 0, 0));
}

#[test]
fn a_renewal_that_did_not_run_keeps_its_slot_and_one_that_is_lost_leaves_it_to_lapse() {
    for (error, left, unsettled) in [("LOADING", 0, 0), ("upstream failure", 1, 1)] {
        let mut host = host("on_error: deny");
        let stream = host.served("a");
        host.pass(RENEWAL);
        let renewal = host.call();
        host.refuse(renewal, error);
        host.end(stream);
        host.serve();
        assert_eq!((taken(&mut host), host.count("UnsettledCharge")), (left, unsettled), "{error}");
    }
}

#[test]
fn the_fallback_knows_the_open_streams_and_those_that_it_admits_take_slots_once_redis_is_back() {
    let mut host = host("on_error: local");
    let before = host.served("a");
    let during = host.request_in_outage("a");
    assert_eq!((host.answer(during), host.status_in_outage("a")), (PASSED, 429));
    assert_eq!(taken(&mut host), 1);
    host.pass(RENEWAL);
    host.serve();
    assert_eq!((taken(&mut host), host.used_locally("a")), (2, 2));
    [before, during].into_iter().for_each(|stream| host.end(stream));
    host.serve();
    assert_eq!((taken(&mut host), host.used_locally("a")), (0, 0));
}

#[test]
fn a_refusal_is_not_repeated_for_long_since_a_slot_can_be_freed_at_any_moment() {
    let mut host = host("on_error: deny");
    let [first, _] = [(); 2].map(|()| host.served("a"));
    assert_eq!(host.status("a"), 429);
    host.end(first);
    host.pass(25);
    assert_eq!(host.status("a"), 200);
}

#[test]
fn a_stream_whose_admission_is_answered_after_its_first_renewal_ends_up_with_one_slot() {
    let mut host = host("on_error: allow");
    let stream = host.request("a");
    let late = host.call();
    for _ in 0..2 * RENEWAL / 500 {
        host.pass(500);
        host.serve();
    }
    host.complete(late);
    assert_eq!((host.answer(stream), taken(&mut host)), (PASSED, 2));
    host.pass(RENEWAL);
    host.serve();
    assert_eq!(taken(&mut host), 1);
}
