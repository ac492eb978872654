//! The clients that were refused most, in bounded memory.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::Serialize;

use crate::config::{Config, RuleId};

const SHOWN: usize = 10;
/// Past this, the less refused half is forgotten, so a count can then be too low.
const MAX_TRACKED: usize = 100_000;

#[derive(Serialize)]
pub struct ClientRow {
    /// The hash tag of the client's counter.
    pub client: String,
    pub rule: String,
    pub refused: u64,
}

#[derive(Default)]
pub struct TopClients(HashMap<(RuleId, String), u64>);

impl TopClients {
    pub fn add(&mut self, rule: RuleId, tag: &str) {
        *self.0.entry((rule, tag.to_owned())).or_default() += 1;
        if self.0.len() > MAX_TRACKED {
            self.0 = self.take_top(MAX_TRACKED / 2).collect();
        }
    }

    fn take_top(&mut self, count: usize) -> impl Iterator<Item = ((RuleId, String), u64)> + use<> {
        let mut all: Vec<_> =
            self.0.drain().map(|(client, refused)| (Reverse(refused), client)).collect();
        all.sort_unstable();
        all.into_iter().take(count).map(|(Reverse(refused), client)| (client, refused))
    }

    pub fn into_rows(mut self, config: &Config) -> Vec<ClientRow> {
        let row = |((rule, client), refused)| ClientRow {
            client,
            rule: config.rule_name(rule).to_owned(),
            refused,
        };
        self.take_top(SHOWN).map(row).collect()
    }
}
