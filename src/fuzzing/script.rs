//! Counters in Redis that something else has written to. The parser is the Lua inside a real Redis,
//! whose coverage `cargo fuzz` cannot follow, so this runs only from seeds.

use std::iter::repeat_with;
use std::sync::Mutex;

use fastrand::Rng;

use super::mutator::{fuzz, mutate};
use super::stored::{STATES, some_check};
use crate::algorithm::{Algorithm, Receipt};
use crate::policy::Check;
use crate::store::redis::resp::Reply;
use crate::store::redis::{Decided, Operation, ScriptCall, ScriptReply};
use crate::store::{Change, Delta, Intent};
use crate::testing::{ClockedRedis, START, check, commands};
use crate::time::{Millis, Timestamp};

/// A sliding window, some of whose members and scores are wrong.
fn damage_window(redis: &mut ClockedRedis, rng: &mut Rng) {
    let start = START as i64;
    let entries = (1..rng.choice([2, 9, 140]).unwrap()).map(|it| (start + it - 150, it));
    let rows = [(-start - 120_000, -60_000), (start - 200, 0)].into_iter().chain(entries);
    let mut command = redis::cmd("ZADD");
    command.arg("damaged");
    let odds = rng.choice([3, 20, 200]).unwrap();
    for (score, member) in rows {
        let wrong =
            ["inf", "-inf", "0", "0.5", "-1", "1e300", &format!("{score}.5")].map(str::to_owned);
        command.arg(if rng.u8(..odds) == 0 {
            rng.choice(wrong).unwrap()
        } else {
            score.to_string()
        });
        let member = member.to_string().into_bytes();
        command.arg(if rng.u8(..odds) == 0 { mutate(rng, &[&member]) } else { member });
    }
    command.exec(&mut redis.connection).unwrap();
}

/// A table of shares with a head and entries of the right lengths, and any numbers in them.
fn damage_shares(redis: &mut ClockedRedis, rng: &mut Rng, check: &Check) {
    let tenants = ["a", "b"].map(|name| [check.clone().with_tenant(name.to_owned(), 1)]);
    let mut call = ScriptCall::new(Operation::Decide, 0);
    tenants.iter().for_each(|checks| call.add_request(checks, Intent::Charge));
    run(redis, call, START);
    let fields: Vec<(Vec<u8>, Vec<u8>)> =
        redis::cmd("HGETALL").arg("damaged:shares").query(&mut redis.connection).unwrap();
    for (mut name, mut value) in fields {
        for _ in 0..rng.usize(..8) {
            let (start, byte) = (rng.usize(..value.len()), rng.choice([0, 0x7f, 0xff]).unwrap());
            value.iter_mut().skip(start).take(rng.usize(1..9)).for_each(|it| *it = byte);
        }
        if name == b"b" && rng.bool() {
            name = b"*".to_vec();
        }
        redis.command(&[b"HSET", &b"damaged:shares"[..], &name, &value]);
    }
}

fn run(redis: &mut ClockedRedis, call: ScriptCall, time: u64) -> Vec<u8> {
    let mut body = Vec::new();
    call.write(&mut body, &redis.script, false);
    redis.run_script(&commands(&body)[0], time)
}

#[test]
fn whatever_a_key_holds_the_script_decides_the_other_clients() {
    // In Redis there is no nil and no time after it.
    let states = STATES.map(|state| state[..state.len() - 10].to_vec());
    let redis = Mutex::new(ClockedRedis::start());
    fuzz(&[&states[1], &states[3], &states[4], &states[5]], |input, rng| {
        let mut redis = redis.lock().unwrap();
        redis.command(&["FLUSHALL"]);
        let mut checks = ["before", "damaged", "after"].map(|key| [some_check(key, rng)]);
        if rng.u8(..5) == 0 {
            redis.command(&[b"SET", &b"damaged:ban"[..], input]);
            let unshared = repeat_with(|| some_check("damaged", rng)).find(|it| it.share.is_none());
            checks[1] = [unshared.unwrap().with_ban(Some(&[Millis(9)].into()))];
        } else if rng.u8(..4) == 0 {
            let period = rng.choice([50, 60_000]).unwrap();
            let window = check("damaged", Algorithm::SlidingWindow, rng.u64(2..200), period, 1);
            damage_shares(&mut redis, rng, &window);
            checks[1] = [window.with_tenant(rng.choice(["a", "c"]).unwrap().to_owned(), 2)];
        } else if rng.bool() {
            redis.command(&[b"SET", &b"damaged"[..], input]);
        } else {
            damage_window(&mut redis, rng);
            checks[1] =
                [check("damaged", Algorithm::SlidingWindow, rng.u64(1..200), rng.u64(1..300), 1)];
        }

        let mut call = ScriptCall::new(Operation::Decide, 3);
        checks.iter().for_each(|checks| call.add_request(checks, Intent::ChargeOrBan));
        let packed = run(&mut redis, call, START + 5);
        let mut reply = ScriptReply::new(&Reply::Bytes(&packed)).unwrap();
        let decided = checks.each_ref().map(|checks| reply.next_request(checks).unwrap());
        for index in [0, 2] {
            let (Decided::Read(found), [check]) = (&decided[index], &checks[index]) else {
                panic!()
            };
            assert_eq!(found[0].0.used, if check.exceeds_quota() { 0 } else { check.cost });
        }

        let mut call = ScriptCall::new(Operation::Amend, 1);
        let receipt = Receipt { at: Timestamp(START - rng.choice([0, 149]).unwrap()), mark: 3 };
        let backdated = Delta::Usage { amount: 2, served: Some(receipt.at) };
        let delta = Delta::of(Change::To(rng.u64(..3)), 1, receipt).unwrap_or(backdated);
        call.add_amendment(&checks[1][0], delta, Timestamp(START));
        run(&mut redis, call, START + 5);
    });
}
