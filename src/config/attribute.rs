//! Named values, and where they come from.

use std::collections::BTreeMap;
use std::rc::Rc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::amounts::{duration, parse_or};
use super::error::{ConfigError, Result, Within, ensure};
use super::shapes::{OneOrMany, Text};
use crate::algorithm::MAX_PERIOD;
use crate::invariant::Required;
use crate::time::Millis;

const MAX_ATTRIBUTES: usize = 256;
const JWT_FILTER: &str = "envoy.filters.http.jwt_authn";

/// A named value. Of its sources, the first with a value wins, in the order listed here.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as { header: x-user-id }")]
#[schemars(rename = "Attribute")]
pub struct AttributeSection {
    /// A claim that Envoy's jwt_authn filter verified. A list is a path to a nested claim.
    jwt_claim: Option<OneOrMany<String>>,
    /// The provider's payload_in_metadata. Default: payload.
    jwt_metadata_key: Option<String>,
    /// The path of an Envoy attribute, such as [connection, uri_san_peer_certificate].
    property: Option<Vec<String>>,
    /// A request header.
    header: Option<String>,
    /// A cookie.
    cookie: Option<String>,
    /// A query parameter.
    query: Option<String>,
    /// Removed from the start of the value with the spaces after it, in any letter case.
    strip_prefix: Option<String>,
    /// Store, log and print the value only as its SHA-256.
    #[serde(default)]
    secret: bool,
    /// A string in Redis, named without the key prefix.
    redis_key: Option<String>,
    /// A hash in Redis, named without the key prefix.
    redis_hash: Option<String>,
    /// The request attribute whose value is the field of redis_hash.
    field_from: Option<String>,
    /// How long each worker keeps what it read from Redis. Default: 5s.
    cache: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttributeId(usize);

impl AttributeId {
    pub const IP: Self = Self(0);
    pub const METHOD: Self = Self(1);
    pub const HOST: Self = Self(2);
    pub const PATH: Self = Self(3);

    /// The attribute's place in [`AttributeTable::iter`].
    pub fn index(self) -> usize {
        self.0
    }
}

#[derive(Debug)]
pub struct Attribute {
    pub name: String,
    pub origin: Origin,
    pub strip_prefix: Option<String>,
    pub secret: bool,
}

#[derive(Debug)]
pub enum Origin {
    Ip,
    Method,
    Host,
    Path,
    Route,
    Request(Vec<Source>),
    Redis(RedisValue),
}

#[derive(Debug)]
pub enum Source {
    /// The claim's whole path among Envoy's properties.
    Claim(Vec<String>),
    Property(Vec<String>),
    Header(String),
    Cookie(String),
    Query(String),
}

impl Source {
    pub fn is_set_by_client(&self) -> bool {
        !matches!(self, Self::Claim(_) | Self::Property(_))
    }
}

#[derive(Debug)]
pub struct RedisValue {
    pub key: Rc<str>,
    /// Set for a hash.
    pub field_from: Option<AttributeId>,
    pub cache: Millis,
}

/// The built-in attributes, then the declared ones.
#[derive(Debug)]
pub struct AttributeTable(Vec<Attribute>);

impl AttributeTable {
    pub(super) fn new(sections: BTreeMap<String, AttributeSection>) -> Result<Self> {
        let too_many = format_args!("more than the limit of {MAX_ATTRIBUTES} attributes");
        ensure(sections.len() <= MAX_ATTRIBUTES, "", too_many)?;
        let built_in = [
            ("ip", Origin::Ip),
            ("method", Origin::Method),
            ("host", Origin::Host),
            ("path", Origin::Path),
            ("route", Origin::Route),
        ];
        let plain = |(name, origin): (&str, Origin)| Attribute {
            name: name.to_owned(),
            origin,
            strip_prefix: None,
            secret: false,
        };
        let mut table = Self(built_in.map(plain).into());
        // Lookups refer to request attributes, so they come last.
        let mut sections: Vec<_> = sections.into_iter().collect();
        sections.sort_by_key(|(_, section)| section.reads_redis());
        let lookups: Vec<_> = (sections.iter().filter(|(_, section)| section.reads_redis()))
            .map(|(name, _)| name.clone())
            .collect();
        for (name, section) in sections {
            let attribute = section.validate(&name, &table, &lookups).within(&name)?;
            table.0.push(attribute);
        }
        Ok(table)
    }

    pub fn get(&self, id: AttributeId) -> Option<&Attribute> {
        self.0.get(id.0).required("an attribute's id is in the table")
    }

    pub fn name(&self, id: AttributeId) -> &str {
        self.get(id).map_or("unknown", |attribute| &attribute.name)
    }

    pub fn is_secret(&self, id: AttributeId) -> bool {
        self.get(id).is_none_or(|attribute| attribute.secret)
    }

