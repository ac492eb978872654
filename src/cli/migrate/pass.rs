//! One pass over the keys, which moves those that hold a secret in clear.

use std::collections::HashMap;

use anyhow::Result;

use super::mover::{Delivery, Move, Mover, PARCEL, RECEIPT};
use crate::cli::redis::{Pace, Ring, Servers, scan};
use crate::config::{Config, Endpoint, Mode, Rule};
use crate::policy::{CounterKey, StoredKey};

#[derive(Default)]
pub struct Pass {
    /// The keys that held a secret in clear.
    pub found: usize,
    pub counters: usize,
    pub bans: usize,
    /// The keys that no rule of the policy writes.
    pub foreign: usize,
    /// Whether a counter was left to another run.
    pub has_rival: bool,
    /// A new key that holds something else than a counter.
    pub blocked: Option<String>,
    /// Those of other runs, which can have been killed.
    pub receipts: Vec<(Endpoint, Vec<u8>)>,
}

pub struct Migration<'a> {
    config: &'a Config,
    rules: HashMap<&'a str, &'a Rule>,
    ring: Option<Ring<'a>>,
    /// Unset for a dry run.
    mover: Option<Mover>,
}

impl<'a> Migration<'a> {
    pub fn new(config: &'a Config, is_dry_run: bool) -> Self {
        let ring = config.redis.as_ref().filter(|redis| redis.mode == Mode::Ring);
        Self {
            config,
            rules: config.rules().map(|(_, rule)| (rule.name.as_str(), rule)).collect(),
            ring: ring.map(|redis| Ring::new(&redis.connection.servers)),
            mover: (!is_dry_run).then(Mover::new),
        }
    }

    pub fn pass(&self, servers: &mut Servers, pace: Pace) -> Result<Pass> {
        let (mut pass, pattern) =
            (Pass::default(), CounterKey::pattern(self.config.key_prefix(), None));
        scan(servers, &pattern, pace, |keys, servers, server| {
            let moves: Vec<_> =
                keys.iter().filter_map(|key| self.move_of(key, server, &mut pass)).collect();
            pass.found += moves.len();
            let deliveries = match &self.mover {
                Some(mover) => mover.deliver(&moves, servers)?,
                None => moves.iter().map(|it| (it, Delivery::Added)).collect(),
            };
            for (Move { new, kind, .. }, delivery) in deliveries {
                match delivery {
                    Delivery::Added if kind == "ban" => pass.bans += 1,
                    Delivery::Added => pass.counters += 1,
                    Delivery::AddedEarlier => {}
                    Delivery::TakenOver => pass.has_rival = true,
                    Delivery::Blocked => pass.blocked = Some(new.clone()),
                }
            }
            Ok(())
        })?;
        Ok(pass)
    }

    fn move_of(&self, stored: &[u8], server: &Endpoint, pass: &mut Pass) -> Option<Move> {
        let key = StoredKey::parse(stored, self.config.key_prefix());
        let rule = key.as_ref().and_then(|key| {
            self.rules.get(key.rule).filter(|rule| {
                key.tag.starts_with("##") || key.tag.split(',').count() == rule.segment.len().max(1)
            })
        });
        let Some((key, rule)) = key.as_ref().zip(rule) else {
            pass.foreign += 1;
            return None;
        };
        if key.suffix.is_some_and(|suffix| suffix.starts_with(RECEIPT)) {
            pass.receipts.push((server.clone(), stored.to_vec()));
        }
        let tag = key
            .hidden_tag(rule, self.config)
            .filter(|_| key.suffix.is_none_or(|it| it == PARCEL))?;
        let to = self.ring.as_ref().and_then(|ring| ring.server_of(&tag)).unwrap_or(server);
        Some(Move {
            old: key.with_tag(key.tag),
            new: key.with_tag(&tag),
            kind: key.kind.to_owned(),
            from: server.clone(),
            to: to.clone(),
        })
    }
}
