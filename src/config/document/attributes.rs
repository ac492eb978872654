//! The `attributes` section, as it is written.

use schemars::JsonSchema;
use serde::Deserialize;

use super::shapes::{OneOrMany, Text, parse_or};
use super::values::header_name;
use crate::algorithm::MAX_PERIOD;
use crate::config::error::{ConfigError, Result, Within, ensure};
use crate::config::patterns::paths::PathTemplates;
use crate::config::validated::amounts::duration;
use crate::config::validated::attribute::{
    Attribute, AttributeId, AttributeTable, Credential, LlmValue, Origin, RedisValue, Secrecy,
    Source,
};
use crate::time::Millis;

const MAX_ATTRIBUTES: usize = 256;
/// Each lookup of a chain can cost a request a call to Redis.
const MAX_CHAIN: usize = 3;
const MAX_HEADERS: usize = 16;
/// Of the path to a body's field.
const MAX_FIELD_NAMES: usize = 16;
const MAX_FIELD_NAME_BYTES: usize = 256;
/// A name that has one of these anywhere in it, as `JSESSIONID` does, is a credential's.
const CREDENTIAL_WORDS: &str =
    "authorization bearer cookie credential jwt key passwd password secret session signature token";
/// These count only as a name's last word, since `x-auth-user` and `design` are none.
const CREDENTIAL_ENDINGS: [&str; 4] = ["auth", "pass", "pwd", "sig"];

pub fn names_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    CREDENTIAL_WORDS.split(' ').any(|word| name.contains(word))
        || name.rsplit(['-', '_']).next().is_some_and(|last| CREDENTIAL_ENDINGS.contains(&last))
}

/// A named value. A claim or a property wins over the other sources. If those disagree, the request
/// is counted under each of their values.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as { header: x-user-id }")]
#[schemars(rename = "Attribute")]
pub struct AttributeSection {
    /// A claim that Envoy's jwt_authn filter verified. A list is a path to a nested claim.
    jwt_claim: Option<OneOrMany<String>>,
    /// The provider's payload_in_metadata. Default: any provider's.
    jwt_metadata_key: Option<String>,
    /// The path of an Envoy attribute, such as [connection, uri_san_peer_certificate].
    property: Option<Vec<String>>,
    /// Path templates, such as /channels/{channel}/*; the first that fits wins. The value is the
    /// segment in this attribute's own {name}, or else the template itself.
    path: Option<OneOrMany<String>>,
    /// That part of a Basic Authorization header, which `header` then does not read.
    basic_auth: Option<Credential>,
    /// A request header, or a list of them.
    header: Option<OneOrMany<String>>,
    /// A cookie.
    cookie: Option<String>,
    /// A query parameter.
    query: Option<String>,
    /// A field of a JSON or form-encoded request body. A list is the path to a nested one.
    body: Option<OneOrMany<String>>,
    /// A header of the response, for `settle`.
    response_header: Option<String>,
    /// A field of a response in JSON, JSON lines or an event stream, for `settle`. The last value
    /// that is not null wins.
    response_body: Option<OneOrMany<String>>,
    /// An LLM call's `model`, `prompt` or `estimate` from the request, or its tokens from the response.
    llm: Option<LlmValue>,
    /// Removed from the start of the value with the spaces after it, in any letter case.
    strip_prefix: Option<String>,
    /// Cuts the value into a list wherever it has this text.
    split: Option<String>,
    /// Trims the value and folds its letter case.
    #[serde(default)]
    pub(in crate::config) lowercase: bool,
    /// Whether keys, logs and output have only the value's SHA-256. Default: true for basic_auth, a
    /// cookie, and a name such as authorization, x-api-key or token. An explicit true also makes
    /// lookups ask by the SHA-256.
    secret: Option<bool>,
    /// A string in Redis, named without the key prefix.
    redis_key: Option<String>,
    /// A hash in Redis, named without the key prefix.
    redis_hash: Option<String>,
    /// The attribute whose value is the field of redis_hash. Lookups chain three deep at most.
    field_from: Option<String>,
    /// How long each worker keeps what it read from Redis. Default: 5s.
    cache: Option<Text>,
}

pub fn attribute_table(
    sections: Vec<(String, AttributeSection)>,
    keeps_written: bool,
) -> Result<AttributeTable> {
    let too_many = format_args!("more than the limit of {MAX_ATTRIBUTES} attributes");
    ensure(sections.len() <= MAX_ATTRIBUTES, "", too_many)?;
    let depth = |(name, _): &(String, _)| depth(name, &sections).within("field_from").within(name);
    let depths: Vec<usize> = sections.iter().map(depth).collect::<Result<_>>()?;
    let mut sections: Vec<_> = depths.into_iter().zip(sections).collect();
    let mut table = AttributeTable::built_in(keeps_written);
    for depth in 0..=MAX_CHAIN {
        for (_, (name, section)) in sections.extract_if(.., |(it, _)| *it == depth) {
            if section.finds_secret_in_path(&name) {
                table.hide_path();
            }
            table.push(section.validate(&name, &table).within(&name)?);
        }
    }
    table.add_status();
    Ok(table)
}

