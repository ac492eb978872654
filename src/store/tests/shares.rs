//! Tenants of one sliding window. The bench holds the script to its twin at each step.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::twin_bench::{Bench, START, wait};
use crate::algorithm::{Algorithm, MAX_COUNT, Reading};
use crate::policy::Check;
use crate::store::memory::{Counters, Table};
use crate::store::redis::resp::Reply;
use crate::store::redis::{Decided, Operation, ScriptCall, ScriptReply};
use crate::store::{Change, Intent, Priority};
use crate::testing::{ClockedRedis, check, commands, for_each_seed};
use crate::time::{Millis, Timestamp};

fn of_tenant(name: impl ToString, limit: u64, period: u64) -> Check {
    check("k", Algorithm::SlidingWindow, limit, period, 1).with_tenant(name.to_string(), 1)
}

#[test]
fn the_script_and_its_twin_agree() {
    let (mut bench, mut admitted, mut refused) = (Bench::new(), 0, 0);
    for seed in 0..30 {
        println!("seed {seed}");
        bench.clear();
        let mut rng = Rng::with_seed(seed);
        let mut limit = rng.choice([1, 7, 120, 500, 100_000, MAX_COUNT]).unwrap();
        let period = rng.choice([7, 1000, 60_001, 86_400_000]).unwrap();
        let (tenants, pace) = (rng.choice([1, 3, 70, 5000]).unwrap(), period / rng.u64(5..200));
        let mut charges = Vec::new();
        for _ in 0..200 {
            bench.now = match rng.u8(..100) {
                0 => bench.now + rng.u64(..5 * period),
                1 => bench.now.saturating_sub(rng.u64(..2000)).max(START),
                _ => bench.now + rng.u64(..=pace),
            };
            limit = if rng.u8(..100) == 0 { limit.div_ceil(2) } else { limit };
            let request = |rng: &mut Rng| {
                let tenant = rng.u64(..tenants) >> rng.choice([0, 0, 12]).unwrap();
                let most =
                    rng.choice([1, 1, limit / 3000, limit / 300, limit / 50, limit / 5]).unwrap();
                let shared = check(
                    "k",
                    Algorithm::SlidingWindow,
                    limit,
                    period,
                    if rng.u8(..50) == 0 { limit + 1 } else { rng.u64(..=most.max(1)) },
                );
                let weight = [1, 3, 1, 1000][tenant as usize % 4];
                let beside =
                    rng.bool().then(|| check("other", Algorithm::FixedWindow, 50, period, 1));
                let checks =
                    [shared.with_tenant(tenant.to_string(), weight)].into_iter().chain(beside);
                (checks.collect(), if rng.u8(..8) == 0 { Intent::Read } else { Intent::Charge })
            };
            let requests: Vec<(Vec<_>, _)> =
                (0..rng.usize(1..8)).map(|_| request(&mut rng)).collect();
            for ((checks, _), readings) in requests.iter().zip(bench.batch(&requests)) {
                refused += usize::from(readings[0].0.refuses());
                admitted += usize::from(readings[0].1.is_some());
                charges.extend(readings[0].1.map(|receipt| (checks[0].clone(), receipt)));
            }
            match charges.pop().filter(|(check, _)| check.cost > 0).zip(rng.choice(0..6)) {
                Some(((check, receipt), 0)) => {
                    bench.amend(&check, receipt, Change::To(rng.u64(..2 * check.cost)))
                }
                Some(((check, _), 1)) => bench.backdate(&check, rng.u64(..=period)),
                _ => {}
            }
        }
    }
    assert!(admitted > 3000 && refused > 3000, "{admitted} admitted and {refused} refused");
}

#[test]
fn a_refund_goes_back_to_its_own_tenant_and_a_debt_is_its_own() {
    let mut bench = Bench::new();
    let [a, b] = ["a", "b"].map(|name| Check { cost: 400, ..of_tenant(name, 1000, 60_000) });
    let receipts = [&a, &b].map(|it| bench.charge_for_receipt(it).1.unwrap());
    bench.amend(&a, receipts[0], Change::To(100));
    bench.amend(&b, receipts[1], Change::To(700));
    let readings = [&a, &b].map(|it| bench.ask(it));
    assert_eq!(readings.map(|it| (it.own_usage(), it.used)), [(100, 800), (700, 800)]);
}

