//! The fields of a JSON access-log line.

use serde_json::{Map, Value};

use super::line::Fields;

/// Nested objects and lists are passed over.
pub fn json_fields(line: &[u8]) -> Option<Fields> {
    let object: Map<String, Value> = serde_json::from_slice(line).ok()?;
    let field = |(name, value)| match value {
        Value::String(text) => Some((name, text.into_bytes())),
        Value::Number(_) | Value::Bool(_) => Some((name, value.to_string().into_bytes())),
        _ => None,
    };
    Some(object.into_iter().filter_map(field).collect())
}
