//! What is valid, but probably not what was meant.

use super::amounts::{Amount, Cost, Limit, Period};
use super::attribute::{AttributeId, Origin, Source};
use super::client_ip::Trust;
use super::dynamic::Dynamic;
use super::matcher::{Condition, Matcher, Test};
use super::patterns::Subject;
use super::redis::OnError;
use super::rule::{Rule, Shape};
use super::validated::Config;
use crate::algorithm::MAX_DELAY;
use crate::time::Millis;

/// Above this period, counting apart in each Envoy gives away a noticeable amount.
const LONG_PERIOD: Millis = Millis::seconds(3600);

const RUN_AS_GET: &str = "which most servers run as GET; add HEAD";

pub fn warnings(config: &Config) -> Vec<String> {
    let mut found = Vec::new();
    if config.policies.is_empty() {
        found.push("policies: is empty, so nothing is limited".to_owned());
    }
    found.extend(client_ip(config).map(|text| format!("client_ip: {text}")));
    for (_, attribute) in config.attributes.iter() {
        let text = origin(config, &attribute.origin, attribute.secret);
        found.extend(text.map(|text| format!("attributes.{}: {text}", attribute.name)));
    }
    for policy in config.policies.iter().filter(|policy| misses_head(&policy.matches)) {
        found.push(format!("policy {}: `match` lists GET and not HEAD, {RUN_AS_GET}", policy.id));
    }
    for rule in &config.rules {
        let texts = [
            long_quota(config, rule),
            chosen_by_client(config, rule),
            unusable(rule),
            case_misses_head(rule),
        ];
        found.extend(texts.into_iter().flatten().map(|text| format!("rule {}: {text}", rule.name)));
    }
    found
}

fn client_ip(config: &Config) -> Option<&'static str> {
    match &config.client_ip.trust {
        Trust::Nobody if !config.client_ip.has_usual_header() => {
            Some("`header` is not read without trusted_proxies or trusted_hops")
        }
        Trust::Proxies(networks) if networks.iter().any(|network| network.prefix_len() == 0) => {
            Some("trusted_proxies covers every address, so any client can choose its own IP")
        }
        _ => None,
    }
}

fn origin(config: &Config, origin: &Origin, secret: bool) -> Option<&'static str> {
    let is_credential = |source: &Source| matches!(source, Source::Header(name) if name == "authorization" || name.ends_with("api-key"));
    match origin {
        Origin::Redis(_) if config.redis.is_none() => {
            Some("never has a value, because there is no `redis` section")
        }
        Origin::Request(sources)
            if sources.iter().any(Source::is_set_by_client)
                && !sources.iter().all(Source::is_set_by_client) =>
        {
            Some(
                "falls back from a verified source to one that clients set, so they can pose as anybody",
            )
        }
        Origin::Request(sources) if !secret && sources.iter().any(is_credential) => {
            Some("looks like a credential; add `secret: true` to keep it out of Redis and the logs")
        }
        _ => None,
    }
}

/// Whether some alternative takes GET, and none that tests the method takes HEAD.
fn misses_head(matcher: &Matcher) -> bool {
    let takes = |method: &[u8]| {
        let mut conditions = matcher.alternatives.iter().flatten();
        conditions.any(|Condition { attribute, test }| {
            matches!(test, Test::Text(patterns)
                if *attribute == AttributeId::METHOD && patterns.matches(&Subject::new(method.into())))
        })
    };
    takes(b"GET") && !takes(b"HEAD")
}

fn case_misses_head(rule: &Rule) -> Option<String> {
    fn misses<T: Amount>(amount: &Dynamic<T>) -> bool {
        amount.parts().into_iter().any(|part| {
            matches!(part, Dynamic::By { attribute: AttributeId::METHOD, cases, .. }
                if cases.contains_key(&b"GET"[..]) && !cases.contains_key(&b"HEAD"[..]))
        })
    }
    let in_shape = match &rule.shape {
        Shape::SlidingWindow { period } => misses(period),
        Shape::TokenBucket { burst, .. } => burst.as_ref().is_some_and(misses),
        _ => false,
    };
    (in_shape || misses(&rule.limit) || misses(&rule.cost))
        .then(|| format!("`cases` has GET and not HEAD, {RUN_AS_GET}"))
}

fn constants<T: Amount>(amount: &Dynamic<T>) -> impl Iterator<Item = T> {
    amount.parts().into_iter().filter_map(Dynamic::constant)
}

fn long_quota(config: &Config, rule: &Rule) -> Option<String> {
    let longest = match &rule.shape {
        Shape::SlidingWindow { period } => constants(period).map(|Period(length)| length).max()?,
        Shape::Calendar(unit) => unit.longest(),
        Shape::FixedWindow { period }
        | Shape::TokenBucket { period, .. }
        | Shape::LeakyBucket { period, .. } => period.0,
    };
    let policy = config.policy(rule.policy)?;
    if longest < LONG_PERIOD || policy.on_error != OnError::Local || policy.is_shadow() {
        return None;
    }
    Some(match config.redis {
        Some(_) => {
            "under `on_error: local` each Envoy can grant what is left of this long quota while \
             Redis fails; set `on_error: deny` on the policy if it must hold"
                .to_owned()
        }
        None => "without Redis this long quota starts afresh whenever Envoy restarts".to_owned(),
    })
}

fn chosen_by_client(config: &Config, rule: &Rule) -> Option<String> {
    let is_set_by_client = |id: &AttributeId| match config.attributes.get(*id).map(|it| &it.origin)
    {
        Some(Origin::Request(sources)) => sources.iter().any(Source::is_set_by_client),
        _ => false,
    };
    // Choosing by the counter's own identity gives nothing that the identity does not.
    let mut others = rule.quota_attributes().into_iter().filter(|id| !rule.segment.contains(id));
    let name = config.attributes.name(others.find(is_set_by_client)?);
    Some(format!(
        "`{name}` sets the limit, and clients can send it unless a proxy in front replaces it"
    ))
}

fn unusable(rule: &Rule) -> Option<String> {
    let Limit::Of(limit @ 1..) = rule.limit.constant()? else { return None };
    let capacity = match &rule.shape {
        Shape::TokenBucket { burst: Some(burst), .. } => burst.constant()?.0,
        Shape::LeakyBucket { period, queue } => {
            let (queue, reachable) = (queue.unwrap_or(limit), MAX_DELAY.0 * limit / period.0.0);
            if queue > reachable {
                return Some(format!(
                    "no request is held above 60s, so at most {reachable} can wait"
                ));
            }
            queue + 1
        }
        _ => limit,
    };
    let Cost(cost) = constants(&rule.cost).max()?;
    (cost > capacity).then(|| format!("a cost of {cost} can never fit in {capacity}"))
}
