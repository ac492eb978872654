//! The script against plain lists of what was admitted and when.

use fastrand::Rng;

use super::twin_bench::{Bench, wait};
use crate::algorithm::{Algorithm, Calendar, Fit, MAX_COUNT, Reading, Receipt, Unit};
use crate::policy::Check;
use crate::store::{Change, Intent};
use crate::testing::check;

const ALGORITHMS: [Algorithm; 5] = [
    Algorithm::SlidingWindow,
    Algorithm::FixedWindow,
    Algorithm::Calendar(Calendar::plain(Unit::Minute)),
    Algorithm::TokenBucket { burst: 30 },
    Algorithm::LeakyBucket { queue: 30 },
];

#[test]
fn a_sliding_window_is_never_over_and_late_by_one_resolution_at_most() {
    let mut bench = Bench::new();
    for (seed, (limit, period)) in
        [(1, 50), (7, 1000), (120, 1000), (121, 1200), (900, 60_007)].into_iter().enumerate()
    {
        bench.clear();
        let resolution = if limit <= 120 { 1 } else { u64::div_ceil(period, 120) };
        let (mut rng, mut admitted, mut refusals) = (Rng::with_seed(seed as u64), Vec::new(), 0);
        for _ in 0..2500 {
            bench.now += rng.u64(..=2 * period / limit);
            let (cost, now) = (rng.u64(1..=limit.min(3)), bench.now);
            let spent_in = |span: u64| -> u64 {
                admitted.iter().filter(|(time, _)| time + span > now).map(|(_, cost)| cost).sum()
            };
            if bench.charge(&check("k", Algorithm::SlidingWindow, limit, period, cost)).refuses() {
                assert!(
                    spent_in(period + resolution - 1) + cost > limit,
                    "refused with room at {now}"
                );
                refusals += 1;
            } else {
                assert!(spent_in(period) + cost <= limit, "over the limit at {now}");
                admitted.push((now, cost));
            }
        }
        assert!(refusals > 100 && admitted.len() > 100);
    }
}

#[test]
fn a_wait_is_exactly_long_enough_with_costs_and_lowered_limits() {
    let (mut bench, mut rng) = (Bench::new(), Rng::with_seed(2));
    for algorithm in ALGORITHMS {
        bench.clear();
        let mut waits = 0;
        for _ in 0..150 {
            for _ in 0..rng.u8(..20) {
                bench.now += rng.u64(..40);
                bench.charge(&check("k", algorithm, 200, 60_000, rng.u64(1..10)));
            }
            let lowered =
                check("k", algorithm, rng.choice([20, 200]).unwrap(), 60_000, rng.u64(1..=20));
            let Some(wait) = wait(bench.charge(&lowered)) else { continue };
            waits += 1;
            bench.now += wait - 1;
            assert!(
                bench.charge(&lowered).refuses(),
                "{algorithm:?} had room before its wait was over"
            );
            bench.now += 1;
            assert!(!bench.charge(&lowered).refuses(), "{algorithm:?} had no room after its wait");
        }
        assert!(waits > 20, "{algorithm:?} waited only {waits} times");
    }
}

struct Admission {
    /// When the request went on.
    time: u64,
    check: Check,
    receipt: Receipt,
    is_settled: bool,
}

/// Whether admissions from `first` to `last`, which cost `total`, are more than may ever pass.
fn is_over(first: &Admission, last: &Admission, total: u64) -> bool {
    let (quota, span) = (first.check.quota, last.time - first.time);
    let period = quota.period.0;
    match quota.algorithm {
        Algorithm::SlidingWindow => span < period && total > quota.limit,
        Algorithm::FixedWindow | Algorithm::Calendar(_) => {
            first.receipt == last.receipt && total > quota.limit
        }
        Algorithm::TokenBucket { burst } => total * period > burst * period + span * quota.limit,
        // Turns are rounded up to a millisecond.
        Algorithm::LeakyBucket { .. } => {
            (total - last.check.cost) * period > (span + 1) * quota.limit
        }
        Algorithm::InFlight | Algorithm::Ban => panic!("no limit over time"),
    }
}

#[test]
fn whole_and_partial_refunds_never_let_a_counter_go_over() {
    let (mut bench, mut rng) = (Bench::new(), Rng::with_seed(3));
    for algorithm in ALGORITHMS {
        bench.clear();
        let mut kept: Vec<Admission> = Vec::new();
        for _ in 0..2000 {
            bench.now += if rng.u8(..30) == 0 { rng.u64(..70_000) } else { rng.u64(..1500) };
            let check = check("k", algorithm, 40, 60_000, rng.u64(1..6));
            if let (Reading { fit: Fit::Now { delay }, .. }, Some(receipt)) =
                bench.charge_for_receipt(&check)
            {
                kept.push(Admission {
                    time: bench.now + delay.0,
                    check,
                    receipt,
                    is_settled: false,
                });
            }
            if rng.u8(..5) == 0 && !kept.is_empty() {
                let index = rng.usize(kept.len().saturating_sub(8)..kept.len());
                let Admission { check, receipt, is_settled, .. } = &mut kept[index];
                if !std::mem::replace(is_settled, true) {
                    let final_cost = rng.u64(..2) * rng.u64(..check.cost);
                    bench.amend(check, *receipt, Change::To(final_cost));
                    check.cost = final_cost;
                    kept.retain(|it| it.check.cost > 0);
                }
            }
        }
        assert!(kept.len() > 200);
        for (index, first) in kept.iter().enumerate() {
            let mut total = 0;
            for last in &kept[index..] {
                total += last.check.cost;
                assert!(!is_over(first, last, total), "{algorithm:?} is over at {}", last.time);
            }
        }
    }
}

