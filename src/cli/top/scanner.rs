//! Finds and reads the counters of a policy.

use std::collections::HashMap;

use anyhow::{Result, bail};

use super::found::{Found, RuleFacts};
use super::owner;
use super::report::Report;
use super::totals::Totals;
use crate::cli::client::{Client, look_up};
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
    fn identify(&self, stored: &[u8], totals: &mut Totals) -> Option<Found<'_>> {
        let prefix = self.config.key_prefix();
        let key = StoredKey::parse(stored, prefix)?;
        let (id, rule, facts) = self.rules.get(key.rule)?;
        if key.hidden_tag(rule, self.config).is_some() {
            totals.in_clear += 1;
            return None;
        }
        let (counter, is_ban) = (CounterKey::with_tag(prefix, key.tag, rule), key.kind == "ban");
        let is_current = match is_ban {
            true => rule.ban.is_some() && key.suffix.is_none(),
            false => counter.as_str().as_bytes() == stored,
        };
        let values = owner::values(key.tag, rule).filter(|_| is_current)?;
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
        let mut found: Vec<_> = keys.iter().filter_map(|key| self.identify(key, totals)).collect();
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
