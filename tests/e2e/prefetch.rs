//! Permits that are taken ahead, on two Envoys that share a limit.

use std::time::{Duration, Instant};

use crate::rules;
use crate::support::*;

fn used(envoy: &Envoy, user: &str) -> u64 {
    let status = envoy.policy.run(&format!("status user={user} --json")).json();
    status["counters"][0]["used"].as_u64().unwrap()
}

/// Whatever a worker's clock has done since, a lease that was taken before this has lapsed.
fn outlast_leases() {
    sleep(1000);
}

#[test]
fn in_every_mode_a_burst_saves_calls_and_leaves_the_whole_limit_usable() {
    let policy = rules(
        "{ segment: [user], limit: 6000, period: 1h, prefetch: true },
         { segment: [], limit: 100000, period: 1h, algorithm: fixed_window, prefetch: true }",
    );
    for store in [Store::standalone, Store::cluster, Store::ring].map(|start| start()) {
        let envoys = store.envoys(&policy, answer_in_envoy);
        let both = [&envoys[0], &envoys[1]];
        assert_eq!(flood(&both, 2, 3000, "alice"), [(200, 3000)].into());
        assert!(store.scripts_run() < 600, "{} scripts", store.scripts_run());
        eventually("what is left is given back", || used(both[0], "alice") == 3000);

        let early = flood(&both, 20, 4000, "alice")[&200];
        eventually("that too", || used(both[0], "alice") == 3000 + early as u64);
        outlast_leases();
        let late = flood(&both[..1], 1, 3000, "alice").get(&200).copied().unwrap_or(0);
        assert_eq!(early + late, 3000);
    }
}

/// For each request that passed: a time before that, and one after.
fn keep_asking(port: u16, until: Instant) -> Vec<(Instant, Instant)> {
    let (mut client, mut passed) = (Client::new(port), Vec::new());
    while now() < until {
        let sent = now();
        match client.request("GET /", b"x-user-id: alice\r\n").status {
            200 => passed.push((sent, now())),
            status => assert!([429, 503].contains(&status)),
        }
        sleep(1);
    }
    passed
}

#[test]
fn no_span_of_one_period_lets_more_than_the_limit_through_though_an_envoy_stalls() {
    const LIMIT: usize = 600;
    const PERIOD: Duration = Duration::from_secs(3);
    let policy = rules("{ segment: [user], limit: 600, period: 3s, prefetch: true }");
    let store = Store::standalone();
    let envoys = store.envoys(&policy, answer_in_envoy);
    let until = now() + 3 * PERIOD;
    let ports = [0, 0, 1, 1].map(|it| envoys[it].port);
    let clients = ports.map(|port| std::thread::spawn(move || keep_asking(port, until)));
    // It stops with permits in hand, and wakes when the other has taken their successors.
    sleep(100);
    envoys[1].process.signal("STOP");
    sleep(4000);
    envoys[1].process.signal("CONT");

    let passed: Vec<_> = clients.into_iter().flat_map(|it| it.join().unwrap()).collect();
    assert!(passed.len() > LIMIT && envoys[0].decisions("refused") > 0);
    for (start, _) in &passed {
        let within = passed.iter().filter(|(sent, seen)| sent >= start && *seen < *start + PERIOD);
        assert!(within.count() <= LIMIT);
    }
}

#[test]
fn a_client_is_banned_only_once_it_is_over_its_limit() {
    let policy = rules("{ segment: [user], limit: 2000, period: 1h, prefetch: true, ban: 1h }");
    let store = Store::standalone();
    let envoys = store.envoys(&policy, answer_in_envoy);
    // Permits that the first had taken ahead would be missing from the second.
    assert_eq!(flood(&[&envoys[0]], 1, 1000, "alice"), [(200, 1000)].into());
    assert_eq!(flood(&[&envoys[1]], 1, 1001, "alice"), [(200, 1000), (429, 1)].into());
    assert!(store.keys().iter().any(|key| key.ends_with(":ban")));
}

#[test]
fn a_reset_reaches_an_envoy_that_holds_permits_within_a_second() {
    let policy = rules("{ segment: [user], limit: 5000, period: 1h, prefetch: true }");
    let (_redis, holder) = &crate::start(&policy);
    assert_eq!(flood(&[holder], 1, 300, "bob"), [(200, 300)].into());
    holder.policy.run("reset user=bob").ok();
    outlast_leases();
    assert_eq!(holder.user("bob").remaining(), 4999);
}

#[test]
fn clients_and_operators_see_the_period_that_the_policy_states() {
    let policy = rules("{ segment: [user], limit: 100, period: 10s, prefetch: true }");
    let (_redis, envoy) = crate::start(&(policy + "response: { headers: [ietf-11] }"));
    assert_eq!(envoy.user("alice").header("ratelimit-policy"), Some("\"api.user\";q=100;w=10"));
    assert_contains(&envoy.policy.run("explain / -H x-user-id:alice").ok(), "100 per 10s");
    assert_contains(&envoy.policy.run("check").ok(), "10s, prefetch");
    let status = envoy.policy.run("status user=alice").ok();
    assert_contains(&status, "100 per 10s");
    assert_contains(&status, "api.user counts as used what Envoys have taken ahead");
}
