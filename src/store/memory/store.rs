//! The store that answers at once, and never fails.

use std::cell::Cell;
use std::task::Poll;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::counters::Counters;
use super::fleet::Fleet;
use crate::algorithm::{Counter, Fit, Quota, Reading};
use crate::policy::{Check, CounterKey};
use crate::store::contract::{Crossing, Grouping, Intent, Query, QueryResult, Readings, Store};
use crate::store::grant::{Amendment, Change, Delta, Grant, Issuer, Priority};
use crate::time::{Millis, Now, Timestamp};

/// The wait of a client that has spent this Envoy's share. It has more as soon as Redis is back.
const SHARE_WAIT: Millis = Millis::seconds(10);

/// What has happened to a counter in Redis since the last run.
struct RemoteChange {
    check: Check,
    /// The highest reading, since replies come in any order, and a time before Redis took it.
    reading: Option<(Reading, Timestamp)>,
    /// The cost that is being refunded since that reading.
    refunded: u64,
    /// The extra cost that is being charged. It is sent after this run, so no reading has it yet.
    extra: u64,
    /// Whether it is being cleared, and so starts afresh before that reading.
    is_cleared: bool,
}

impl RemoteChange {
    fn none(check: &Check) -> Self {
        Self { check: check.clone(), reading: None, refunded: 0, extra: 0, is_cleared: false }
    }
}

pub struct MemoryStore {
    counters: Box<dyn Counters>,
    /// These need the time, which the events that cause them do not bring.
    amendments: Vec<Amendment>,
    /// By counter and tenant. A busy client's is written once a run, and not once a request. A run has too few for
    /// crafted collisions to matter, so the hash is a fast one.
    remote: IndexMap<(CounterKey, Option<u64>), RemoteChange, FxBuildHasher>,
    pub(in crate::store) crossings: Vec<Crossing>,
}

impl MemoryStore {
    pub fn new(counters: Box<dyn Counters>) -> Self {
        Self {
            counters,
            amendments: Vec::new(),
            remote: IndexMap::default(),
            crossings: Vec::new(),
        }
    }

    fn decide_now(
        &mut self,
        checks: &[&Check],
        intent: Intent,
        priority: Priority,
        now: Timestamp,
    ) -> Readings {
        self.catch_up(now);
        let results = self.counters.decide(checks, intent, priority, now);
        self.crossings.extend(Crossing::among(checks.iter().copied(), &results));
        Grant::issue(checks.iter().copied(), results, priority, Issuer::Memory)
    }

    /// The same in Redis's place. Each Envoy then admits only its share of what is left of a long quota.
    pub fn fall_back(
        &mut self,
        checks: &[&Check],
        intent: Intent,
        priority: Priority,
        now: Timestamp,
    ) -> Readings {
        self.catch_up(now);
        let may_share = intent.charges() && checks.iter().any(|check| check.quota.is_long());
        let fleet = may_share.then(|| self.update_fleet(&mut |_| {})).flatten();
        let envoys = fleet.map_or(1, |(_, fleet)| fleet.size);
        let mut has_spent_share = |check: &Check| {
            let Check { quota, .. } = check;
            let is_spent = Cell::new(false);
            self.counters.update(check, priority, now, &|counter| {
                let reading = counter.decide(quota, check.cost, false, now);
                is_spent.set(!reading.0.refuses() && counter.has_spent_share(quota, envoys, now));
                reading
            });
            is_spent.get()
        };
        let spent: Vec<_> = checks
            .iter()
            .map(|it| envoys > 1 && it.quota.is_long() && has_spent_share(it))
            .collect();
        // A share is no limit of the client's, so being over it starts no ban.
        let intent = if spent.contains(&true) { Intent::Read } else { intent };
        let mut readings = self.decide_now(checks, intent, priority, now);
        for ((check, is_spent), (reading, _)) in checks.iter().zip(spent).zip(&mut readings) {
            if is_spent && !reading.refuses() {
                let (granted, used) =
                    (reading.granted, reading.used + reading.remaining(&check.quota));
                *reading = Reading { granted, ..Reading::full(used, SHARE_WAIT) };
            }
        }
        readings
    }

