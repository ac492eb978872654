//! The store that answers at once, and never fails.

use std::task::Poll;

use super::counters::Counters;
use crate::policy::Check;
use crate::store::contract::{Grouping, Query, QueryResult, Readings, Store};
use crate::store::grant::{Charge, Grant, Issuer, Priority};
use crate::time::{Instant, Now, Timestamp};

pub struct MemoryStore {
    counters: Box<dyn Counters>,
    /// A refund needs the time, which the event that causes it does not bring.
    refunds: Vec<Charge>,
}

impl MemoryStore {
    pub fn new(counters: Box<dyn Counters>) -> Self {
        Self { counters, refunds: Vec::new() }
    }

    /// [`Store::decide`] for a caller that cannot wait, such as the fallback.
    pub fn decide_now(
        &mut self,
        checks: &[&Check],
        charge: bool,
        priority: Priority,
        now: Timestamp,
    ) -> Readings {
        self.make_refunds(now);
        let results = self.counters.decide(checks, charge, priority, now);
        Grant::issue(checks.iter().copied(), results, priority, Issuer::Memory)
    }

    pub fn has_refunds(&self) -> bool {
        !self.refunds.is_empty()
    }

    pub fn make_refunds(&mut self, now: Timestamp) {
        self.refunds.drain(..).for_each(|charge| self.counters.refund(&charge, now));
    }
}

impl Store for MemoryStore {
    fn grouping(&self) -> Grouping {
        Grouping::All
    }

    fn deadline(&self, _: Instant) -> Instant {
        Instant::NEVER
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
