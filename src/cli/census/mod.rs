//! Finds all the counters of a policy, a page at a time, for `top` and `usage`.

mod found;
mod left_out;

use std::collections::HashMap;

use anyhow::{Result, bail};

use found::RuleFacts;
pub use found::{Found, Part};
pub use left_out::LeftOut;

use super::client::{Client, look_up, values_in_tag};
use super::redis::{Inspected, Pace, Servers, inspect, scan};
use super::shares::{ShownShare, read_shares, tenants};
use crate::algorithm::{Quota, Reading};
use crate::config::{Config, Endpoint, Rule, RuleId};
use crate::policy::{CounterKey, StoredKey};
use crate::store::redis::{Cause, Failure};

pub struct Census<'a> {
    config: &'a Config,
    /// By name.
    rules: HashMap<&'a str, (RuleId, &'a Rule, RuleFacts)>,
    pattern: String,
    pace: Pace,
}

/// The way to the keys of one page.
pub struct Page<'p, 'a> {
    pub servers: &'p mut Servers<'a>,
    pub server: &'p Endpoint,
    pub left_out: &'p mut LeftOut,
}

impl<'a> Census<'a> {
    pub fn new(config: &'a Config, only: Option<&str>, pace: Pace) -> Self {
        let entry = |(id, rule): (_, &'a Rule)| {
            (rule.name.as_str(), (id, rule, RuleFacts::new(rule, config)))
        };
        let pattern = CounterKey::pattern(config.key_prefix(), only);
        Self { config, rules: config.rules().map(entry).collect(), pattern, pace }
    }

    /// Shows `visit` the keys of the wanted parts, with the values in Redis that decide their quotas.
    pub fn scan(
        &self,
        wanted: &[Part],
        mut visit: impl FnMut(&[Found], &mut Page) -> Result<()>,
    ) -> Result<LeftOut> {
        let (mut servers, mut left_out) = (Servers::new(self.config)?, LeftOut::default());
        scan(&mut servers, &self.pattern, self.pace, |keys, servers, server| {
            // Inner windows and shares are read with their counters.
            let mut keys: Vec<_> = keys.iter().map(|key| StoredKey::parse(key)).collect();
            keys.retain(|key| key.as_ref().is_none_or(|key| !key.is_inner() && !key.is_shares()));
            let ours = keys.iter().flatten().filter(|key| key.prefix == self.config.key_prefix());
            let mut found: Vec<_> =
                ours.filter_map(|it| self.identify(it, &mut left_out)).collect();
            left_out.foreign += keys.len() - found.len();
            found.retain(|it| wanted.contains(&it.part));
            let clients = found.iter_mut().map(|it| (&mut it.client, &*it.facts.wanted));
            look_up(&mut Vec::from_iter(clients), servers)?;
            visit(&found, &mut Page { servers, server, left_out: &mut left_out })
        })?;
        Ok(left_out)
    }

    /// Nothing if it is not a key of a rule as that is now.
    fn identify(&self, key: &StoredKey, left_out: &mut LeftOut) -> Option<Found<'_>> {
        let (id, rule, facts) =
            self.rules.get(key.rule).filter(|_| !key.is_parcel() && !key.is_receipt())?;
        let values = values_in_tag(key.tag, &rule.segment, rule)?;
        if key.successor(rule, self.config)?.as_str() != key.counter() {
            left_out.outdated += 1;
            return None;
        }
        let counter = CounterKey::with_tag(key.prefix, key.tag, rule);
        let part = match key {
            _ if key.is_ban() => rule.ban.as_ref().map(|_| Part::Ban)?,
            _ if key.is_previous() => {
                (StoredKey::previous(&counter) == key.counter()).then_some(Part::Previous)?
            }
            _ => Part::Counter,
        };
        let client = Client::new(self.config, &values);
        Some(Found { id: *id, rule, counter, part, values, client, facts })
    }
}

impl Page<'_, '_> {
    /// Reads the keys of one part with the script. Each comes with its client's quota, unless that is
    /// unlimited.
    pub fn read<'f, 'c>(
        &mut self,
        found: &'f [Found<'c>],
        part: Part,
    ) -> Result<Vec<(&'f Found<'c>, Option<Quota>, Reading)>> {
        let (asked, checks): (Vec<_>, Vec<_>) = (found.iter().filter(|it| it.part == part))
            .filter_map(|it| it.check().map(|(quota, check)| ((it, quota), check)))
            .unzip();
        let (results, mut readings) = (inspect(self.servers, self.server, &checks)?, Vec::new());
        for ((found, quota), result) in asked.into_iter().zip(results) {
            match result {
                Inspected::Read(reading) => readings.push((found, quota, reading)),
                // A ban is read together with its counter, which is reported by itself.
                Inspected::Damaged(key) if part == Part::Ban && key == found.counter => {}
                Inspected::Damaged(key) => self.left_out.add_damaged(key),
                Inspected::Failed(failure) => self.tolerate(failure)?,
            }
        }
        Ok(readings)
    }

    /// A table that cannot be read is left out.
    pub fn shares(&mut self, found: &Found) -> Result<Vec<ShownShare>> {
        let Some((_, check)) = found.check().filter(|_| !found.rule.share.is_empty()) else {
            return Ok(Vec::new());
        };
        let counter = (&check, found.rule, found.client.attributes.config);
        let tenants = tenants(self.servers, self.server, &check)?;
        match read_shares(self.servers, self.server, counter, tenants)? {
            Ok(shares) => return Ok(shares),
            Err(Inspected::Failed(failure)) => self.tolerate(failure)?,
            Err(_) => self.left_out.add_damaged(check.key.of_shares()),
        }
        Ok(Vec::new())
    }

    /// Fails unless the failure is one key's alone.
    pub fn tolerate(&mut self, failure: Failure) -> Result<()> {
        if failure.cause != Cause::Moving {
            bail!("{}: {failure}", self.server);
        }
        self.left_out.moving += 1;
        Ok(())
    }
}
