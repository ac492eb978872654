//! The store that answers at once, and never fails.

use std::collections::BTreeMap;
use std::task::Poll;

use super::counters::Counters;
use crate::algorithm::{Counter, Reading};
use crate::policy::{Check, CounterKey};
use crate::store::contract::{Grouping, Query, QueryResult, Readings, Store};
use crate::store::grant::{Charge, Grant, Issuer, Priority};
use crate::time::{Now, Timestamp};

/// What has happened to a counter in Redis since the last run.
struct News {
    check: Check,
    /// The latest reading, and a time before Redis took it.
    reading: Option<(Reading, Timestamp)>,
    /// The cost that is being refunded since that reading.
    refunded: u64,
}

pub struct MemoryStore {
    counters: Box<dyn Counters>,
    /// These need the time, which the events that cause them do not bring.
    refunds: Vec<Charge>,
    /// A busy client's counter is written once a run, and not once a request.
    news: BTreeMap<CounterKey, News>,
}

impl MemoryStore {
    pub fn new(counters: Box<dyn Counters>) -> Self {
        Self { counters, refunds: Vec::new(), news: BTreeMap::new() }
    }

    /// [`Store::decide`] for a caller that cannot wait, such as the fallback.
    pub fn decide_now(
        &mut self,
        checks: &[&Check],
        charge: bool,
        priority: Priority,
        now: Timestamp,
    ) -> Readings {
        self.catch_up(now);
        let results = self.counters.decide(checks, charge, priority, now);
        Grant::issue(checks.iter().copied(), results, priority, Issuer::Memory)
    }

    /// Keeps what Redis said, so that the fallback can go on from there.
    ///
    /// Workers share a lock on this store, and most requests are far from their limit. So of a usage
    /// under 1% only the first charge is kept, which shows that the counter has started again.
    pub fn follow(&mut self, check: &Check, reading: Reading, asked: Timestamp) {
        if reading.used >= check.quota.capacity() / 100 || reading.used <= check.cost {
            let news = News { check: check.clone(), reading: Some((reading, asked)), refunded: 0 };
            self.news.insert(check.key.clone(), news);
        }
    }

    pub fn follow_refund(&mut self, check: &Check) {
        // A leaky bucket seldom takes one.
        if !check.quota.holds_requests() {
            let no_news = || News { check: check.clone(), reading: None, refunded: 0 };
            self.news.entry(check.key.clone()).or_insert_with(no_news).refunded += check.cost;
        }
    }

    pub fn is_behind(&self) -> bool {
        !self.refunds.is_empty() || !self.news.is_empty()
    }

    pub fn catch_up(&mut self, now: Timestamp) {
        self.refunds.drain(..).for_each(|charge| self.counters.refund(&charge, now));
        while let Some((_, News { check, reading, refunded })) = self.news.pop_first() {
            let Check { quota, cost, .. } = &check;
            self.counters.update(&check, Priority::Normal, now, &|counter: &mut Counter| {
                reading
                    .iter()
                    .for_each(|(it, asked)| counter.follow(quota, *cost, it, *asked, now));
                counter.follow_refund(quota, refunded, now);
                counter.decide(quota, *cost, false, now)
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
        Poll::Ready(Ok(self.decide_now(&checks, query.charge, query.priority, now.wall)))
    }

    fn take_result(&mut self) -> Option<(Query, QueryResult)> {
        None
    }

    fn refund(&mut self, charge: Charge) {
        self.refunds.push(charge);
    }
}