/// How many lookups it takes to get an attribute's value.
fn depth(
    name: &str,
    sections: &[(String, AttributeSection)],
) -> std::result::Result<usize, String> {
    let (mut chain, mut next) = (Vec::new(), Some(name));
    while let Some(name) = next
        && let Some((_, section)) =
            sections.iter().find(|(it, section)| it == name && section.reads_redis())
    {
        if chain.contains(&name) {
            return Err(format!("the lookups form a cycle: {} -> {name}", chain.join(" -> ")));
        }
        chain.push(name);
        next = section.field_from.as_deref();
    }
    match chain.len() {
        depth @ ..=MAX_CHAIN => Ok(depth),
        _ => Err(format!("lookups chain {MAX_CHAIN} deep at most: {}", chain.join(" -> "))),
    }
}

fn filled(field: &str, text: String) -> Result<String> {
    ensure(!text.is_empty() && !text.contains('\0'), field, "expected text that is not empty")?;
    Ok(text)
}

fn filled_path(field: &str, parts: Vec<String>) -> Result<Vec<String>> {
    ensure(!parts.is_empty(), field, "expected a list that is not empty")?;
    parts.into_iter().map(|part| filled(field, part)).collect()
}

fn field_path(field: &str, written: OneOrMany<String>) -> Result<Vec<String>> {
    let path = filled_path(field, written.into_vec())?;
    let fits =
        path.len() <= MAX_FIELD_NAMES && path.iter().all(|it| it.len() <= MAX_FIELD_NAME_BYTES);
    let expected = format_args!(
        "expected up to {MAX_FIELD_NAMES} names of up to {MAX_FIELD_NAME_BYTES} bytes"
    );
    ensure(fits, field, expected).map(|()| path)
}

impl AttributeSection {
    fn reads_redis(&self) -> bool {
        self.redis_key.is_some() || self.redis_hash.is_some()
    }

    pub(in crate::config) fn secrecy(&self, name: &str) -> Secrecy {
        match self.secret {
            Some(true) => Secrecy::Declared,
            None if self.reads_credential(name) => Secrecy::Credential,
            None if self.reads_whole_query() => Secrecy::HoldsSecret,
            _ => Secrecy::Shown,
        }
    }

    fn reads_whole_query(&self) -> bool {
        let is_target = |it: &[String]| it == ["request", "path"] || it == ["request", "query"];
        self.property.as_deref().is_some_and(is_target)
            || self.header.iter().flat_map(OneOrMany::as_slice).any(|it| it == ":path")
    }

    /// The names between braces in its templates.
    fn placeholders(&self) -> impl Iterator<Item = &str> {
        let segments = self.path.iter().flat_map(OneOrMany::as_slice).flat_map(|it| it.split('/'));
        segments.filter_map(|it| it.strip_prefix('{')?.strip_suffix('}'))
    }

    /// Whether its templates show that a segment of the path is a credential.
    fn finds_secret_in_path(&self, name: &str) -> bool {
        let mut others = self.placeholders().filter(|it| !it.eq_ignore_ascii_case(name));
        self.path.is_some() && (self.secrecy(name) > Secrecy::Shown || others.any(names_credential))
    }

    fn reads_credential(&self, name: &str) -> bool {
        let in_path = self.placeholders().any(|it| it.eq_ignore_ascii_case(name));
        let as_property = match self.property.as_deref() {
            Some([_, headers, header]) if headers == "headers" => Some(header),
            _ => None,
        };
        let lists = [&self.header, &self.body].into_iter().flatten().flat_map(OneOrMany::as_slice);
        let mut names = lists.chain(&self.query).chain(as_property);
        self.basic_auth.is_some()
            || self.cookie.is_some()
            || names.any(|it| names_credential(it))
            || (in_path && names_credential(name))
    }

    fn validate(mut self, name: &str, table: &AttributeTable) -> Result<Attribute> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        let well_named = (1..=64).contains(&name.len()) && name.bytes().all(is_plain);
        ensure(well_named, "", "expected a name of 1 to 64 letters, digits, `_` and `-`")?;
        ensure(table.find(name).is_err(), "", "is built in; choose another name")?;

