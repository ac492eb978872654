//! What the release stored in Redis is read whole.

use crate::support::*;
use crate::{RULES, envoy_of, per_user, policies};

fn spend(envoy: &Envoy, rule: &str, cost: u64) -> Response {
    let headers = format!("x-user-id: alice\r\nx-rule: {rule}\r\nx-cost: {cost}\r\n");
    Client::new(envoy.port).request("GET /", headers.as_bytes())
}

#[test]
fn counters_of_every_algorithm_go_on_from_where_the_release_left_them() {
    let redis = Redis::start();
    let rules = RULES.map(|(name, rule)| (name, format!("{rule}, cost: {{ from: cost }}")));
    let policy = redis.section(EXACT) + &policies(rules);
    let [old, new] = [Build::Release, Build::Current].map(|build| envoy_of(build, &policy));
    for (rule, _) in RULES {
        // A leaky bucket would hold a second request for days.
        let costs: &[u64] = if rule == "leaky" { &[7] } else { &[1, 2, 4] };
        costs.iter().for_each(|cost| assert_eq!(spend(&old, rule, *cost).status, 200, "{rule}"));
    }
    let keys = redis.keys();

    let status = new.policy.run("status user=alice --json").json();
    let used: Vec<_> =
        status["counters"].as_array().unwrap().iter().map(|it| &it["used"]).collect();
    assert_eq!(used, [7; RULES.len()]);

    for (rule, _) in RULES {
        // Equal waits show that the times of the charges are read too, and not only their sum.
        let began = now();
        let [then, today] = [&old, &new].map(|envoy| spend(envoy, rule, 4));
        assert_eq!([then.status, today.status], [429; 2], "{rule}");
        let difference = then.number("retry-after").abs_diff(today.number("retry-after"));
        assert!(difference <= began.elapsed().as_secs() + 1, "{rule}: {then:?} {today:?}");
        if rule != "leaky" {
            let last = spend(&new, rule, 3);
            assert_eq!((last.status, last.remaining()), (200, 0), "{rule}");
            assert_eq!(spend(&old, rule, 1).status, 429, "{rule}, after a rollback");
        }
    }
    assert_eq!(redis.keys(), keys);
}

#[test]
fn the_release_finds_its_counts_after_today_has_met_them_with_other_periods_and_refilled_a_bucket()
{
    let redis = Redis::start();
    let policy = |fixed: &str, bucket: &str| {
        let rules = [
            ("fixed", format!("algorithm: fixed_window, limit: 10, period: {fixed}")),
            ("token", format!("algorithm: token_bucket, burst: 10, limit: 1, period: {bucket}")),
        ];
        let rules = rules.map(|(name, rule)| (name, rule + ", cost: { from: cost }"));
        redis.section(EXACT) + &policies(rules)
    };
    let old = envoy_of(Build::Release, &policy("30d", "1d"));
    let new = envoy_of(Build::Current, &policy("1ms", "1s"));
    assert_eq!(["fixed", "token"].map(|rule| spend(&old, rule, 7).remaining()), [3, 3]);
    sleep(5);
    assert_eq!(spend(&new, "fixed", 2).remaining(), 8);
    assert_eq!(spend(&old, "fixed", 1).remaining(), 0);
    eventually("a token has refilled", || spend(&new, "token", 4).status == 200);
    let refused = spend(&old, "token", 10);
    assert!(refused.status == 429 && refused.remaining() < 10, "{refused:?}");
}

#[test]
fn a_window_of_merged_entries_is_read_whole() {
    let redis = Redis::start();
    let policy = redis.section(EXACT) + &per_user(1000);
    let [old, new] = [Build::Release, Build::Current].map(|build| envoy_of(build, &policy));
    assert_eq!(flood(&[&old], 20, 700, "alice"), [(200, 700)].into());
    assert_eq!(flood(&[&new], 20, 700, "alice"), [(200, 300), (429, 400)].into());
}

#[test]
fn every_kind_of_client_has_the_key_that_it_had() {
    let policy = |redis: &Redis| {
        redis.section(EXACT)
            + "client_ip: { trusted_hops: 1 }
attributes: { user: { header: x-user-id }, key: { header: x-key, secret: true } }
policies:
  - id: api
    rules:
      - { segment: [user], limit: 9, period: 1d }
      - { segment: [key, ip], limit: 9, period: 1d, on_missing: shared }
      - { segment: [user, path, host], limit: 9, period: 1d }
      - { segment: [], limit: 9, period: 1d }"
    };
    let keys = [Build::Release, Build::Current].map(|build| {
        let redis = Redis::start();
        let envoy = envoy_of(build, &policy(&redis));
        let (long_user, long_path) = (format!("X-User-Id: {}", "é".repeat(30)), "/A".repeat(40));
        for header in
            ["X-User-Id: a,{b}", "X-Key: s3cret", "X-Forwarded-For: 2001:db8::1", &long_user]
        {
            assert_eq!(envoy.curl(&long_path, &["-H", header]).status, 200);
        }
        redis.keys()
    });
    assert_eq!(keys[0], keys[1]);
    assert_eq!(keys[0].len(), 12);
}
