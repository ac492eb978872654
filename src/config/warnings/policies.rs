//! Warnings about a policy.

use super::patterns::{all_pass, exclude_attribute, of_matcher};
use crate::canonical::path;
use crate::config::attribute::AttributeId;
use crate::config::matcher::{Condition, Test};
use crate::config::policy::Policy;
use crate::config::validated::Config;

pub fn warnings(config: &Config, policy: &Policy) -> Vec<String> {
    let exceptions = || policy.except.alternatives.iter().chain(&config.except.alternatives);
    let is_excepted = |matched: &Vec<Condition>| {
        exceptions().any(|except| except.iter().all(|it| covers(config, it, matched)))
    };
    let body = policy.response.body.as_ref().filter(|_| !policy.is_shadow());
    let alternatives = || policy.matches.alternatives.iter();
    let found = [
        alternatives()
            .all(is_excepted)
            .then(|| "never applies, since an `except` holds for all that it matches".to_owned()),
        alternatives().all(|it| contradicts_itself(config, it)).then(|| {
            "never applies, since `match` has a path that its attribute's templates do not fit"
                .to_owned()
        }),
        alternatives()
            .all(|it| is_only_quota_path(config, it))
            .then(|| "matches only `quota_path`, where no rule applies to GET".to_owned()),
        (policy.body_attributes.first())
            .filter(|_| alternatives().any(|it| takes_every_request(config, it)))
            .map(|id| {
                let name = config.attributes.name(*id);
                format!("reads the body of every request for `{name}`, so large, compressed and multipart uploads are refused; add a `path` to `match`")
            }),
        (policy.has_own_on_error && config.redis.is_none())
            .then(|| "`on_error` does nothing without a `redis` section".to_owned()),
        (policy.has_own_response && policy.is_shadow())
            .then(|| "`response` does nothing in a shadow policy".to_owned()),
        body.and_then(|body| body.problem()).map(|problem| format!("in `body`, {problem}")),
    ];
    let of_patterns = [&policy.matches, &policy.except].map(|it| of_matcher(config, it));
    found.into_iter().flatten().chain(of_patterns.into_iter().flatten()).collect()
}

/// Whether these conditions can be decided only once the body is read, whatever the endpoint.
fn takes_every_request(config: &Config, conditions: &[Condition]) -> bool {
    // Only a few methods have a body, so a method narrows nothing.
    conditions.iter().all(|it| {
        it.attribute == AttributeId::METHOD
            || config.attributes.is_of_body(it.attribute)
            || covers(config, it, &[])
    })
}

fn contradicts_itself(config: &Config, conditions: &[Condition]) -> bool {
    conditions.iter().any(|it| exclude_attribute(conditions, it.attribute, &config.attributes))
}

fn is_only_quota_path(config: &Config, conditions: &[Condition]) -> bool {
    let is_quota_path = |written: &String| Some(path(written.as_bytes())) == config.quota_path;
    matches!(conditions, [Condition { attribute: AttributeId::PATH, test: Test::Text(it) }]
        if it.written.iter().all(is_quota_path))
}

/// Whether a condition of an `except` holds whenever all of `matched` do.
fn covers(config: &Config, except: &Condition, matched: &[Condition]) -> bool {
    let (id, table) = (except.attribute, &config.attributes);
    match (&except.test, matched.iter().find(|it| it.attribute == id).map(|it| &it.test)) {
        (Test::Networks(wide), Some(Test::Networks(narrow))) => {
            narrow.iter().all(|narrow| wide.iter().any(|wide| wide.contains(narrow)))
        }
        (Test::Text(wide), Some(Test::Text(narrow))) => narrow.written.iter().all(|written| {
            wide.written.contains(written) || all_pass(written, id, table, |it| wide.matches(it))
        }),
        // Every request has these two.
        (Test::Text(wide), None) if id == AttributeId::PATH || id == AttributeId::METHOD => {
            let any = if id == AttributeId::PATH { "/*" } else { "*" };
            all_pass(any, id, table, |it| wide.matches(it))
        }
        _ => false,
    }
}