#[test]
fn a_prompt_refund_gives_everything_back() {
    let mut bench = Bench::new();
    for algorithm in ALGORITHMS {
        bench.clear();
        let check = check("k", algorithm, 40, 60_000, 7);
        bench.charge(&check);
        let receipt = bench.charge_for_receipt(&check).1.unwrap();
        bench.refund(&check, receipt);
        assert_eq!(bench.ask(&check).used, 7, "{algorithm:?}");
    }
}

#[test]
fn a_charge_settles_lower_or_past_the_limit_and_the_client_waits_out_its_debt() {
    let mut bench = Bench::new();
    for algorithm in ALGORITHMS {
        bench.clear();
        let [reserving, free] = [20, 0].map(|cost| check("k", algorithm, 30, 60_000, cost));
        for (check, final_cost, used) in [(&reserving, 6, 6), (&free, 0, 6), (&free, 94, 100)] {
            let receipt = bench.charge_for_receipt(check).1.unwrap();
            bench.amend(check, receipt, Change::To(final_cost));
            assert_eq!(bench.ask(&free).used, used, "{algorithm:?}");
        }
        bench.now += wait(bench.charge(&free)).unwrap() - 1;
        assert!(bench.charge(&free).refuses(), "{algorithm:?}");
        bench.now += 1;
        assert!(!bench.charge(&free).refuses(), "{algorithm:?}");
    }
}

#[test]
fn a_token_bucket_counts_what_has_refilled_against_the_final_cost_first() {
    let mut bench = Bench::new();
    let bucket = |cost| check("k", Algorithm::TokenBucket { burst: 100 }, 1, 1000, cost);
    let receipt = bench.charge_for_receipt(&bucket(50)).1.unwrap();
    bench.charge(&bucket(40));
    bench.now += 8000;
    bench.amend(&bucket(50), receipt, Change::To(10));
    assert_eq!(bench.ask(&bucket(1)).used, 10 + 40 - 8);
}

#[test]
fn a_cost_of_nothing_stores_nothing_and_no_debt_damages_a_counter() {
    let mut bench = Bench::new();
    for algorithm in ALGORITHMS {
        bench.clear();
        let free = check("k", algorithm, 30, 60_000, 0);
        let receipt = bench.charge_for_receipt(&free).1.unwrap();
        assert_eq!(bench.redis.server.keys(), ["now"]);
        (0..12).for_each(|_| bench.amend(&free, receipt, Change::To(MAX_COUNT)));
        assert_eq!(bench.ask(&free).used, 10 * MAX_COUNT, "{algorithm:?}");
    }
}

#[test]
fn a_cost_that_can_never_fit_says_so_and_stores_nothing() {
    let mut bench = Bench::new();
    for algorithm in ALGORITHMS {
        assert_eq!(bench.charge(&check("k", algorithm, 20, 60_000, 32)).fit, Fit::Never);
    }
    assert_eq!(bench.redis.server.keys(), ["now"]);
}

#[test]
fn changing_a_limit_keeps_the_count() {
    let mut bench = Bench::new();
    for algorithm in ALGORITHMS {
        bench.clear();
        bench.charge(&check("k", algorithm, 20, 60_000, 15));
        for limit in [5000, 10] {
            assert_eq!(
                bench.ask(&check("k", algorithm, limit, 60_000, 1)).used,
                15,
                "{algorithm:?}"
            );
        }
    }
}

#[test]
fn a_refusal_by_one_rule_spends_nothing_in_the_others() {
    let mut bench = Bench::new();
    let sliding = |key, limit, period| check(key, Algorithm::SlidingWindow, limit, period, 1);
    let (minute, hour) = (sliding("minute", 100, 60_000), sliding("hour", 5000, 3_600_000));
    let mut admitted = 0;
    for round in 0..59 {
        // The IP's limit binds in the first minute, the user's minute after that, and then the hour.
        let ip = sliding("ip", if round == 0 { 70 } else { 1000 }, 60_000);
        let requests = vec![(vec![minute.clone(), hour.clone(), ip.clone()], Intent::Charge); 120];
        let passed = bench.batch(&requests).iter().filter(|it| it[0].1.is_some()).count() as u64;
        assert_eq!(passed, if round == 0 { 70 } else { 100.min(5000 - admitted) });
        admitted += passed;
        assert_eq!([&minute, &hour, &ip].map(|it| bench.ask(it).used), [passed, admitted, passed]);
        bench.now += 60_000;
    }
    assert_eq!(admitted, 5000);
}
