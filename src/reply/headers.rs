//! `X-RateLimit-*`, and the IETF drafts' `RateLimit` and `RateLimit-Policy`.

use crate::algorithm::{Algorithm, Calendar, Quota, Reading};
use crate::config::{Config, HeaderSet, Reset};
use crate::policy::Check;
use crate::time::Timestamp;
use crate::verdict::{Decision, Verdict};

/// Keeps the IETF headers far below any proxy's limit on header size.
const MAX_ITEMS: usize = 16;

pub fn rate_limit_headers(
    config: &Config,
    verdict: &Verdict,
    mut set: impl FnMut(&'static str, &str),
) {
    let response = |check: &Check| config.policy_of(check.rule).map(|policy| &policy.response);
    let shows = |check: &Check, set| response(check).is_some_and(|it| it.headers.contains(&set));
    let is_refusal = verdict.decision == Decision::Refuse;
    let Some((check, reading)) =
        verdict.tightest(|it| is_refusal || shows(it, HeaderSet::XRateLimit))
    else {
        return ietf_headers(config, verdict, set);
    };
    // When the rule that refused is silent, the room in the others would mislead.
    let Some(response) = response(check).filter(|it| !it.headers.is_empty()) else { return };
    if response.headers.contains(&HeaderSet::XRateLimit) {
        let reset = match response.reset {
            Reset::Seconds => reading.reset,
            Reset::Epoch => (verdict.at + reading.reset).since(Timestamp::EPOCH),
        };
        let mut digits = itoa::Buffer::new();
        set("x-ratelimit-limit", digits.format(check.quota.limit));
        set("x-ratelimit-remaining", digits.format(check.quota.remaining(reading.used)));
        set("x-ratelimit-reset", digits.format(reset.whole_seconds()));
    }
    ietf_headers(config, verdict, set);
}

fn ietf_headers(config: &Config, verdict: &Verdict, mut set: impl FnMut(&'static str, &str)) {
    let with_names =
        |(check, reading): (_, _)| Some((check, reading, parameter_names(config, check)?));
    let mut items: Vec<(&Check, &Reading, _)> = verdict.readings().filter_map(with_names).collect();
    if items.is_empty() {
        return;
    }
    items.sort_by_key(|(check, reading, _)| {
        (!reading.refuses(), check.quota.remaining(reading.used))
    });
    items.truncate(MAX_ITEMS);
    items.sort_by_key(|(check, ..)| check.rule);

    let (mut policies, mut states) = (Vec::new(), Vec::new());
    for (Check { rule, quota, .. }, reading, (room, time)) in items {
        let name = config.rule_name(*rule);
        let window = window(quota).map(|seconds| format!(";w={seconds}")).unwrap_or_default();
        policies.push(format!("\"{name}\";q={}{window}", quota.limit));
        let (remaining, reset) = (quota.remaining(reading.used), reading.reset.whole_seconds());
        states.push(format!("\"{name}\";{room}={remaining};{time}={reset}"));
    }
    set("ratelimit-policy", &policies.join(", "));
    set("ratelimit", &states.join(", "));
}

fn parameter_names(config: &Config, check: &Check) -> Option<(char, char)> {
    config.policy_of(check.rule)?.response.headers.iter().find_map(|set| match set {
        HeaderSet::XRateLimit => None,
        HeaderSet::Ietf11 => Some(('r', 't')),
        HeaderSet::Ietf12 => Some(('a', 'w')),
    })
}

/// The parameter is optional and takes whole seconds, so it is left out where it would be false.
fn window(quota: &Quota) -> Option<u64> {
    let varies = matches!(quota.algorithm, Algorithm::Calendar(Calendar::Month | Calendar::Year));
    let is_exact = !varies && quota.limit > 0 && quota.period.0.is_multiple_of(1000);
    is_exact.then_some(quota.period.whole_seconds())
}
