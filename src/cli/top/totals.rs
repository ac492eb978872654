//! What a scan has found so far.

use super::found::Found;
use super::ranking::Ranking;
use super::report::{BanRow, CounterRow, Report};
use crate::algorithm::{Quota, Reading};
use crate::cli::output::count;
use crate::policy::CounterKey;

/// The share of a counter that is at its limit.
const FULL: u128 = 1 << 64;

pub struct Totals {
    counters: Ranking<CounterRow>,
    bans: Ranking<BanRow>,
    pub foreign: usize,
    /// Those of the foreign keys that hold a secret in clear, or are of an earlier algorithm.
    pub outdated: usize,
    pub moving: usize,
    pub damaged: usize,
    pub first_damaged: Option<CounterKey>,
}

impl Totals {
    pub fn new(rows: usize) -> Self {
        let (counters, bans) = (Ranking::new(rows), Ranking::new(rows));
        Self { counters, bans, foreign: 0, outdated: 0, moving: 0, damaged: 0, first_damaged: None }
    }

    pub fn add(&mut self, found: &Found, quota: Option<Quota>, reading: Reading) {
        let (key, Reading { used, reset, .. }) = (found.counter.as_str(), reading);
        if reading.is_banned() {
            let row = || BanRow { holder: found.holder(), ban_seconds: reset.whole_seconds() };
            self.bans.add(key, (0, reset.0), row);
        } else if !found.is_ban && used > 0 {
            let unknowns = found.client.unknowns(found.rule);
            let is_guess = found.rule.limit.attributes().iter().any(|id| unknowns.contains(id));
            let quota = if is_guess { found.likely_quota(used) } else { quota };
            let share = match quota {
                Some(quota) => u128::from(used) * FULL / u128::from(quota.capacity().max(1)),
                // It has used more than any stated limit, so it may well be near its own.
                None if is_guess => FULL - 1,
                None => 0,
            };
            self.counters.add(key, (share, used), || CounterRow {
                holder: found.holder(),
                quota: quota.map(Into::into),
                limit_is_known: unknowns.is_empty(),
                used,
                remaining: quota.map(|it| it.remaining(used)),
                percent: quota
                    .map(|it| (u128::from(used) * 100 / u128::from(it.capacity().max(1))) as u64),
                reset_seconds: reset.whole_seconds(),
            });
        }
    }

    pub fn into_report(self) -> Report {
        let keys = |number| count(number, "key", "keys");
        let foreign = format!("left out {} that no rule of this policy writes", keys(self.foreign));
        let moving = format!("left out {} in slots that are moving", keys(self.moving));
        let damaged = self.first_damaged.map(|first| {
            let (keys, first) = (keys(self.damaged), first.as_str());
            format!("found no counter in {keys}, such as {first:?}; `slidegate reset` deletes one")
        });
        let outdated = format!(
            "`slidegate migrate` moves {} with a secret in clear or an earlier algorithm",
            keys(self.outdated)
        );
        let notes = [
            (self.foreign > 0).then_some(foreign),
            (self.outdated > 0).then_some(outdated),
            (self.moving > 0).then_some(moving),
            damaged,
        ];
        Report {
            time: jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
            total_counters: self.counters.total,
            total_bans: self.bans.total,
            counters: self.counters.into_rows(),
            bans: self.bans.into_rows(),
            notes: notes.into_iter().flatten().collect(),
        }
    }
}
