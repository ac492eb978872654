//! Fields that can be written in more than one way.
//!
//! These are visitors because serde's untagged enums lose both the path and the cause of an error.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer, MapAccess, SeqAccess, Visitor};

use crate::config::error::{Result as Validated, Within};
use crate::order::sort_by;

/// A string, whole number or boolean, as text. Quoting a number changes nothing.
#[derive(Clone, Debug)]
pub struct Text(pub String);

struct TextVisitor {
    has_decimals: bool,
}

impl Visitor<'_> for TextVisitor {
    type Value = Text;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if self.has_decimals { "a number" } else { "text or a whole number" })
    }

    fn visit_str<E>(self, value: &str) -> Result<Text, E> {
        Ok(Text(value.to_owned()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Text, E> {
        Ok(Text(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Text, E> {
        Ok(Text(value.to_string()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Text, E> {
        Ok(Text(value.to_string()))
    }

    /// Istio and Envoy Gateway pass whole numbers on as floats.
    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Text, E> {
        if value.fract() == 0.0 && value.abs() < 9e15 {
            return self.visit_i64(value as i64);
        } else if self.has_decimals {
            return Ok(Text(format!("{value:?}")));
        }
        Err(E::custom(format_args!("expected a whole number or quoted text, found {value:?}")))
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(TextVisitor { has_decimals: false })
    }
}

impl JsonSchema for Text {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Text".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "integer", "boolean"] })
    }
}

/// The same, or a number with decimals.
#[derive(Clone, Debug)]
pub struct Figure(pub String);

impl<'de> Deserialize<'de> for Figure {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(TextVisitor { has_decimals: true }).map(|Text(text)| Self(text))
    }
}

impl JsonSchema for Figure {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Figure".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "number"] })
    }
}

/// A plain value, or a map that says more.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(untagged, inline)]
pub enum PlainOr<Plain, Map> {
    Plain(Plain),
    Map(Map),
}

/// A list, or one item that stands for a list of itself.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(untagged, inline)]
pub enum OneOrMany<T> {
    One(T),
    Many(Vec<T>),
}

impl<T> OneOrMany<T> {
    /// Converts each item. An error's path has the item's index if a list was written.
    pub fn convert<U>(self, mut convert: impl FnMut(T) -> Validated<U>) -> Validated<Vec<U>> {
        match self {
            Self::One(item) => Ok(vec![convert(item)?]),
            Self::Many(items) => (items.into_iter().enumerate())
                .map(|(index, item)| convert(item).within(format_args!("[{index}]")))
                .collect(),
        }
    }

    pub fn as_slice(&self) -> &[T] {
        match self {
            Self::One(item) => std::slice::from_ref(item),
            Self::Many(items) => items,
        }
    }

    pub fn into_vec(self) -> Vec<T> {
        match self {
            Self::One(item) => vec![item],
            Self::Many(items) => items,
        }
    }
}

impl<T> Default for OneOrMany<T> {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

/// A map's entries in the order of their names, since control planes lose the order as written.
/// A `BTreeMap` for each kind of entry would make the module larger.
#[derive(JsonSchema)]
#[schemars(transparent, inline)]
pub struct Named<T>(#[schemars(with = "BTreeMap<String, T>")] pub Vec<(String, T)>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for ShapeVisitor<Named<T>> {
    type Value = Named<T>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut entries = Vec::<(String, T)>::new();
        while let Some(entry) = map.next_entry()? {
            entries.push(entry);
        }
        sort_by(&mut entries, |(one, _), (other, _)| one.cmp(other));
        Ok(Named(entries))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Named<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(ShapeVisitor::<Self>(PhantomData))
    }
}

struct ShapeVisitor<Shape>(PhantomData<Shape>);

macro_rules! scalars_become {
    ($variant:path) => {
        scalars_become!($variant: visit_str &str, visit_bool bool, visit_u64 u64, visit_i64 i64, visit_f64 f64);
    };
    ($variant:path: $($method:ident $value:ty),*) => {
        $(fn $method<E: de::Error>(self, value: $value) -> Result<Self::Value, E> {
            Deserialize::deserialize(value.into_deserializer()).map($variant)
        })*
    };
}

impl<'de, Plain: Deserialize<'de>, Map: Deserialize<'de>> Visitor<'de>
    for ShapeVisitor<PlainOr<Plain, Map>>
{
    type Value = PlainOr<Plain, Map>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a single value or a map")
    }

    scalars_become!(PlainOr::Plain);

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        Map::deserialize(MapAccessDeserializer::new(map)).map(PlainOr::Map)
    }
}

impl<'de, Plain: Deserialize<'de>, Map: Deserialize<'de>> Deserialize<'de> for PlainOr<Plain, Map> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(ShapeVisitor::<Self>(PhantomData))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for ShapeVisitor<OneOrMany<T>> {
    type Value = OneOrMany<T>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a list")
    }

    scalars_become!(OneOrMany::One);

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(map)).map(OneOrMany::One)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(OneOrMany::Many)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(ShapeVisitor::<Self>(PhantomData))
    }
}

/// Reads a field that may be left out.
pub fn parse_or<T>(
    field: Option<Text>,
    default: T,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, String> {
    field.map_or(Ok(default), |Text(text)| parse(&text))
}
