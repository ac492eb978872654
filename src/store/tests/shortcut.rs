//! `lua/sliding_shortcut.lua` against the twin, and against the rest of the script.

use fastrand::Rng;

use super::twin_bench::Bench;
use crate::algorithm::{Algorithm, MAX_COUNT};
use crate::store::Intent;
use crate::testing::check;

fn stored(bench: &mut Bench, key: &str) -> (Vec<String>, i64) {
    let mut commands = redis::pipe();
    commands.zrange_withscores(key, 0, -1).cmd("PEXPIRETIME").arg(key);
    commands.query(&mut bench.redis.connection).unwrap()
}

#[test]
fn the_shortcut_answers_and_stores_what_the_long_way_does() {
    let (mut bench, period) = (Bench::new(), 60_000);
    // A second quota keeps a call from the shortcut.
    let detour = (vec![check("detour", Algorithm::FixedWindow, 1, 1, 1)], Intent::Read);
    for (seed, limit) in [3, 120, 121, 10_000, MAX_COUNT].into_iter().enumerate() {
        bench.clear();
        let mut rng = Rng::with_seed(seed as u64);
        for step in 0..300 {
            bench.now = match rng.u8(..100) {
                0 if step > 200 => bench.now + rng.u64(..70_000),
                1 => bench.now - rng.u64(..100),
                _ => bench.now + rng.choice([0, 1, 20, period / 100, period / 30]).unwrap(),
            };
            let cost = rng.choice([0, 1, 1, 1, 1, 1, limit / 10_000 + 1, limit / 9]).unwrap();
            let clients = rng.usize(..2)..2;
            let requests = |way: &str| -> Vec<_> {
                let key = |client| format!("{way}{client}");
                let one = |key: String| check(&key, Algorithm::SlidingWindow, limit, period, cost);
                clients.clone().map(|client| (vec![one(key(client))], Intent::Charge)).collect()
            };
            let short = bench.batch(&requests("short"));
            let long = bench.batch(&[requests("long"), vec![detour.clone()]].concat());
            assert_eq!(short, long[..short.len()]);
            for client in clients {
                let [short, long] =
                    ["short", "long"].map(|way| stored(&mut bench, &format!("{way}{client}")));
                assert_eq!(short, long, "limit {limit}, step {step}");
            }
        }
    }
}

#[test]
fn the_shortcut_does_not_overfill_a_set() {
    let mut bench = Bench::new();
    let with_period = |period| check("key", Algorithm::SlidingWindow, 10_000, period, 1);
    // The long period keeps the entries of the short one.
    bench.charge(&with_period(60_000));
    for (count, pace, period) in [(130, 10, 100), (3, 500, 60_000)] {
        for _ in 0..count {
            bench.now += pace;
            bench.charge(&with_period(period));
        }
        assert_eq!(bench.redis.server.get::<u64>("ZCARD key"), 127);
    }
}

#[test]
fn round_numbers_are_stored_without_an_exponent() {
    let mut bench = Bench::new();
    let round = check("key", Algorithm::SlidingWindow, MAX_COUNT, 1_000_000_000, 1_000_000_000);
    for requests in [1, 1, 2] {
        bench.now += 10_000_000;
        bench.batch(&vec![(vec![round.clone()], Intent::Charge); requests]);
    }
    let members: Vec<String> = bench.redis.server.get("ZRANGE key 0 -1");
    assert_eq!(members, ["-1000000000", "0", "1000000000", "2000000000", "4000000000"]);
}
