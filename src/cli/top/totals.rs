//! What a scan has found so far.

use super::found::Found;
use super::ranking::Ranking;
use super::report::{BanRow, CounterRow, Report};
use crate::algorithm::{Quota, Reading};
use crate::cli::output::count;
use crate::policy::CounterKey;

pub struct Totals {
    counters: Ranking<CounterRow>,
    bans: Ranking<BanRow>,
    pub foreign: usize,
    pub moving: usize,
    pub damaged: usize,
    pub first_damaged: Option<CounterKey>,
}

impl Totals {
    pub fn new(rows: usize) -> Self {
        let (counters, bans) = (Ranking::new(rows), Ranking::new(rows));
        Self { counters, bans, foreign: 0, moving: 0, damaged: 0, first_damaged: None }
    }

    pub fn add(&mut self, found: &Found, quota: Option<Quota>, reading: Reading) {
        let (key, Reading { used, reset, .. }) = (found.counter.as_str(), reading);
        if reading.is_banned() {
            let row = || BanRow { holder: found.holder(), ban_seconds: reset.whole_seconds() };
            self.bans.add(key, (0, reset.0), row);
        } else if !found.is_ban && used > 0 {
            let share =
                quota.map_or(0, |it| (u128::from(used) << 64) / u128::from(it.capacity().max(1)));
            self.counters.add(key, (share, used), || CounterRow {
                holder: found.holder(),
                quota: quota.map(Into::into),
                limit_is_known: found.client.unknowns(found.rule).is_empty(),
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
        let notes =
            [(self.foreign > 0).then_some(foreign), (self.moving > 0).then_some(moving), damaged];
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
