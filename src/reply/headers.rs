//! `X-RateLimit-*`, and the IETF drafts' `RateLimit` and `RateLimit-Policy`.

use std::borrow::Cow;

use super::chain::Told;
use crate::algorithm::{Quota, Reading};
use crate::config::{Config, HeaderSet, Reset};
use crate::order::sort_by;
use crate::policy::Check;
use crate::time::Timestamp;
use crate::verdict::{Decision, Room, Verdict};

/// Keeps the IETF headers far below any proxy's limit on header size.
const MAX_ITEMS: usize = 16;

const NAMES: [&str; 3] = ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"];

pub type SetHeader<'a> = &'a mut dyn FnMut(Cow<'static, str>, &str);
/// Whether to write the set of headers that starts with this one.
type Claim<'a> = &'a mut dyn FnMut(&str, Room) -> bool;

/// `later` is unset unless the response has already passed another limiter.
pub fn rate_limit_headers(
    config: &Config,
    verdict: &Verdict,
    mut later: Option<&mut Told>,
    set: SetHeader,
) {
    let is_silent = |(check, _): (&Check, _)| {
        config.policy_of(check.rule).is_none_or(|policy| policy.response.headers.is_empty())
    };
    // When the rule that refused is silent, the room in the others would mislead.
    if verdict.decision == Decision::Refuse && verdict.tightest().is_some_and(is_silent) {
        return;
    }
    let claim: Claim = &mut |name, room| later.as_mut().is_none_or(|it| it.claim(name, room));
    x_headers(config, verdict, None, claim, set);
    let mut done = Vec::new();
    for suffix in verdict.checks.iter().filter_map(|check| suffix_of(config, check)) {
        if !done.contains(&suffix) {
            x_headers(config, verdict, Some(suffix), claim, set);
            done.push(suffix);
        }
    }
    ietf_headers(config, verdict, claim, set);
}

fn suffix_of<'a>(config: &'a Config, check: &Check) -> Option<&'a str> {
    config.rule(check.rule)?.header_suffix.as_deref()
}

/// Of the tightest among the rules that have this suffix, or none.
fn x_headers(
    config: &Config,
    verdict: &Verdict,
    suffix: Option<&str>,
    claim: Claim,
    set: SetHeader,
) -> Option<()> {
    let response = |check: &Check| {
        let response = &config.policy_of(check.rule)?.response;
        response.headers.contains(&HeaderSet::XRateLimit).then_some(response)
    };
    let (check, reading) = verdict.tightest_of(&|check, reading| {
        suffix_of(config, check) == suffix && (reading.refuses() || response(check).is_some())
    })?;
    let reset = reading.own_reset(&check.quota);
    let reset = match response(check)?.reset {
        Reset::Seconds => reset,
        Reset::Epoch => (verdict.at + reset).since(Timestamp::EPOCH),
    };
    let values =
        [reading.limit(&check.quota), reading.remaining(&check.quota), reset.whole_seconds()];
    let names = NAMES.map(|name| suffix.map_or(name.into(), |it| [name, "-", it].concat().into()));
    let [first, ..]: &[Cow<_>; 3] = &names;
    if claim(first, Room::of(&check.quota, reading)) {
        let headers = names.into_iter().zip(values);
        headers.for_each(|(name, value)| set(name, itoa::Buffer::new().format(value)));
    }
    Some(())
}

fn ietf_headers(config: &Config, verdict: &Verdict, claim: Claim, set: SetHeader) {
    let with_names =
        |(check, reading): (_, _)| Some((check, reading, parameter_names(config, check)?));
    let mut items: Vec<(&Check, &Reading, _)> = verdict.readings().filter_map(with_names).collect();
    let least = items.iter().map(|(check, reading, _)| Room::of(&check.quota, reading)).min();
    if !least.is_some_and(|room| claim("ratelimit-policy", room)) {
        return;
    }
    let room = |(check, it, _): &(&Check, &Reading, _)| (!it.refuses(), it.remaining(&check.quota));
    sort_by(&mut items, |one, other| room(one).cmp(&room(other)));
    items.truncate(MAX_ITEMS);
    sort_by(&mut items, |(one, ..), (other, ..)| one.rule.cmp(&other.rule));

    let (mut policies, mut states) = (Vec::new(), Vec::new());
    for (check, reading, (room, time)) in items {
        let (name, quota) = (config.rule_name(check.rule), &check.stated_quota());
        let window = match window(quota) {
            _ if quota.is_in_flight() => r#";qu="concurrent-requests""#.to_owned(),
            seconds => seconds.map(|seconds| format!(";w={seconds}")).unwrap_or_default(),
        };
        policies.push(format!("\"{name}\";q={}{window}", reading.limit(quota)));
        let (remaining, reset) =
            (reading.remaining(quota), reading.own_reset(quota).whole_seconds());
        states.push(format!("\"{name}\";{room}={remaining};{time}={reset}"));
    }
    set("ratelimit-policy".into(), &policies.join(", "));
    set("ratelimit".into(), &states.join(", "));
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
    let varies = quota.calendar().is_some_and(|calendar| !calendar.is_even());
    let is_exact = !varies && quota.limit > 0 && quota.period.0.is_multiple_of(1000);
    is_exact.then_some(quota.period.whole_seconds())
}