#[test]
fn a_tenant_that_is_refused_once_has_room_a_period_later_and_retry_after_is_its_own() {
    let mut bench = Bench::new();
    let [noisy, polite] = ["noisy", "polite"].map(|name| of_tenant(name, 120, 60_000));
    let burst =
        |bench: &mut Bench, check| (0..200).take_while(|_| !bench.charge(check).refuses()).count();
    assert_eq!((burst(&mut bench, &noisy), burst(&mut bench, &polite)), (120, 0));
    bench.now += 60_000;
    assert_eq!(burst(&mut bench, &noisy), 60);
    bench.now += 20_000;
    assert_eq!(burst(&mut bench, &polite), 60);
    let own = |it: Reading| (it.limit(&noisy.quota), it.own_usage(), wait(it).unwrap() / 10_000);
    assert_eq!([&noisy, &polite].map(|it| own(bench.ask(it))), [(60, 60, 4), (60, 60, 5)]);
}

/// Tenants that send at random times, at these rates a second, on one limit a second. A refused one
/// keeps quiet for `pause` of its wait. Returns what each got in a second, after the first two.
fn rates(limit: u64, offered: &[u64], pause: fn(usize, Millis) -> u64, rng: &mut Rng) -> Vec<f64> {
    const SECONDS: u64 = 10;
    let checks = Vec::from_iter((0..offered.len()).map(|tenant| of_tenant(tenant, limit, 1000)));
    let mut gap = |tenant: usize| (-rng.f64().ln() * 1e6 / offered[tenant] as f64) as u64;
    // In microseconds.
    let mut agenda = BTreeMap::from_iter((0..offered.len()).map(|it| ((gap(it), it), ())));
    let (mut counters, mut admitted) = (Table::default(), vec![0; offered.len()]);
    while let Some(((time, tenant), ())) =
        agenda.pop_first().filter(|it| it.0.0 < (2 + SECONDS) * 1_000_000)
    {
        let now = Timestamp(START + time / 1000);
        let (reading, _) =
            counters.decide(&[&checks[tenant]], Intent::Charge, Priority::Normal, now)[0];
        admitted[tenant] += u64::from(!reading.refuses() && time >= 2_000_000);
        let quiet = reading.fit.wait().map_or(0, |wait| 1000 * pause(tenant, wait));
        agenda.insert((time + quiet + gap(tenant), tenant), ());
    }
    admitted.iter().map(|it| *it as f64 / SECONDS as f64).collect()
}

/// As a worker repeats a refusal.
fn repeated(_: usize, wait: Millis) -> u64 {
    wait.0
}

#[test]
fn requests_at_random_times_get_their_shares_and_so_does_a_client_that_obeys_retry_after() {
    for_each_seed(5, |seed| {
        let rng = &mut Rng::with_seed(seed);
        let found = rates(1200, &[10_000, 500, 100], repeated, rng);
        let is_near =
            |(found, expected): (&f64, u32)| (found / f64::from(expected) - 1.0).abs() <= 0.1;
        assert!(found.iter().zip([600, 500, 100]).all(is_near), "{found:?}");
        let obeying =
            |tenant, wait: Millis| if tenant == 1 { 1000 * wait.whole_seconds() } else { wait.0 };
        let found = rates(120, &[1000, 100_000], obeying, rng);
        assert!(found.iter().zip([60, 60]).all(is_near), "{found:?}");
    });
}

#[test]
fn among_a_thousand_small_tenants_a_noisy_one_gets_only_what_they_leave() {
    let offered = Vec::from_iter([2; 1000].into_iter().chain([5000]));
    let found = rates(2500, &offered, repeated, &mut Rng::with_seed(0));
    let (small, noisy) = (found[..1000].iter().sum::<f64>(), found[1000]);
    assert!(small > 0.97 * 2000.0 && small + noisy > 0.9 * 2500.0, "{small} and {noisy}");
}

#[test]
fn shares_of_less_than_one_request_are_had_in_turn() {
    let found = rates(5, &[100; 10], repeated, &mut Rng::with_seed(0));
    assert!(found.iter().all(|rate| (0.2..1.0).contains(rate)), "{found:?}");
}