        let secrecy = self.secrecy(name);
        let sources = self.take_sources(name, table)?;
        let origin = if self.reads_redis() {
            ensure(sources.is_empty(), "", "reads either the request or Redis, not both")?;
            let only_requests = "applies only to values from the request";
            ensure(self.strip_prefix.is_none(), "strip_prefix", only_requests)?;
            Origin::Redis(self.take_redis_value(table)?)
        } else {
            let expected = "expected one of jwt_claim, property, path, basic_auth, header, \
                            cookie, query, body, response_header, response_body, llm, redis_key and \
                            redis_hash";
            ensure(!sources.is_empty(), "", expected)?;
            ensure(self.cache.is_none(), "cache", "applies only to redis_key and redis_hash")?;
            let of_response = sources.iter().filter(|it| it.is_of_response()).count();
            let is_of_one = of_response == 0 || of_response == sources.len();
            ensure(is_of_one, "", "reads either the request or the response, not both")?;
            if of_response > 0 { Origin::Response(sources) } else { Origin::Request(sources) }
        };
        ensure(self.field_from.is_none(), "field_from", "applies only to redis_hash")?;
        let strip_prefix =
            self.strip_prefix.map(|text| filled("strip_prefix", text)).transpose()?;
        let split = self.split.map(|text| filled("split", text)).transpose()?;
        let (name, lowercase) = (name.to_owned(), self.lowercase);
        Ok(Attribute { name, origin, strip_prefix, split, lowercase, secrecy })
    }

    fn take_sources(&mut self, attribute: &str, table: &AttributeTable) -> Result<Vec<Source>> {
        let mut sources = Vec::new();
        if let Some(claim) = self.jwt_claim.take() {
            let key = self.jwt_metadata_key.take();
            sources.push(Source::Claim {
                metadata_key: key.map(|key| filled("jwt_metadata_key", key)).transpose()?,
                is_bare: matches!(claim, OneOrMany::One(_)),
                path: filled_path("jwt_claim", claim.into_vec())?,
            });
        }
        ensure(self.jwt_metadata_key.is_none(), "jwt_metadata_key", "applies only to jwt_claim")?;
        if let Some(path) = self.property.take() {
            sources.push(Source::Property(filled_path("property", path)?));
        }
        if let Some(written) = self.path.take() {
            let mut templates = PathTemplates::new(table.listed(AttributeId::PATH).clone());
            let add = |it: String| templates.add(&it, attribute, table.new_entry()).within("");
            written.convert(add).within("path")?;
            ensure(templates.len() > 0, "path", "expected a list that is not empty")?;
            templates.shrink_to_fit();
            sources.push(Source::Path(templates));
        }
        sources.extend(self.basic_auth.map(Source::BasicAuth));
        if let Some(names) = self.header.take() {
            let names = names.convert(|name| header_name(&name).within("")).within("header")?;
            let expected = format_args!("expected 1 to {MAX_HEADERS} names");
            ensure((1..=MAX_HEADERS).contains(&names.len()), "header", expected)?;
            // Envoy keeps `host` under its name in HTTP/2.
            let as_kept = |name: String| if name == "host" { ":authority".into() } else { name };
            sources.extend(names.into_iter().map(as_kept).map(Source::Header));
        }
        if let Some(name) = self.cookie.take() {
            sources.push(Source::Cookie(filled("cookie", name)?));
        }
        if let Some(name) = self.query.take() {
            sources.push(Source::Query(filled("query", name)?));
        }
        if let Some(path) = self.body.take() {
            sources.push(Source::Body(field_path("body", path)?));
        }
        if let Some(name) = self.response_header.take() {
            sources.push(Source::ResponseHeader(header_name(&name).within("response_header")?));
        }
        if let Some(path) = self.response_body.take() {
            sources.push(Source::ResponseBody(field_path("response_body", path)?));
        }
        sources.extend(self.llm.map(Source::Llm));
        Ok(sources)
    }

    fn take_redis_value(&mut self, table: &AttributeTable) -> Result<RedisValue> {
        let (key, field_from) = match (self.redis_key.take(), self.redis_hash.take()) {
            (Some(key), None) => (filled("redis_key", key)?, None),
            (None, Some(key)) => {
                let missing = || ConfigError::at("field_from", "is required with redis_hash");
                let field = self.field_from.take().ok_or_else(missing)?;
                (
                    filled("redis_hash", key)?,
                    Some(table.find_of_request(&field).within("field_from")?),
                )
            }
            _ => return Err(ConfigError::at("", "has either redis_key or redis_hash, not both")),
        };
        let cache = parse_or(self.cache.take(), Millis::seconds(5), |text| {
            duration(text, Millis(1), MAX_PERIOD)
        });
        Ok(RedisValue { key: key.into(), field_from, cache: cache.within("cache")? })
    }
}
