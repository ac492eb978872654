//! Replaces the values that a policy lists for a secret attribute by their digests.
//!
//! This comes before validation, so that no error message and no rendered file can show one.

use serde_json::{Map, Value};

use super::attributes::AttributeSection;
use super::node::read_section;
use super::values::PATTERN_MARK;
use crate::canonical::{digest, folded};
use crate::config::error::{ConfigError, Result};
use crate::config::patterns::subject::DIGEST_MARK;
use crate::config::validated::attribute::Secrecy;

/// Room for `sk_live_*` or `*@example.com`, and less than any generated key takes.
const MAX_UNMARKED_PATTERN: usize = 17;

/// Gets an attribute's name and a value that the policy lists for it, and may give one in its place.
type Replace<'a> = &'a mut dyn FnMut(&str, &str) -> Option<String>;

/// The names of the attributes whose listed values are secrets, each with its `lowercase`. One that
/// cannot be read is among them.
fn secret_attributes(tree: &Value) -> Vec<(String, bool)> {
    let sections = tree.get("attributes").and_then(Value::as_object).into_iter().flatten();
    let secret = sections.filter_map(|(name, section)| {
        let Ok(section) = read_section::<AttributeSection>(section) else {
            return Some((name.clone(), false));
        };
        (section.secrecy(name) >= Secrecy::Credential).then(|| (name.clone(), section.lowercase))
    });
    secret.collect()
}

pub fn without_secrets(tree: &Value) -> Value {
    let mut hidden = tree.clone();
    hide_secrets(&mut hidden);
    hidden
}

pub fn hide_secrets(tree: &mut Value) {
    let secret = secret_attributes(tree);
    replace_listed(tree, &mut |name, text| {
        let (_, lowercase) = secret.iter().find(|(secret, _)| secret == name)?;
        // A pattern with `*` has no digest.
        let stays = text.starts_with(DIGEST_MARK) || text.contains('*');
        let value = || if *lowercase { folded(text.as_bytes()) } else { text.into() };
        (!stays).then(|| DIGEST_MARK.to_owned() + &digest(&value()))
    });
}

/// Refuses a listed value that could as well be a secret with a `*` in it as a pattern. Taken for a
/// pattern, a secret would be printed, and would match other keys.
pub fn check_secret_patterns(tree: &Value) -> Result<()> {
    let (secret, mut found) = (secret_attributes(tree), None);
    replace_listed(&mut tree.clone(), &mut |name, text| {
        let is_secret = || secret.iter().any(|(secret, _)| secret == name);
        if text.contains('*') && !is_evident_pattern(text) && is_secret() {
            found.get_or_insert(name.to_owned());
        }
        None
    });
    let message = format!(
        "is a secret, and a value that the policy lists for it has a `*`. If that value is itself a \
         secret, write {DIGEST_MARK} and the output of `printf %s VALUE | sha256sum` in its place. If \
         it is a pattern, write {PATTERN_MARK} before it"
    );
    found.map_or(Ok(()), |name| Err(ConfigError::at(format_args!("attributes.{name}"), message)))
}

/// `*`, or a short prefix or suffix with a separator beside its `*`, or one that says so.
fn is_evident_pattern(text: &str) -> bool {
    let separators = ['_', '-', '.', ':', '/', '@', ' '];
    let is_affix = text.strip_suffix('*').is_some_and(|it| it.ends_with(separators))
        || text.strip_prefix('*').is_some_and(|it| it.starts_with(separators));
    let is_short = text.len() <= MAX_UNMARKED_PATTERN && text.matches('*').count() == 1;
    text == "*" || (is_affix && is_short) || text.starts_with(PATTERN_MARK)
}

/// A list's items, or the one item that stands for a list.
fn items(node: &mut Value) -> &mut [Value] {
    match node {
        Value::Array(items) => items,
        one => std::slice::from_mut(one),
    }
}

/// Goes through the values in `match` and `except`, and the keys of `cases`.
pub fn replace_listed(node: &mut Value, replace: Replace) {
    for fields in items(node).iter_mut().filter_map(Value::as_object_mut) {
        let by = fields.get("by").and_then(Value::as_str).map(str::to_owned);
        for (name, value) in fields {
            match (name.as_str(), value) {
                ("attributes" | "prices", _) => {}
                ("match" | "except", matcher) => {
                    let maps = items(matcher).iter_mut().filter_map(Value::as_object_mut);
                    maps.for_each(|conditions| replace_in_conditions(conditions, replace));
                }
                ("cases", Value::Object(cases)) => {
                    for (case, mut amount) in std::mem::take(cases) {
                        replace_listed(&mut amount, replace);
                        cases.insert(
                            by.as_ref().and_then(|by| replace(by, &case)).unwrap_or(case),
                            amount,
                        );
                    }
                }
                (_, value) => replace_listed(value, replace),
            }
        }
    }
}

fn replace_in_conditions(conditions: &mut Map<String, Value>, replace: Replace) {
    for (name, values) in conditions {
        for value in items(values) {
            if let Ok(super::shapes::Text(text)) = serde::Deserialize::deserialize(&*value)
                && let Some(replacement) = replace(name, &text)
            {
                *value = replacement.into();
            }
        }
    }
}
