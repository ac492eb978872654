//! The keys of `cases`, and which of them a value picks.

use std::net::IpAddr;
use std::rc::Rc;

use super::attribute::AttributeId;
use crate::config::ids::{EntryId, earliest};
use crate::config::patterns::Listed;
use crate::config::patterns::subject::Subject;

/// An exact key wins, then the longest pattern or the smallest network. Among patterns of one
/// length the first in the alphabet does, since control planes lose a map's order.
#[derive(Debug)]
pub struct Cases {
    pub attribute: AttributeId,
    /// Each case's key, or none in the filter. An exact one is spelled as the attribute's values are.
    pub keys: Vec<Vec<u8>>,
    pub(in crate::config) listed: Rc<Listed>,
    pub(in crate::config) first: EntryId,
    /// Of the cases that fit, the one with the highest wins.
    pub(in crate::config) ranks: Vec<u32>,
}

impl Cases {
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
