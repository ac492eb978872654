//! The text that a policy compares an attribute with.

use std::collections::BTreeSet;

use wildmatch::WildMatchPattern;

use super::attribute::{AttributeId, AttributeTable};
use super::secrets::DIGEST_MARK;
use crate::canonical;

/// Only `*` is special: the wildcard for one character is NUL, which a pattern may not hold.
type Wildcard = WildMatchPattern<'*', '\0'>;

/// A value from a policy, spelled as the attribute's own values are. A secret is a digest by now.
pub fn literal(written: &str, id: AttributeId, table: &AttributeTable) -> Result<Vec<u8>, String> {
    if !table.is_secret(id) {
        return spelled(written, id);
    }
    match written.strip_prefix(DIGEST_MARK) {
        Some(digest) if digest.len() == 64 && hex::decode(digest).is_ok() => {
            Ok(digest.to_ascii_lowercase().into_bytes())
        }
        _ => Err(format!("expected 64 hex digits after `{DIGEST_MARK}`")),
    }
}

fn spelled(written: &str, id: AttributeId) -> Result<Vec<u8>, String> {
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
        AttributeId::PATH if written.contains(['?', '#', ';']) => {
            Err(format!("expected a path without query or parameters, found `{written}`"))
        }
        AttributeId::PATH if written.starts_with('/') => Ok(canonical::path(bytes)),
        AttributeId::PATH if written.starts_with('*') => {
            Ok(canonical::path(bytes).into_iter().skip(1).collect())
        }
        AttributeId::PATH => {
            Err(format!("expected a path that starts with `/`, found `{written}`"))
        }
        _ => Ok(bytes.to_vec()),
    }
}

/// Values, any of which may match.
#[derive(Debug, Default)]
pub struct Patterns {
    exact: BTreeSet<Vec<u8>>,
    wildcards: Vec<Wildcard>,
    /// Whether `exact` holds digests.
    secret: bool,
}

impl Patterns {
    pub(super) fn add(
        &mut self,
        written: &str,
        id: AttributeId,
        table: &AttributeTable,
    ) -> Result<(), String> {
        self.secret = table.is_secret(id);
        let has_wildcard = written.contains('*');
        let pattern =
            if has_wildcard { spelled(written, id) } else { literal(written, id, table) }?;
        if id == AttributeId::PATH {
            if let Some(parent) = pattern.strip_suffix(b"/*") {
                self.insert(parent.to_vec());
            }
            // An exception is also compared with the path as it was sent.
            let as_written = canonical::path_as_sent(written.as_bytes());
            if as_written != pattern {
                self.insert(as_written);
            }
        }
        self.insert(pattern);
        Ok(())
    }

    fn insert(&mut self, pattern: Vec<u8>) {
        if pattern.contains(&b'*') {
            self.wildcards.push(Wildcard::new(&String::from_utf8_lossy(&pattern)));
        } else if !pattern.is_empty() {
            self.exact.insert(pattern);
        }
    }

    pub fn matches(&self, value: &[u8]) -> bool {
        let is_listed = match self.secret {
            _ if self.exact.is_empty() => false,
            true => self.exact.contains(canonical::digest(value).as_bytes()),
            false => self.exact.contains(value),
        };
        is_listed || {
            let text = String::from_utf8_lossy(value);
            self.wildcards.iter().any(|wildcard| wildcard.matches(&text))
        }
    }

    /// Every value that matches starts with one of these.
    pub fn prefixes(&self) -> Vec<Vec<u8>> {
        if self.secret {
            return vec![Vec::new()];
        }
        let before_star = |wildcard: &Wildcard| {
            wildcard
                .pattern()
                .into_bytes()
                .into_iter()
                .take_while(|byte| *byte != b'*' && byte.is_ascii())
                .collect()
        };
        self.exact.iter().cloned().chain(self.wildcards.iter().map(before_star)).collect()
    }
}
