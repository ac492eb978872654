//! Single values as a document writes them, and the texts that it compares an attribute with.

use std::ops::RangeInclusive;

use bytesize::Unit;
use ipnet::{IpNet, Ipv4Net};

use crate::canonical;
use crate::config::ids::EntryId;
use crate::config::patterns::paths::{add_path, path_pattern, with_parent};
use crate::config::patterns::subject::DIGEST_MARK;
use crate::config::validated::amounts::whole_number;
use crate::config::validated::attribute::{AttributeId, AttributeTable};
use crate::money::micros;

/// Starts a pattern for a secret attribute, to say that it is not itself a secret with a `*` in it.
pub const PATTERN_MARK: &str = "pattern:";

/// A value from a policy, spelled as the attribute's own values are. A secret is a digest by now.
pub fn literal(written: &str, id: AttributeId, table: &AttributeTable) -> Result<Vec<u8>, String> {
    if !table.lists_digests(id) {
        return spelled(written, id, table);
    }
    match written.strip_prefix(DIGEST_MARK) {
        Some(digest) if digest.len() == 64 && hex::decode(digest).is_ok() => {
            Ok(digest.to_ascii_lowercase().into_bytes())
        }
        _ => Err(format!("expected 64 hex digits after `{DIGEST_MARK}`")),
    }
}

/// Without the mark that a secret attribute's pattern may have. Any other such value is a digest.
pub fn unmarked<'a>(written: &'a str, id: AttributeId, table: &AttributeTable) -> &'a str {
    written.strip_prefix(PATTERN_MARK).filter(|_| table.lists_digests(id)).unwrap_or(written)
}

pub fn spelled(written: &str, id: AttributeId, table: &AttributeTable) -> Result<Vec<u8>, String> {
    let bytes = written.as_bytes();
    if written.is_empty() || written.contains('\0') {
        return Err("expected text that is not empty; an empty value counts as absent".to_owned());
    }
    match id {
        AttributeId::IP => canonical::address(bytes)
            .map(|address| address.to_string().into_bytes())
            .ok_or_else(|| format!("expected an IP address, found `{written}`")),
        AttributeId::METHOD => Ok(bytes.to_ascii_uppercase()),
        AttributeId::HOST if written.contains(':') && !written.ends_with(']') => {
            Err(format!("expected a host without scheme or port, found `{written}`"))
        }
        AttributeId::HOST => Ok(canonical::host(bytes)),
        AttributeId::PATH => path_pattern(written),
        _ if table.get(id).is_some_and(|it| it.lowercase) => Ok(canonical::folded(bytes)),
        _ => Ok(bytes.to_vec()),
    }
}

/// Lists one value of a `match` or an `except`.
pub fn add_value(
    written: &str,
    id: AttributeId,
    entry: EntryId,
    table: &AttributeTable,
) -> Result<(), String> {
    let written = unmarked(written, id, table);
    if table.keeps_written {
        table.listed(id).add_written(written, entry);
    }
    match id {
        AttributeId::IP => network(written).map(|it| table.listed(id).add_network(it, entry)),
        _ => add_text(written, id, entry, table),
    }
}

/// Lists a text or a pattern, in each spelling that a request's value can have.
pub fn add_text(
    written: &str,
    id: AttributeId,
    entry: EntryId,
    table: &AttributeTable,
) -> Result<(), String> {
    let (listed, has_wildcard) = (table.listed(id), written.contains('*'));
    let pattern =
        if has_wildcard { spelled(written, id, table) } else { literal(written, id, table) }?;
    if id == AttributeId::PATH {
        // It is also compared with the path as it was sent.
        let as_sent = Some(canonical::path_as_sent(written.as_bytes())).filter(|it| *it != pattern);
        for variant in with_parent(&pattern).chain(as_sent.as_deref()).filter(|it| !it.is_empty()) {
            add_path(listed, variant, entry);
        }
    } else if pattern.contains(&b'*') {
        listed.add_pattern(&pattern, false, entry);
    } else if !pattern.is_empty() {
        listed.add_exact(&pattern, entry);
    }
    // Servers run HEAD as GET.
    if id == AttributeId::METHOD && pattern == b"GET" {
        listed.add_exact(b"HEAD", entry);
    }
    Ok(())
}

/// A header's name, in lower case as Envoy keeps it.
pub fn header_name(written: &str) -> Result<String, String> {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    let name = written.strip_prefix(':').unwrap_or(written);
    if name.is_empty() || !name.bytes().all(is_token) {
        return Err(format!("expected a header name, found `{written}`"));
    }
    Ok(written.to_ascii_lowercase())
}

/// A CIDR, or an address as a network of one. IPv4-mapped networks become IPv4, as clients do.
pub fn network(written: &str) -> Result<IpNet, String> {
    let network = (written.parse().ok())
        .or_else(|| written.parse::<std::net::IpAddr>().ok().map(IpNet::from))
        .ok_or_else(|| format!("expected an IP address or a CIDR, found `{written}`"))?;
    if let IpNet::V6(ipv6) = network
        && let Some(address) = ipv6.addr().to_ipv4_mapped()
        && let Some(Ok(ipv4)) =
            ipv6.prefix_len().checked_sub(96).map(|bits| Ipv4Net::new(address, bits))
    {
        return Ok(ipv4.into());
    }
    Ok(network)
}

pub fn status_range(text: &str) -> Result<RangeInclusive<u16>, String> {
    let range = match text.to_ascii_lowercase().strip_suffix("xx") {
        Some(class) => whole_number(class, 1, 5).map(|class| (class * 100, class * 100 + 99)),
        None => whole_number(text, 100, 599).map(|status| (status, status)),
    };
    range
        .map(|(first, last)| first as u16..=last as u16)
        .map_err(|_| format!("expected a status such as `503` or `2xx`, found `{text}`"))
}

/// In bytes. `range` says what `allowed` is.
pub fn size(text: &str, allowed: RangeInclusive<u64>, range: &str) -> Result<u64, String> {
    // The crate's own parser would bring that of floats into the module, which takes 16 KB.
    let unit = text.trim_start_matches(|it: char| it.is_ascii_digit() || it == '.');
    let number = text.strip_suffix(unit).and_then(micros);
    let unit = if unit.is_empty() { Some(Unit::Byte) } else { unit.trim_start().parse().ok() };
    (number
        .zip(unit)
        .and_then(|(number, unit)| Some(number.checked_mul(1_u64 * unit)? / 1_000_000)))
    .filter(|bytes| allowed.contains(bytes))
    .ok_or_else(|| format!("expected a size from {range}, found `{text}`"))
}
