//! Counters in shared data that something else has written to.

use std::sync::LazyLock;

use fastrand::Rng;

use super::mutator::mutate;
use crate::algorithm::{Algorithm, Calendar, Counter, Quota, Receipt, Refund, Unit};
use crate::policy::Check;
use crate::store::memory::{Counters, SharedData};
use crate::store::{Intent, Priority};
use crate::testing::{START, SharedBuckets, check};
use crate::time::{Millis, Timestamp};

/// One of each algorithm, and a tenant's.
fn checks(key: &str, cost: u64) -> [Check; 7] {
    let of = |algorithm| check(key, algorithm, 9, 60_000, cost);
    [
        of(Algorithm::SlidingWindow),
        of(Algorithm::FixedWindow),
        of(Algorithm::Calendar(Calendar::plain(Unit::Month))),
        of(Algorithm::TokenBucket { burst: 9 }),
        of(Algorithm::LeakyBucket { queue: 9 }),
        of(Algorithm::InFlight),
        of(Algorithm::SlidingWindow).with_tenant("a".to_owned(), 2),
    ]
}

/// Their counters after three charges.
pub static STATES: LazyLock<[&[u8]; 7]> = LazyLock::new(|| {
    checks("", 1).map(|Check { quota, .. }| {
        let mut counter = Counter::new(&quota, Timestamp(START));
        (0..3).for_each(|step| _ = counter.decide(&quota, 1, true, Timestamp(START + step)));
        &*counter.to_bytes().leak()
    })
});

pub fn some_check(key: &str, rng: &mut Rng) -> Check {
    let cost = rng.u64(1..12);
    rng.choice(checks(key, cost)).unwrap()
}

/// Any bytes give an answer.
pub fn shared_data(input: &[u8], rng: &mut Rng) {
    let (check, now) = (some_check("a", rng), Timestamp(START + rng.u64(..100)));
    if let Some(mut counter) = Counter::from_bytes(&check.quota, input) {
        let (reading, receipt) = counter.decide(&check.quota, check.cost, true, now);
        let refund =
            Refund { amount: 2, kept: 1, receipt: Receipt { at: Timestamp(START), mark: 3 } };
        counter.refund(&check.quota, refund, now);
        counter.add_usage(&check.quota, 2, Millis(rng.u64(..200)), now);
        counter.raise_peak(&check.quota, Some(check.cost), now);
        counter.renew(&check.quota, 1, receipt, now);
        counter.follow(&check.quota, check.cost, &reading, now, now);
        counter.follow_refund(&check.quota, 1, counter.expires_at(&check.quota));
    }

    if let Some(mut record) = Counter::from_bytes(&Quota::BAN, input) {
        assert_eq!(record.start_ban(&[Millis(1), Millis::DAY], now).0.used, 1);
    }

    let buckets = SharedBuckets::default();
    let mut counters = SharedBuckets::counters(buckets.clone());
    counters.decide(&[&check], Intent::Charge, Priority::Normal, now);
    (0..8).for_each(|it| _ = buckets.write(it, &mutate(rng, &[&buckets.read(it).0]), None));
    let (reading, receipt) = counters.decide(&[&check], Intent::Charge, Priority::Normal, now)[0];
    assert_eq!(reading.refuses(), receipt.is_none());
}
