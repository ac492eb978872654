//! Seeded random timelines. The bench fails at the first step on which Lua and Rust differ.

use fastrand::Rng;

use super::twin_bench::{Bench, START};
use crate::algorithm::{Algorithm, Calendar, MAX_COUNT, MAX_PERIOD};
use crate::policy::Check;
use crate::testing::check;

const LIMITS: [u64; 9] = [1, 2, 5, 100, 120, 121, 10_000, 999_999_937, MAX_COUNT];
const PERIODS: [u64; 8] = [1, 7, 100, 1000, 60_000, 3_600_007, 86_400_000, MAX_PERIOD.0];
const UNITS: [Calendar; 6] = [
    Calendar::Minute,
    Calendar::Hour,
    Calendar::Day,
    Calendar::Week,
    Calendar::Month,
    Calendar::Year,
];

/// The key is the algorithm's number, as a real key holds the algorithm's name.
fn random_check(rng: &mut Rng, kind: usize) -> Check {
    let (limit, mut period) = (rng.choice(LIMITS).unwrap(), rng.choice(PERIODS).unwrap());
    let size = if rng.bool() { limit } else { rng.choice(LIMITS).unwrap() };
    let algorithm = match kind {
        0 => Algorithm::SlidingWindow,
        1 if rng.bool() => Algorithm::FixedWindow,
        1 => Algorithm::Calendar(
            rng.choice(UNITS).inspect(|unit| period = unit.longest().0).unwrap(),
        ),
        2 => Algorithm::TokenBucket { burst: size },
        _ => Algorithm::LeakyBucket { queue: size - 1 },
    };
    check(&kind.to_string(), algorithm, limit, period, 1)
}

fn with_random_cost(rng: &mut Rng, check: &Check) -> Check {
    let capacity = check.quota.capacity();
    let most = rng.choice([1, 1, capacity / 200, capacity / 10, capacity + 1]).unwrap();
    Check { cost: rng.u64(1..=most.max(1)), ..check.clone() }
}

fn run_timelines(kinds: &[usize]) {
    let mut bench = Bench::new();
    let (mut admitted, mut refused) = (0, 0);
    for seed in 0..40 {
        println!("seed {seed}");
        bench.clear();
        let mut rng = Rng::with_seed(seed);
        let mut rules: Vec<_> = kinds.iter().map(|kind| random_check(&mut rng, *kind)).collect();
        let (changes_per_hundred, mut charges) = (rng.choice([0, 1, 20]).unwrap(), Vec::new());
        for _ in 0..150 {
            let period = rules[0].quota.period.0.min(30 * 86_400_000);
            let pace =
                rng.choice([0, 1, period / 300, period / 300, period / 20, period / 3]).unwrap();
            bench.now = match rng.u8(..100) {
                0 => bench.now + 3 * period,
                1..=4 => bench.now.saturating_sub(rng.u64(..=period)).max(START),
                _ => bench.now + rng.u64(..=pace),
            };
            let mut request = |rng: &mut Rng| {
                if rng.u8(..100) < changes_per_hundred {
                    let index = rng.usize(..kinds.len());
                    rules[index] = random_check(rng, kinds[index]);
                }
                (
                    rules.iter().map(|rule| with_random_cost(rng, rule)).collect::<Vec<_>>(),
                    rng.u8(..10) > 0,
                )
            };
            let requests: Vec<_> = (0..rng.usize(1..4)).map(|_| request(&mut rng)).collect();
            for ((checks, _), readings) in requests.iter().zip(bench.batch(&requests)) {
                for (check, (reading, receipt)) in checks.iter().zip(readings) {
                    refused += usize::from(reading.refuses());
                    admitted += usize::from(receipt.is_some());
                    charges.extend(receipt.map(|receipt| (check.clone(), receipt)));
                }
            }
            if rng.u8(..5) == 0 && !charges.is_empty() {
                let (check, receipt) =
                    charges.remove(rng.usize(charges.len().saturating_sub(6)..charges.len()));
                bench.refund(&check, receipt);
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
fn all_algorithms_in_one_decision() {
    run_timelines(&[0, 1, 2, 3]);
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
    bench.batch(&[(checks[2..].to_vec(), true)]);
    for _ in 0..(1 << 52) / cost + 100 {
        assert!(bench.batch(&[(checks.clone(), true)])[0].iter().all(|it| it.1.is_some()));
        bench.now += 505;
    }
}
