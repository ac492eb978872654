//! Requests that end early, come back, or take long.

use serde_json::json;

use crate::support::*;
use crate::{per_user, rules, start};

fn used(envoy: &Envoy, user: &str) -> Vec<u64> {
    let status = envoy.policy.run(&format!("status user={user} --json")).json();
    status["counters"].as_array().unwrap().iter().map(|it| it["used"].as_u64().unwrap()).collect()
}

#[test]
fn a_client_that_hangs_up_while_paused_or_held_is_counted_and_not_charged() {
    let (redis, envoy) = start(&rules(
        "{ id: hour, segment: [user], limit: 5, period: 1h },
         { id: pace, segment: [user], algorithm: leaky_bucket, limit: 1, period: 10s, queue: 5 }",
    ));
    // A client for each half. The bucket frees only its last place, so how many turns the first half
    // leaves behind depends on how its refunds fall into calls.
    assert_eq!(["alice", "bob"].map(|user| envoy.user(user).status), [200, 200]);
    let send = |user: &str, earlier: usize| {
        let mut clients = [envoy.port; 10].map(Client::new);
        clients.iter_mut().for_each(|client| client.send_as(user));
        envoy.await_requests(earlier + 10);
        clients
    };
    let abandoned = || envoy.metric(&["slidegate_abandoned_total"]);

    redis.process.signal("STOP");
    drop(send("alice", 2));
    eventually("Envoy sees them go", || abandoned() == 10);
    redis.process.signal("CONT");
    eventually("their charges are refunded", || redis.calls("zremrangebyscore") == 4);
    assert_eq!(used(&envoy, "alice")[0], 1);

    let held = send("bob", 12);
    eventually("four are held", || envoy.decisions("refused") == 6 && used(&envoy, "bob")[0] == 5);
    drop(held);
    eventually("those too", || abandoned() == 14 && used(&envoy, "bob")[0] == 1);
    assert_eq!(envoy.upstream.arrivals().len(), 2);
}

#[test]
fn a_request_that_envoy_redirects_is_charged_once_in_each_rule() {
    let redis = Redis::start();
    let policy = redis.section(EXACT)
        + "attributes: { user: { header: x-user-id } }
policies:
  - { id: all, rules: [{ segment: [user], limit: 3, period: 1h, refund_on: 5xx }] }
  - { id: old, match: { path: '/old/*' }, rules: [{ segment: [user], limit: 9, period: 1h, refund_on: 5xx }] }
  - { id: new, match: { path: /new }, rules: [{ segment: [user], limit: 9, period: 1h }] }";
    let follow_redirects = |bootstrap: &mut serde_json::Value| {
        let route = usual_route(bootstrap);
        route["route"]["internal_redirect_policy"] = json!({ "max_internal_redirects": 3 });
    };
    let envoy = EnvoyBuilder::new(&policy).edit(follow_redirects).start();
    let get = |status: u16| {
        let status = format!("X-Status: {status}");
        let response = envoy.curl("/old/old/new", &["-H", "X-User-Id: alice", "-H", &status]);
        (response.status, response.remaining())
    };
    assert_eq!(get(500), (500, 3));
    eventually("the last status refunds the first charges", || used(&envoy, "alice") == [0, 0, 1]);
    assert_eq!([200; 4].map(get), [(200, 2), (200, 1), (200, 0), (429, 0)]);
    assert_eq!((used(&envoy, "alice"), envoy.upstream.arrivals().len()), (vec![3, 3, 4], 4 * 3));
}

#[test]
fn the_reset_counts_from_when_the_response_is_sent() {
    let (_redis, envoy) = start(&per_user(9, "60s"));
    let asked = now();
    let reset = envoy.with_header("X-Delay: 3000").number("x-ratelimit-reset");
    assert!((60 - asked.elapsed().as_secs() - 1..=57).contains(&reset), "{reset}");
}
