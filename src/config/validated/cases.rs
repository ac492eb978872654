//! The keys of `cases`, and which of them a value picks.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::rc::Rc;

use super::attribute::{AttributeId, AttributeTable, Origin};
use super::client_ip::network;
use super::statuses;
use crate::config::document::values::{add_text, literal, unmarked};
use crate::config::error::{Result as Validated, Within};
use crate::config::ids::{EntryId, earliest};
use crate::config::patterns::Listed;
use crate::config::patterns::subject::Subject;
use crate::config::patterns::template::Template;

/// The rank of an exact key. That of a pattern is its length, and that of a network its prefix's.
const EXACT: u32 = u32::MAX;

/// An exact key wins, then the longest pattern or the smallest network. Among patterns of one
/// length the first in the alphabet does, since control planes lose a map's order.
#[derive(Debug)]
pub struct Cases {
    pub attribute: AttributeId,
    /// Each case's key, or none in the filter. An exact one is spelled as the attribute's values are.
    pub keys: Vec<Vec<u8>>,
    listed: Rc<Listed>,
    first: EntryId,
    /// Of the cases that fit, the one with the highest wins.
    ranks: Vec<u32>,
}

impl Cases {
    /// Keys must come in the order of the alphabet.
    pub(in crate::config) fn new(
        attribute: AttributeId,
        keys: &mut dyn ExactSizeIterator<Item = &str>,
        table: &AttributeTable,
    ) -> Validated<Self> {
        let (listed, ranks) = (table.listed(attribute).clone(), Vec::with_capacity(keys.len()));
        let mut cases = Self { attribute, keys: Vec::new(), listed, first: EntryId::FIRST, ranks };
        let mut exact = BTreeSet::new();
        for written in keys {
            cases.add(written, &mut exact, table).within(format_args!("cases.{written}"))?;
        }
        Ok(cases)
    }

    /// `exact` has the exact keys so far, in hex, since the module has the code for a set of strings.
    fn add(
        &mut self,
        written: &str,
        exact: &mut BTreeSet<String>,
        table: &AttributeTable,
    ) -> Result<(), String> {
        let (entry, id) = (table.new_entry(), self.attribute);
        let written = unmarked(written, id, table);
        let spelled = match table.get(id).map(|it| &it.origin) {
            Some(Origin::Status) => &status_pattern(written)?,
            _ => written,
        };
        let template = (id == AttributeId::PATH).then(|| Template::new(written.as_bytes()));
        // A parameter's name says nothing about the paths that fit.
        let names: usize =
            template.map_or(0, |it| it.parameters().map(|name| name.len() + 1).sum());
        let (rank, key) = if id == AttributeId::IP && written.contains('/') {
            let network = network(written)?;
            self.listed.add_network(network, entry);
            (network.prefix_len().into(), written.into())
        } else if id != AttributeId::IP && (spelled.contains('*') || names > 0) {
            add_text(spelled, id, entry, table)?;
            ((written.len() - names) as u32, written.into())
        } else {
            let key = literal(spelled, id, table)?;
            if exact.replace(hex::encode(&key)).is_some() {
                return Err("is another spelling of an earlier case".to_owned());
            }
            self.listed.add_exact(&key, entry);
            // Servers run HEAD as GET, so that case also takes HEAD, unless HEAD has its own.
            let is_get = id == AttributeId::METHOD && key == b"GET";
            if is_get {
                self.listed.add_exact(b"HEAD", entry);
            }
            (EXACT - u32::from(is_get), key)
        };
        if self.ranks.is_empty() {
            self.first = entry;
        }
        self.ranks.push(rank);
        if table.keeps_written {
            self.keys.push(key);
        }
        Ok(())
    }

    /// The case of one item. `ip` is the address that it spells, if it does.
    pub fn find(&self, item: &Subject, ip: Option<IpAddr>) -> Option<usize> {
        let seek = |from| {
            let network = ip.and_then(|ip| self.listed.seek_network(ip.into(), from));
            earliest(self.listed.seek(item, from), network).map(|it| it.offset_from(self.first))
        };
        let (mut best, mut from) = (None, 0);
        while from < self.ranks.len()
            && let Some(case) = seek(self.first.plus(from))
            && let Some(rank) = self.ranks.get(case)
        {
            if best.is_none_or(|(_, best)| rank > best) {
                best = Some((case, rank));
            }
            from = case + 1;
        }
        best.map(|(case, _)| case)
    }
}

/// A status as it is, and a class such as `4xx` as `4*`.
fn status_pattern(written: &str) -> Result<String, String> {
    let (first, last) = statuses::range(written)?.into_inner();
    Ok(if first == last { first.to_string() } else { format!("{}*", first / 100) })
}
