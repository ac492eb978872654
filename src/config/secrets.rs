//! Replaces the values that a policy lists for a secret attribute by their digests.
//!
//! This comes before validation, so that no error message and no rendered file can show one.

use serde_json::{Map, Value};

use crate::canonical::{digest, folded};

/// Starts a digest that stands for a secret.
pub const DIGEST_MARK: &str = "sha256:";

/// A secret attribute's name, and whether it has `lowercase`.
type Secret<'a> = (&'a str, bool);

pub fn without_secrets(tree: &Value) -> Value {
    let attributes = tree.get("attributes").and_then(Value::as_object).into_iter().flatten();
    let has = |attribute: &Value, flag| attribute.get(flag).is_some_and(|flag| flag != false);
    let secrets: Vec<Secret> = (attributes.filter(|(_, it)| has(it, "secret")))
        .map(|(name, it)| (name.as_str(), has(it, "lowercase")))
        .collect();
    let mut tree = tree.clone();
    hide(&mut tree, &secrets);
    tree
}

fn find<'a>(secrets: &[Secret<'a>], name: &str) -> Option<Secret<'a>> {
    secrets.iter().copied().find(|(secret, _)| *secret == name)
}

/// Nothing for a text that stays as written: a digest, or a pattern with `*`, which has none.
fn hidden(text: &str, (_, is_folded): Secret) -> Option<String> {
    let value = if is_folded { folded(text.as_bytes()) } else { text.into() };
    let stays = text.starts_with(DIGEST_MARK) || text.contains('*');
    (!stays).then(|| DIGEST_MARK.to_owned() + &digest(&value))
}

/// A list's items, or the one item that stands for a list.
fn items(node: &mut Value) -> &mut [Value] {
    match node {
        Value::Array(items) => items,
        one => std::slice::from_mut(one),
    }
}

fn hide(node: &mut Value, secrets: &[Secret]) {
    for fields in items(node).iter_mut().filter_map(Value::as_object_mut) {
        let by = fields.get("by").and_then(Value::as_str).and_then(|by| find(secrets, by));
        for (name, value) in fields {
            match (name.as_str(), value) {
                ("attributes", _) => {}
                ("match" | "except", matcher) => {
                    let maps = items(matcher).iter_mut().filter_map(Value::as_object_mut);
                    maps.for_each(|conditions| hide_listed(conditions, secrets));
                }
                ("cases", Value::Object(cases)) => {
                    for (case, mut amount) in std::mem::take(cases) {
                        hide(&mut amount, secrets);
                        cases.insert(by.and_then(|by| hidden(&case, by)).unwrap_or(case), amount);
                    }
                }
                (_, value) => hide(value, secrets),
            }
        }
    }
}

fn hide_listed(conditions: &mut Map<String, Value>, secrets: &[Secret]) {
    for (name, values) in conditions {
        let Some(secret) = find(secrets, name) else { continue };
        for value in items(values) {
            if let Ok(super::shapes::Text(text)) = serde::Deserialize::deserialize(&*value)
                && let Some(digest) = hidden(&text, secret)
            {
                *value = digest.into();
            }
        }
    }
}
