//! The text that a policy compares an attribute with.

use super::secrets::PATTERN_MARK;
use crate::canonical;
use crate::config::ids::EntryId;
use crate::config::patterns::paths::{add_path, path_pattern, with_parent};
use crate::config::patterns::subject::DIGEST_MARK;
use crate::config::validated::attribute::{AttributeId, AttributeTable};
use crate::config::validated::client_ip::network;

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
pub(in crate::config) fn unmarked<'a>(
    written: &'a str,
    id: AttributeId,
    table: &AttributeTable,
) -> &'a str {
    written.strip_prefix(PATTERN_MARK).filter(|_| table.lists_digests(id)).unwrap_or(written)
}

pub(in crate::config) fn spelled(
    written: &str,
    id: AttributeId,
    table: &AttributeTable,
) -> Result<Vec<u8>, String> {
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
pub(in crate::config) fn add_value(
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
pub(in crate::config) fn add_text(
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
