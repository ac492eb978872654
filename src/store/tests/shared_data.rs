//! Workers that race for one bucket of shared data. A rival runs between a read and its write.

use std::cell::RefCell;

use crate::algorithm::{Algorithm, Fit};
use crate::policy::Check;
use crate::store::memory::{Counters, SharedCounters, SharedData, Version};
use crate::store::{Change, Delta, Intent, Priority};
use crate::testing::{SharedBuckets, check};
use crate::time::{Millis, Timestamp};

const NOW: Timestamp = Timestamp(1000);

type Worker = SharedCounters<SharedBuckets>;

/// Lets the rival act before each write, which it tells by its number.
struct Raced<F> {
    buckets: SharedBuckets,
    rival: RefCell<(usize, Worker, F)>,
}

impl<F: FnMut(usize, &mut Worker)> SharedData for Raced<F> {
    fn read(&self, bucket: u64) -> (Vec<u8>, Version) {
        self.buckets.read(bucket)
    }

    fn write(&self, bucket: u64, bytes: &[u8], version: Version) -> bool {
        let (writes, worker, act) = &mut *self.rival.borrow_mut();
        *writes += 1;
        act(*writes, worker);
        self.buckets.write(bucket, bytes, version)
    }
}

/// A worker that has a rival, and one that only looks on.
fn workers(rival: impl FnMut(usize, &mut Worker)) -> (impl Counters, Worker) {
    let buckets = SharedBuckets::default();
    let [other, onlooker] = [(); 2].map(|()| SharedBuckets::counters(buckets.clone()));
    (SharedBuckets::counters(Raced { buckets, rival: (0, other, rival).into() }), onlooker)
}

fn counter(key: &str, limit: u64) -> Check {
    check(key, Algorithm::FixedWindow, limit, 60_000, 1)
}

fn charge(worker: &mut impl Counters, checks: &[&Check]) -> bool {
    let results = worker.decide(checks, Intent::Charge, Priority::Normal, NOW);
    let is_admitted = !results.iter().any(|(reading, _)| reading.refuses());
    assert!(results.iter().all(|(_, receipt)| receipt.is_some() == is_admitted));
    is_admitted
}

fn used(worker: &mut Worker, check: &Check) -> u64 {
    worker.decide(&[check], Intent::Read, Priority::Normal, NOW)[0].0.used
}

#[test]
fn a_lost_race_is_run_again_and_every_charge_counts_once() {
    let check = counter("a", 10);
    let (mut worker, mut onlooker) = workers(|write, rival| {
        assert!(write > 3 || charge(rival, &[&check]));
    });
    assert!(charge(&mut worker, &[&check]));
    assert_eq!(used(&mut onlooker, &check), 4);
}

#[test]
fn of_two_workers_only_one_gets_the_last_permit() {
    let check = counter("a", 1);
    let (mut worker, mut onlooker) = workers(|_, rival| assert!(charge(rival, &[&check])));
    assert!(!charge(&mut worker, &[&check]));
    assert_eq!(used(&mut onlooker, &check), 1);
}

#[test]
fn a_race_with_other_clients_in_the_bucket_loses_none_of_them() {
    let others: Vec<_> = (0..100).map(|it| counter(&it.to_string(), 1)).collect();
    let mut races = 0;
    let (mut worker, mut onlooker) = workers(|write, rival| {
        races = write;
        others.iter().for_each(|other| assert_eq!(charge(rival, &[other]), write == 1));
    });
    assert!(charge(&mut worker, &[&counter("a", 1)]));
    assert!(others.iter().chain([&counter("a", 1)]).all(|it| used(&mut onlooker, it) == 1));
    drop(worker);
    assert_eq!(races, 2, "one of the others shares the bucket");
}

#[test]
fn a_request_that_loses_its_second_counter_gives_back_its_first() {
    let (first, second) = (counter("a", 5), counter("b", 1));
    let (mut worker, mut onlooker) = workers(|write, rival| {
        assert!(write > 1 || charge(rival, &[&second]));
    });
    assert!(!charge(&mut worker, &[&first, &second]));
    assert_eq!([&first, &second].map(|it| used(&mut onlooker, it)), [0, 1]);
}

#[test]
fn a_refund_that_loses_a_race_is_made_once() {
    let check = counter("a", 10);
    let (mut worker, mut onlooker) = workers(|write, rival| {
        assert!(write != 3 || charge(rival, &[&check]));
    });
    assert!(charge(&mut worker, &[&check]));
    let receipt = worker.decide(&[&check], Intent::Charge, Priority::Normal, NOW)[0].1.unwrap();
    worker.amend(&check, Priority::Normal, Delta::of(Change::REFUND, 1, receipt).unwrap(), NOW);
    assert_eq!(used(&mut onlooker, &check), 2);
}

#[test]
fn a_worker_that_never_wins_refuses() {
    let check = counter("a", 1_000_000);
    let (mut worker, _) = workers(|_, rival| assert!(charge(rival, &[&check])));
    let (reading, receipt) = worker.decide(&[&check], Intent::Charge, Priority::Normal, NOW)[0];
    assert_eq!((reading.fit, receipt), (Fit::After(Millis(1)), None));
}

#[test]
fn a_worker_that_starts_later_clears_no_bucket() {
    let (buckets, check) = (SharedBuckets::default(), counter("a", 1));
    assert!(charge(&mut SharedBuckets::counters(buckets.clone()), &[&check]));
    assert!(!charge(&mut SharedBuckets::counters(buckets), &[&check]));
}

#[test]
fn the_workers_of_one_fleet_know_its_size_and_those_of_another_do_not() {
    let buckets = SharedBuckets::default();
    let worker = |fleet| SharedBuckets::counters(buckets.clone()).in_fleet(fleet);
    worker("shop").update_fleet(&mut |fleet| fleet.on_count(4, NOW));
    let size = |fleet| worker(fleet).update_fleet(&mut |_| {}).unwrap().1.size;
    assert_eq!(["shop", "blog"].map(size), [4, 0]);
}
