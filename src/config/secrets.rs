//! Replaces the values that a policy lists for a secret attribute by their digests.
//!
//! This comes before validation, so that no error message and no rendered file can show one.

use serde_json::{Map, Value};

use crate::canonical::{digest, folded};

/// Starts a digest that stands for a secret.
pub const DIGEST_MARK: &str = "sha256:";

/// Gets an attribute's name and a value that the policy lists for it, and may give one in its place.
type Replace<'a> = &'a mut dyn FnMut(&str, &str) -> Option<String>;

pub fn without_secrets(tree: &Value) -> Value {
    let mut hidden = tree.clone();
    replace_listed(&mut hidden, &mut |name, text| {
        let attribute = tree.get("attributes")?.get(name)?;
        let has = |flag| attribute.get(flag).is_some_and(|flag| flag != false);
        // A pattern with `*` has no digest.
        let stays = !has("secret") || text.starts_with(DIGEST_MARK) || text.contains('*');
        let value = || if has("lowercase") { folded(text.as_bytes()) } else { text.into() };
        (!stays).then(|| DIGEST_MARK.to_owned() + &digest(&value()))
    });
    hidden
}

/// A list's items, or the one item that stands for a list.
fn items(node: &mut Value) -> &mut [Value] {
    match node {
        Value::Array(items) => items,
        one => std::slice::from_mut(one),
    }
}

/// Goes through the values in `match` and `except`, and the keys of `cases`.
pub(super) fn replace_listed(node: &mut Value, replace: Replace) {
    for fields in items(node).iter_mut().filter_map(Value::as_object_mut) {
        let by = fields.get("by").and_then(Value::as_str).map(str::to_owned);
        for (name, value) in fields {
            match (name.as_str(), value) {
                ("attributes", _) => {}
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
