//! The keys of `cases`, and which of them a value picks.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::attribute::{AttributeId, AttributeTable, Origin};
use super::client_ip::network;
use super::matcher::Test;
use super::patterns::{Patterns, literal, unmarked};
use super::statuses;
use super::subject::Subject;
use super::template::Template;

/// An exact key wins, then the longest pattern or the smallest network. Among patterns of one
/// length the first in the alphabet does, since control planes lose a map's order.
#[derive(Debug)]
pub struct Cases {
    pub attribute: AttributeId,
    /// Each case's key. An exact one is spelled as the attribute's values are.
    pub keys: Vec<Vec<u8>>,
    exact: BTreeMap<Vec<u8>, usize>,
    /// With each one's length and case, in the order in which they win.
    patterns: Vec<(usize, Test, usize)>,
    lists_digests: bool,
}

impl Cases {
    pub(super) fn new(attribute: AttributeId, table: &AttributeTable) -> Self {
        let (keys, exact, patterns) = Default::default();
        Self { attribute, keys, exact, patterns, lists_digests: table.lists_digests(attribute) }
    }

    /// Keys must come in the order of the alphabet.
    pub(super) fn add(&mut self, written: &str, table: &AttributeTable) -> Result<(), String> {
        let (case, id) = (self.keys.len(), self.attribute);
        let written = unmarked(written, id, table);
        let spelled = match table.get(id).map(|it| &it.origin) {
            Some(Origin::Status) => &status_pattern(written)?,
            _ => written,
        };
        let is_template =
            id == AttributeId::PATH && Template::new(written.as_bytes()).parameters().count() > 0;
        let (length, test) = if id == AttributeId::IP && written.contains('/') {
            let network = network(written)?;
            (network.prefix_len().into(), Test::Networks(vec![network]))
        } else if id != AttributeId::IP && (spelled.contains('*') || is_template) {
            let mut patterns = Patterns::default();
            patterns.add(spelled, id, table)?;
            // A parameter's name says nothing about the paths that fit.
            let template = Template::new(written.as_bytes());
            let names: usize = template.parameters().map(|name| name.len() + 1).sum();
            (written.len() - if is_template { names } else { 0 }, Test::Text(patterns))
        } else {
            let key = literal(spelled, id, table)?;
            self.keys.push(key.clone());
            let repeats = |_| Err("is another spelling of an earlier case".to_owned());
            return self.exact.insert(key, case).map_or(Ok(()), repeats);
        };
        let place = self.patterns.partition_point(|(earlier, ..)| *earlier >= length);
        self.patterns.insert(place, (length, test, case));
        self.keys.push(written.into());
        Ok(())
    }

    /// The case of one item. `ip` is the address that it spells, if it does.
    pub fn find(&self, item: &Subject, ip: Option<IpAddr>) -> Option<usize> {
        let key = if self.lists_digests { item.digest().as_bytes() } else { item.text() };
        let fits = |test: &Test| match test {
            Test::Networks(networks) => {
                networks.iter().any(|it| ip.is_some_and(|ip| it.contains(&ip)))
            }
            Test::Text(patterns) => patterns.matches(item),
        };
        let by_pattern = || self.patterns.iter().find(|(_, test, _)| fits(test)).map(|it| it.2);
        // Servers run HEAD as GET.
        let is_head = self.attribute == AttributeId::METHOD && key == b"HEAD";
        let as_get = || self.exact.get(&b"GET"[..]).filter(|_| is_head);
        self.exact.get(key).or_else(as_get).copied().or_else(by_pattern)
    }

    pub(super) fn tests_mut(&mut self) -> impl Iterator<Item = (AttributeId, &mut Test)> {
        self.patterns.iter_mut().map(|(_, test, _)| (self.attribute, test))
    }
}

/// A status as it is, and a class such as `4xx` as `4*`.
fn status_pattern(written: &str) -> Result<String, String> {
    let (first, last) = statuses::range(written)?.into_inner();
    Ok(if first == last { first.to_string() } else { format!("{}*", first / 100) })
}
