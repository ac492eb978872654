//! What a scan has found so far.

use super::ranking::Ranking;
use super::report::{BanRow, CounterRow, Holder, Report};
use crate::algorithm::{Quota, Reading};
use crate::cli::census::{Found, Part};
use crate::cli::shares::ShownShare;
use crate::cli::shown_quota::ShownQuota;

/// The share of a counter that is at its limit.
const FULL: u128 = 1 << 64;

pub struct Totals {
    counters: Ranking<CounterRow>,
    shares: Ranking<ShownShare>,
    bans: Ranking<BanRow>,
}

impl Totals {
    pub fn new(rows: usize) -> Self {
        Self { counters: Ranking::new(rows), shares: Ranking::new(rows), bans: Ranking::new(rows) }
    }

    pub fn add(&mut self, found: &Found, quota: Option<Quota>, reading: Reading) {
        let (key, Reading { used, reset, granted, .. }) = (found.counter.as_str(), reading);
        if reading.is_banned() {
            let row = || BanRow { holder: Holder::of(found), ban_seconds: reset.whole_seconds() };
            self.bans.add(key, (0, reset.0), row);
        } else if found.part == Part::Counter && used > 0 {
            let (is_guess, measure) = (!found.client.knows_limit(found.rule), found.rule.measure);
            let quota =
                if is_guess { found.likely_quota(used.saturating_sub(granted)) } else { quota };
            // A client in overage is more than full.
            let room = quota.map(|it| u128::from((it.allowance() + granted).max(1)));
            let share = match room {
                Some(room) => u128::from(used) * FULL / room,
                // It has used more than any stated limit, so it may well be near its own.
                None if is_guess => FULL - 1,
                None => 0,
            };
            self.counters.add(key, (share, used), || CounterRow {
                holder: Holder::of(found),
                quota: quota.map(|it| ShownQuota::new(it, granted, measure)),
                limit_is_known: found.client.unknowns(found.rule).is_empty(),
                currency: measure.currency(),
                used: measure.of(used),
                remaining: quota.map(|it| measure.of(reading.remaining(&it))),
                percent: room.map(|room| (u128::from(used) * 100 / room) as u64),
                reset_seconds: reset.whole_seconds(),
            });
        }
    }

    pub fn add_share(&mut self, share: ShownShare) {
        let (used, key) = (share.used.amount, format!("{} {}", share.key, share.tenant));
        self.shares.add(
            &key,
            (u128::from(used) * FULL / u128::from(share.share.amount.max(1)), used),
            || share,
        );
    }

    pub fn into_report(self, notes: Vec<String>) -> Report {
        Report {
            time: jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string(),
            total_counters: self.counters.total,
            total_bans: self.bans.total,
            counters: self.counters.into_rows(),
            shares: self.shares.into_rows(),
            bans: self.bans.into_rows(),
            notes,
        }
    }
}
