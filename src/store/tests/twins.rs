//! Seeded random timelines. The bench fails at the first step on which Lua and Rust differ.

use fastrand::Rng;

use super::twin_bench::{Bench, START};
use crate::algorithm::{Algorithm, Anchor, Calendar, MAX_COUNT, MAX_PERIOD, Unit, Zone};
use crate::policy::Check;
use crate::store::{Change, Intent};
use crate::testing::check;
use crate::time::Millis;

const LIMITS: [u64; 9] = [1, 2, 5, 100, 120, 121, 10_000, 999_999_937, MAX_COUNT];
const PERIODS: [u64; 8] = [1, 7, 100, 1000, 60_000, 3_600_007, 86_400_000, MAX_PERIOD.0];
const UNITS: [Unit; 6] = [Unit::Minute, Unit::Hour, Unit::Day, Unit::Week, Unit::Month, Unit::Year];

const ZONES: [&str; 4] = ["UTC", "America/Santiago", "Asia/Kathmandu", "Australia/Lord_Howe"];

/// The key is the algorithm's number, as a real key holds the algorithm's name.
fn random_check(rng: &mut Rng, (kind, has_ban): (usize, bool)) -> Check {
    let (limit, mut period) = (rng.choice(LIMITS).unwrap(), rng.choice(PERIODS).unwrap());
    let size = if rng.bool() { limit } else { rng.choice(LIMITS).unwrap() };
    let algorithm = match kind {
        0 => Algorithm::SlidingWindow,
        1 if rng.bool() => Algorithm::FixedWindow,
        1 => {
            let unit = rng.choice(UNITS).inspect(|unit| period = unit.longest().0).unwrap();
            let zone = Zone::named(rng.choice(ZONES).unwrap()).unwrap();
            let anchor = rng.bool().then(|| Anchor { renews: rng.u8(1..=31), zone });
            Algorithm::Calendar(Calendar { unit, anchor })
        }
        2 => Algorithm::TokenBucket { burst: size },
        3 => Algorithm::LeakyBucket { queue: size - 1 },
        _ => {
            period = rng.choice([1000, 1001, 30_000, 86_400_000]).unwrap();
            Algorithm::InFlight
        }
    };
    // The script finds a ban's key by its place, so within a call a key has a ban or has none.
    let lengths = [period / 10 + 1, period / 2 + 1].map(Millis).into();
    let mut check = check(&kind.to_string(), algorithm, limit, period, 1);
    check.quota.notifies = check.quota.calendar().is_some() && rng.bool();
    check.quota.cuts_costs = check.quota.calendar().is_some() && rng.bool();
    if !matches!(kind, 2 | 3) && rng.u8(..4) == 0 {
        check.quota.overage = size;
    }
    check.with_ban(has_ban.then_some(&lengths))
}

fn with_random_cost(rng: &mut Rng, check: &Check) -> Check {
    let capacity = check.quota.capacity();
    let most = rng
        .choice([1, 1, capacity / 200, capacity / 10, capacity + 1, capacity.min(MAX_COUNT) * 2])
        .unwrap();
    let is_free = !check.quota.is_in_flight() && rng.u8(..12) == 0;
    Check { cost: if is_free { 0 } else { rng.u64(1..=most.max(1)) }, ..check.clone() }
}

