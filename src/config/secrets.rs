//! Replaces the values that a policy lists for a secret attribute by their digests.
//!
//! This comes before validation, so that no error message and no rendered file can show one.

use serde_json::{Map, Value};

use crate::canonical::digest;

/// Starts a digest that stands for a secret.
pub const DIGEST_MARK: &str = "sha256:";

pub fn without_secrets(tree: &Value) -> Value {
    let attributes = tree.get("attributes").and_then(Value::as_object).into_iter().flatten();
    let is_secret = |attribute: &Value| attribute.get("secret").is_some_and(|flag| flag != false);
    let secrets: Vec<_> =
        attributes.filter(|(_, it)| is_secret(it)).map(|(name, _)| name.as_str()).collect();
    let mut tree = tree.clone();
    hide(&mut tree, &secrets);
    tree
}

fn hidden(text: &str) -> String {
    match text.starts_with(DIGEST_MARK) {
        true => text.to_owned(),
        false => DIGEST_MARK.to_owned() + &digest(text.as_bytes()),
    }
}

/// A list's items, or the one item that stands for a list.
fn items(node: &mut Value) -> &mut [Value] {
    match node {
        Value::Array(items) => items,
        one => std::slice::from_mut(one),
    }
}

fn hide(node: &mut Value, secrets: &[&str]) {
    for fields in items(node).iter_mut().filter_map(Value::as_object_mut) {
        let is_by_secret =
            fields.get("by").and_then(Value::as_str).is_some_and(|by| secrets.contains(&by));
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
                        cases.insert(if is_by_secret { hidden(&case) } else { case }, amount);
                    }
                }
                (_, value) => hide(value, secrets),
            }
        }
    }
}

/// A pattern with `*` has no digest, and stays as written.
fn hide_listed(conditions: &mut Map<String, Value>, secrets: &[&str]) {
    let lists = conditions.iter_mut().filter(|(name, _)| secrets.contains(&name.as_str()));
    for value in lists.flat_map(|(_, values)| items(values)) {
        if let Ok(super::shapes::Text(text)) = serde::Deserialize::deserialize(&*value)
            && !text.contains('*')
        {
            *value = hidden(&text).into();
        }
    }
}
