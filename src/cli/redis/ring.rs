//! Which server of a ring Envoy sends a key to, while all of them are healthy.
//!
//! Envoy hashes the key's tag into a Maglev table (Eisenbud et al., NSDI 2016), which it fills from
//! the `hash_key` that `render` gives each server. It cannot change that without moving every key.

use twox_hash::XxHash64;

use crate::config::Endpoint;

const TABLE_SIZE: u64 = 65_537;
/// That of `std::hash` in libstdc++.
const MURMUR_SEED: u64 = 0xc70f_6907;

pub struct Ring<'a> {
    table: Vec<Option<&'a Endpoint>>,
}

impl<'a> Ring<'a> {
    pub fn new(servers: &'a [Endpoint]) -> Self {
        let mut sorted: Vec<_> = servers.iter().collect();
        sorted.sort_by_key(ToString::to_string);
        // Each server has its own order of preference over the places, and they choose in turn.
        let preferences = |server: &'a Endpoint| {
            let hash = |seed| XxHash64::oneshot(seed, server.to_string().as_bytes());
            let (first, step) = (hash(0) % TABLE_SIZE, hash(1) % (TABLE_SIZE - 1) + 1);
            (server, (0..).map(move |turn| ((first + turn * step) % TABLE_SIZE) as usize))
        };
        let mut choosers: Vec<_> = sorted.into_iter().map(preferences).collect();
        let mut table = vec![None; TABLE_SIZE as usize];
        for turn in (0..choosers.len()).cycle().take(table.len()) {
            if let Some((server, places)) = choosers.get_mut(turn)
                && let Some(free) = places.find(|place| table.get(*place) == Some(&None))
                && let Some(entry) = table.get_mut(free)
            {
                *entry = Some(*server);
            }
        }
        Self { table }
    }

    pub fn server_of(&self, tag: &str) -> Option<&'a Endpoint> {
        let hash = murmur2::murmur64a(tag.as_bytes(), MURMUR_SEED);
        *self.table.get((hash % TABLE_SIZE) as usize)?
    }
}
