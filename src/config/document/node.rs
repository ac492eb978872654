//! Reads sections from the document's tree. An error has the path of the field that does not fit.
//!
//! `serde_path_to_error` does this for any format, but adds 50 KB to the module, and so to Envoy's start.

use serde::de::value::BorrowedStrDeserializer as Key;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Unexpected, Visitor};
use serde_json::{Map, Value};

use crate::config::error::{ConfigError, Result, Within};

pub fn read_section<'a, T: de::Deserialize<'a>>(tree: &'a Value) -> Result<T> {
    T::deserialize(Node(tree))
}

struct Node<'a>(&'a Value);

impl Node<'_> {
    fn mismatch(&self, expected: &dyn de::Expected) -> ConfigError {
        let found = match self.0 {
            Value::Null => Unexpected::Other("null"),
            Value::Bool(value) => Unexpected::Bool(*value),
            Value::Number(number) => match number.as_i64() {
                Some(whole) => Unexpected::Signed(whole),
                None => Unexpected::Float(number.as_f64().unwrap_or_default()),
            },
            Value::String(text) => Unexpected::Str(text),
            Value::Array(_) => Unexpected::Seq,
            Value::Object(_) => Unexpected::Map,
        };
        de::Error::invalid_type(found, expected)
    }
}

/// Methods that take one kind of value, so that a visitor's code for the others is left out.
macro_rules! only {
    ($($method:ident($($unused:ty),*): $kind:pat => $visit:ident($value:expr);)*) => {
        $(fn $method<V: Visitor<'a>>(self, $(_: $unused,)* visitor: V) -> Result<V::Value> {
            let $kind = self.0 else { return Err(self.mismatch(&visitor)) };
            visitor.$visit($value)
        })*
    };
}

type Names = &'static [&'static str];

impl<'a> Deserializer<'a> for Node<'a> {
    type Error = ConfigError;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Number(number) => match (number.as_u64(), number.as_i64()) {
                (Some(whole), _) => visitor.visit_u64(whole),
                (_, Some(negative)) => visitor.visit_i64(negative),
                _ => visitor.visit_f64(number.as_f64().unwrap_or_default()),
            },
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::Array(items) => visitor.visit_seq(Items(items.iter().enumerate())),
            Value::Object(fields) => visitor.visit_map(Fields::of(fields)),
        }
    }

    only! {
        deserialize_bool(): Value::Bool(value) => visit_bool(*value);
        deserialize_string(): Value::String(text) => visit_borrowed_str(text);
        deserialize_enum(&str, Names): Value::String(name) => visit_enum(Key::new(name));
        deserialize_seq(): Value::Array(items) => visit_seq(Items(items.iter().enumerate()));
        deserialize_map(): Value::Object(fields) => visit_map(Fields::of(fields));
        deserialize_struct(&str, Names): Value::Object(fields) => visit_map(Fields::of(fields));
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str bytes byte_buf unit unit_struct newtype_struct
        tuple tuple_struct identifier ignored_any
    }
}

struct Items<'a>(std::iter::Enumerate<std::slice::Iter<'a, Value>>);

impl<'a> SeqAccess<'a> for Items<'a> {
    type Error = ConfigError;

    fn next_element_seed<T: DeserializeSeed<'a>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        let Some((index, item)) = self.0.next() else { return Ok(None) };
        seed.deserialize(Node(item)).map(Some).within(format_args!("[{index}]"))
    }
}

struct Fields<'a> {
    rest: serde_json::map::Iter<'a>,
    current: (&'a str, &'a Value),
}

impl<'a> Fields<'a> {
    fn of(fields: &'a Map<String, Value>) -> Self {
        Self { rest: fields.iter(), current: ("", &Value::Null) }
    }
}

impl<'a> MapAccess<'a> for Fields<'a> {
    type Error = ConfigError;

    fn next_key_seed<K: DeserializeSeed<'a>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        let Some((name, value)) = self.rest.next() else { return Ok(None) };
        self.current = (name, value);
        seed.deserialize(Key::<ConfigError>::new(name)).map(Some).within(name)
    }

    fn next_value_seed<V: DeserializeSeed<'a>>(&mut self, seed: V) -> Result<V::Value> {
        let (name, value) = self.current;
        seed.deserialize(Node(value)).within(name)
    }
}
