//! Today's build against the latest release, which `make test-compatibility` builds from the history.

#[path = "../support/mod.rs"]
mod support;

mod commands;
mod counters;
mod envoys;
mod failed_vm;
mod istio;
mod library;
mod migration;

use support::{Build, Envoy, EnvoyBuilder};

/// A rule for each kind of counter, which `X-Rule` picks. All allow 10 at once, and none
/// gives a permit back while a test runs.
const RULES: [(&str, &str); 5] = [
    ("sliding", "limit: 10, period: 1d"),
    ("fixed", "algorithm: fixed_window, limit: 10, period: 1d"),
    ("calendar", "limit: 10, calendar: year"),
    ("token", "algorithm: token_bucket, limit: 1, period: 1d, burst: 10"),
    ("leaky", "algorithm: leaky_bucket, limit: 1, period: 1d, queue: 9"),
];

fn policies<Rule: std::fmt::Display>(
    rules: impl IntoIterator<Item = (&'static str, Rule)>,
) -> String {
    let policy = |(name, rule)| {
        format!(
            "  - {{ id: {name}, match: {{ rule: {name} }}, rules: [{{ segment: [user], {rule} }}] }}\n"
        )
    };
    let attributes = "attributes: { user: { header: x-user-id }, cost: { header: x-cost }, rule: { header: x-rule } }";
    format!("{attributes}\npolicies:\n{}", rules.into_iter().map(policy).collect::<String>())
}

fn per_user(limit: u64) -> String {
    format!(
        "attributes: {{ user: {{ header: x-user-id }} }}
policies: [{{ id: api, rules: [{{ segment: [user], limit: {limit}, period: 1d }}] }}]"
    )
}

fn envoy_of(build: Build, policy: &str) -> Envoy {
    EnvoyBuilder::mixed(build, build, policy).workers(2).start()
}
