//! `NAME=VALUE` arguments: what they mean, and how to write those that mean a given client.
//!
//! The spelling alone decides, so that one argument never stands for two clients:
//!
//! | `user=Bob`          | The value as a request has it, before `strip_prefix`, `lowercase` and the like |
//! | `user%=a%00b`       | The value as it is counted, percent-encoded |
//! | `user=sha256:9f86…` | The value that has this digest, or with `+` before it, the list |

use std::ffi::OsStr;

use anyhow::{Result, anyhow, ensure};
use clap::builder::{OsStringValueParser, TypedValueParser};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, percent_encode};

use super::client::Client;
use crate::canonical::{address, split_once};
use crate::config::{Attribute, AttributeId, Config, DIGEST_MARK, Subject};
use crate::request::{GivenRequest, Known};

/// Ends the name of an exact value. No attribute's own name has it.
const EXACT_MARK: char = '%';

/// A client can send a value that is not UTF-8.
pub type NamedValue = (String, Vec<u8>);

pub fn name_and_value() -> impl TypedValueParser<Value = NamedValue> {
    OsStringValueParser::new().try_map(|argument| named_value(&argument))
}

pub fn named_value(argument: &OsStr) -> Result<NamedValue, &'static str> {
    match split_once(argument.as_encoded_bytes(), b'=') {
        (name, Some(value)) => Ok((String::from_utf8_lossy(name).into_owned(), value.to_vec())),
        (_, None) => Err("expected NAME=VALUE, such as user=alice"),
    }
}

/// A request of which only these attributes are known. The items of a list are given one by one.
pub fn request_with(config: &Config, pairs: &[NamedValue]) -> Result<GivenRequest> {
    let mut request = GivenRequest::default();
    for (name, value) in pairs {
        let (name, value) = match name.strip_suffix(EXACT_MARK) {
            Some(name) => (name, percent_decode(value).collect()),
            None => (name.as_str(), value.clone()),
        };
        let id = config.attributes.find(name).map_err(|problem| anyhow!(problem))?;
        // `top` shows the network that a counter is for, and any of its addresses picks that counter.
        let value = if id == AttributeId::IP { split_once(&value, b'/').0 } else { &value };
        let is_bad_ip = id == AttributeId::IP && address(value).is_none();
        ensure!(!is_bad_ip, "expected an IP address, found \"{}\"", value.escape_ascii());
        let is_new = request.values.iter().all(|(earlier, _)| *earlier != id);
        let can_be_list = config.attributes.get(id).is_some_and(Attribute::can_be_list);
        ensure!(is_new || can_be_list, "{name} is given twice, and cannot be a list");
        request.add_value(id, value.into());
    }
    Ok(request)
}

/// What the arguments say of a client.
pub fn known_values(config: &Config, pairs: &[NamedValue]) -> Result<Vec<(AttributeId, Known)>> {
    let known = |(id, known)| {
        let Known::Items(items) = known else { return (id, known) };
        let name = Some(config.attributes.name(id));
        let is_exact = pairs.iter().any(|(given, _)| given.strip_suffix(EXACT_MARK) == name);
        (id, if is_exact { Known::Exact(items) } else { as_written(items) })
    };
    Ok(request_with(config, pairs)?.values.into_iter().map(known).collect())
}

fn as_written(items: Vec<Vec<u8>>) -> Known {
    let marked = |text: &[u8]| {
        let (rest, is_list) = text.strip_prefix(b"+").map_or((text, false), |rest| (rest, true));
        // `#` is how a key has it.
        let digits = rest.strip_prefix(DIGEST_MARK.as_bytes()).or(rest.strip_prefix(b"#"))?;
        Some(Known::Digest { digits: as_digest(digits)?, is_list })
    };
    if let [text] = items.as_slice()
        && let Some(digest) = marked(text)
    {
        return digest;
    }
    Known::Items(items)
}

/// The text in lower case, if it looks like a whole digest or the half that keys have.
pub fn as_digest(text: &[u8]) -> Option<String> {
    let is_digest = matches!(text.len(), 32 | 64) && text.iter().all(u8::is_ascii_hexdigit);
    is_digest.then(|| String::from_utf8_lossy(text).to_ascii_lowercase())
}

/// The arguments that mean this value and no other, quoted for any shell.
fn arguments(id: AttributeId, known: &Known, config: &Config) -> Vec<String> {
    let name = config.attributes.name(id);
    let items = match known {
        Known::Digest { digits, is_list } => {
            return vec![format!(
                "{name}={}{DIGEST_MARK}{digits}",
                if *is_list { "+" } else { "" }
            )];
        }
        Known::Items(items) | Known::Exact(items) if items.is_empty() => {
            return vec![format!("{name}=")];
        }
        Known::Items(items) | Known::Exact(items) => items,
    };
    // A counted value can look like a digest, or change if it is stripped or decoded once more.
    let clients =
        [known.clone(), as_written(items.clone())].map(|it| Client::new(config, &[(id, it)]));
    let [meant, read] = clients.each_ref().map(|client| {
        client.attributes.subject(id).map(|it: &Subject| (it.text(), it.is_list(), it.is_hidden()))
    });
    let plain = items.iter().map(|item| Some(format!("{name}={}", quoted(item)?)));
    plain.collect::<Option<_>>().filter(|_| read == meant).unwrap_or_else(|| {
        items.iter().map(|item| format!("{name}{EXACT_MARK}={}", encoded(item))).collect()
    })
}

/// Whether nothing acts on it. Letters of any script count, but for some blank fillers.
fn is_bare(letter: char) -> bool {
    (letter.is_alphanumeric() && !"\u{115f}\u{1160}\u{3164}\u{ffa0}".contains(letter))
        || "._:/@+-".contains(letter)
}

/// Nothing if a terminal, a shell or a spreadsheet could act on it even in quotes.
fn quoted(value: &[u8]) -> Option<String> {
    // A spreadsheet may cut a cell at `;`, and run what follows as a formula.
    let is_quotable = |it| is_bare(it) || (matches!(it, ' '..='~') && !"'\"\\;".contains(it));
    let text = str::from_utf8(value).ok().filter(|text| text.chars().all(is_quotable))?;
    Some(if text.chars().all(is_bare) { text.to_owned() } else { format!("'{text}'") })
}

/// A shell's own escapes would not do, since no argument can hold a NUL.
fn encoded(value: &[u8]) -> String {
    let mut text = String::new();
    for chunk in value.utf8_chunks() {
        for letter in chunk.valid().split_inclusive(|_| true) {
            match letter.chars().all(is_bare) {
                true => text.push_str(letter),
                false => text.extend(percent_encode(letter.as_bytes(), NON_ALPHANUMERIC)),
            }
        }
        text.extend(percent_encode(chunk.invalid(), NON_ALPHANUMERIC));
    }
    text
}

/// A tag's values, as the arguments of `status` and `reset`.
pub fn describe(tag: &str, values: &[(AttributeId, Known)], config: &Config) -> String {
    if values.is_empty() {
        return if tag.starts_with("##") { tag } else { "everybody" }.to_owned();
    }
    Vec::from_iter(values.iter().flat_map(|(id, known)| arguments(*id, known, config))).join(" ")
}
