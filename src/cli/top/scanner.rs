//! Finds and reads the counters of a policy.

use std::collections::HashMap;

use anyhow::{Result, bail};

use super::found::{Found, RuleFacts};
use super::report::Report;
use super::totals::Totals;
use crate::cli::client::{Client, look_up, values_in_tag};
use crate::cli::redis::{Inspected, Pace, Servers, inspect, scan};
use crate::config::{Config, Endpoint, Rule, RuleId};
use crate::policy::{CounterKey, StoredKey};
use crate::store::redis::Cause;

pub struct Scanner<'a> {
    config: &'a Config,
    /// By name.
    rules: HashMap<&'a str, (RuleId, &'a Rule, RuleFacts)>,
    pattern: String,
    rows: usize,
    pace: Pace,
}

impl<'a> Scanner<'a> {
    pub fn new(config: &'a Config, only: Option<&str>, rows: usize, pace: Pace) -> Self {
        let entry = |(id, rule): (_, &'a Rule)| {
            (rule.name.as_str(), (id, rule, RuleFacts::new(rule, config)))
        };
        let pattern = CounterKey::pattern(config.key_prefix(), only);
        Self { config, rules: config.rules().map(entry).collect(), pattern, rows, pace }
    }

    pub fn scan(&self) -> Result<Report> {
        let mut totals = Totals::new(self.rows);
        scan(
            &mut Servers::new(self.config)?,
            &self.pattern,
            self.pace,
            |keys, servers, server| self.add_page(keys, servers, server, &mut totals),
        )?;
        Ok(totals.into_report())
    }

    /// Nothing if it is not the key of a rule as that is now, or of its ban.
    fn identify(&self, key: &StoredKey, totals: &mut Totals) -> Option<Found<'_>> {
        let (id, rule, facts) =
            self.rules.get(key.rule).filter(|_| !key.is_parcel() && !key.is_receipt())?;
        let values = values_in_tag(key.tag, rule)?;
        let (counter, is_ban) = (CounterKey::with_tag(key.prefix, key.tag, rule), key.is_ban());
        let current = key.successor(rule, self.config)?;
        if current.as_str() != key.counter() {
            totals.outdated += 1;
            return None;
        } else if is_ban && rule.ban.is_none() {
            return None;
        }
        let client = Client::new(self.config, &values);
        Some(Found { id: *id, rule, counter, is_ban, values, client, facts })
    }

    fn add_page(
        &self,
        keys: &[Vec<u8>],
        servers: &mut Servers,
        server: &Endpoint,
        totals: &mut Totals,
    ) -> Result<()> {
        // An inner window is read with its counter.
        let mut keys: Vec<_> = keys.iter().map(|key| StoredKey::parse(key)).collect();
        keys.retain(|key| key.as_ref().is_none_or(|key| !key.is_inner()));
        let ours = keys.iter().flatten().filter(|key| key.prefix == self.config.key_prefix());
        let mut found: Vec<_> = ours.filter_map(|key| self.identify(key, totals)).collect();
        totals.foreign += keys.len() - found.len();
        look_up(
            &mut Vec::from_iter(found.iter_mut().map(|it| (&mut it.client, &*it.facts.wanted))),
            servers,
        )?;
        for is_ban in [false, true] {
            let of_kind = found.iter().filter(|it| it.is_ban == is_ban);
            let (asked, checks): (Vec<_>, Vec<_>) = of_kind
                .filter_map(|it| it.check().map(|(quota, check)| ((it, quota), check)))
                .unzip();
            for ((found, quota), result) in
                asked.into_iter().zip(inspect(servers, server, &checks)?)
            {
                match result {
                    Inspected::Read(reading) => totals.add(found, quota, reading),
                    // A ban is read together with its counter, which is reported by itself.
                    Inspected::Damaged(key) if is_ban && key == found.counter => {}
                    Inspected::Damaged(key) => {
                        totals.damaged += 1;
                        totals.first_damaged.get_or_insert(key);
                    }
                    Inspected::Failed(failure) if failure.cause == Cause::Moving => {
                        totals.moving += 1
                    }
                    Inspected::Failed(failure) => bail!("{server}: {failure}"),
                }
            }
        }
        Ok(())
    }
}
