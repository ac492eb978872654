//! Faults on real processes, under load. Every request is answered and the VM never traps, which
//! the support code checks for each test, and shared counting resumes within five seconds.

#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod envoy_changes;
mod pressure;
mod ring;
mod standalone;

use support::{Envoy, within};

const LIMIT: u64 = 1_000_000;
const RULES: &str = "attributes: { user: { header: x-user-id } }
policies: [{ id: api, rules: [{ segment: [user], limit: 1000000, period: 1m }] }]";

/// How much Redis has counted for a user, if it answers.
fn try_used(envoy: &Envoy, user: &str) -> Option<u64> {
    let status = envoy.policy.run(&format!("status user={user} --json"));
    status.succeeded.then(|| status.json()["counters"][0]["used"].as_u64().unwrap())
}

fn used(envoy: &Envoy, user: &str) -> u64 {
    try_used(envoy, user).unwrap()
}

#[track_caller]
fn assert_shared_counting_resumes(envoy: &Envoy, user: &str) {
    within(5, "a request is counted in Redis", || {
        let before = try_used(envoy, user);
        envoy.user(user);
        before.is_some() && try_used(envoy, user) > before
    });
}

#[track_caller]
fn assert_recovers(envoy: &Envoy, user: &str) {
    assert_shared_counting_resumes(envoy, user);
    within(10, "the degraded gauge clears", || envoy.metric(&["slidegate_degraded"]) == 0);
}
