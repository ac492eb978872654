//! One pass over all the keys, a page at a time, with a pause after each.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressStyle};

use super::found::{Found, RuleFacts};
use super::owner;
use super::report::Report;
use super::totals::Totals;
use crate::cli::client::{Client, look_up};
use crate::cli::redis::{Inspected, Servers, inspect};
use crate::config::{Config, Endpoint, Rule, RuleId};
use crate::policy::CounterKey;
use crate::store::redis::Cause;
use crate::store::redis::resp::Reply;

/// Reading this many counters keeps Redis from other work for a millisecond or two.
const PAGE_KEYS: u32 = 200;

pub struct Scanner<'a> {
    config: &'a Config,
    /// By name.
    rules: HashMap<&'a str, (RuleId, &'a Rule, RuleFacts)>,
    pattern: String,
    rows: usize,
    rate: u32,
}

impl<'a> Scanner<'a> {
    pub fn new(config: &'a Config, only: Option<&str>, rows: usize, rate: u32) -> Self {
        let entry = |(id, rule): (_, &'a Rule)| {
            (rule.name.as_str(), (id, rule, RuleFacts::new(rule, config)))
        };
        let pattern = CounterKey::pattern(config.key_prefix(), only);
        Self { config, rules: config.rules().map(entry).collect(), pattern, rows, rate }
    }

    /// The spinner draws itself only on a terminal.
    pub fn scan(&self) -> Result<Report> {
        let mut servers = Servers::new(self.config)?;
        let style = ProgressStyle::with_template("{spinner} {human_pos} keys")?;
        let (progress, mut totals) =
            (ProgressBar::new_spinner().with_style(style), Totals::new(self.rows));
        let page = PAGE_KEYS.min(self.rate);
        for server in servers.primaries()? {
            let mut cursor = b"0".to_vec();
            loop {
                let size = page.to_string();
                let words = [
                    b"SCAN",
                    &*cursor,
                    b"MATCH",
                    self.pattern.as_bytes(),
                    b"COUNT",
                    size.as_bytes(),
                ];
                let keys;
                (cursor, keys) = servers.ask_one(&server, &words, read_page)?;
                self.add_page(&keys, &mut servers, &server, &mut totals)?;
                progress.inc(keys.len() as u64);
                if cursor == b"0" {
                    break;
                }
                // Redis looks at a page of keys even if none of them matches, and can return more.
                std::thread::sleep(
                    Duration::from_secs(keys.len().max(page as usize) as u64) / self.rate,
                );
            }
        }
        progress.finish_and_clear();
        Ok(totals.into_report())
    }

    fn identify(&self, stored: &[u8]) -> Option<Found<'_>> {
        let (stored, mut entry) = (str::from_utf8(stored).ok()?, None);
        let counter = CounterKey::of_stored(stored, self.config.key_prefix(), |name| {
            entry = self.rules.get(name);
            entry.map(|(_, rule, _)| *rule)
        })?;
        let ((id, rule, facts), is_ban) = (entry?, counter.as_str() != stored);
        let values = owner::values(counter.tag(), rule, self.config)
            .filter(|_| !is_ban || rule.ban.is_some())?;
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
        let mut found: Vec<_> = keys.iter().filter_map(|key| self.identify(key)).collect();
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

/// The next cursor, and the keys.
fn read_page(reply: Reply) -> Option<(Vec<u8>, Vec<Vec<u8>>)> {
    let bytes = |it: &Reply| if let Reply::Bytes(bytes) = it { Some(bytes.to_vec()) } else { None };
    let Reply::Array(parts) = reply else { return None };
    let [cursor, Reply::Array(keys)] = parts.as_slice() else { return None };
    Some((bytes(cursor)?, keys.iter().map(bytes).collect::<Option<_>>()?))
}
