//! Counters that meet several policies, and usage that comes late.

use super::twin_bench::Bench;
use crate::algorithm::{Algorithm, Calendar, Unit};
use crate::policy::Check;
use crate::store::Change;
use crate::testing::check;

const MINUTE: u64 = 60_000;
const DAY: u64 = 86_400_000;
const MONTH: u64 = 30 * DAY;

fn calendar(unit: Unit, cost: u64) -> Check {
    check("k", Algorithm::Calendar(Calendar::plain(unit)), 100_000, unit.longest().0, cost)
}

#[test]
fn a_token_bucket_refunds_whatever_limits_its_requests_have() {
    let mut bench = Bench::new();
    let reserving = |limit| check("k", Algorithm::TokenBucket { burst: limit }, limit, MONTH, 4009);
    let charges = Vec::from_iter((0..21).map(|call| {
        let check = reserving([100_000, 200_000][call % 2]);
        bench.now += 10;
        (bench.charge_for_receipt(&check).1.unwrap(), check)
    }));
    charges.iter().for_each(|(receipt, check)| bench.amend(check, *receipt, Change::To(100)));
    assert_eq!(bench.ask(&reserving(100_000)).used, 2100);
}

#[test]
fn a_token_bucket_does_not_refund_what_a_faster_rate_has_refilled() {
    let mut bench = Bench::new();
    let bucket =
        |limit, cost| check("k", Algorithm::TokenBucket { burst: 100 }, limit, MINUTE, cost);
    let receipt = bench.charge_for_receipt(&bucket(1, 50)).1.unwrap();
    bench.ask(&bucket(60_000, 1));
    bench.now += 40;
    bench.charge(&bucket(1, 70));
    bench.refund(&bucket(1, 50), receipt);
    assert_eq!(bench.ask(&bucket(1, 1)).used, 70);
}

#[test]
fn a_stream_that_outlives_a_shorter_period_settles_in_the_longer_one() {
    let bucket = Algorithm::TokenBucket { burst: 100_000 };
    for algorithm in [Algorithm::SlidingWindow, Algorithm::FixedWindow, bucket] {
        for final_cost in [100, 5000] {
            let mut bench = Bench::new();
            let old = check("k", algorithm, 100_000, 3000, 4000);
            let new = check("k", algorithm, 100_000, MONTH, 80_000);
            let receipt = bench.charge_for_receipt(&old).1.unwrap();
            bench.charge(&new);
            bench.now += 4000;
            bench.amend(&old, receipt, Change::To(final_cost));
            bench.now += 4000;
            // In eight seconds, the bucket refills less than one token.
            assert_eq!(bench.ask(&new).used, 80_000 + final_cost, "{algorithm:?}");
        }
    }
}

#[test]
fn a_shorter_window_counts_inside_the_longer_one_which_a_rollback_finds() {
    let mut bench = Bench::new();
    let units = [Unit::Month, Unit::Day, Unit::Minute];
    let used = |bench: &mut Bench| units.map(|unit| bench.ask(&calendar(unit, 1)).used);
    bench.charge(&calendar(Unit::Month, 800));
    bench.now += DAY;
    bench.charge(&calendar(Unit::Day, 30));
    bench.now += MINUTE;
    let receipt = bench.charge_for_receipt(&calendar(Unit::Minute, 5)).1.unwrap();
    assert_eq!(used(&mut bench), [835, 35, 5]);
    bench.now += MINUTE;
    bench.amend(&calendar(Unit::Minute, 5), receipt, Change::To(2));
    assert_eq!(used(&mut bench), [832, 32, 0]);
    bench.amend(&calendar(Unit::Day, 1), receipt, Change::Clear);
    assert_eq!(used(&mut bench), [0, 0, 0]);
}

#[test]
fn a_window_that_outlasts_the_one_around_it_keeps_its_count() {
    let mut bench = Bench::new();
    let window = |days, cost| check("k", Algorithm::FixedWindow, 100, days * DAY, cost);
    bench.charge(&window(30, 50));
    let used = [28, 3, 3, 1].map(|days| {
        bench.now += days * DAY;
        bench.charge(&window(7, 1)).used
    });
    assert_eq!(used, [1, 2, 3, 1]);
}

#[test]
fn usage_that_comes_late_leaves_a_window_when_it_would_have() {
    for algorithm in [Algorithm::SlidingWindow, Algorithm::FixedWindow] {
        let mut bench = Bench::new();
        let window = |cost| check("k", algorithm, 10, MINUTE, cost);
        bench.backdate(&window(50), MINUTE);
        bench.backdate(&window(20), 40_000);
        let used = [0, 19_999, 1].map(|time| {
            bench.now += time;
            bench.ask(&window(1)).used
        });
        assert_eq!(used, [20, 20, 0], "{algorithm:?}");
    }
}

#[test]
fn late_usage_goes_between_the_entries_of_a_full_sliding_window() {
    let mut bench = Bench::new();
    let window = |cost| check("k", Algorithm::SlidingWindow, 100, MINUTE, cost);
    bench.charge(&window(1));
    (1..=300).for_each(|step| bench.backdate(&window(1), step * 7919 % MINUTE));
    assert_eq!((bench.ask(&window(1)).used, bench.redis.server.get("ZCARD k")), (301, 127));
    bench.now += MINUTE / 2;
    assert!((150..160).contains(&bench.ask(&window(1)).used));
}

#[test]
fn a_refund_is_whole_though_late_usage_has_come_between_the_charge_and_its_entry() {
    let mut bench = Bench::new();
    let window = |cost| check("k", Algorithm::SlidingWindow, 1000, MONTH, cost);
    let receipt = bench.charge_for_receipt(&window(40)).1.unwrap();
    bench.now += 10;
    bench.charge(&window(7));
    bench.backdate(&window(2), 5);
    bench.refund(&window(40), receipt);
    assert_eq!(bench.ask(&window(1)).used, 9);
}
