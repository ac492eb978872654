//! One pass over the keys, which moves those that the policy has under other names now.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};

use super::mover::{Delivery, Move, Mover};
use super::plan::{Heir, Plan};
use crate::algorithm::Quota;
use crate::cli::client::{Client, look_up, values_in_tag};
use crate::cli::redis::{Pace, Ring, Servers, scan};
use crate::config::{Config, Endpoint, Limit, Mode, Shape};
use crate::policy::{Check, CounterKey, StoredKey, quota_with_limit, resolve_quota};

/// Why a key stays where it is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Left {
    NoRule,
    OtherSegment,
    OtherMeasure,
    LongTag,
    NoCounter,
    /// A run with other arguments was stopped while it moved this.
    Parcel,
}

#[derive(Default)]
pub struct Pass {
    /// The keys that had to move.
    pub found: usize,
    pub counters: usize,
    pub bans: usize,
    /// For each reason, the number of keys by their rule's name.
    pub left: BTreeMap<Left, BTreeMap<String, usize>>,
    /// The rules' names in the keys that had to move.
    pub old_names: BTreeSet<String>,
    /// Whether a parcel was left to another run, which can still need its receipt.
    pub has_rival: bool,
    /// A new key that holds something else than a counter.
    pub blocked: Option<String>,
    /// Those of other runs, which can have been killed.
    pub receipts: Vec<(Endpoint, Vec<u8>)>,
}

impl Pass {
    fn leave(&mut self, reason: Left, rule: &str) {
        *self.left.entry(reason).or_default().entry(rule.to_owned()).or_default() += 1;
    }
}

/// A key that has to move.
struct Outdated<'a> {
    key: StoredKey<'a>,
    heir: Heir<'a>,
    new: CounterKey,
    client: Client<'a>,
}

pub struct Migration<'a> {
    config: &'a Config,
    plan: &'a Plan<'a>,
    ring: Option<Ring<'a>>,
    pace: Pace,
}

impl<'a> Migration<'a> {
    pub fn new(config: &'a Config, plan: &'a Plan<'a>, pace: Pace) -> Self {
        let ring = config.redis.as_ref().filter(|redis| redis.mode == Mode::Ring);
        Self { config, plan, ring: ring.map(|redis| Ring::new(&redis.connection.servers)), pace }
    }

    /// Without a mover, it only counts.
    pub fn pass(&self, servers: &mut Servers, mover: Option<&Mover>) -> Result<Pass> {
        // Under every prefix, since a receipt must outlive its parcel wherever that is.
        let (mut pass, pattern) = (Pass::default(), format!("*{}", CounterKey::pattern("", None)));
        scan(servers, &pattern, self.pace, |keys, servers, server| {
            let mut outdated = Vec::new();
            for stored in keys {
                outdated.extend(self.sort_out(stored, server, &mut pass)?);
            }
            pass.old_names.extend(outdated.iter().map(|it| it.key.rule.to_owned()));
            pass.found += outdated.len();
            let Some(mover) = mover else {
                let bans = outdated.iter().filter(|it| it.key.is_ban()).count();
                pass.bans += bans;
                // An inner window and a previous one are parts of a counter.
                pass.counters += outdated.iter().filter(|it| it.key.is_main()).count() - bans;
                return Ok(());
            };
            let moves = self.moves(&mut outdated, servers, server)?;
            for (Outdated { key, new, .. }, delivery) in
                outdated.iter().zip(mover.deliver(&moves, servers)?)
            {
                match delivery {
                    Delivery::Added if key.is_ban() => pass.bans += 1,
                    Delivery::Added if key.is_previous() => {}
                    Delivery::Added => pass.counters += 1,
                    Delivery::AddedEarlier | Delivery::Gone => {}
                    Delivery::TakenOver => pass.has_rival = true,
                    Delivery::Blocked => pass.blocked = Some(new.as_str().to_owned()),
                    Delivery::NoCounter => {
                        pass.found -= 1;
                        pass.leave(Left::NoCounter, key.rule);
                    }
                }
            }
            Ok(())
        })?;
        Ok(pass)
    }

