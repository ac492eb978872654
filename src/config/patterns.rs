//! The text that a policy compares an attribute with.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::attribute::{AttributeId, AttributeTable};
use super::paths::{path_pattern, with_parent};
use super::secrets::PATTERN_MARK;
use super::subject::{DIGEST_MARK, Subject};
use super::template::Template;
use super::wildcards::{Scanner, Wildcard};
use crate::canonical;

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
pub(super) fn unmarked<'a>(written: &'a str, id: AttributeId, table: &AttributeTable) -> &'a str {
    written.strip_prefix(PATTERN_MARK).filter(|_| table.lists_digests(id)).unwrap_or(written)
}

pub(super) fn spelled(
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

/// Values, any of which may match.
#[derive(Debug, Default)]
pub struct Patterns {
    exact: BTreeSet<Vec<u8>>,
    wildcards: Vec<Wildcard>,
    templates: Vec<Template>,
    /// As the policy has them.
    pub(super) written: Vec<String>,
    /// One for all patterns of the attribute.
    scanner: Option<Rc<Scanner>>,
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
        self.secret = table.lists_digests(id);
        let written = unmarked(written, id, table);
        self.written.push(written.to_owned());
        let has_wildcard = written.contains('*');
        let pattern =
            if has_wildcard { spelled(written, id, table) } else { literal(written, id, table) }?;
        // Servers run HEAD as GET.
        if id == AttributeId::METHOD && pattern == b"GET" {
            self.insert(b"HEAD".into());
        }
        if id != AttributeId::PATH {
            self.insert(pattern);
            return Ok(());
        }
        // It is also compared with the path as it was sent.
        let as_written = Some(canonical::path_as_sent(written.as_bytes()));
        for pattern in
            with_parent(&pattern).chain(as_written.as_deref().filter(|it| *it != pattern))
        {
            let template = Template::new(pattern);
            if template.parameters().next().is_some() {
                self.templates.push(template);
            } else {
                self.insert(pattern.to_vec());
            }
        }
        Ok(())
    }

    fn insert(&mut self, pattern: Vec<u8>) {
        if pattern.contains(&b'*') {
            self.wildcards.push(Wildcard::new(&pattern));
        } else if !pattern.is_empty() {
            self.exact.insert(pattern);
        }
    }

    /// Must follow the last [`Patterns::add`], with all the patterns of one attribute.
    pub(super) fn share_scanner(mut all: Vec<&mut Self>) -> Result<(), String> {
        let scanner = Scanner::new(all.iter_mut().flat_map(|it| &mut it.wildcards))?.map(Rc::new);
        all.into_iter().for_each(|patterns| patterns.scanner = scanner.clone());
        Ok(())
    }

    /// Of a list, whether any item does.
    pub fn matches(&self, subject: &Subject) -> bool {
        subject.items().iter().any(|item| self.matches_item(item))
    }

    fn matches_item(&self, subject: &Subject) -> bool {
        let is_listed = match self.secret {
            _ if self.exact.is_empty() => false,
            true => self.exact.contains(subject.digest().as_bytes()),
            false => self.exact.contains(subject.text()),
        };
        let scan = || {
            let scan =
                || self.scanner.as_ref().map(|it| it.scan(subject.text())).unwrap_or_default();
            subject.scan.get_or_init(scan).as_slice()
        };
        is_listed
            || self.wildcards.iter().any(|wildcard| wildcard.matches(subject.text(), scan))
            || self.templates.iter().any(|template| template.fit(subject, "").is_some())
    }

    /// Every value that matches starts with one of these.
    pub fn prefixes(&self) -> Vec<Vec<u8>> {
        if self.secret {
            return vec![Vec::new()];
        }
        let texts = self.exact.iter().chain(self.wildcards.iter().map(|it| &it.prefix)).cloned();
        texts.chain(self.templates.iter().map(|it| it.prefix().to_vec())).collect()
    }
}
