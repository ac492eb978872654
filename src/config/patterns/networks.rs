//! Finds the networks that contain an address.

use std::net::IpAddr;

use ipnet::IpNet;

use super::nested::Nested;
use super::table::TableBuilder;
use crate::config::ids::EntryId;

/// A byte for the family, the first address, and the length of the prefix.
struct Key {
    bytes: [u8; 18],
    length: usize,
}

impl Key {
    fn new(network: IpNet) -> Self {
        let first = network.network();
        let octets: &[u8] = match first {
            IpAddr::V4(address) => &address.octets(),
            IpAddr::V6(address) => &address.octets(),
        };
        let mut bytes = [network.prefix_len(); 18];
        bytes[0] = first.is_ipv6().into();
        bytes.iter_mut().skip(1).zip(octets).for_each(|(byte, octet)| *byte = *octet);
        Self { bytes, length: octets.len() + 2 }
    }

    fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }
}

/// Whether the network of one key contains that of another.
fn contains(wide: &[u8], narrow: &[u8]) -> bool {
    let mut shared_bits = 0;
    for (one, other) in wide.iter().zip(narrow) {
        shared_bits += (one ^ other).leading_zeros();
        if one != other {
            break;
        }
    }
    // The family's byte must be shared too.
    wide.last() <= narrow.last() && wide.last().is_some_and(|it| shared_bits >= 8 + u32::from(*it))
}

#[derive(Debug, Default)]
pub struct NetworksBuilder(TableBuilder);

impl NetworksBuilder {
    pub fn add(&mut self, network: IpNet, entry: EntryId) {
        self.0.add(Key::new(network).as_bytes(), entry);
    }

    pub fn build(self) -> Networks {
        Networks(Nested::new(self.0.build(), contains))
    }
}

#[derive(Debug, PartialEq)]
pub struct Networks(Nested);

impl Networks {
    /// The first entry, from this one on, that lists a network with all of `network` in it.
    pub fn seek(&self, network: IpNet, from: EntryId) -> Option<EntryId> {
        let key = Key::new(network);
        let rows = self.0.around(key.as_bytes(), contains);
        rows.fold(None, |first, row| from.earliest_in(self.0.table.entries(row), first))
    }

    pub fn contains(&self, network: IpNet) -> bool {
        self.seek(network, EntryId::FIRST).is_some()
    }

    /// Whether one of them is all of IPv4, or all of IPv6.
    pub fn has_every_address(&self) -> bool {
        let keys = &self.0.table.keys;
        (0..keys.len()).any(|row| keys.get(row).last() == Some(&0))
    }
}