#[test]
fn made_up_tenants_leave_the_counter_small_and_a_known_one_its_turn() {
    let (mut redis, mut rng) = (ClockedRedis::start(), Rng::with_seed(0));
    let (mut most, mut passed) = (0, 0);
    // A hundred thousand with the longest names, in ten periods, at ten times the limit.
    for step in 0..1000 {
        let made_up = |_| of_tenant(format!("{:0128}", rng.u128(..)), 1000, 1000);
        let checks = Vec::from_iter(
            [of_tenant("known", 1000, 1000)].into_iter().chain((0..100).map(made_up)),
        );
        let (mut call, mut command) = (ScriptCall::new(Operation::Decide, 0), Vec::new());
        checks.chunks(1).for_each(|check| call.add_request(check, Intent::Charge));
        call.write(&mut command, &redis.script, false);
        let reply = redis.run_script(&commands(&command)[0], START + 10 * step);
        let first = ScriptReply::new(&Reply::Bytes(&reply)).unwrap().next_request(&checks[..1]);
        passed += u64::from(matches!(first, Some(Decided::Read(it)) if it[0].1.is_some()));
        most = most.max(redis.server.get::<u64>("MEMORY USAGE k:shares SAMPLES 0"));
    }
    assert_eq!(redis.server.keys().len(), 3, "the counter, its shares and the time");
    assert!(most <= 24 << 10 && passed >= 70, "{most} bytes, and {passed} passed");
}

#[test]
fn a_table_that_holds_something_else_fails_only_its_own_requests() {
    let mut redis = ClockedRedis::start();
    let checks = [of_tenant("a", 5, 1000), check("other", Algorithm::SlidingWindow, 5, 1000, 1)];
    for damage in [
        ["SET", "k:shares", "x"].as_slice(),
        &["HSET", "k:shares", "=", "x"],
        &["HSET", "k:shares", "a", "x"],
    ] {
        redis.command(&["FLUSHALL"]);
        redis.command(damage);
        let (mut call, mut command) = (ScriptCall::new(Operation::Decide, 0), Vec::new());
        checks.chunks(1).for_each(|check| call.add_request(check, Intent::Charge));
        call.write(&mut command, &redis.script, false);
        let packed = redis.run_script(&commands(&command)[0], START);
        let mut reply = ScriptReply::new(&Reply::Bytes(&packed)).unwrap();
        assert!(
            matches!(reply.next_request(&checks[..1]), Some(Decided::Damaged(it)) if it.as_str() == "k:shares")
        );
        assert!(
            matches!(reply.next_request(&checks[1..]), Some(Decided::Read(it)) if it[0].1.is_some())
        );
    }
}

#[test]
fn a_steady_tenant_is_hardly_ever_refused_beside_a_flood_however_large_its_requests_are() {
    for (limit, cost, each_minute) in
        [(20, 1, 3), (100_000, 5000, 2), (100_000, 10_000, 3), (120, 1, 30)]
    {
        let (mut counters, mut rng) = (Table::default(), Rng::with_seed(limit));
        let flood = Check { cost: limit.div_ceil(120), ..of_tenant("flood", limit, 60_000) };
        let steady = Check { cost, ..of_tenant("steady", limit, 60_000) };
        let (mut refused, mut next) = (0, 0);
        for time in (0..1_200_000).step_by(100) {
            let mut send = |check| {
                counters.decide(&[check], Intent::Charge, Priority::Normal, Timestamp(START + time))
                    [0]
                .0
            };
            if time >= next {
                refused += u64::from(send(&steady).refuses());
                next += 60_000 / each_minute - 200 + rng.u64(..400);
            }
            if time > 60_000 {
                send(&flood);
            }
        }
        // Room is lent if a request comes late, and is missing if the next then comes early.
        assert!(refused <= 1, "{refused} of cost {cost} in {limit}");
    }
}

#[test]
fn an_entry_from_the_far_future_gives_no_endless_wait() {
    let (mut redis, check) = (ClockedRedis::start(), [of_tenant("a", 5, 3_600_000)]);
    let (mut call, mut command) = (ScriptCall::new(Operation::Decide, 0), Vec::new());
    call.add_request(&check, Intent::Charge);
    call.write(&mut command, &redis.script, false);
    redis.run_script(&commands(&command)[0], START);
    redis.command(&[b"HSET".as_slice(), b"k:shares", b"a", &[0xff; 96]]);
    let packed = redis.run_script(&commands(&command)[0], START);
    let decided = ScriptReply::new(&Reply::Bytes(&packed)).unwrap().next_request(&check);
    assert!(matches!(decided, Some(Decided::Read(it)) if wait(it[0].0) <= Some(3_600_000)));
}
