//! Whether a policy applies to a request.

use crate::canonical::path_as_sent;
use crate::config::{AttributeId, Condition, Matcher, Test};
use crate::request::Attributes;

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

/// The first alternative of an `except` that holds. A path must hold both as it was sent and in its
/// clean form, or `/admin/../healthz` would borrow the exemption of `/healthz`.
pub fn exception<'a>(except: &'a Matcher, attributes: &Attributes) -> Option<&'a [Condition]> {
    let excepts =
        |it: &Condition| holds(it, attributes) && holds_as_sent(it, attributes) != Some(false);
    except.alternatives.iter().find(|conditions| conditions.iter().all(excepts)).map(Vec::as_slice)
}

/// For each alternative of a `match`, the attribute of its first condition that fails, or nothing if
/// that alternative holds. Conditions on `assumed` attributes hold.
pub fn failures(
    matcher: &Matcher,
    attributes: &Attributes,
    assumed: impl Fn(AttributeId) -> bool,
) -> impl Iterator<Item = Option<AttributeId>> {
    matcher.alternatives.iter().map(move |conditions| {
        let fails = |it: &&Condition| !assumed(it.attribute) && !matches(it, attributes);
        conditions.iter().find(fails).map(|it| it.attribute)
    })
}
