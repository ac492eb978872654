//! How the native host comes by each of Envoy's attributes.
//!
//! A dynamic module can ask for only some of them, and for nothing nested in metadata, where a token's
//! claims are. So `render` puts a stock `set_filter_state` filter before the limiter, which copies all
//! others that the policy reads into filter state, as one JSON object.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::config::{Config, ConfigError, Source};
use crate::request::{JWT_FILTER, property_item};

/// The filter state that holds the copies.
pub const COPIES: &str = "slidegate.properties";
/// The payloads of all providers are one copy.
pub const CLAIMS: [&str; 3] = ["metadata", "filter_metadata", JWT_FILTER];

const ROOTS: [&str; 10] = [
    "connection",
    "destination",
    "filter_state",
    "metadata",
    "request",
    "response",
    "source",
    "upstream",
    "upstream_filter_state",
    "xds",
];

/// CEL's own words.
const RESERVED: &str = "as break const continue else false for function if import in let loop namespace \
                        null package return true var void while";

/// Where the module itself finds a property. A number is the ABI's id of an attribute.
#[derive(Debug, PartialEq)]
pub enum Direct<'a> {
    Text(u32),
    Number(u32),
    Flag(u32),
    RequestHeader(&'a str),
    ResponseHeader(&'a str),
    ResponseTrailer(&'a str),
    State(&'a str),
    /// What a wasm filter has set under this name.
    WasmState(&'a str),
}

pub fn direct<'a>(path: &[&'a str]) -> Option<Direct<'a>> {
    use Direct::*;
    Some(match *path {
        ["request", "headers", name] => RequestHeader(name),
        ["response", "headers", name] => ResponseHeader(name),
        ["response", "trailers", name] => ResponseTrailer(name),
        ["filter_state", name] => State(name),
        ["request", "path"] => Text(0),
        ["request", "url_path"] => Text(1),
        ["request", "host"] => Text(2),
        ["request", "scheme"] => Text(3),
        ["request", "method"] => Text(4),
        ["request", "referer"] => Text(6),
        ["request", "useragent"] => Text(7),
        ["request", "id"] => Text(9),
        ["request", "protocol"] => Text(10),
        ["response", "code"] => Number(15),
        ["response", "code_details"] => Text(16),
        ["response", "grpc_status"] => Number(18),
        // Envoy has an id for the total size too, but answers it with this.
        ["response", "size"] => Number(21),
        ["source", "address"] => Text(24),
        ["source", "port"] => Number(25),
        ["destination", "address"] => Text(26),
        ["destination", "port"] => Number(27),
        ["connection", "id"] | ["connection_id"] => Number(28),
        ["connection", "mtls"] => Flag(29),
        ["connection", "requested_server_name"] => Text(30),
        ["connection", "subject_peer_certificate"] => Text(33),
        ["connection", "dns_san_peer_certificate"] => Text(35),
        ["connection", "uri_san_local_certificate"] => Text(36),
        ["connection", "uri_san_peer_certificate"] => Text(37),
        ["connection", "sha256_peer_certificate_digest"] => Text(38),
        ["upstream", "address"] => Text(41),
        ["upstream", "port"] => Number(42),
        ["xds", "route_name"] => Text(61),
        [name, ..] if !ROOTS.contains(&name) => WasmState(name),
        _ => return None,
    })
}

/// The filter and the key of a value at the top of the dynamic metadata. The module can read such a one
/// at a stream's end, when the copies are out of date.
pub fn top_of_metadata<'a>(path: &[&'a str]) -> Option<[&'a str; 2]> {
    if let ["metadata", "filter_metadata", filter, key] = *path {
        Some([filter, key])
    } else {
        None
    }
}

/// The name of the copy that has a property, which is a CEL expression, and the path within that copy.
pub fn copy_of<'a, 'b>(path: &'a [&'b str]) -> (String, &'a [&'b str]) {
    // Only the value shows whether a number is a list's index or a key.
    let before_number = path.iter().take_while(|name| name.parse::<usize>().is_err()).count();
    let length = if path.starts_with(&CLAIMS) { CLAIMS.len() } else { before_number };
    let (copied, within) = path.split_at_checked(length).unwrap_or((path, &[]));
    let (root, names) = copied.split_first().map_or(("", copied), |(root, names)| (root, names));
    (names.iter().fold(root.to_owned(), |expression, name| expression + &selector(name)), within)
}

/// A message's field needs the dot. Other names are escaped, to stay text in CEL and in Envoy's formats.
fn selector(name: &str) -> String {
    let is_identifier = name.starts_with(|it: char| it.is_ascii_lowercase())
        && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
        && !RESERVED.split(' ').any(|word| word == name);
    let escaped = |it: char| match it.is_ascii_alphanumeric() || "._-/".contains(it) {
        true => it.to_string(),
        false => format!("\\U{:08x}", u32::from(it)),
    };
    match is_identifier {
        true => format!(".{name}"),
        false => format!("['{}']", String::from_iter(name.chars().map(escaped))),
    }
}

/// The copies that a policy needs. Fails if it reads a property that this host cannot have.
pub fn needed_copies(config: &Config) -> Result<BTreeSet<String>, ConfigError> {
    let mut copies = BTreeSet::new();
    for (id, attribute) in config.attributes.iter() {
        let is_read = || config.reads(id);
        let is_settled = || config.rules().any(|(_, rule)| rule.settle_attributes.contains(&id));
        for source in attribute.sources() {
            let path = match source {
                Source::Claim { .. } => CLAIMS.to_vec(),
                Source::Property(path) => path.iter().map(String::as_str).collect(),
                _ => continue,
            };
            if direct(&path).is_some() || !is_read() {
                continue;
            }
            let can_change = source.late_property().is_some()
                && !path.starts_with(&CLAIMS)
                && (path.first() != Some(&"xds") || path.get(1) == Some(&"upstream_host_metadata"));
            if can_change && top_of_metadata(&path).is_none() && is_settled() {
                let problem = "the native host cannot read this once a response is over, as `settle` \
                               must; put the value at the top of a filter's metadata, or use wasm";
                return Err(ConfigError::at(format!("attributes.{}", attribute.name), problem));
            }
            copies.insert(copy_of(&path).0);
        }
    }
    Ok(copies)
}

/// The items of a list or an object, or else the one value, as the wasm host would give them. Envoy gives
/// that host nothing that holds a null.
pub fn as_texts(value: &Value) -> Option<Vec<Vec<u8>>> {
    let one = |text: String| vec![text.into_bytes()];
    match value {
        Value::Null => None,
        Value::Bool(flag) => Some(one(flag.to_string())),
        Value::Number(number) => Some(one(number.as_f64()?.to_string())),
        Value::String(text) => Some(one(text.clone())),
        Value::Array(items) => {
            items.iter().map(|it| Some(property_item([as_texts(it)?, vec![]]))).collect()
        }
        Value::Object(members) => members
            .iter()
            .map(|(name, it)| Some(property_item([one(name.clone()), as_texts(it)?])))
            .collect(),
    }
}