fn run_timelines(kinds: &[usize]) {
    let mut bench = Bench::new();
    let (mut admitted, mut refused) = (0, 0);
    for seed in 0..40 {
        println!("seed {seed}");
        bench.clear();
        let mut rng = Rng::with_seed(seed);
        let kinds: Vec<_> = kinds.iter().map(|kind| (*kind, rng.u8(..3) == 0)).collect();
        let mut rules: Vec<_> = kinds.iter().map(|kind| random_check(&mut rng, *kind)).collect();
        let (changes_per_hundred, mut charges) = (rng.choice([0, 1, 20]).unwrap(), Vec::new());
        for _ in 0..150 {
            let period = rules[0].quota.period.0.min(30 * 86_400_000);
            let pace =
                rng.choice([0, 1, period / 300, period / 300, period / 20, period / 3]).unwrap();
            bench.now = match rng.u8(..100) {
                0 => bench.now + 3 * period,
                1..=4 => bench.now.saturating_sub(rng.u64(..=period)).max(START),
                5 => bench.now.saturating_sub(rng.u64(..=5 * period + 5000)).max(START),
                _ => bench.now + rng.u64(..=pace),
            };
            let mut request = |rng: &mut Rng| {
                if rng.u8(..100) < changes_per_hundred {
                    let index = rng.usize(..kinds.len());
                    rules[index] = random_check(rng, kinds[index]);
                }
                (
                    rules.iter().map(|rule| with_random_cost(rng, rule)).collect::<Vec<_>>(),
                    match rng.u8(..10) {
                        0 => Intent::Read,
                        1 => Intent::Ban,
                        2 | 3 => Intent::ChargeOrBan,
                        4 if matches!(kinds[..], [(0 | 1, _)]) => Intent::Lease,
                        _ => Intent::Charge,
                    },
                )
            };
            let requests: Vec<_> = (0..rng.usize(1..4)).map(|_| request(&mut rng)).collect();
            for ((checks, _), readings) in requests.iter().zip(bench.batch(&requests)) {
                for (check, (reading, receipt)) in checks.iter().zip(readings) {
                    refused += usize::from(reading.refuses());
                    admitted += usize::from(receipt.is_some());
                    charges.extend(receipt.map(|receipt| (check.fitted(&reading), receipt)));
                }
            }
            let rule = rng.choice(&rules).unwrap();
            if rng.u8(..6) == 0 && seed % 3 == 0 && !rule.quota.is_in_flight() {
                let usage = with_random_cost(&mut rng, rule);
                let usage = Check { cost: usage.cost.div_ceil(4).max(1), ..usage };
                // Only Redis keeps a closed window's usage.
                let oldest = if rule.quota.calendar().is_some() { 0 } else { rule.quota.period.0 };
                bench.backdate(&usage, rng.u64(..=oldest));
            }
            if rule.quota.calendar().is_some() && rng.u8(..12) == 0 {
                bench.grant(rule, rng.i64(-2..8) * rule.quota.limit.div_ceil(8) as i64);
            }
            if rng.u8(..5) == 0 && !charges.is_empty() {
                let (check, receipt) =
                    charges.remove(rng.usize(charges.len().saturating_sub(6)..charges.len()));
                let is_sliding =
                    check.quota.algorithm == Algorithm::SlidingWindow && check.cost > 0;
                match rng.u8(..20) {
                    0 => bench.amend(&check, receipt, Change::Clear),
                    ..10 if check.quota.is_in_flight() || (is_sliding && rng.bool()) => {
                        let renewal =
                            (vec![check.clone()], Intent::Renew(rng.bool().then_some(receipt)));
                        charges.push((check, bench.batch(&[renewal])[0][0].1.unwrap()));
                    }
                    ..14 if !check.quota.is_in_flight() => {
                        let most = rng.choice([check.cost, 2 * check.cost + 9, check.quota.limit]);
                        let final_cost = rng.u64(..=most.unwrap().min(MAX_COUNT));
                        bench.amend(&check, receipt, Change::To(final_cost));
                    }
                    _ => bench.refund(&check, receipt),
                }
            }
        }
    }
    assert!(
        admitted > 1000 && refused > 500,
        "{admitted} admitted and {refused} refused prove little"
    );
}

#[test]
fn sliding_window() {
    run_timelines(&[0]);
}

#[test]
fn fixed_window() {
    run_timelines(&[1]);
}

#[test]
fn token_bucket() {
    run_timelines(&[2]);
}

#[test]
fn leaky_bucket() {
    run_timelines(&[3]);
}

#[test]
fn in_flight() {
    run_timelines(&[4]);
}

#[test]
fn all_algorithms_in_one_decision() {
    run_timelines(&[0, 1, 2, 3, 4]);
}

#[test]
fn a_call_can_have_more_numbers_than_luas_stack_holds() {
    let mut bench = Bench::new();
    let request = (vec![check("one", Algorithm::SlidingWindow, 2000, 1000, 1)], Intent::Charge);
    for count in [798, 799, 2000] {
        bench.batch(&vec![request.clone(); count]);
    }
}

#[test]
fn counters_that_are_never_idle_outlive_the_wrap_of_their_totals() {
    let mut bench = Bench::new();
    let algorithms = [
        Algorithm::SlidingWindow,
        Algorithm::FixedWindow,
        Algorithm::TokenBucket { burst: MAX_COUNT },
        Algorithm::LeakyBucket { queue: MAX_COUNT },
    ];
    let cost = MAX_COUNT / 2 - 7;
    let checks = algorithms.map(|it| check(&format!("{it:?}"), it, MAX_COUNT, 1000, cost)).to_vec();
    bench.batch(&[(checks[2..].to_vec(), Intent::Charge)]);
    for _ in 0..(1 << 52) / cost + 100 {
        assert!(
            bench.batch(&[(checks.clone(), Intent::Charge)])[0].iter().all(|it| it.1.is_some())
        );
        bench.now += 505;
    }
}
