//! Whether a policy applies to a request.

use crate::config::{AttributeId, EntryId, Matcher, Policy, earliest};
use crate::request::Attributes;

/// The first entry, from this one on, that lists the attribute's value. Of a path, the clean form.
fn seek_value(id: AttributeId, from: EntryId, attributes: &Attributes) -> Option<EntryId> {
    let listed = attributes.config.attributes.listed(id);
    match id {
        AttributeId::IP => listed.seek_network(attributes.ip()?.into(), from),
        _ => listed.seek(attributes.subject(id)?, from),
    }
}

/// Many servers take `/api/%2e%2e/x` for a name under `/api`, so it must match `/api/*` too.
pub fn seek_match(id: AttributeId, from: EntryId, attributes: &Attributes) -> Option<EntryId> {
    let mut first = seek_value(id, from, attributes);
    if id == AttributeId::PATH && first != Some(from) {
        for (_, path) in attributes.other_paths() {
            first = earliest(first, attributes.config.attributes.listed(id).seek(path, from));
        }
    }
    first
}

/// A path must hold in every form, or `/admin/../healthz` would borrow the exemption of `/healthz`.
fn seek_exception(id: AttributeId, from: EntryId, attributes: &Attributes) -> Option<EntryId> {
    let mut first = seek_value(id, from, attributes)?;
    if id == AttributeId::PATH && first == from {
        for (_, path) in attributes.other_paths() {
            first = attributes.config.attributes.listed(id).seek(path, first)?;
        }
    }
    Some(first)
}

/// The attributes in the first alternative of an `except` that holds.
pub fn exception<'a>(except: &'a Matcher, attributes: &Attributes) -> Option<&'a [AttributeId]> {
    except.find(&|id, from| seek_exception(id, from, attributes)).map(|it| it.attributes)
}

/// The attributes in an alternative of the top-level `except`, if one holds under every reading.
pub fn exemption<'a>(attributes: &Attributes<'a>) -> Option<&'a [AttributeId]> {
    let (except, mut found, mut holds) = (&attributes.config.except, None, true);
    except.first_id()?;
    let readings = attributes.each_reading(&mut || {
        found = exception(except, attributes);
        holds &= found.is_some();
    });
    found.filter(|_| holds && readings.is_ok())
}

/// Whether the policy matches and has no exception. Its `match` takes `assumed` attributes to fit.
pub fn applies(
    policy: &Policy,
    attributes: &Attributes,
    assumed: &dyn Fn(AttributeId) -> bool,
) -> bool {
    let seek = |id, from| if assumed(id) { Some(from) } else { seek_match(id, from, attributes) };
    policy.matches.find(&seek).is_some() && exception(&policy.except, attributes).is_none()
}

/// False only if it applies under no reading, whatever the `unknown` attributes turn out to be.
pub fn may_apply(
    policy: &Policy,
    attributes: &Attributes,
    unknown: &dyn Fn(AttributeId) -> bool,
) -> bool {
    let may_match = |id, from| match unknown(id) || attributes.is_ambiguous(id) {
        true => Some(from),
        false => seek_match(id, from, attributes),
    };
    let is_sure = |id, from| match attributes.is_ambiguous(id) {
        true => None,
        false => seek_exception(id, from, attributes),
    };
    policy.matches.find(&may_match).is_some() && policy.except.find(&is_sure).is_none()
}
