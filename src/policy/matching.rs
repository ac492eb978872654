//! Whether a policy applies to a request.

use crate::canonical::path_as_sent;
use crate::config::{AttributeId, Condition, Matcher, Policy, Test};
use crate::request::Attributes;

/// Why a policy does not apply.
#[derive(Debug, PartialEq)]
pub enum Miss {
    /// For each alternative of `match`, an attribute that has none of the listed values.
    Unmatched(Vec<AttributeId>),
    /// The attributes of the policy's exception that holds.
    Excepted(Vec<AttributeId>),
    /// The attributes of the top-level exception that holds.
    Exempt(Vec<AttributeId>),
}

fn holds(condition: &Condition, attributes: &Attributes) -> bool {
    match &condition.test {
        Test::Networks(networks) => {
            attributes.ip().is_some_and(|ip| networks.iter().any(|network| network.contains(&ip)))
        }
        Test::Text(patterns) => {
            attributes.value(condition.attribute).is_some_and(|value| patterns.matches(value))
        }
    }
}

/// Nothing unless the condition is on the path.
fn holds_as_sent(condition: &Condition, attributes: &Attributes) -> Option<bool> {
    match &condition.test {
        Test::Text(patterns) if condition.attribute == AttributeId::PATH => {
            Some(patterns.matches(&path_as_sent(attributes.target())))
        }
        _ => None,
    }
}

/// Many servers take `/api/..%2F..%2Fx` for a name under `/api`, so it must match `/api/*` too.
pub fn has_encoded_slash(attributes: &Attributes) -> bool {
    attributes.target().windows(3).any(|bytes| bytes.eq_ignore_ascii_case(b"%2f"))
}

fn matches(condition: &Condition, attributes: &Attributes) -> bool {
    holds(condition, attributes)
        || (condition.attribute == AttributeId::PATH
            && has_encoded_slash(attributes)
            && holds_as_sent(condition, attributes) == Some(true))
}

/// The first alternative of an `except` that holds.
pub fn exception<'a>(except: &'a Matcher, attributes: &Attributes) -> Option<&'a Vec<Condition>> {
    let excepts =
        |it: &Condition| holds(it, attributes) && holds_as_sent(it, attributes) != Some(false);
    except.alternatives.iter().find(|conditions| conditions.iter().all(excepts))
}

/// Whether the policy matches and has no exception, with `assumed` conditions of `match` holding.
pub fn applies(
    policy: &Policy,
    attributes: &Attributes,
    assumed: impl Fn(AttributeId) -> bool,
) -> bool {
    let passes = |it: &Condition| assumed(it.attribute) || matches(it, attributes);
    policy.matches.alternatives.iter().any(|conditions| conditions.iter().all(passes))
        && exception(&policy.except, attributes).is_none()
}

/// The reason that a policy does not apply, if it does not.
pub fn miss(policy: &Policy, attributes: &Attributes) -> Option<Miss> {
    let named = |conditions: &Vec<Condition>| conditions.iter().map(|it| it.attribute).collect();
    let failing = |conditions: &Vec<Condition>| {
        conditions.iter().find(|it| !matches(it, attributes)).map(|it| it.attribute)
    };
    (exception(&attributes.config.except, attributes).map(named).map(Miss::Exempt))
        .or_else(|| {
            policy
                .matches
                .alternatives
                .iter()
                .map(failing)
                .collect::<Option<_>>()
                .map(Miss::Unmatched)
        })
        .or_else(|| exception(&policy.except, attributes).map(named).map(Miss::Excepted))
}