    pub fn update_fleet(&mut self, update: &mut dyn FnMut(&mut Fleet)) -> Option<(u64, Fleet)> {
        self.counters.update_fleet(update)
    }

    /// Keeps what Redis said, so that the fallback can go on from there.
    ///
    /// Workers share a lock on this store, and most requests are far from their limit. So of a usage
    /// under 1% only the first charge is kept, which shows that the counter has started again.
    pub fn follow(&mut self, check: &Check, reading: Reading, asked: Timestamp) {
        if let Some(ban) = &check.ban {
            let record = match reading.fit {
                Fit::Banned { wait, .. } => Reading::full(1, wait),
                _ => Reading::EMPTY,
            };
            self.follow(&ban.record, record, asked);
        }
        if reading.share.is_some_and(|it| it.is_pooled || it.used < check.quota.allowance() / 100) {
            let whole = Check { quota: Quota { tenant: None, ..check.quota }, ..check.clone() };
            return self.follow(
                &whole,
                Reading { fit: Fit::AT_ONCE, share: None, ..reading },
                asked,
            );
        }
        let is_notable = reading.used >= check.quota.allowance() / 100;
        // A ban's wait covers the counter's own, and hides it.
        if !reading.is_banned()
            && (is_notable
                || reading.used <= check.quota.fitted(check.cost, 0)
                || reading.granted > 0)
            && let Some(remote) = self.remote_change(check)
            && remote.reading.is_none_or(|(highest, _)| highest.used <= reading.used)
        {
            (remote.check.quota, remote.check.cost) = (check.quota, check.cost);
            (remote.reading, remote.refunded) = (Some((reading, asked)), 0);
        }
    }

    pub fn follow_change(&mut self, check: &Check, change: Change) {
        let Some(remote) = self.remote_change(check) else { return };
        match change {
            Change::To(final_cost) if final_cost > check.cost => {
                remote.extra += final_cost - check.cost
            }
            // A leaky bucket seldom takes a refund.
            Change::To(_) if check.quota.holds_requests() => {}
            Change::To(final_cost) => remote.refunded += check.cost - final_cost,
            Change::Clear => {
                *remote = RemoteChange { is_cleared: true, ..RemoteChange::none(check) }
            }
        }
    }

    /// Nothing for slots, which their streams hold in this store too.
    fn remote_change(&mut self, check: &Check) -> Option<&mut RemoteChange> {
        if check.quota.is_in_flight() {
            return None;
        }
        Some(
            self.remote
                .entry((check.key.clone(), check.quota.tenant.map(|it| it.id)))
                .or_insert_with(|| RemoteChange::none(check)),
        )
    }

    pub fn is_behind(&self) -> bool {
        !self.amendments.is_empty() || !self.remote.is_empty()
    }

    pub fn catch_up(&mut self, now: Timestamp) {
        for Amendment { check, priority, delta } in self.amendments.drain(..) {
            let rise = self.counters.amend(&check, priority, delta, now);
            self.crossings.extend(Crossing::of(&check, rise));
        }
        for (_, RemoteChange { check, reading, refunded, extra, is_cleared }) in
            self.remote.drain(..)
        {
            if is_cleared {
                self.counters.amend(&check, Priority::Normal, Delta::Clear, now);
            }
            let Check { quota, cost, .. } = &check;
            self.counters.update(&check, Priority::Normal, now, &|counter: &mut Counter| {
                reading
                    .iter()
                    .for_each(|(it, asked)| counter.follow(quota, *cost, it, *asked, now));
                counter.follow_refund(quota, refunded, now);
                counter.follow_extra(quota, extra, now);
                (counter.peek(quota, now), None)
            });
        }
    }
}

impl Store for MemoryStore {
    fn grouping(&self) -> Grouping {
        Grouping::All
    }

    fn decide(&mut self, query: Query, now: Now) -> Poll<QueryResult> {
        let checks: Vec<_> = query.checks().iter().collect();
        Poll::Ready(Ok(self.decide_now(&checks, query.intent, query.priority, now.wall)))
    }

    fn take_result(&mut self) -> Option<(Query, QueryResult)> {
        None
    }

    fn amend(&mut self, amendment: Amendment) {
        self.amendments.push(amendment);
    }
}
