//! All-or-nothing decisions, over any place that can update one counter atomically.

use super::fleet::Fleet;
use crate::algorithm::{Counter, Fit, Reading, Receipt, Rise};
use crate::policy::Check;
use crate::store::contract::{Intent, ROOM_PER_LEASE};
use crate::store::grant::{Change, Delta, Priority};
use crate::time::{Millis, Timestamp};

/// It may be applied more than once, each time to a fresh copy of the counter.
pub type Update<'a> = &'a dyn Fn(&mut Counter) -> (Reading, Option<Receipt>);

pub trait Counters {
    /// Applies `update` to the check's counter. A new counter is kept only if it is then in use.
    fn update(
        &mut self,
        check: &Check,
        priority: Priority,
        now: Timestamp,
        update: Update,
    ) -> (Reading, Option<Receipt>);

    /// Applies `update`, maybe more than once, and returns this Envoy's id with the result. Nothing if
    /// the counters are not an Envoy's.
    fn update_fleet(&mut self, _update: &mut dyn FnMut(&mut Fleet)) -> Option<(u64, Fleet)> {
        None
    }

    fn decide(
        &mut self,
        checks: &[&Check],
        intent: Intent,
        priority: Priority,
        now: Timestamp,
    ) -> Vec<(Reading, Option<Receipt>)> {
        let mut results = self.charge_or_ban(checks, intent, priority, now);
        for (check, (reading, receipt)) in checks.iter().zip(&mut results) {
            if check.quota.notifies && matches!(intent, Intent::Charge | Intent::ChargeOrBan) {
                let refused =
                    receipt.is_none().then(|| check.quota.fitted(check.cost, reading.granted));
                let raise = |it: &mut Counter| (it.raise_peak(&check.quota, refused, now), None);
                reading.rise = self.update(check, priority, now, &raise).0.rise;
            }
            if let (Some(_), Fit::After(wait), true) =
                (reading.share, reading.fit, intent.charges())
            {
                self.update(check, priority, now, &|counter| {
                    counter.refuse(&check.quota, check.cost, wait, now);
                    (*reading, None)
                });
            }
        }
        results
    }

    fn charge_or_ban(
        &mut self,
        checks: &[&Check],
        intent: Intent,
        priority: Priority,
        now: Timestamp,
    ) -> Vec<(Reading, Option<Receipt>)> {
        if let (Intent::Renew(held), [check]) = (intent, checks) {
            let renew = |it: &mut Counter| it.renew(&check.quota, check.cost, held, now);
            return vec![self.update(check, priority, now, &renew)];
        }
        if let (Intent::Lease, [check]) = (intent, checks) {
            let results = self.charge_or_ban(checks, Intent::Read, priority, now);
            let is_tight = |(reading, _): &(Reading, _)| {
                let room = (check.quota.capacity() + reading.granted).saturating_sub(reading.used);
                reading.is_banned() || room < check.cost.saturating_mul(ROOM_PER_LEASE)
            };
            let intent = if results.iter().any(is_tight) { Intent::Read } else { Intent::Charge };
            return self.charge_or_ban(checks, intent, priority, now);
        }
        if checks.iter().all(|check| check.ban.is_none()) {
            return self.charge_all(checks, intent.charges(), priority, now);
        }
        let ban_left = |check: &&Check| {
            let ban = check.ban.as_ref()?;
            self.update(&ban.record, priority, now, &|it| it.read_ban(&ban.lengths, now))
                .0
                .fit
                .wait()
        };
        let bans: Vec<Option<Millis>> = checks.iter().map(ban_left).collect();
        let is_banned = bans.iter().any(Option::is_some);
        let mut results = self.charge_all(checks, intent.charges() && !is_banned, priority, now);
        let may_ban = |(check, (reading, _)): (&&Check, &(Reading, _))| match reading.fit {
            Fit::After(_) => check.ban.is_some(),
            _ => !reading.refuses(),
        };
        let starts_bans = intent.bans() && !is_banned && checks.iter().zip(&results).all(may_ban);
        for ((check, left), (reading, _)) in checks.iter().zip(bans).zip(&mut results) {
            if let Some(left) = left {
                *reading = reading.banned(left, false);
            } else if let Some(ban) =
                check.ban.as_ref().filter(|_| starts_bans && reading.refuses())
            {
                let start = |it: &mut Counter| it.start_ban(&ban.lengths, now);
                let (record, receipt) = self.update(&ban.record, priority, now, &start);
                *reading = reading.banned(record.reset, receipt.is_some());
            }
        }
        results
    }

    /// Charges every check or none; with `charge` unset, only reads.
    fn charge_all(
        &mut self,
        checks: &[&Check],
        charge: bool,
        priority: Priority,
        now: Timestamp,
    ) -> Vec<(Reading, Option<Receipt>)> {
        let mut decide_each = |charge| -> Vec<_> {
            let decide = |check: &&Check| match check.quota.refuses_all() {
                true => (Reading::NEVER, None),
                false => self.update(check, priority, now, &|counter| {
                    counter.decide(&check.quota, check.cost, charge, now)
                }),
            };
            checks.iter().map(decide).collect()
        };
        let any_refuses = |results: &[(Reading, _)]| results.iter().any(|(it, _)| it.refuses());
        // Counters change one at a time. Reading all of them first keeps the charges of a request
        // that will be refused from taking room, even briefly, that another worker could use.
        if checks.len() > 1 {
            let results = decide_each(false);
            if !charge || any_refuses(&results) {
                return results;
            }
        }
        let mut results = decide_each(charge);
        // Another worker may have taken the room between the reading and the charge.
        if any_refuses(&results) {
            for (check, (reading, receipt)) in checks.iter().zip(&mut results) {
                if let Some(receipt) = receipt.take() {
                    let cost = check.quota.fitted(check.cost, reading.granted);
                    let refund = Delta::of(Change::REFUND, cost, receipt);
                    refund.into_iter().for_each(|it| _ = self.amend(check, priority, it, now));
                    *reading = reading.refunded(cost);
                }
            }
        }
        results
    }

    fn amend(&mut self, check: &Check, priority: Priority, delta: Delta, now: Timestamp) -> Rise {
        let quota = &check.quota;
        let (reading, _) = self.update(check, priority, now, &|counter| {
            match delta {
                Delta::Refund(refund) => counter.refund(quota, refund, now),
                Delta::Usage { amount, served } => {
                    counter.add_usage(quota, amount, quota.age_of_usage(served, now), now)
                }
                Delta::Clear => *counter = Counter::new(quota, now),
            }
            match delta {
                Delta::Usage { .. } if quota.notifies => {
                    (counter.raise_peak(quota, None, now), None)
                }
                _ => (counter.peek(quota, now), None),
            }
        });
        reading.rise
    }
}