    pub fn redis_value(&self, id: AttributeId) -> Option<&RedisValue> {
        match &self.get(id)?.origin {
            Origin::Redis(value) => Some(value),
            _ => None,
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (AttributeId, &Attribute)> {
        self.0.iter().enumerate().map(|(index, attribute)| (AttributeId(index), attribute))
    }

    pub fn find(&self, name: &str) -> std::result::Result<AttributeId, String> {
        self.0.iter().position(|known| known.name == name).map(AttributeId).ok_or_else(|| {
            let known: Vec<_> = self.0.iter().map(|known| known.name.as_str()).collect();
            format!(
                "unknown attribute `{name}`; declare it under `attributes`, or use one of: {}",
                known.join(", ")
            )
        })
    }
}

/// A header's name, in lower case as Envoy keeps it.
pub fn header_name(written: &str) -> std::result::Result<String, String> {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    let name = written.strip_prefix(':').unwrap_or(written);
    if name.is_empty() || !name.bytes().all(is_token) {
        return Err(format!("expected a header name, found `{written}`"));
    }
    Ok(written.to_ascii_lowercase())
}

fn filled(field: &str, text: String) -> Result<String> {
    ensure(!text.is_empty() && !text.contains('\0'), field, "expected text that is not empty")?;
    Ok(text)
}

fn filled_path(field: &str, parts: Vec<String>) -> Result<Vec<String>> {
    ensure(!parts.is_empty(), field, "expected a list that is not empty")?;
    parts.into_iter().map(|part| filled(field, part)).collect()
}

impl AttributeSection {
    fn reads_redis(&self) -> bool {
        self.redis_key.is_some() || self.redis_hash.is_some()
    }

    fn validate(
        mut self,
        name: &str,
        table: &AttributeTable,
        lookups: &[String],
    ) -> Result<Attribute> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        let well_named = (1..=64).contains(&name.len()) && name.bytes().all(is_plain);
        ensure(well_named, "", "expected a name of 1 to 64 letters, digits, `_` and `-`")?;
        ensure(table.find(name).is_err(), "", "is built in; choose another name")?;

        let sources = self.take_sources()?;
        let origin = if self.reads_redis() {
            ensure(sources.is_empty(), "", "reads either the request or Redis, not both")?;
            let only_requests = "applies only to values from the request";
            ensure(self.strip_prefix.is_none(), "strip_prefix", only_requests)?;
            Origin::Redis(self.take_redis_value(table, lookups)?)
        } else {
            let expected = "expected one of jwt_claim, property, header, cookie, query, \
                            redis_key and redis_hash";
            ensure(!sources.is_empty(), "", expected)?;
            ensure(self.cache.is_none(), "cache", "applies only to redis_key and redis_hash")?;
            Origin::Request(sources)
        };
        ensure(self.field_from.is_none(), "field_from", "applies only to redis_hash")?;
        let strip_prefix =
            self.strip_prefix.map(|text| filled("strip_prefix", text)).transpose()?;
        Ok(Attribute { name: name.to_owned(), origin, strip_prefix, secret: self.secret })
    }

    fn take_sources(&mut self) -> Result<Vec<Source>> {
        let mut sources = Vec::new();
        if let Some(claim) = self.jwt_claim.take() {
            let key = self.jwt_metadata_key.take().unwrap_or_else(|| "payload".to_owned());
            let mut path = ["metadata", "filter_metadata", JWT_FILTER].map(str::to_owned).to_vec();
            path.push(filled("jwt_metadata_key", key)?);
            path.extend(filled_path("jwt_claim", claim.into_vec())?);
            sources.push(Source::Claim(path));
        }
        ensure(self.jwt_metadata_key.is_none(), "jwt_metadata_key", "applies only to jwt_claim")?;
        if let Some(path) = self.property.take() {
            sources.push(Source::Property(filled_path("property", path)?));
        }
        if let Some(name) = self.header.take() {
            sources.push(Source::Header(header_name(&name).within("header")?));
        }
        if let Some(name) = self.cookie.take() {
            sources.push(Source::Cookie(filled("cookie", name)?));
        }
        if let Some(name) = self.query.take() {
            sources.push(Source::Query(filled("query", name)?));
        }
        Ok(sources)
    }

    fn take_redis_value(
        &mut self,
        table: &AttributeTable,
        lookups: &[String],
    ) -> Result<RedisValue> {
        let (key, field_from) = match (self.redis_key.take(), self.redis_hash.take()) {
            (Some(key), None) => (filled("redis_key", key)?, None),
            (None, Some(key)) => {
                let missing = || ConfigError::at("field_from", "is required with redis_hash");
                let field = self.field_from.take().ok_or_else(missing)?;
                let chained = "must name a request attribute, not a value from Redis";
                ensure(!lookups.contains(&field), "field_from", chained)?;
                (filled("redis_hash", key)?, Some(table.find(&field).within("field_from")?))
            }
            _ => return Err(ConfigError::at("", "has either redis_key or redis_hash, not both")),
        };
        let cache = parse_or(self.cache.take(), Millis::seconds(5), |text| {
            duration(text, Millis(1), MAX_PERIOD)
        });
        Ok(RedisValue { key: key.into(), field_from, cache: cache.within("cache")? })
    }
}
