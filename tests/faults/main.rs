//! Faults on real processes, under a load that exceeds its limits.
//!
//! Every request is answered and the VM never traps, which the support code checks for each test.
//! What was admitted is compared with what Redis has counted, and shared counting resumes within
//! five seconds.

#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod discovery;
mod envoy_changes;
mod exact;
mod failover;
mod fairness;
mod in_flight;
mod memory;
mod native;
mod network;
mod overload;
mod pressure;
mod ring;
mod standalone;
mod top;
mod watch;

use support::{Envoy, Tally, flood, within};

/// How much Redis has counted for a user, if it answers.
fn try_used(envoy: &Envoy, user: &str) -> Option<u64> {
    let status = envoy.policy.run(&format!("status user={user} --json"));
    let used = |counter: &serde_json::Value| counter["used"].as_u64().unwrap();
    status.succeeded.then(|| status.json()["counters"].as_array().unwrap().iter().map(used).sum())
}

fn used(envoy: &Envoy, user: &str) -> u64 {
    try_used(envoy, user).unwrap()
}

/// How many of these requests are admitted. The others must be refused.
#[track_caller]
fn admitted(envoy: &Envoy, user: &str, requests: usize) -> u64 {
    let tally: Tally = flood(&[envoy], requests.min(8), requests, user);
    assert!(tally.keys().all(|status| [200, 429].contains(status)), "{user}: {tally:?}");
    tally.get(&200).map_or(0, |count| *count as u64)
}

/// `user` must be a strict one, which only Redis admits.
#[track_caller]
fn assert_recovers(envoy: &Envoy, user: &str) {
    within(5, "a request is counted in Redis", || envoy.user(user).status == 200);
    assert!(used(envoy, user) > 0);
    within(10, "the degraded gauge clears", || envoy.metric(&["slidegate_degraded"]) == 0);
}
