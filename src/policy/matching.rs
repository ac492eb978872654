//! Whether a policy applies to a request.

use crate::config::{AttributeId, Condition, Matcher, Test};
use crate::request::Attributes;

/// Whether a condition holds, for each way in which a server may read the request. Only a path has
/// more than one.
fn holds_by_form(condition: &Condition, attributes: &Attributes) -> impl Iterator<Item = bool> {
    let (holds, patterns) = match &condition.test {
        Test::Networks(networks) => {
            (attributes.ip().is_some_and(|ip| networks.iter().any(|it| it.contains(&ip))), None)
        }
        Test::Text(patterns) => {
            let subject = attributes.subject(condition.attribute);
            (subject.is_some_and(|it| patterns.matches(it)), Some(patterns))
        }
    };
    let on_path = patterns.filter(|_| condition.attribute == AttributeId::PATH).into_iter();
    let others =
        on_path.flat_map(|it| attributes.other_paths().iter().map(|(_, path)| it.matches(path)));
    std::iter::once(holds).chain(others)
}

/// Many servers take `/api/%2e%2e/x` for a name under `/api`, so it must match `/api/*` too.
fn matches(condition: &Condition, attributes: &Attributes) -> bool {
    holds_by_form(condition, attributes).any(|holds| holds)
}

/// The first alternative of an `except` that holds. A path must hold in every form, or
/// `/admin/../healthz` would borrow the exemption of `/healthz`.
pub fn exception<'a>(except: &'a Matcher, attributes: &Attributes) -> Option<&'a [Condition]> {
    let excepts = |it: &Condition| holds_by_form(it, attributes).all(|holds| holds);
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
