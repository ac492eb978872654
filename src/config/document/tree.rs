//! The document as an untyped tree, and the limits that apply before any field is read.

use std::collections::BTreeSet;
use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::config::error::{ConfigError, Result, Within, ensure};

pub const MAX_DOCUMENT_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 32;

pub fn check_size(bytes: usize) -> Result<()> {
    ensure(bytes <= MAX_DOCUMENT_BYTES, "", "the document is larger than the limit of 1 MiB")
}

pub fn parse_json(text: &[u8]) -> Result<Value> {
    check_size(text.len())?;
    DistinctKeys::default()
        .deserialize(&mut serde_json::Deserializer::from_slice(text))
        .and_then(|_| serde_json::from_slice(text))
        .map_err(|error| ConfigError::at("", format!("not valid JSON: {error}")))
}

/// Refuses deep nesting, and nulls: in YAML they are usually a slip of indentation.
pub fn check_nodes(node: &Value, depth: usize) -> Result<()> {
    ensure(depth <= MAX_DEPTH, "", format_args!("is nested more than {MAX_DEPTH} levels deep"))?;
    match node {
        Value::Null if depth == 0 => Err(ConfigError::at("", "the document is empty")),
        Value::Null => Err(ConfigError::at("", "has no value; give it one, or leave it out")),
        Value::Array(items) => (items.iter().enumerate()).try_for_each(|(index, item)| {
            check_nodes(item, depth + 1).within(format_args!("[{index}]"))
        }),
        Value::Object(fields) => {
            fields.iter().try_for_each(|(name, value)| check_nodes(value, depth + 1).within(name))
        }
        _ => Ok(()),
    }
}

/// Any JSON in which no object repeats a key. `Value` would silently keep the last.
#[derive(Clone, Copy, Default)]
struct DistinctKeys {
    /// The keys of `cases` can be secrets.
    is_cases: bool,
}

impl<'de> DeserializeSeed<'de> for DistinctKeys {
    type Value = Self;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> std::result::Result<Self, D::Error> {
        input.deserialize_any(self)
    }
}

macro_rules! accept {
    ($($method:ident($($value:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $value)?) -> std::result::Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for DistinctKeys {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("JSON")
    }

    accept!(visit_unit(), visit_bool(bool), visit_str(&str));
    accept!(visit_u64(u64), visit_i64(i64), visit_f64(f64));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> std::result::Result<Self, A::Error> {
        while items.next_element_seed(self)?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> std::result::Result<Self, A::Error> {
        let mut seen = BTreeSet::new();
        while let Some(name) = fields.next_key::<String>()? {
            fields.next_value_seed(Self { is_cases: name == "cases" })?;
            if let Some(name) = seen.replace(name) {
                let shown =
                    if self.is_cases { "in `cases`".to_owned() } else { format!("`{name}`") };
                return Err(de::Error::custom(format_args!("duplicate key {shown}")));
            }
        }
        Ok(self)
    }
}
