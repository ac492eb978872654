//! Every store, held to the terms that `Store` numbers.

use std::task::Poll;

use crate::algorithm::{Algorithm, Reading};
use crate::budget::Budget;
use crate::id::{AdmissionId, StreamId};
use crate::policy::Check;
use crate::store::memory::{Counters, Table};
use crate::store::{Change, Grant, Intent, Owner, Priority, Query, Settlement, Stores};
use crate::testing::{Redis, START, SharedBuckets, check, config, send};
use crate::time::{Instant, Now, Timestamp};

const NOW: Now = Now { steady: Instant(1), wall: Timestamp(START) };

struct Subject {
    stores: Stores,
    server: Option<Redis>,
}

fn for_each_store(test: impl Fn(&mut Subject)) {
    let subject = |counters: Box<dyn Counters>, server: Option<Redis>| {
        let config =
            config(if server.is_some() { "redis: {}\npolicies: []" } else { "policies: []" });
        Subject { stores: Stores::new(&config, counters, Budget::default(), 0), server }
    };
    test(&mut subject(Box::<Table>::default(), Some(Redis::start())));
    test(&mut subject(Box::<Table>::default(), None));
    test(&mut subject(Box::new(SharedBuckets::counters(SharedBuckets::default())), None));
}

impl Subject {
    fn decide(&mut self, checks: &[Check], charge: bool) -> (Vec<Reading>, Vec<Grant>) {
        let store = self.stores.primary();
        let query = Query {
            owner: Owner::Admission(AdmissionId { stream: StreamId(1), index: 0 }),
            asked: Instant(0),
            made: Timestamp::EPOCH,
            all_checks: checks.into(),
            group: 0..checks.len(),
            intent: if charge { Intent::Charge } else { Intent::Read },
            priority: Priority::Normal,
        };
        let mut results = Vec::new();
        if let Poll::Ready(result) = store.decide(query, NOW) {
            results.push(result);
        }
        if let (Some(client), Some(server)) = (&mut self.stores.redis, &self.server) {
            while let Some(call) = client.next_call(NOW) {
                client.on_reply(call.id, Ok(&send(&call, server.port)), NOW);
            }
        }
        results.extend(std::iter::from_fn(|| self.stores.primary().take_result()).map(|it| it.1));
        assert_eq!(results.len(), 1, "one result for each query");
        let (readings, grants): (Vec<_>, Vec<_>) = results.remove(0).unwrap().into_iter().unzip();
        (readings, grants.into_iter().flatten().collect())
    }

    /// Returns each counter's usage, and how many grants there were.
    fn decide_and(
        &mut self,
        settlement: Settlement,
        checks: &[Check],
        charge: bool,
    ) -> (Vec<u64>, usize) {
        let (readings, grants) = self.decide(checks, charge);
        let count = grants.len();
        grants.into_iter().for_each(|grant| self.stores.settle(grant, settlement));
        (readings.iter().map(|reading| reading.used).collect(), count)
    }
}

fn two_counters() -> [Check; 2] {
    [("a", 9), ("b", 4)]
        .map(|(key, limit)| check(key, Algorithm::SlidingWindow, limit, 3_600_000, 2))
}

#[test]
fn a_query_is_charged_in_all_of_its_checks_or_in_none_with_a_grant_for_each_charge() {
    for_each_store(|subject| {
        let results = [(); 4].map(|()| subject.decide_and(Settlement::Keep, &two_counters(), true));
        assert_eq!(results, [(vec![2, 2], 2), (vec![4, 4], 2), (vec![4, 4], 0), (vec![4, 4], 0)]);
    });
}

#[test]
fn a_query_that_only_reads_spends_nothing() {
    for_each_store(|subject| {
        let results = [false, true, false, false]
            .map(|it| subject.decide_and(Settlement::Keep, &two_counters(), it));
        assert_eq!(results, [(vec![0, 0], 0), (vec![2, 2], 2), (vec![2, 2], 0), (vec![2, 2], 0)]);
    });
}

#[test]
fn the_next_query_finds_the_room_of_a_refund() {
    for_each_store(|subject| {
        subject.decide_and(Settlement::Keep, &two_counters(), true);
        for _ in 0..3 {
            assert_eq!(
                subject.decide_and(Settlement::Amend(Change::REFUND), &two_counters(), true),
                (vec![4, 4], 2)
            );
            assert!(subject.stores.has_work() && !subject.stores.is_idle());
        }
        assert_eq!(subject.decide_and(Settlement::Keep, &two_counters(), false), (vec![2, 2], 0));
        assert!(subject.stores.is_idle());
    });
}

#[test]
#[should_panic = "expected that every grant is settled"]
fn a_grant_cannot_be_dropped() {
    for_each_store(|subject| drop(subject.decide(&two_counters()[..1], true)));
}
