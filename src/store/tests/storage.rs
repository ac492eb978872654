//! What counters look like in Redis.

use fastrand::Rng;

use super::twin_bench::{Bench, START};
use crate::algorithm::{Algorithm, MAX_COUNT};
use crate::store::Intent;
use crate::testing::check;
use crate::time::Millis;

/// As long as a key gets with the default prefix and a hashed tag.
const KEY: &str =
    "ratelimit:{#0123456789abcdef0123456789abcdef}:v1:a-rather-long-policy.api_key+path:sw";

fn assert_small(bench: &Bench) {
    let bytes: u64 = bench.redis.server.get(&format!("MEMORY USAGE {KEY} SAMPLES 0"));
    assert!(bytes <= 3072, "{bytes} bytes");
    assert_eq!(bench.redis.server.get::<String>(&format!("OBJECT ENCODING {KEY}")), "listpack");
}

#[test]
fn a_full_window_takes_at_most_3_kb_at_any_limit() {
    let mut bench = Bench::new();
    for limit in [10, 120, 121, 10_000, MAX_COUNT] {
        bench.clear();
        for _ in 0..700 {
            bench.now += 200;
            bench.charge(&check(
                KEY,
                Algorithm::SlidingWindow,
                limit,
                60_000,
                (limit / 320).max(1),
            ));
        }
        assert_small(&bench);
    }
}

#[test]
fn changing_limits_and_periods_cannot_overfill_the_set() {
    let (mut bench, mut rng) = (Bench::new(), Rng::with_seed(4));
    for step in 0..3000 {
        bench.now += rng.u64(1..20);
        let (limit, period) =
            if step % 50 == 0 { (MAX_COUNT, 3_600_000) } else { (MAX_COUNT, rng.u64(100..900)) };
        bench.charge(&check(KEY, Algorithm::SlidingWindow, limit, period, rng.u64(1..1 << 28)));
    }
    assert_eq!(bench.redis.server.get::<u64>(&format!("ZCARD {KEY}")), 127);
    assert_small(&bench);
}

/// Every later release must read these. If this fails, the change needs a new format version.
#[test]
fn format_version_1_is_what_is_stored() {
    let mut bench = Bench::new();
    let checks = vec![
        check("sw", Algorithm::SlidingWindow, 10, 1000, 3),
        check("fw", Algorithm::FixedWindow, 10, 1000, 3),
        check("tb", Algorithm::TokenBucket { burst: 10 }, 10, 1000, 3),
        check("lb", Algorithm::LeakyBucket { queue: 10 }, 10, 1000, 3),
        check("if", Algorithm::InFlight, 10, 1000, 3),
    ];
    bench.batch(&[(checks.clone(), Intent::Charge)]);
    bench.now += 150;
    bench.batch(&[(checks, Intent::Charge)]);

    let start = START as i64;
    let members: Vec<i64> = bench.redis.server.get("ZRANGE sw 0 -1 WITHSCORES");
    assert_eq!(members, [-1000, -(start + 2000), 0, start - 1, 3, start, 6, start + 150]);
    let numbers = |key: &str| {
        let packed: Vec<u8> = bench.redis.server.get(&format!("GET {key}"));
        let mut rest = packed.as_slice();
        std::iter::from_fn(|| rmp::decode::read_int::<i64, _>(&mut rest).ok()).collect::<Vec<_>>()
    };
    assert_eq!(numbers("fw"), [start, start + 1000, 6]);
    assert_eq!(numbers("tb"), [start + 150, 5, 500, 10, 1000, start, 1]);
    assert_eq!(numbers("lb"), [start + 150, 5, 500, 10, 1000, start, 6]);
    assert_eq!(numbers("if"), [start, start + 150, start + 1000, 3, start + 1125, 3]);

    let banning =
        check("fw", Algorithm::FixedWindow, 6, 1000, 1).with_ban(Some(&[Millis(70)].into()));
    bench.charge(&banning);
    let packed: Vec<u8> = bench.redis.server.get("GET fw:ban");
    assert_eq!(packed, [&[0xcf][..], &(START + 220).to_be_bytes(), &[1]].concat());
}
