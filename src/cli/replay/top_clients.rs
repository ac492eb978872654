//! The clients that count most by some measure, in bounded memory.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::Serialize;

use crate::config::{Config, RuleId};
use crate::policy::Check;

const SHOWN: usize = 10;
/// Past this, the lesser half is forgotten, so a count can then be too low.
const MAX_TRACKED: usize = 100_000;

#[derive(Serialize)]
pub struct ClientRow {
    /// The hash tag of the client's counter, and its name as a tenant.
    pub client: String,
    pub rule: String,
    pub refused: u64,
}

#[derive(Serialize)]
pub struct ShareRow {
    pub client: String,
    pub rule: String,
    pub requests: u64,
    pub admitted: u64,
}

/// The requests of each, and how many of those were admitted.
#[derive(Default)]
pub struct TopClients(HashMap<(RuleId, String), (u64, u64)>);

impl TopClients {
    pub fn add(&mut self, Check { rule, key, share, .. }: &Check, is_admitted: bool) {
        let client = match share {
            Some(share) if key.is_for_everybody() => share.tenant.clone(),
            Some(share) => format!("{},{}", key.tag(), share.tenant),
            None => key.tag().to_owned(),
        };
        let (requests, admitted) = self.0.entry((*rule, client)).or_default();
        (*requests, *admitted) = (*requests + 1, *admitted + u64::from(is_admitted));
        if self.0.len() > MAX_TRACKED {
            self.0 = self.take_top(MAX_TRACKED / 2).into_iter().collect();
        }
    }

    fn take_top(&mut self, count: usize) -> Vec<((RuleId, String), (u64, u64))> {
        let mut all = Vec::from_iter(self.0.drain());
        all.sort_unstable_by(|one, other| {
            (Reverse(one.1.0), &one.0).cmp(&(Reverse(other.1.0), &other.0))
        });
        all.truncate(count);
        all
    }

    pub fn into_shares(mut self, config: &Config) -> impl Iterator<Item = ShareRow> {
        self.take_top(SHOWN).into_iter().map(|((rule, client), (requests, admitted))| ShareRow {
            client,
            rule: config.rule_name(rule).to_owned(),
            requests,
            admitted,
        })
    }

    /// For one that has been given only refusals.
    pub fn into_refused(self, config: &Config) -> Vec<ClientRow> {
        let row =
            |ShareRow { client, rule, requests, .. }| ClientRow { client, rule, refused: requests };
        self.into_shares(config).map(row).collect()
    }
}