    /// Notes a key that stays, and returns one that has to move.
    fn sort_out<'k>(
        &self,
        stored: &'k [u8],
        server: &Endpoint,
        pass: &mut Pass,
    ) -> Result<Option<Outdated<'k>>>
    where
        'a: 'k,
    {
        // Shares are found again within two periods.
        let Some(key) = StoredKey::parse(stored).filter(|it| !it.is_shares()) else {
            return Ok(None);
        };
        let (is_ours, is_parcel) = (self.plan.has_prefix(key.prefix), key.is_parcel());
        if key.is_receipt() {
            pass.receipts.extend(is_ours.then(|| (server.clone(), stored.to_vec())));
            return Ok(None);
        }
        let reason = match self.plan.heir(key.prefix, key.rule) {
            None => Left::NoRule,
            Some(heir) => {
                let (values, new) = (
                    values_in_tag(key.tag, &heir.rule.segment, heir.rule),
                    key.successor(heir.rule, self.config),
                );
                ensure!(
                    !heir.is_unproven || (values.is_some() && new.is_some()),
                    "--rule: {:?} has keys of another {} than {}",
                    key.rule,
                    if values.is_none() { "segment" } else { "kind of limit" },
                    heir.rule.name
                );
                match (values, new) {
                    (None, _) => Left::OtherSegment,
                    (_, None) => Left::OtherMeasure,
                    (_, Some(new)) if new.as_str() == key.counter() => {
                        if !is_parcel {
                            return Ok(None);
                        }
                        // The policy was rolled back. Only the run that packed it knows if it arrived.
                        Left::Parcel
                    }
                    _ if heir.loses_long_tags && key.tag.starts_with("##") => Left::LongTag,
                    (Some(values), Some(new)) => {
                        let client = Client::new(self.config, &values);
                        return Ok(Some(Outdated { key, heir, new, client }));
                    }
                }
            }
        };
        pass.has_rival |= is_parcel;
        if is_ours && key.is_main() && !self.plan.is_excluded(key.prefix, key.rule) {
            pass.leave(if is_parcel { Left::Parcel } else { reason }, key.rule);
        }
        Ok(None)
    }

    fn moves(
        &self,
        outdated: &mut [Outdated],
        servers: &mut Servers,
        server: &Endpoint,
    ) -> Result<Vec<Move>> {
        // A counter that changes its algorithm needs its client's own rate, period or calendar.
        let chains = |it: &Outdated| {
            let ids = it.heir.rule.counter_attributes().into_iter().filter(|_| it.is_converted());
            ids.flat_map(|id| self.config.attributes.chain(id)).collect()
        };
        let wanted: Vec<Vec<_>> = outdated.iter().map(chains).collect();
        let clients =
            outdated.iter_mut().zip(&wanted).map(|(it, ids)| (&mut it.client, ids.as_slice()));
        look_up(&mut Vec::from_iter(clients), servers)?;

        let describe = |it: &Outdated| {
            let to = self.ring.as_ref().and_then(|ring| ring.server_of(it.new.tag()));
            Ok(Move {
                old: it.key.counter(),
                new: it.new.as_str().to_owned(),
                quota: it.quota().context("a rule has a quota")?,
                hides_secret: it.new.tag() != it.key.tag,
                from: server.clone(),
                to: to.unwrap_or(server).clone(),
            })
        };
        outdated.iter().map(describe).collect()
    }
}

impl Outdated<'_> {
    fn is_converted(&self) -> bool {
        self.new.as_str().rsplit(':').next() != Some(self.key.kind)
    }

    /// The client's quota. Where its key does not tell that, the lowest limit and the longest period
    /// that the rule states, by which permits come back last. The limit is 0 if there is none.
    fn quota(&self) -> Option<Quota> {
        let (Heir { id, rule, .. }, attributes) = (self.heir, &self.client.attributes);
        let (is_known, trace) = (self.client.unknowns(rule).is_empty(), &mut ());
        let own = resolve_quota(rule, attributes, trace).filter(|it| it.limit > 0);
        let stated = rule.limit.constants().filter_map(|it| match it {
            Limit::Of(limit @ 1..) => Some(limit),
            _ => None,
        });
        let mut quota = match own {
            Some(own) if is_known => own,
            _ => {
                let lowest = stated.chain(own.map(|it| it.limit)).min().unwrap_or(0);
                quota_with_limit(rule, lowest, attributes, trace)?
            }
        };
        if let (Shape::SlidingWindow { period }, false) = (&rule.shape, is_known) {
            quota.period = period.constants().map(|it| it.0).fold(quota.period, Ord::max);
        }
        Some(Check::new(id, self.new.clone(), quota, 1).with_prefetch(rule.prefetch).quota)
    }
}
