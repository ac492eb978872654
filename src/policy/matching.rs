//! Whether a policy applies to a request.

use super::trace::{Miss, Step, Trace};
use crate::config::{AttributeId, Condition, Matcher, Policy, PolicyId, Test};
use crate::request::Attributes;

/// Whether a condition holds, for each form of the path if it is about that, and otherwise once.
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

/// A path must hold in every form, or `/admin/../healthz` would borrow the exemption of `/healthz`.
fn excepts(condition: &Condition, attributes: &Attributes) -> bool {
    holds_by_form(condition, attributes).all(|holds| holds)
}

/// The first alternative of an `except` that holds.
fn exception<'a>(except: &'a Matcher, attributes: &Attributes) -> Option<&'a [Condition]> {
    let holds = |conditions: &&Vec<Condition>| conditions.iter().all(|it| excepts(it, attributes));
    except.alternatives.iter().find(holds).map(Vec::as_slice)
}

/// An alternative of the top-level `except`, if one holds under every reading.
pub fn exemption<'a>(attributes: &Attributes<'a>) -> Option<&'a [Condition]> {
    let (except, mut found, mut holds) = (&attributes.config.except, None, true);
    let readings = attributes.each_reading(&mut || {
        found = exception(except, attributes);
        holds &= found.is_some();
    });
    found.filter(|_| holds && readings.is_ok())
}

/// For each alternative of a `match`, the attribute of its first condition that fails, or nothing if
/// that alternative holds. Conditions on `assumed` attributes hold.
fn failures(
    matcher: &Matcher,
    attributes: &Attributes,
    assumed: &dyn Fn(AttributeId) -> bool,
) -> impl Iterator<Item = Option<AttributeId>> {
    matcher.alternatives.iter().map(move |conditions| {
        let fails = |it: &&Condition| !assumed(it.attribute) && !matches(it, attributes);
        conditions.iter().find(fails).map(|it| it.attribute)
    })
}

/// Whether the policy matches and has no exception. Its `match` takes `assumed` attributes to fit.
pub fn applies(
    id: PolicyId,
    policy: &Policy,
    attributes: &Attributes,
    assumed: &dyn Fn(AttributeId) -> bool,
    trace: &mut Trace,
) -> bool {
    let failed = || failures(&policy.matches, attributes, assumed);
    if failed().all(|failure| failure.is_some()) {
        trace.add(|| Step::Skipped(id, Miss::Unmatched(failed().flatten().collect())));
        return false;
    }
    let exception = exception(&policy.except, attributes);
    trace.add(|| match exception {
        Some(conditions) => Step::Skipped(id, Miss::Excepted(named(conditions))),
        None => Step::Applied(id),
    });
    exception.is_none()
}

/// False only if it applies under no reading, whatever the `unknown` attributes turn out to be.
pub fn may_apply(
    policy: &Policy,
    attributes: &Attributes,
    unknown: &dyn Fn(AttributeId) -> bool,
) -> bool {
    let assumed = |id| unknown(id) || attributes.is_ambiguous(id);
    let is_sure =
        |it: &Condition| !attributes.is_ambiguous(it.attribute) && excepts(it, attributes);
    failures(&policy.matches, attributes, &assumed).any(|failure| failure.is_none())
        && !policy.except.alternatives.iter().any(|conditions| conditions.iter().all(is_sure))
}

pub fn named(conditions: &[Condition]) -> Vec<AttributeId> {
    conditions.iter().map(|condition| condition.attribute).collect()
}
